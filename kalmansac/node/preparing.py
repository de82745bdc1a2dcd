"""A config as the node runs it."""

from __future__ import annotations

from dataclasses import replace

from kalmansac.io import ros
from kalmansac.motion import Wheeled
from kalmansac.sensors import Camera, Heading, Position, Sensor
from kalmansac.setup.config import Config, suited_to
from kalmansac.setup.models import Model
from kalmansac.setup.rig import Rig

_TIMEOUT = 0.5  # seconds; a driver in ROS sends odometry all the time, and not just its changes


def rig_of(config: Config) -> Rig:
    """Raises ValueError for an input that no topic could feed."""
    for own in config.inputs:
        if own.kind is Camera:
            raise ValueError(
                f"{own.name}: the node takes no Camera, since ROS has no standard message for "
                "tracked features: send them to `kalmansac stream`"
            )
        if not own.dialect.topic:
            raise ValueError(f"{own.name}: 'topic' is missing")
        offered = ros.quantity_with(own.columns).columns
        if lacking := [name for name in own.needs if name not in offered]:
            why = f"{own.name}: no message that the node takes holds {lacking[0]!r}"
            advice = ": leave out wheel_base, since a twist has the speed"
            raise ValueError(why + advice if own.wheel_base else why)
    first, *rest = config.motions
    if first.kind is Wheeled:
        # Any twist has a sideways speed, which is zero unless the robot can move so.
        listed = "controls" in config.tables.get("odometry", {})
        first = Model(Wheeled, {"timeout": _TIMEOUT, "sideways": not listed} | first.settings)
    inputs = [suited_to(first, own) for own in config.inputs]
    return Rig(replace(config, motions=[first, *rest], inputs=inputs))


def compasses_of(rig: Rig) -> list[Sensor]:
    """The headings that steer a wheeled robot's continuous pose.

    None do if one comes with a position, since such a localiser reads that pose in turn.
    """
    headings = [own for own in rig.config.inputs if own.kind is Heading]
    located = {own.dialect.topic for own in rig.config.inputs if own.kind is Position}
    if not rig.config.has(Wheeled) or any(own.dialect.topic in located for own in headings):
        return []
    return [rig.sensors[own.name] for own in headings]

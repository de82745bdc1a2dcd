"""The frame that a run is in, the config's or one about its first fix; and its rows in that."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pymap3d

from kalmansac import sensors
from kalmansac._arrays import Floats
from kalmansac.filter.status import Status
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.io.frames import Frame, Level, Tangent
from kalmansac.io.log import Log
from kalmansac.io.trail import DIRECTIONS, Trail
from kalmansac.motion import Clock, RandomWalk, Wheeled
from kalmansac.sensors import Position, Pseudorange
from kalmansac.setup.config import Config, Input
from kalmansac.setup.guesses import GNSS_STD

MOST_SYSTEMS = 16
# These measure straight lines to known places, or attitudes in the frame's own axes.
_RIGID: list[type] = [Pseudorange, sensors.RangeRate, sensors.Range, sensors.RangeBearing]
_RIGID += [sensors.Bearing, sensors.Pose, sensors.Camera]
_OF_THE_WORLD = {*"xyz", "vx", "vy", "vz", "heading"}


def suited(config: Config, frame: Frame | None) -> Frame | None:
    """A tangent plane rises from the ground, so it is kept only for sensors that need it."""
    if isinstance(frame, Tangent) and not any(map(config.has, _RIGID)):
        return Level(*frame)
    return frame


def choose_frame(logs: Sequence[Log], given: Frame | None = None) -> Frame | None:
    """Pseudoranges need a tangent plane, so they pass over an origin that has no height."""
    for log in logs:
        if "systems" in log.arguments:
            return given if isinstance(given, Tangent) else _first_fix(log)
    return given or next((log.map() for log in logs if log.geodetic), None)


def placed(own: Input, log: Log, frame: Frame | None) -> Log:
    """Its positions in the frame. Those that come as x, y and z are in the tangent plane."""
    spatial = own.kind is Position and not log.geodetic and log.z.shape[1] == 3
    if not (spatial and isinstance(frame, Level) and _is_of_the_world(own)):
        return log.within(frame)
    near = (np.abs(log.z) < 1e7).all(axis=1, keepdims=True)
    bent = frame.flatten(Tangent(*frame).lift(np.where(near, log.z, 0.0)))
    return log.remade(np.where(near, bent, log.z))


def is_aligned(config: Config, own: Input, frame: Frame | None) -> bool:
    """Whether its rows depend on where in the frame the target is."""
    wheels = own.kind is Wheeled and any(model.kind is Wheeled for model in config.motions)
    stretched = (wheels or own.kind is sensors.Speed) and not isinstance(frame, Tangent)
    return bool(frame) and (stretched or own.kind in DIRECTIONS) and _is_of_the_world(own)


def trail_of(logs: Sequence[Log], frame: Frame) -> Trail:
    """From those that have fixes or pseudoranges, and have been placed in the frame."""
    trail = Trail(frame)
    for log in logs:
        trail = trail.extended(*places_in(log, frame))
    order = np.argsort(trail.t, kind="stable")
    return Trail(frame, trail.t[order], trail.points[order])


def places_in(log: Log, frame: Frame) -> tuple[Floats, Floats]:
    """The times and points at which its rows put the target on the Earth, if they do."""
    if log.kind is not Pseudorange:
        return (log.t, log.z) if log.frame else (np.zeros(0), np.zeros((0, 3)))
    sensor = Pseudorange(GNSS_STD[Pseudorange], frame)
    names = (*"xyz", *(f"clock_{name}" for name in dict.fromkeys(log.arguments["systems"])))
    log = log.take(np.flatnonzero(np.isfinite(log.z[:, 0]))).but(std=None)
    points = np.full((len(log.starts), 3), np.nan)
    for point, reading in zip(points, log.readings(sensor), strict=True):
        if found := sensor.solve(reading.z, reading.context, np.zeros(len(names)), names):
            point[:] = found[0][:3]
    return log.t[log.starts], points


def _is_of_the_world(own: Input) -> bool:
    """Or else it names states of the user's own, which mean what the user wants."""
    return _OF_THE_WORLD.issuperset(np.ravel(own.settings.get("states", ())).astype(str))


def _first_fix(log: Log) -> Tangent:
    systems = tuple(dict.fromkeys(log.arguments["systems"]))
    if len(systems) > MOST_SYSTEMS:
        raise log.table.error(
            f"column 'system' has {len(systems)} values: it should name constellations"
        )
    kf = KalmanSAC(RandomWalk(3, 1e4) + Clock(systems, q_drift=1e4))
    for reading in log.take(slice(100_000)).readings(Pseudorange(GNSS_STD[Pseudorange])):
        if (estimate := kf.step(reading)).status is Status.TRACKING:
            return Tangent(*map(float, pymap3d.ecef2geodetic(*estimate.x[:3])))
    raise log.table.error(
        "no pseudoranges fix a position: that takes four satellites at one time, in metres"
    )

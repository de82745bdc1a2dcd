"""What the command will run: a motion, and sensors with their logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac.cli.options import check_counts
from kalmansac.filter.messages import Message
from kalmansac.io.frames import Frame
from kalmansac.io.kinds import kinds_in
from kalmansac.io.log import Log
from kalmansac.io.objects import read_objects
from kalmansac.io.table import Table
from kalmansac.motion import Motion
from kalmansac.sensors import Camera, Pseudorange, Range, Sensor
from kalmansac.setup.build import Models, build
from kalmansac.setup.config import Config, Input
from kalmansac.setup.guesses import SHORT
from kalmansac.setup.implied import one_target, stated
from kalmansac.setup.origins import choose_frame
from kalmansac.setup.readings import messages_of

Values = tuple[float, ...]  # one, or one for each axis


@dataclass(frozen=True, eq=False)
class Plan:
    models: Models
    readings: list[Log]  # for each sensor
    frame: Frame | None
    odometry: Log | None = None  # or an IMU's samples
    #: The value and the deviation of each scale, delay and offset that its logs have shown.
    found: dict[str, tuple[float, float]] = field(default_factory=dict)
    timed: frozenset[str] = frozenset()  #: the sensors whose delay is stated
    mounted: frozenset[str] = frozenset()  #: and those whose offset is

    @classmethod
    def built(cls, config: Config, logs: Sequence[Log], frame: Frame | None) -> Plan:
        """From a log for each of the config's sensors, in this frame."""
        logs = [own.heeded(log) for own, log in zip(config.sensors, logs, strict=True)]
        models = build(replace(config, frame=frame), logs)

        def stating(key: str) -> frozenset[str]:
            pairs = zip(models.sensors, config.sensors, strict=True)
            return frozenset(sensor.name for sensor, own in pairs if key in own.settings)

        return cls(models, logs, frame, timed=stating("delay"), mounted=stating("offset"))

    @property
    def motion(self) -> Motion:
        return self.models.motion

    @property
    def sources(self) -> list[tuple[Sensor, Log]]:
        return list(zip(self.models.sensors, self.readings, strict=True))

    @property
    def logs(self) -> list[Log]:
        return [*self.readings, self.odometry] if self.odometry else self.readings

    def times(self) -> Floats:
        """Those of its steps."""
        each = [log.t[log.starts] for log in self.logs]
        return each[0] if len(each) == 1 else np.unique(np.concatenate(each))

    def adrift(self, t: Floats) -> Mask:
        """For these times and each state, whether it is not yet in the frame of the fixes.

        Until the first, a camera that has no map counts from its own first pose.
        """
        mapped = ["landmarks" in log.arguments for log in self.readings if log.kind is Camera]
        others = [(own, log) for own, log in self.sources if mapped and log.kind is not Camera]
        fixes = [log for own, log in others if "x" in own.observed(self.motion)]
        if not fixes or any(mapped) or "x" in self.models.start:
            return np.zeros((len(t), len(self.motion.states)), bool)
        first = min(log.t[np.isfinite(log.z[:, 0]).argmax()] for log in fixes)
        return np.outer(t < first, np.isin(self.motion.states, ("x", "y", "vx", "vy", "heading")))

    def messages(
        self,
        start: float = -np.inf,
        end: float = np.inf,
        in_force: bool = True,
        ends: Floats | None = None,
    ) -> list[Message]:
        """Those of this span of time, and if asked the control that is `in_force` at its start.

        An IMU's samples come in blocks that end at these `ends`, if there are any.
        """
        messages: list[Message] = []
        for sensor, log in self.sources:
            rows = slice(*log.t.searchsorted([start, end]))
            messages += messages_of(log.take(rows), sensor, self.motion)
        if self.odometry:
            first, last = self.odometry.t.searchsorted([start, end])
            if in_force:
                earlier = self.odometry.take(slice(max(first - 10, 0), first))
                messages += messages_of(earlier, None, self.motion)[-1:]
            messages += messages_of(self.odometry.take(slice(first, last)), None, self.motion, ends)
        return messages

    def of(self, logs: Sequence[Log], frame: Frame | None) -> Plan:
        """The same models, for another object."""
        pairs = zip(self.readings, logs, strict=True)
        logs = [log.but(std=None) if own.std is None else log for own, log in pairs]
        return Plan(self.models, logs, frame)


def plans_for_log(
    table: Table, by: str | None, std: Values | None, q: Values | None, lasting: Values | None
) -> dict[str, Plan]:
    """For each object: constant velocity, with the sensors that the log's columns suggest."""
    kinds = kinds_in(table)
    read = [read_objects(table, kind, by) for kind in kinds]
    frames = {key: choose_frame([log]) for key, log in read[0].items()}
    objects = {key: [logs[key].within(frame) for logs in read] for key, frame in frames.items()}
    longest = max(objects, key=lambda key: np.count_nonzero(np.isfinite(objects[key][0].z)))
    lead, satellites = objects[longest][0], Pseudorange in kinds
    width = lead.z.shape[1]
    dims = 3 if satellites else lead.arguments["anchors"].shape[1] if Range in kinds else width
    check_counts(std=(std, max(width, len(kinds))), q=(q, dims))
    stds = [*std, None] if std and satellites else [std and np.squeeze(std), None]
    inputs = [
        Input(kind.__name__, kind, stated(std=own)) for kind, own in zip(kinds, stds, strict=False)
    ]
    if lasting:
        if len(lasting) not in (2, width + 1):
            raise ValueError("--lasting takes a deviation, or one for each axis, and then seconds")
        inputs[0].settings["lasting"] = np.squeeze(lasting[:-1]), lasting[-1]
    config = one_target(dims, q and np.squeeze(q), inputs)
    usual, plans = Plan.built(config, objects[longest], frames[longest]), {}
    for key, logs in objects.items():
        # Models of its own are for an object with clocks, or with enough rows to show its noise.
        own = key != longest and (satellites or (len(logs[0].t) >= SHORT and not (std and q)))
        plans[key] = Plan.built(config, logs, frames[key]) if own else usual.of(logs, frames[key])
    return plans

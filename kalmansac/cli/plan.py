"""What the command will run: a motion, and sensors with their logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymap3d

from kalmansac._arrays import Floats
from kalmansac.cli.guesses import (
    FEW,
    SHORT,
    guess_q,
    guess_std,
    rounded,
    usual_lasting,
    with_lasting,
)
from kalmansac.filter.messages import Message
from kalmansac.filter.status import Status
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.io.frames import Frame, Tangent
from kalmansac.io.kinds import kinds_in
from kalmansac.io.log import Log, within
from kalmansac.io.objects import read_objects
from kalmansac.io.table import Table
from kalmansac.motion import Clock, Combined, ConstantVelocity, Motion, RandomWalk
from kalmansac.sensors import Pose, Position, Pseudorange, Range, RangeBearing, Sensor
from kalmansac.setup.readings import messages_of
from kalmansac.setup.rig import GNSS_STD, USUAL_STD, make_sensor, with_scales

Values = tuple[float, ...]  # one, or one for each axis

_GNSS_Q = (1.0, 1.0, 0.01)  # what moves on the ground changes its height slowly
_HEIGHT_Q = 0.02  # for a planar motion under sensors that see height


class Source(NamedTuple):
    sensor: Sensor
    log: Log
    guessed: bool  # its std is only a first guess of its jitter
    lasting: Any = None  # what was stated of its lasting error, if its std is to be estimated


@dataclass(frozen=True, eq=False)
class Plan:
    motion: Combined
    guessed: tuple[str, ...]  # the noises of the motion's first part that are only first guesses
    sources: list[Source]
    frame: Frame | None
    odometry: Log | None = None  # or an IMU's samples
    prior: dict[str, Any] = field(default_factory=dict)  # x0 and P0

    @property
    def logs(self) -> list[Log]:
        return [source.log for source in self.sources] + ([self.odometry] if self.odometry else [])

    def times(self) -> Floats:
        """Those of its steps."""
        each = [log.t[log.starts] for log in self.logs]
        return each[0] if len(each) == 1 else np.unique(np.concatenate(each))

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
        for sensor, log, *_ in self.sources:
            messages += messages_of(
                log.take(slice(*log.t.searchsorted([start, end]))), sensor, self.motion
            )
        if self.odometry:
            first, last = self.odometry.t.searchsorted([start, end])
            earlier = self.odometry.take(slice(max(first - 10, 0), first * in_force))
            messages += messages_of(earlier, None, self.motion)[-1:]
            messages += messages_of(self.odometry.take(slice(first, last)), None, self.motion, ends)
        return messages

    def of(self, logs: Sequence[Log], frame: Frame | None) -> Plan:
        """The same models, for another object."""
        sources = [
            Source(sensor, log.but(std=None) if own.std is None else log, *rest)
            for (sensor, own, *rest), log in zip(self.sources, logs, strict=True)
        ]
        return Plan(self.motion, self.guessed, sources, frame)

    def with_noise(self, **noises: Any) -> Plan:
        first, *rest = self.motion.parts
        return replace(self, motion=Combined((replace(first, **noises), *rest)))  # type: ignore[type-var]


def plans_for_log(
    table: Table, by: str | None, std: Values | None, q: Values | None, lasting: Values | None
) -> dict[str, Plan]:
    """For each object: constant velocity, with the sensors that the log's columns suggest."""
    kinds = kinds_in(table)
    read = [read_objects(table, kind, by) for kind in kinds]
    frames = {key: choose_frame([log]) for key, log in read[0].items()}
    framed = [within(list(logs.values()), list(frames.values())) for logs in read]
    objects = dict(zip(frames, zip(*framed, strict=True), strict=True))
    longest = max(objects, key=lambda key: np.count_nonzero(np.isfinite(objects[key][0].z)))
    lead, satellites = objects[longest][0], Pseudorange in kinds
    width = lead.z.shape[1]
    dims = 3 if satellites else lead.arguments["anchors"].shape[1] if Range in kinds else width
    for name, values, most in ("std", std, max(width, len(kinds))), ("q", q, dims):
        if values and len(values) not in (1, most):
            raise ValueError(f"--{name} has {len(values)} values, and this log takes 1 or {most}")
    stds = [*std, None] if std and satellites else [std and np.squeeze(std), None]
    settings: list[dict[str, Any]] = [{} if given is None else {"std": given} for given in stds]
    if lasting:
        if len(lasting) not in (2, width + 1):
            raise ValueError("--lasting takes a deviation, or one for each axis, and then seconds")
        settings[0]["lasting"] = np.squeeze(lasting[:-1]), lasting[-1]

    def plan(key: str) -> Plan:
        sources = [
            make_source(kind, log, frames[key], {"name": kind.__name__, **given})
            for kind, log, given in zip(kinds, objects[key], settings, strict=False)
        ]
        moving = ConstantVelocity(dims, np.squeeze(q) if q else first_q(sources, 2))
        return Plan(complete([moving], sources), () if q else ("q",), sources, frames[key])

    usual = plan(longest)
    return {
        key: plan(key)
        if key != longest and (satellites or (len(logs[0].t) >= SHORT and not (std and q)))
        else usual.of(logs, frames[key])
        for key, logs in objects.items()
    }


def make_source(
    kind: type[Sensor], log: Log, frame: Frame | None, settings: dict[str, Any], usual: Any = None
) -> Source:
    """A std that is given replaces the rows' own, which in turn need no estimate."""
    if "std" in settings:
        log = log.but(std=None)
    elif usual is None and log.std is not None and np.isfinite(log.std).any():
        usual = rounded(_typical_std(kind, log)).tolist()
        if np.any(np.greater(settings.get("lasting", [0.0])[0], usual)):
            raise log.table.error(
                f"the lasting error exceeds the log's own accuracy of {usual}: give the std too"
            )
    if "std" in settings or usual is not None:
        return Source(make_sensor(kind, settings, frame, usual), log, False)
    settings = dict(settings)
    lasting, guessed = settings.pop("lasting", None), kind not in USUAL_STD
    std = guess_std(log, alike=kind is Position) if guessed else USUAL_STD[kind]
    sensor = make_sensor(kind, settings, frame, std)
    if not guessed:
        sensor = with_lasting(sensor, std, lasting or usual_lasting(sensor, log, std))
    return Source(sensor, log, guessed, lasting)


def _typical_std(kind: type[Sensor], log: Log) -> Floats | float:
    """For the rows that state none: what they show, if there are enough; else the others'."""
    assert log.std is not None
    if kind in (Pose, RangeBearing):  # whose components have units of their own
        stated = pd.DataFrame(log.std).replace(np.inf, np.nan).median()
        return np.where(stated.isna(), guess_std(log, alike=False), stated)
    silent = np.flatnonzero(np.isnan(log.std).all(axis=1) & np.isfinite(log.z).any(axis=1))
    if len(silent) < FEW or kind in GNSS_STD:
        return float(np.nanmedian(np.where(np.isfinite(log.std), log.std, np.nan)))
    jitter = float(np.max(guess_std(log.take(silent), alike=kind is Position)))
    lasting = usual_lasting(kind(std=jitter), log, jitter)  # type: ignore[call-arg]
    return float(np.hypot(jitter, lasting[0] if lasting else 0.0))


def first_q(sources: Sequence[Source], order: int, dims: int = 3) -> Floats | float:
    """A first guess of the noise that drives this derivative of the position."""
    if isinstance(sources[0].sensor, Pseudorange):
        return np.array(_GNSS_Q) if dims == 3 else _GNSS_Q[0]
    return guess_q(sources[0].log, np.ravel(sources[0].sensor.std)[0], order)


def complete(parts: list[Motion], sources: Sequence[Source]) -> Combined:
    """The motion, with the height, clocks and scales that its sensors need."""
    states = Combined(tuple(parts)).states
    systems = [s for source in sources for s in source.log.arguments.get("systems", ())]
    spatial = any(
        np.shape(log.arguments.get("anchors", log.z))[1] == 3 and not sensor.states
        for sensor, log, *_ in sources
        if isinstance(sensor, Position | Range)
    )
    if (systems or spatial) and "y" in states and "z" not in states:
        parts = [*parts, RandomWalk(1, _HEIGHT_Q, states=("z",))]
    if systems and "clock_drift" not in states:
        parts = [*parts, Clock(tuple(dict.fromkeys(systems)))]
    return with_scales(parts, (source.sensor for source in sources))


def choose_frame(logs: Sequence[Log], given: Frame | None = None) -> Frame | None:
    for log in logs:
        if "systems" in log.arguments:
            return given if isinstance(given, Tangent) else _first_fix(log)
    return given or next((log.map() for log in logs if log.geodetic), None)


def _first_fix(log: Log) -> Tangent:
    systems = tuple(dict.fromkeys(log.arguments["systems"]))
    if len(systems) > 16:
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

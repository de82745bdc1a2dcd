"""A config's models as a live run holds them: one object's filters, and its messages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac.filter.many.tracker import MultiTracker
from kalmansac.filter.measurement.binding import bind
from kalmansac.filter.messages import Message
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.state.snapshot import Snapshot
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.io.frames import Frame, Tangent
from kalmansac.io.kinds import systems_in
from kalmansac.io.log import Log
from kalmansac.io.record import Record
from kalmansac.io.settings import at
from kalmansac.io.trail import Trail
from kalmansac.motion import Clock
from kalmansac.sensors import Camera, Pseudorange, RangeRate, Reading
from kalmansac.setup.build import build
from kalmansac.setup.config import Config, Input
from kalmansac.setup.guesses import FIX_STD
from kalmansac.setup.origins import (
    MOST_SYSTEMS,
    choose_frame,
    is_aligned,
    placed,
    places_in,
    suited,
)
from kalmansac.setup.readings import messages_of, rows_of

UNOBSERVED = 1e5  # a state this many times less certain than a reading has not been observed


class _InTurn(KalmanSAC):
    """Sensors of one time take their turns in the config's order, however their messages came."""

    order: tuple[str, ...] = ()

    def step(self, *messages: Message) -> Estimate:
        return super().step(*sorted(messages, key=self._turn) if len(messages) > 1 else messages)

    def _turn(self, message: Message) -> int:
        if not isinstance(message, Reading):
            return -1
        name = message.sensor.name  # a stereo camera's landmarks have one of their own
        return self.order.index(name) if name in self.order else len(self.order)


class _InFrames(_InTurn):
    """A step is taken again if more of its time comes, since a camera's frame must be whole."""

    _last: tuple[Snapshot, tuple[Message, ...], Snapshot] | None = None  # before it, and after

    def step(self, *messages: Message) -> Estimate:
        before = now = self._snapshot
        if self._last and self._last[2] is now and messages[0].t == self.t:
            before, messages = self._last[0], self._last[1] + messages
        self._snapshot = before
        try:
            estimate = super().step(*messages)
        except ValueError:
            self._snapshot = now
            raise
        self._last = before, messages, self._snapshot
        return estimate


class Rig:
    """`frame` and `systems` are what messages have shown: the first fix, and the constellations.

    An origin in the config comes first, if it suits the sensors.
    """

    def __init__(
        self, config: Config, frame: Frame | None = None, systems: Sequence[str] = ()
    ) -> None:
        suits = isinstance(config.frame, Tangent) or not config.has(Pseudorange)
        self.frame = suited(config, config.frame if config.frame and suits else frame)
        self._trail: Trail | None = None
        self.config, self.systems = config, tuple(systems)
        models = build(replace(config, frame=self.frame), systems=systems)
        self.models, self.motion, self._prior = models, models.motion, models.prior
        self.sensors = {own.name: s for own, s in zip(config.sensors, models.sensors, strict=True)}
        # Bind each now, so that a mistake shows once, and not in every message.
        for name, sensor in self.sensors.items():
            with at(name):
                bind(sensor, self.motion)

    @property
    def unobserved(self) -> float:
        """The deviation beyond which a state has not been observed."""
        return UNOBSERVED * max(float(np.max(sensor.std)) for sensor in self.sensors.values())

    def for_pseudoranges(self, own: Input, record: Record, t: float) -> Rig:
        """This one, if it has an origin and these rows' clocks; or else a new one that has."""
        systems = tuple(dict.fromkeys([*self.systems, *systems_in(record)]))
        if len(systems) > MOST_SYSTEMS:
            raise ValueError("field 'system' has too many values: it should name constellations")
        if not isinstance(self.frame, Tangent):
            log = rows_of(own, record, np.full(len(record.spoiled), t))
            return Rig(self.config, choose_frame([log]), systems)
        if self.config.has(Clock):  # it has listed them
            return self
        if any(f"clock_{name}" not in self.motion.states for name in systems):
            return Rig(self.config, self.frame, systems)
        self.systems = systems
        return self

    def filter(self) -> KalmanSAC | MultiTracker:
        return self._filter(**self._prior)

    def filter_after(self, old: KalmanSAC) -> KalmanSAC:
        """One that carries on the track of a filter with other states. The sensors start afresh.

        Its prior is the old estimate's marginal over the states that both have and that have been
        observed; the rest are unknown.
        """
        known, states = old.forecast(old.t or 0.0), self.motion.states
        observed = np.sqrt(known.P.diagonal()) <= self.unobserved
        kept = np.flatnonzero(observed & np.isin(old.motion.states, states))
        places = np.array([states.index(old.motion.states[k]) for k in kept], int)
        x0, P0 = np.zeros(len(states)), np.diag(np.full(len(states), np.inf))
        x0[places], P0[np.ix_(places, places)] = known.x[kept], known.P[np.ix_(kept, kept)]
        return inheriting(self._filter(x0=x0, P0=P0, t0=old.t), old)

    def messages(self, own: Input, record: Record, t: float) -> Sequence[Message]:
        """Raises ValueError with the cause."""
        if own.kind is RangeRate and not isinstance(self.frame, Tangent):
            raise ValueError("no pseudoranges have fixed the origin yet")
        log = rows_of(own, record, np.full(len(record.spoiled), t))
        sensor = self.sensors.get(own.name)
        unstated = not (own.usual_std or "std" in own.settings)
        if log.geodetic and unstated and sensor and not np.ndim(sensor.std):  # the first fix
            std = FIX_STD * np.array([1, 1, 2])[: sensor.dims(sensor.observed(self.motion))]  # type: ignore[attr-defined]
            sensor = self.sensors[own.name] = replace(sensor, std=std)  # type: ignore[call-arg]
        if not (found := messages_of(self._aligned(own, own.heeded(log)), sensor, self.motion)):
            lacking = [name for name in own.controls if not np.isfinite(record.numbers(name)).all()]
            if lacking:
                raise ValueError(f"field {record.name_of(lacking[0])!r} has no finite value")
            raise ValueError("the sample exceeds 200 g or 100 rad/s")
        return found

    def _aligned(self, own: Input, log: Log) -> Log:
        """The rows in its frame, with their directions as they lie at the last few fixes."""
        log = self._placed(log) if log.geodetic else placed(own, log, self.frame)
        if not (frame := self.frame):
            return log
        if is_aligned(self.config, own, frame):
            return log.along(self._trail) if self._trail else log
        locates = log.frame or own.kind is Pseudorange
        if locates and any(is_aligned(self.config, other, frame) for other in self.config.inputs):
            trail = self._trail or Trail(frame)
            self._trail = trail.extended(*places_in(log, frame), whole=False)
        return log

    def _placed(self, log: Log) -> Log:
        """The rows in its frame. Where it has none, the first fix gives one."""
        if log.geodetic and self.frame is None and np.isfinite(log.z[:, :2]).all(axis=1).any():
            self.frame = log.map()
        return log.within(self.frame)

    def _filter(self, **start: Any) -> KalmanSAC:
        kf = (_InFrames if self.config.has(Camera) else _InTurn)(self.motion, **start)
        kf.order = tuple(sensor.name for sensor in self.sensors.values())
        return kf


def inheriting(kf: KalmanSAC, old: KalmanSAC) -> KalmanSAC:
    """A new filter, given the old one's count of resets and the control that is in force."""
    was, now = old._snapshot, kf._snapshot
    inputs = now.inputs if now.setup.drive.preintegrates else was.inputs
    posterior = now.posterior.replace(resets=was.posterior.resets)
    kf._snapshot = now._replace(posterior=posterior, inputs=inputs)
    return kf

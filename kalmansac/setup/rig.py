"""A config's models, made with no data to estimate their noise from, as a live run needs them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac import motion as motions
from kalmansac import sensors
from kalmansac.filter.measurement.channels import Channel
from kalmansac.filter.messages import Message
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.io.frames import Frame
from kalmansac.io.log import within
from kalmansac.io.record import Record
from kalmansac.io.settings import at
from kalmansac.motion import Combined, Motion, RandomWalk
from kalmansac.sensors import Pseudorange, RangeRate, Reading, Sensor
from kalmansac.setup.config import Config, Input
from kalmansac.setup.models import Model
from kalmansac.setup.readings import messages_of, rows_of

# First guesses, in metres, seconds and radians. The filter learns what differs.
_Q, _WHEELED_Q, _Q_TURN = 1.0, 1e-2, 1e-4
GNSS_STD: dict[type, float] = {Pseudorange: 2.0, RangeRate: 0.1}  # much the same everywhere
USUAL_STD = GNSS_STD | {sensors.Speed: 0.1}  # wheels slip by far more than they jitter
_STD: dict[type, Any] = {sensors.Position: 1.0, sensors.Range: 1.0, sensors.Velocity: 0.3}
_STD |= {sensors.Heading: 0.1, sensors.Attitude: 0.1, sensors.Pose: [1.0] * 3 + [0.1] * 3}
_STD |= USUAL_STD
FIX_STD = 3.0


class _InTurn(KalmanSAC):
    """Sensors of one time take their turns in the config's order, however their messages came."""

    order: tuple[str, ...] = ()

    def step(self, *messages: Message) -> Estimate:
        return super().step(*sorted(messages, key=self._turn) if len(messages) > 1 else messages)

    def _turn(self, message: Message) -> int:
        return self.order.index(message.sensor.name) if isinstance(message, Reading) else -1


class Rig:
    """Without an origin in the config, its frame is about the first fix."""

    def __init__(self, config: Config) -> None:
        self.config, self.frame = config, config.frame
        self.sensors = {own.name: self._sensor(own) for own in config.sensors}
        with at("motion"):
            parts = [model.make(**first_noises(model)) for model in config.motions]
        whole = with_scales(parts, self.sensors.values())
        self.motion = whole.parts[0] if len(whole.parts) == 1 else whole
        config.check_controls(self.motion)
        self.prior = config.prior(self.motion)
        for own in config.sensors:  # so that a mistake shows now, and not in every message
            with at(own.name):
                Channel(self.sensors[own.name], 0, self.motion)

    @property
    def widest(self) -> float:
        """The greatest of its sensors' deviations."""
        return max(float(np.max(sensor.std)) for sensor in self.sensors.values())

    def at(self, frame: Frame | None) -> Rig:
        """The same, for another object. It has this frame, unless the config has one."""
        other = copy.copy(self)
        other.frame, other.sensors = self.config.frame or frame, dict(self.sensors)
        return other

    def filter(self) -> KalmanSAC:
        kf = _InTurn(self.motion, **self.prior)
        kf.order = tuple(sensor.name for sensor in self.sensors.values())
        return kf

    def messages(self, own: Input, record: Record, t: float) -> Sequence[Message]:
        """Raises ValueError with the cause."""
        log = rows_of(own, record, np.full(len(record.spoiled), t))
        if log.geodetic:
            if self.frame is None and np.isfinite(log.z[:, :2]).all(axis=1).any():
                self.frame = log.map()
            log, sensor = within([log], [self.frame])[0], self.sensors[own.name]
            if not (own.usual_std or "std" in own.settings or np.ndim(sensor.std)):
                std = FIX_STD * np.array([1, 1, 2])[: sensor.dims(sensor.observed(self.motion))]  # type: ignore[attr-defined]
                self.sensors[own.name] = replace(sensor, std=std)  # type: ignore[call-arg]
        if log.std is not None and "std" in own.settings:
            log = log.but(std=None)
        if not (found := messages_of(log, self.sensors.get(own.name), self.motion)):
            lacking = [name for name in own.controls if not np.isfinite(record.numbers(name)).all()]
            if lacking:
                raise ValueError(f"field {record.name_of(lacking[0])!r} has no finite value")
            raise ValueError("the sample exceeds 200 g or 100 rad/s")
        return found

    def _sensor(self, own: Input) -> Sensor:
        with at(own.name):
            settings = {"name": own.name} | own.settings
            return make_sensor(own.kind, settings, self.frame, own.usual_std or _STD.get(own.kind))


def make_sensor(
    kind: type[Sensor], settings: dict[str, Any], frame: Frame | None, usual_std: Any
) -> Sensor:
    """For a file or a live run. A std among the `settings` replaces the usual one."""
    if kind in GNSS_STD:
        if frame is None or len(frame) < 3:
            raise ValueError("satellites need [frame] origin = [latitude, longitude, height]")
        settings = settings | {"origin": frame}
    if usual_std is None and "std" not in settings:
        raise ValueError("'std' is missing: give it, or let track --save-config write it")
    return kind(**{"std": usual_std} | settings)


def first_noises(model: Model, q: Any = None) -> dict[str, Any]:
    """Guesses of those that a motion's table leaves out. `q` is one that data have given."""
    usual = _WHEELED_Q if model.kind is motions.Wheeled else _Q
    guesses = {"q": usual if q is None else q, "q_turn": _Q_TURN}
    return {key: guesses[key] for key in model.missing if key in guesses}


def with_scales(parts: Sequence[Motion], sensors: Iterable[Sensor]) -> Combined:
    """The sum of these motions, with a state for each scale that a sensor names."""
    states = Combined(tuple(parts)).states
    needed = dict.fromkeys(name for sensor in sensors for name in sensor.first_stds)
    return Combined((*parts, *(RandomWalk(1, 0.0, states=(n,)) for n in needed if n not in states)))

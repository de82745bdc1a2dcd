"""Faults whose rows read another state than the true one, and keep their noise."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from kalmansac._arrays import Floats, finite, state_names
from kalmansac._math.calculus import turns, wrap
from kalmansac.filter.measurement.binding import BoundSensor, bind
from kalmansac.motion import Motion
from kalmansac.sensors import Reading
from kalmansac.sim.faults.base import Fault, columns_of, direction
from kalmansac.sim.scene import Record, Scene


@dataclass(frozen=True)
class Lag(Fault):
    """Rows read the state of `seconds` before their stated time. No row becomes an outlier."""

    seconds: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        finite("seconds", self.seconds)

    def spell(self, records: list[Record], scene: Scene, rng: Generator) -> Iterator[Record]:
        bound = bind(records[0].reading.sensor, scene.motion)
        for record in records:
            t = record.reading.t
            earlier = _expected(bound, record, scene, t - self.seconds)
            change = earlier - _expected(bound, record, scene, t)
            yield record.with_values(record.reading.z + change)


@dataclass(frozen=True)
class Decoy(Fault):
    """A `share` of the channels agree on a false state, at a `distance` from the true one.

    It differs in the `states` named: by default the positions that the sensor reads, or else the
    velocities, or else all that it reads. Each spell draws its own channels and direction.
    """

    share: float = 0.4
    distance: float = 20.0
    states: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        finite("distance", self.distance)
        if not isinstance(self.states, str | list | tuple):
            raise ValueError(f"states must be a list of names, got {self.states!r}")

    def spell(self, records: list[Record], scene: Scene, rng: Generator) -> Iterator[Record]:
        motion, first = scene.motion, records[0].reading
        bound = bind(first.sensor, motion)
        names = state_names(self.states or _usual_states(bound, first, motion))
        offset = np.zeros(len(motion.states))
        offset[columns_of(self, motion, names)] = self.distance * direction(len(names), rng)
        changes = [
            _expected(bound, record, scene, record.reading.t, offset)
            - _expected(bound, record, scene, record.reading.t)
            for record in records
        ]
        if self.distance and any(map(len, changes)) and not any(map(np.any, changes)):
            raise ValueError(f"Decoy needs states that {first.sensor.name} reads, not {names}")
        group = self._group(records, rng)
        for record, change in zip(records, changes, strict=True):
            members = np.array([channel in group for channel in record.channels()], bool)
            yield record.spoiled(members & change.any(axis=1), record.reading.z + change)

    def _group(self, records: list[Record], rng: Generator) -> set[Hashable]:
        heard = list(dict.fromkeys(channel for record in records for channel in record.channels()))
        return {heard[k] for k in rng.permutation(len(heard))[: round(self.share * len(heard))]}


def _usual_states(bound: BoundSensor, reading: Reading, motion: Motion) -> list[str]:
    read = bound.sensor.read(bound.names, bound.sensor.detects(reading))
    positions = [name for name in read if name in motion.positions]
    velocities = [name for name in read if name in ("vx", "vy", "vz")]
    return positions or velocities or list(read)


def _expected(
    bound: BoundSensor, record: Record, scene: Scene, t: float, offset: Floats | float = 0.0
) -> Floats:
    """The record's rows without noise, had they read the true state at t plus an offset."""
    shape, motion = record.exact.shape, scene.motion
    if bound.sensor.follows:
        raise ValueError("Lag and Decoy need a sensor of the state, not a Camera's features")
    if not len(record.labels):
        return record.exact
    x = _between(scene.times, scene.truth, t, turns(motion.states, motion.angles)) + offset
    spin = None if scene.spins is None else _between(scene.times, scene.spins, t)
    return np.broadcast_to(bound.expect(x[None], record.reading.context, shape, spin)[0], shape)


def _between(times: Floats, values: Floats, t: float, periods: Floats | float = 0.0) -> Floats:
    """Interpolated linearly, with angles going the short way. Beyond the ends, they stand still."""
    after = min(int(np.searchsorted(times, t)), len(times) - 1)
    if after == 0 or t >= times[after]:
        return values[after]
    back = (times[after] - t) / (times[after] - times[after - 1])
    return values[after] - back * wrap(values[after] - values[after - 1], periods)

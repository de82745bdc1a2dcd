"""Faults of tracked features: rows that disagree with those of the same ids a frame before."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from kalmansac._arrays import Ints, finite
from kalmansac.sensors import Camera
from kalmansac.sim.faults.base import Fault
from kalmansac.sim.features import Features, View
from kalmansac.sim.scene import Record, Scene

_DEEP, _WIDE = 3.0, 0.6  # a body's far side over its near one, and its share of the picture


@dataclass(frozen=True)
class Mismatch(Fault):
    """In each frame, a `share` of a camera's ids jump to another feature, and stay with it."""

    share: float = 0.3

    def spell(self, records: list[Record], scene: Scene, rng: Generator) -> Iterator[Record]:
        """Each frame's own jumps, which `spoil` makes last."""
        _camera(self, records[0])
        yield records[0]
        for before, record in itertools.pairwise(records):
            ids = _ids(record).copy()
            jumps = np.isin(ids, _ids(before)) & (rng.random(len(ids)) < self.share)
            rows = rng.permutation(np.flatnonzero(jumps))
            ids[rows] = ids[np.roll(rows, 1)]
            yield _with_ids(record, ids)._replace(labels=record.labels & (ids == _ids(record)))

    def spoil(self, scene: Scene, rng: Generator) -> list[Record]:
        records = super().spoil(scene, rng)
        names: dict[str, dict[int, int]] = {}  # for each camera, the id that each feature now has
        for k, (true, record) in enumerate(zip(scene.records, records, strict=True)):
            if record.reading.sensor.follows:
                own = names.setdefault(record.reading.sensor.name, {})
                ids = [own.get(feature, feature) for feature in _ids(record).tolist()]
                own.update(zip(_ids(true).tolist(), ids, strict=True))
                records[k] = _with_ids(record, np.array(ids, _ids(record).dtype))
        return records


@dataclass(frozen=True)
class Crossing(Fault):
    """A body slides across a camera's view, with `ratio` times as many features as the scene.

    They appear from one to three times the `distance` ahead, and all move at one `speed`, to the
    left or the right as each spell draws.
    """

    ratio: float = 1.5
    distance: float = 6.0
    speed: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        finite("ratio and speed", [self.ratio, self.speed])
        if not 0 < self.distance < math.inf:
            raise ValueError(f"distance must be positive and finite, got {self.distance}")

    def spell(self, records: list[Record], scene: Scene, rng: Generator) -> Iterator[Record]:
        camera, times = _camera(self, records[0]), [record.reading.t for record in records]
        views = [
            View(camera, scene.motion, x) for x in scene.truth[scene.times.searchsorted(times)]
        ]
        velocity = self.speed * rng.choice([-1, 1]) * views[0].axes[:, 0]
        first_id = int(rng.integers(2**40, 2**52))  # far from the scene's, and from other spells'
        body = Features(self.distance, _DEEP * self.distance, _WIDE, first_id)
        for record, view, dt in zip(records, views, np.diff(times, prepend=times[0]), strict=True):
            body = body._replace(points=body.points + dt * velocity)
            body = body.renewed(view, int(self.ratio * len(record.labels)), rng)
            exact = view.reading(body.points, body.ids).z
            z = rng.normal(exact, record.noise * np.asarray(camera.std))
            joined = _with_ids(record, np.append(_ids(record), body.ids))
            joined = joined.with_values(np.vstack([record.reading.z, z]))._replace(
                labels=np.append(record.labels, np.zeros(len(z), bool)),
                exact=np.vstack([record.exact, exact]),
            )
            yield joined.take(rng.permutation(len(joined.labels)))


def _camera(fault: Fault, record: Record) -> Camera:
    if not isinstance(sensor := record.reading.sensor, Camera):
        name = type(fault).__name__
        raise ValueError(f"{name} needs the tracked features of a Camera, not {sensor.name}")
    return sensor


def _ids(record: Record) -> Ints:
    assert record.reading.ids is not None
    return record.reading.ids


def _with_ids(record: Record, ids: Ints) -> Record:
    return record._replace(reading=record.reading._replace(ids=ids))

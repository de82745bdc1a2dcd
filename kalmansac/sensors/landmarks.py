"""Distances and directions to known places.

Bearings are counter-clockwise, in radians: from the heading if the motion has one, else from the
x axis.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats
from kalmansac._calculus import TURN
from kalmansac._jit import entry
from kalmansac.motion import Motion
from kalmansac.motion.base import SCALE_ERROR
from kalmansac.sensors.base import Names, Reading, per_row, with_context
from kalmansac.sensors.mounted import Mounted


@dataclass(frozen=True)
class Range(Mounted):
    """Reads the distance from the position to an anchor, as UWB radios and beacons do.

    `scale` names a state for the share by which all its ranges read long.
    """

    std: ArrayLike
    _: KW_ONLY
    scale: str = ""

    @property
    def first_stds(self) -> dict[str, float]:
        return {self.scale: SCALE_ERROR} if self.scale else {}

    def reading(self, t: float, z: ArrayLike, *, anchors: ArrayLike, **rest: Any) -> Reading:  # type: ignore[override]
        """As `Sensor.reading`, with `anchors` of shape (rows, dims): one for each row."""
        reading = super().reading(t, z, **rest)
        return with_context(reading, per_row("anchors", anchors, reading.z.size, (1, 2, 3)))

    def components(self, reading: Reading, names: Names) -> int:
        rows, dims = reading.context.shape  # type: ignore[union-attr]
        if rows and dims != self.dims(names):
            raise ValueError(
                f"anchors has shape {(rows, dims)}, expected {(rows, self.dims(names))}"
            )
        return 1

    def sense(self, place: Floats, heading: Floats, context: Any) -> tuple[Floats, Floats]:
        return _ranges(place, context)

    def sample_size(self, names: Names, d: int) -> int:
        return self.dims(names)

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        centre = context.mean(axis=0)
        local = context - centre
        # With p from the centre, |p - a|^2 = r^2 less its mean over the anchors is linear in p.
        gaps = z[:, 0] ** 2 - (local**2).sum(axis=1)
        left, spans, axes = np.linalg.svd(local, full_matrices=False)
        if len(spans) > 1 and not spans[-2] > 1e-6 * spans[0]:
            return []
        inside = (left[:, :-1].T @ (gaps.mean() - gaps) / (2 * spans[:-1])) @ axes[:-1]
        # Anchors often lie almost in a plane, so the last coordinate comes from |p| instead.
        height = np.sqrt(max(gaps.mean() - inside @ inside, 0.0)) * axes[-1]
        height *= np.copysign(1.0, height @ (near[: len(centre)] - centre) or -height[-1])
        return [self.centre(centre + inside + side * height, near[-1], names) for side in (1, -1)]

    def spread(self, z: Floats, names: Names, widths: Floats) -> Floats:
        # However poor the geometry, the target is within a range of the solution.
        limit = max(np.abs(z).min(), widths.min())
        return super().spread(z, names, np.minimum(widths, limit))


@dataclass(frozen=True)
class _Sighting(Mounted):
    turns: ClassVar[bool] = True
    _width: ClassVar[int]

    def reading(self, t: float, z: ArrayLike, *, landmarks: ArrayLike, **rest: Any) -> Reading:  # type: ignore[override]
        """As `Sensor.reading`, with `landmarks` of shape (rows, 2): where each row's is."""
        reading = super().reading(t, z, **rest)
        rows = len(reading.z) if reading.z.ndim == 2 else -(-reading.z.size // self._width)
        return with_context(reading, per_row("landmarks", landmarks, rows, (2,)))

    def observed(self, motion: Motion) -> Names:
        names = super().observed(motion)
        dims = self.dims(names)
        if dims < 2 or len(self.offset) > 2:
            raise ValueError(f"{self.name} works on a plane, and needs two positions")
        return names[:2] + names[dims:]

    def components(self, reading: Reading, names: Names) -> int:
        return self._width


@dataclass(frozen=True)
class Bearing(_Sighting):
    """Reads the direction to a landmark."""

    std: ArrayLike
    _width: ClassVar[int] = 1

    @property
    def periods(self) -> ArrayLike:
        return TURN

    def sense(self, place: Floats, heading: Floats, context: Any) -> tuple[Floats, Floats]:
        return _bearings(place, heading, context)

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        # In the sensor's frame a landmark m is at w m + p, where w undoes the heading. It lies
        # along its bearing b if Im((w m + p) / exp(i b)) = 0, which is linear in w and p.
        centre = context.mean(axis=0)
        marks, back = (context - centre) @ [1, 1j], np.exp(-1j * z[:, 0])
        design = np.column_stack([(marks * back).imag, (marks * back).real, back.imag, back.real])
        if len(names) == 2:
            w, p = 1.0, np.linalg.lstsq(design[:, 2:], -design[:, 0])[0] @ [1, 1j]
        else:
            w, p = np.linalg.svd(design)[2][-1].reshape(2, 2) @ [1, 1j]
            w, p = np.array([w, p]) * np.sign(((w * marks + p) * back).real.sum())
        if not abs(w) > 0:
            return []
        place = -p / w
        return [self.centre(centre + np.array([place.real, place.imag]), -np.angle(w), names)]


@dataclass(frozen=True)
class RangeBearing(_Sighting):
    """Reads the distance and the direction to a landmark. `std` has one value for each."""

    std: ArrayLike
    _width: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if np.shape(self.std) != (2,):
            raise ValueError(f"std has shape {np.shape(self.std)}, expected (2,): range, bearing")
        super().__post_init__()

    @property
    def periods(self) -> ArrayLike:
        return (0.0, TURN)

    def sense(self, place: Floats, heading: Floats, context: Any) -> tuple[Floats, Floats]:
        (r, by_r), (b, by_b) = _ranges(place, context), _bearings(place, heading, context)
        return np.concatenate([r, b], axis=2), np.concatenate([by_r, by_b], axis=2)

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        seen, marks = z[:, 0] * np.exp(1j * z[:, 1]), context @ [1, 1j]
        turn = np.vdot(seen - seen.mean(), marks - marks.mean()) if len(names) > 2 else 1.0
        if not abs(turn) > 0:
            return []
        place = marks.mean() - seen.mean() * turn / abs(turn)
        return [self.centre(np.array([place.real, place.imag]), float(np.angle(turn)), names)]


def _ranges(place: Floats, anchors: Floats) -> tuple[Floats, Floats]:
    (views, dims), rows = place.shape, len(anchors)
    distances, slopes = np.empty((views, rows, 1)), np.zeros((views, rows, 1, dims + 1))
    _fill_ranges(place.copy(), anchors.copy(), distances, slopes)
    return distances, slopes


@entry
def _fill_ranges(place: Floats, anchors: Floats, distances: Floats, slopes: Floats) -> None:
    for v in range(len(place)):
        for i in range(len(anchors)):
            squared = 0.0
            for j in range(anchors.shape[1]):
                squared += (place[v, j] - anchors[i, j]) ** 2
            distances[v, i, 0] = distance = math.sqrt(squared)
            for j in range(anchors.shape[1]):
                slopes[v, i, 0, j] = (place[v, j] - anchors[i, j]) / max(distance, 1e-300)


def _bearings(place: Floats, heading: Floats, landmarks: Floats) -> tuple[Floats, Floats]:
    dx, dy = landmarks[:, 0] - place[:, :1], landmarks[:, 1] - place[:, 1:]
    squared = np.maximum(dx * dx + dy * dy, 1e-300)
    slopes = np.full((*dx.shape, 1, 3), -1.0)
    slopes[:, :, 0, 0], slopes[:, :, 0, 1] = dy / squared, -dx / squared
    return (np.arctan2(dy, dx) - heading[:, None])[:, :, None], slopes

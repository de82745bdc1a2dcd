"""Distances to anchors at known places."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kalmansac import ransac
from kalmansac._arrays import Floats, floats, frozen
from kalmansac.sensors.base import Fix, Reading, Sensor


@dataclass(frozen=True)
class Range(Sensor):
    """Reads the distance from the position to an anchor, as UWB radios and beacons do."""

    std: ArrayLike
    linear: ClassVar[bool] = False

    def reading(self, t: float, z: ArrayLike, *, anchors: ArrayLike, **rest: Any) -> Reading:  # type: ignore[override]
        """As `Sensor.reading`, with `anchors` of shape (rows, dims): one for each row."""
        reading = super().reading(t, z, **rest)
        places, rows = floats("anchors", anchors), reading.z.size
        if places.ndim < 2:
            places = places.reshape(1 if places.size else 0, places.size)
        if places.ndim != 2 or len(places) != rows:
            raise ValueError(f"anchors has shape {places.shape}, expected ({rows}, dims)")
        return reading._replace(context=frozen(places))

    def components(self, reading: Reading, states: int) -> int:
        assert reading.context is not None
        rows, dims = reading.context.shape
        if rows and dims != states:
            raise ValueError(f"anchors has shape {(rows, dims)}, expected {(rows, states)}")
        return 1

    def linearise(self, z: Floats, context: Any, about: Floats) -> tuple[Floats, Floats]:
        offsets = about[:, None] - context
        distances = np.sqrt((offsets * offsets).sum(axis=2, keepdims=True))
        directions = offsets / np.maximum(distances, 1e-300)
        return z - distances + directions @ about[:, :, None], directions[:, :, None]

    def locate(self, z: Floats, context: Any, std: Floats, near: Floats | None) -> Fix | None:
        dims, noise = context.shape[1], float(np.median(std))
        if len(z) < dims:
            return None
        model = _Trilateration(dims, context.mean(axis=0) if near is None else near)
        fit = ransac.fit(model, context, z[:, 0], threshold=4 * noise, max_trials=64)
        if not fit:
            return None
        directions = self.linearise(z[fit.inliers], context[fit.inliers], fit.params[None])[1]
        spans, axes = np.linalg.svd(directions[0, :, 0] / noise, full_matrices=False)[1:]
        # However poor the geometry, the target is within a range of the fix.
        widths = 1 / np.hypot(spans, 1 / (np.abs(z[fit.inliers]).min() + noise))
        return Fix(fit.params, 4 * np.linalg.norm(axes.T * widths, axis=1), int(fit.inliers.sum()))


@dataclass(frozen=True)
class _Trilateration:
    """A point from its distances to anchors, as a model for `ransac.fit`."""

    sample_size: int
    near: Floats  # of two mirror images that fit alike, the one nearer to this is taken

    def fit(self, anchors: Floats, ranges: Floats) -> list[Floats]:
        centre = anchors.mean(axis=0)
        local = anchors - centre
        # With p from the centre, |p - a|^2 = r^2 less its mean over the anchors is linear in p.
        gaps = ranges**2 - (local**2).sum(axis=1)
        left, spans, axes = np.linalg.svd(local, full_matrices=False)
        if self.sample_size > 1 and not spans[-2] > 1e-6 * spans[0]:
            return []
        inside = (left[:, :-1].T @ (gaps.mean() - gaps) / (2 * spans[:-1])) @ axes[:-1]
        # Anchors often lie almost in a plane, so the last coordinate comes from |p| instead.
        height = np.sqrt(max(gaps.mean() - inside @ inside, 0.0)) * axes[-1]
        height *= np.copysign(1.0, height[-1])
        mirrors = [centre + inside - height, centre + inside + height]
        if abs(height @ (self.near - centre)) > 1e-9 * (height @ height):
            mirrors.sort(key=lambda point: float(np.linalg.norm(point - self.near)))
        if len(ranges) == self.sample_size:
            return mirrors
        return [self._descend(point, anchors, ranges) for point in mirrors]

    def _descend(self, point: Floats, anchors: Floats, ranges: Floats) -> Floats:
        for _ in range(3):
            offsets = point - anchors
            distances = np.maximum(np.linalg.norm(offsets, axis=1), 1e-300)
            slopes = offsets / distances[:, None]
            point = point + np.linalg.lstsq(slopes, ranges - distances, rcond=1e-3)[0]
        return point

    def residuals(self, params: Floats, anchors: Floats, ranges: Floats) -> Floats:
        return np.linalg.norm(anchors - params, axis=1) - ranges

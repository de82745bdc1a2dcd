"""What a camera sees: points of the world that it tracks while they stay in view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from kalmansac._arrays import Floats, Ints, Mask, finite, shaped
from kalmansac.motion import Motion
from kalmansac.sensors import Camera, Reading


class View:
    """A camera on a body in the state x. Its picture is centred on the principal point."""

    def __init__(self, camera: Camera, motion: Motion, x: Floats) -> None:
        pose = x[[motion.states.index(name) for name in camera.observed(motion)]]
        body, mounting = Rotation.from_euler("xyz", pose[3:]).as_matrix(), camera._mounting
        self.axes = body @ mounting[:3, :3]  # right, down and forward, as columns
        self.place = pose[:3] + body @ mounting[:3, 3]
        self.camera, self.K = camera, np.array(camera.K)
        self.centre = self.K[:2, 2]
        if (self.centre <= 0).any():
            raise ValueError("a simulated Camera needs a principal point at positive pixels")

    def project(self, points: Floats) -> tuple[Floats, Floats]:
        """Their pixels, which are NaN behind the camera, and their depths."""
        scaled = (points - self.place) @ self.axes @ self.K.T
        depths = scaled[:, 2]
        return scaled[:, :2] / np.where(depths > 0, depths, np.nan)[:, None], depths

    def sees(self, points: Floats, nearest: float = 0.0) -> Mask:
        pixels, depths = self.project(points)
        return (depths > nearest) & (np.abs(pixels - self.centre) < self.centre).all(axis=1)

    def scatter(self, count: int, near: float, far: float, width: float, rng: Generator) -> Floats:
        """Points that are uniform in depth, and in the middle `width` of the picture."""
        pixels = self.centre * (1 + width * rng.uniform(-1, 1, (count, 2)))
        rays = np.column_stack([pixels, np.ones(count)]) @ np.linalg.inv(self.K).T
        return self.place + (rng.uniform(near, far, (count, 1)) * rays) @ self.axes.T

    def reading(self, points: Floats, ids: Ints) -> Reading:
        """Of these features, without noise."""
        pixels, depths = self.project(points)
        return self.camera.reading(0.0, pixels, ids=ids, depths=depths)


class Features(NamedTuple):
    """Tracked points. New ones appear from `near` to `far`, and are lost at half `near`."""

    near: float
    far: float
    width: float = 1.0  #: the share of the picture's width and height in which they appear
    next_id: int = 0
    points: Floats = np.zeros((0, 3))
    ids: Ints = np.zeros(0, np.int64)

    def renewed(self, view: View, count: int, rng: Generator) -> Features:
        """Those that are still in view, and enough new ones to make up the count."""
        kept = view.sees(self.points, self.near / 2)
        lacking = max(count - int(kept.sum()), 0)
        new = view.scatter(lacking, self.near, self.far, self.width, rng)
        return self._replace(
            next_id=self.next_id + lacking,
            points=np.vstack([self.points[kept], new]),
            ids=np.append(self.ids[kept], self.next_id + np.arange(lacking)),
        )


def frames(
    views: Iterator[View], rows: int | None, rng: Generator, *,
    depths: ArrayLike = (4.0, 40.0), landmarks: ArrayLike | None = None,
) -> Iterator[Reading]:  # fmt: skip
    """Exact readings of a still world: of the `landmarks` in view, or else of tracked features."""
    if landmarks is not None:
        points = shaped("landmarks", finite("landmarks", landmarks), (np.size(landmarks) // 3, 3))
        for view in views:
            ids = np.flatnonzero(view.sees(points))[:rows]
            pixels, _ = view.project(points[ids])
            yield view.camera.reading(0.0, pixels, ids=ids, landmarks=points[ids])
        return
    near, far = shaped("depths", finite("depths", depths), (2,)).tolist()
    if not 0 < near <= far:
        raise ValueError(f"depths must be the least and the most, both positive, got {near, far}")
    features = Features(near, far)
    for view in views:
        features = features.renewed(view, rows or 60, rng)
        yield view.reading(features.points, features.ids)

"""A camera on a body in space: as an odometer, by its tracked features, or against a map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kalmansac import ransac
from kalmansac._arrays import Floats, Mask, finite, floats, nested, shaped
from kalmansac._compile.formulas import Formula
from kalmansac._math.rotations import to_angles
from kalmansac.extending import Clone, Variable
from kalmansac.motion import Motion
from kalmansac.motion.inertial import ATTITUDE
from kalmansac.ransac.models.pose import Pose, camera
from kalmansac.sensors import projection
from kalmansac.sensors.base import Compiled, Names, Reading, per_row, with_context

_POSE = ("x", "y", "z", *ATTITUDE)
_FORWARDS = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)
_DEPTH_BASELINE = 0.075  # metres: a usual depth camera measures as well as a pair this far apart
_ASKEW, _LATE = 0.02, 0.02  # the deviations of its mounting, in radians, and of its delay
_AGREES = 8.0  # deviations within which a landmark fits a pose


@dataclass(frozen=True)
class _Lens(Compiled):
    K: ArrayLike
    baseline: float | None = None
    pose: ArrayLike | None = None
    std: ArrayLike = 0.5

    wanders: ClassVar[bool] = False
    _fewest = len(_POSE)

    def __post_init__(self) -> None:
        K = camera("K", self.K)
        if K[0, 0] < 0 or K[1, 1] < 0:
            raise ValueError(f"K must have positive focal lengths, got {K[0, 0]} and {K[1, 1]}")
        if self.baseline is not None:
            baseline = float(shaped("baseline", finite("baseline", self.baseline), ()))
            if baseline <= 0:
                raise ValueError(f"baseline must be positive, got {baseline}")
            self._settle(baseline=baseline)
        if self.pose is not None:
            self._settle(pose=nested(_rigid(self.pose)))
        if np.ndim(self.std):
            raise ValueError("std must be one number of pixels")
        self._settle(K=nested(K))
        super().__post_init__()

    def observed(self, motion: Motion) -> Names:
        if not motion._rotation:
            raise ValueError("a Camera needs a motion in space: Inertial or RigidBody")
        return _POSE

    @property
    def _mounting(self) -> Floats:
        return _FORWARDS if self.pose is None else np.array(self.pose)

    def constants(self, names: Names) -> Floats:
        (fx, skew, cx), (_, fy, cy), _ = np.array(self.K)
        lens = np.array([fx, fy, cx, cy, skew, self.baseline or _DEPTH_BASELINE, self.std])
        return np.hstack([lens, self._mounting[:3, :3].ravel(), self._mounting[:3, 3]])


@dataclass(frozen=True)
class Camera(_Lens):
    """A calibrated camera, whose pixels are free of distortion. `std` is in pixels.

    `K` is its 3 by 3 matrix, and `baseline` the distance to the right camera of a rectified pair.
    `pose` is the 4 by 4 transform from its axes (right, down, forward) to the body's (forward,
    left, up). By default it sits at the body's centre, and looks forwards.
    """

    formula = Formula(projection.features)
    curved: ClassVar[bool] = False
    follows: ClassVar[bool] = True
    _fewest = 2 * len(_POSE)

    def reading(
        self, t: float, z: ArrayLike, *, ids: Any = None, depths: ArrayLike | None = None,
        landmarks: ArrayLike | None = None, **rest: Any,
    ) -> Reading:  # fmt: skip
        """One frame. Its rows are features, with `ids` that last from frame to frame.

        A row is `u, v, u_right`; or `u, v`, with its distance along the axis in `depths`. With
        `landmarks` of shape (rows, 3), each row is instead the `u, v` of that point in the world.
        """
        z = floats("z", z)
        if landmarks is not None:
            reading = self._against_map.reading(t, _pixels(z, (2, 3))[:, :2], ids=ids, **rest)
            return with_context(reading, per_row("landmarks", landmarks, len(reading.z), (3,)))
        if depths is not None:
            z = self._as_stereo(_pixels(z, (2,)), depths)
        elif self.baseline is None:
            raise ValueError("a Camera without a baseline needs depths or landmarks for its rows")
        if ids is None and z.size:
            raise ValueError("a Camera's features need ids, by which the next frame knows them")
        reading = super().reading(t, _pixels(z, (3,)), ids=() if ids is None else ids, **rest)
        if reading.ids is None or reading.ids.shape != (len(reading.z),):
            raise ValueError(f"ids has shape {np.shape(ids)}, expected ({len(reading.z)},)")
        return reading

    def _as_stereo(self, pixels: Floats, depths: ArrayLike) -> Floats:
        """With the column that a right camera would see. A depth of zero is a missing one."""
        depth = per_row("depths", depths, len(pixels), (1,))[:, 0]
        fx, baseline = np.array(self.K)[0, 0], self.baseline or _DEPTH_BASELINE
        disparity = fx * baseline / np.where(depth > 0, depth, np.nan)
        return np.column_stack([pixels, pixels[:, 0] - disparity])

    @cached_property
    def _against_map(self) -> _MapCamera:
        """A stereo camera may give both kinds of reading, so there this one has its own name."""
        name = self.name if self.baseline is None else f"{self.name}: landmarks"
        settings = {key: getattr(self, key) for key in ("lasting", "delay", "trusted")}
        return _MapCamera(self.K, None, self.pose, self.std, name=name, **settings)

    @cached_property
    def _variables(self) -> tuple[Variable, ...]:
        mounting = [f"{self.name}: mount {angle}" for angle in ATTITUDE]
        return (
            Clone([f"{self.name}: last {name}" for name in _POSE], of=_POSE),
            Variable(mounting, _ASKEW),
            Variable([f"{self.name}: delay"], _LATE),
        )

    def brings(self, reading: Reading, near: Mapping[str, float]) -> Sequence[Variable]:
        """Only a gyroscope can show its mounting and its delay."""
        return self._variables if "bias_gx" in near else self._variables[:1]

    def read(self, names: Names, detects: bool) -> Names:
        return _POSE

    def jumps(self, motion: Motion, read: Names) -> Names:
        return ()  # it cannot tell where it is

    def detects(self, reading: Reading) -> bool:
        return True

    def row_length(self, names: Names) -> int:
        return 3

    def context_length(self, names: Names) -> int:
        return 9

    def sample_size(self, names: Names, d: int) -> int:
        return 0


@dataclass(frozen=True)
class _MapCamera(_Lens):
    """Reads the pixels of known landmarks."""

    formula = Formula(projection.landmarks)
    polled: ClassVar[bool] = False

    def row_length(self, names: Names) -> int:
        return 2

    def context_length(self, names: Names) -> int:
        return 3

    def sample_size(self, names: Names, d: int) -> int:
        return 4  # three leave up to four poses

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        if not (fit := self._fit(z, context)):
            return []
        body = np.linalg.inv(self._mounting @ np.vstack([fit.params, [0, 0, 0, 1]]))
        return [np.array([*body[:3, 3], *to_angles(body[:3, :3].tolist())])]

    def _agreeing(self, z: Floats, context: Any) -> Mask:
        fit = self._fit(z, context)
        return fit.inliers if fit else np.zeros(len(z), bool)

    def _fit(self, z: Floats, landmarks: Floats) -> Any:
        if len(z) < self.sample_size(_POSE, 2):
            return None
        threshold = _AGREES * float(np.asarray(self.std))
        return ransac.fit(Pose(self.K), landmarks, z, threshold=threshold, max_trials=1000)


def _pixels(z: Floats, widths: tuple[int, ...]) -> Floats:
    return per_row("z", z, len(z) if z.ndim == 2 else int(z.size > 0), widths)


def _rigid(pose: ArrayLike) -> Floats:
    """With its rotation made exact, since calibration files round it."""
    pose = shaped("pose", finite("pose", pose), (4, 4))
    U, sizes, Vt = np.linalg.svd(pose[:3, :3])
    turns = np.allclose(sizes, 1, atol=0.01) and np.linalg.det(pose[:3, :3]) > 0
    if not (turns and np.array_equal(pose[3], [0, 0, 0, 1])):
        raise ValueError(f"pose must be a rotation and a translation, over 0, 0, 0, 1; got {pose}")
    if not np.allclose(sizes, 1, rtol=0, atol=1e-12):
        pose[:3, :3] = U @ Vt
    return pose

"""Sensors that read states, or sums of them, with no reference to a place."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, finite, frozen, nested
from kalmansac._compile.formulas import Formula
from kalmansac._compile.jit import kernel
from kalmansac._math.calculus import TURN
from kalmansac._math.rotations import apply, axes, cross, dot, from_angles, vector
from kalmansac.extending import Mode
from kalmansac.motion import Motion
from kalmansac.sensors.base import (
    Compiled,
    Names,
    Reading,
    Sensor,
    per_row,
    product,
    shifts_of_fixes,
    with_context,
)
from kalmansac.sensors.mounted import PLACE, Carried

_IN_SPACE = 2.0  # in place of whether the heading turns a radar


@dataclass(frozen=True)
class Linear(Sensor):
    """Reads H x, where `H` is (d, n): a column for each state, or for each of `states`."""

    H: ArrayLike | None = None
    std: ArrayLike = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.std is None:
            raise TypeError("Linear needs std, the deviation of a true reading")
        if self.H is not None:
            H = np.atleast_2d(finite("H", self.H))
            if H.ndim != 2:
                raise ValueError(f"H has shape {H.shape}, expected (d, n)")
            self._settle(H=nested(H))
        super().__post_init__()

    def reading(
        self, t: float, z: ArrayLike, *, H: ArrayLike | None = None, **rest: Any
    ) -> Reading:
        """As `Sensor.reading`. `H` replaces the sensor's: (d, n), or (rows, d, n) for each row."""
        reading = super().reading(t, z, **rest)
        if H is None:
            if self.H is None:
                raise ValueError("H must be given, to the sensor or with each reading")
            return reading
        matrices = np.array(finite("H", H), ndmin=3)
        if matrices.ndim != 3:
            raise ValueError(f"H has shape {matrices.shape}, expected (rows, d, n)")
        return reading._replace(context=frozen(matrices))

    def observed(self, motion: Motion) -> Names:
        return tuple(self.states or motion.states)

    def components(self, reading: Reading, names: Names) -> int:
        *count, d, n = np.shape(self.H if reading.context is None else reading.context)  # type: ignore[arg-type]
        rows = len(reading.z) if reading.z.ndim == 2 else reading.z.size // d
        if n != len(names) or count not in ([], [1], [rows]):
            expected = (rows,) * len(count) + (d, len(names))
            raise ValueError(f"H has shape {(*count, d, n)}, expected {expected}")
        return d

    def read(self, names: Names, detects: bool) -> Names:
        if not detects or self.H is None or np.shape(self.H)[1] != len(names):
            return names
        return tuple(itertools.compress(names, np.any(self.H, axis=0)))

    def modes(self, motion: Motion) -> Sequence[Mode]:
        names = self.observed(motion)
        picks = self.H is not None and np.array_equal(np.array(self.H)[:3], np.eye(3, len(names)))
        return shifts_of_fixes(self, motion, names) if picks else ()

    def is_linear(self, names: Names) -> bool:
        return True

    def predict(self, x: Floats, context: Any, names: Names) -> tuple[Floats, Floats]:
        return product(np.array([self.H]) if context is None else context, x)


@dataclass(frozen=True)
class Velocity(Carried):
    """Reads `vx, vy, vz`, as far as the motion has them. An `offset` needs an IMU."""

    std: ArrayLike

    def observed(self, motion: Motion) -> Names:
        return _velocities(self, motion)

    def components(self, reading: Reading, names: Names) -> int:
        return len(names)

    def is_linear(self, names: Names) -> bool:
        return True

    def predict(self, x: Floats, context: Any, names: Names) -> tuple[Floats, Floats]:
        return product(np.eye(len(names))[None], x)


@dataclass(frozen=True)
class Heading(Compiled):
    """Reads the state `heading`, or the angle named in `states`, in radians."""

    std: ArrayLike
    formula = PLACE

    @property
    def periods(self) -> ArrayLike:
        return TURN

    def observed(self, motion: Motion) -> Names:
        if self.states is not None and len(self.states) > 1:
            raise ValueError(f"Heading reads one state, got {self.states}")
        return tuple(self.states or (motion.states if len(motion.states) == 1 else ["heading"]))

    def constants(self, names: Names) -> Floats:
        return np.array([1.0, 0, 0, 0])  # a place on one axis, with no offset

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        return [np.angle(np.exp(1j * z).sum(axis=0))]


@kernel
def _receding(
    constants: Floats, ways: Floats, x: Floats, z: Floats, slopes: Floats, _: Floats
) -> None:
    dims, turned, last = int(constants[0]), constants[1] != 0.0, len(x) - 1
    cos, sin = np.cos(x[last] if turned else 0.0), np.sin(x[last] if turned else 0.0)
    for i in range(len(z)):
        east, north = ways[i, 0] * cos - ways[i, 1] * sin, ways[i, 0] * sin + ways[i, 1] * cos
        for j in range(min(dims, 3)):
            slopes[i, j] = -(east, north, ways[i, 2])[j]
        if len(constants) > 2:
            slopes[i, dims] = ways[i, 0] * constants[3] - ways[i, 1] * constants[2]
        for j in range(len(x) - turned):
            z[i] += slopes[i, j] * x[j]
        if turned:
            slopes[i, last] = north * x[0] - (east * x[1] if dims > 1 else 0.0)


@kernel
def _receding_in_space(
    constants: Floats, ways: Floats, x: Floats, z: Floats, slopes: Floats, noise: Floats
) -> None:
    """-(R d)·v for each direction d. On a plane, that is the simpler formula above."""
    if constants[1] != _IN_SPACE:
        return _receding(constants, ways, x, z, slopes, noise)
    velocity, angles = vector(x, 0), vector(x, 3)
    R, turn_axes = from_angles(angles), axes(angles)
    for i in range(len(z)):
        way = apply(R, vector(ways[i], 0))
        z[i] = -dot(way, velocity)
        for a in range(3):
            slopes[i, a], slopes[i, 3 + a] = -way[a], -dot(cross(turn_axes[a], way), velocity)


@dataclass(frozen=True)
class Doppler(Carried, Compiled):
    """A radar's own velocity, from the rates at which static returns recede from it.

    Moving returns are the outliers. Directions are in the radar's frame, which is turned from the
    body's by its `mounting`: roll, pitch and heading. Without a state "heading", the body's frame
    is that of `vx, vy, vz`. On a plane, an `offset` from the centre needs a state "turn_rate".
    """

    std: ArrayLike
    _: KW_ONLY
    mounting: Sequence[float] = ()

    curved: ClassVar[bool] = False
    planar: ClassVar[bool] = True
    formula = Formula(_receding_in_space)

    def __post_init__(self) -> None:
        mounting = finite("mounting", self.mounting)
        if mounting.shape not in ((0,), (3,)):
            raise ValueError(f"mounting has shape {mounting.shape}, expected roll, pitch, heading")
        self._settle(mounting=nested(mounting) if mounting.any() else ())
        super().__post_init__()

    def reading(self, t: float, z: ArrayLike, *, directions: ArrayLike, **rest: Any) -> Reading:  # type: ignore[override]
        """As `Sensor.reading`. `directions` has each return's azimuth, or a vector towards it."""
        reading = super().reading(t, z, **rest)
        ways = per_row("directions", directions, reading.z.size, (1, 2, 3))
        with np.errstate(all="ignore"):  # such rows are skipped
            if ways.shape[1] == 1:
                ways = np.hstack([np.cos(ways), np.sin(ways)])
            ways = np.hstack([ways, np.zeros((len(ways), 3 - ways.shape[1]))])
            if self.mounting:
                ways = ways @ np.array(from_angles(vector(self.mounting, 0))).T
            return with_context(reading, ways / np.linalg.norm(ways, axis=1, keepdims=True))

    def observed(self, motion: Motion) -> Names:
        if motion._rotation and self.states is None:
            return ("vx", "vy", "vz", *motion._rotation)
        names = _velocities(self, motion) + ("turn_rate",) * bool(self.offset)
        return names + ("heading",) * ("heading" in motion.states)

    def detects(self, reading: Reading) -> bool:
        return reading.ids is None

    def read(self, names: Names, detects: bool) -> Names:
        return names[:3] if "pitch" in names else names

    def is_linear(self, names: Names) -> bool:
        return names[-1] != "heading"

    def context_length(self, names: Names) -> int:
        return 3

    def constants(self, names: Names) -> Floats:
        if "pitch" in names:
            return np.array([3, _IN_SPACE])
        turned = not self.is_linear(names)
        dims = len(names) - turned - bool(self.offset)
        return np.array([dims, turned, *self.offset[:2]], float)

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        return [near]  # given the heading, the rows are linear


def _velocities(sensor: Sensor, motion: Motion) -> Names:
    found = [name for name in ("vx", "vy", "vz") if name in motion.states]
    return tuple(sensor.states or found or ["vx"])

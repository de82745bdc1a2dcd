"""Motion that an IMU measures."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import FLOAT, Floats, Mask, finite, frozen, timestamp
from kalmansac.extending.modes import UNSHIFTED
from kalmansac.motion import preintegration
from kalmansac.motion.base import Control, Motion, Transition, density, new_control
from kalmansac.motion.preintegration import ANGLES, ERRORS, FORCE_BIAS
from kalmansac.motion.strapdown import NAVIGATION, increment_of

ATTITUDE = ("roll", "pitch", "heading")
SHIFT_STATES = ("shift_x", "shift_y", "shift_z")
MOUNTING = ("mount_pitch", "mount_heading")
_BIASES = tuple(f"bias_{kind}{axis}" for kind in "ag" for axis in "xyz")
_STATES = ("x", "y", "z", "vx", "vy", "vz", *ATTITUDE, *_BIASES)
_NOISES = ("accel_noise", "gyro_noise", "accel_walk", "gyro_walk")
_UNITS = {
    "accel_unit": {"m/s^2": 1.0, "g": 9.80665},
    "gyro_unit": {"rad/s": 1.0, "deg/s": math.pi / 180},
}
_WAYS = dict(zip("flubrd", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
_LARGEST = np.repeat([2000.0, 100.0], 3)  # m/s^2 and rad/s; beyond them a sample is corrupt
_SPEED, _CLIMB, _TILT, _ASKEW = 20.0, 3.0, 0.15, 0.1  # first deviations, in m/s and radians


class GravityError(ValueError):
    """The first samples do not feel the gravity of a body that is about level and steady."""


@dataclass(frozen=True)
class Inertial(Motion):
    """Strapdown navigation. A control is an IMU's sample: `ax, ay, az, gx, gy, gz`.

    The states are `x, y, z, vx, vy, vz` in a world that is east, north and up; `roll, pitch,
    heading` of a body that is forward, left and up; the biases `bias_ax` to `bias_gz`; and
    `shift_x, shift_y, shift_z`, by which fixes are off for a while. `vehicle="car"` forbids
    sideslip, detects standing still, and adds the IMU's angles `mount_pitch, mount_heading`.

    `frame` gives the way that each axis of the IMU points, such as "frd" for forward, right and
    down. Samples may be in the units "g" and "deg/s"; all else is in metres, seconds and radians.
    The noises and the walks of the biases are per root hertz, and only first guesses. `accel_bias`
    and `gyro_bias` are the deviations with which the biases start.
    """

    vehicle: str | None = None
    _: KW_ONLY
    frame: str = "flu"
    accel_unit: str = "m/s^2"
    gyro_unit: str = "rad/s"
    accel_noise: float = 0.03
    gyro_noise: float = 1e-3
    accel_walk: float = 2e-3
    gyro_walk: float = 3e-5
    accel_bias: float = 0.3
    gyro_bias: float = 0.05
    gravity: float = 9.80665
    _rotation = ATTITUDE

    def __post_init__(self) -> None:
        for name, choices in {"vehicle": (None, "car"), **_UNITS}.items():
            if getattr(self, name) not in tuple(choices):
                raise ValueError(f"{name} must be one of {[*choices]}, got {getattr(self, name)!r}")
        for name in *_NOISES, "accel_bias", "gyro_bias", "gravity":
            self._settle(**{name: density(name, getattr(self, name))})
        ways = [_WAYS.get(letter, np.zeros(3)) for letter in str(self.frame).lower()]
        if len(ways) != 3 or np.linalg.det(ways) != 1:
            raise ValueError(
                "frame must give the way of each axis of a right-handed IMU by f, b, l, r, u or d, "
                f"such as 'flu' or 'frd', got {self.frame!r}"
            )
        states = (*_STATES, *SHIFT_STATES, *MOUNTING * bool(self.vehicle))
        self._settle(states=states, angles=("heading", "roll"), inputs=6, _ways=np.array(ways))
        largest = _LARGEST / np.repeat([_UNITS[name][getattr(self, name)] for name in _UNITS], 3)
        self._settle(_largest=largest, _sound=float(largest.min()))

    @property
    def imu(self) -> Inertial:
        return self

    @property
    def first_stds(self) -> dict[str, float]:
        stds = [_SPEED, _SPEED, _CLIMB, _TILT, _TILT, math.pi]
        stds += [self.accel_bias] * 3 + [self.gyro_bias] * 3 + [UNSHIFTED] * 3 + [_ASKEW] * 2
        return dict(zip(self.states[3:], stds, strict=False))

    @property
    def rates(self) -> tuple[str, ...]:
        return self.states[3:6]

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return self.states[:ERRORS], self.states[ERRORS:]

    @property
    def ladders(self) -> tuple[tuple[str, ...], ...]:
        # Vibration does not make the biases walk faster, and no reading could say that it did.
        return self.states[:ANGLES], self.states[ANGLES:FORCE_BIAS], self.states[FORCE_BIAS:]

    def control(self, t: Any, u: ArrayLike) -> Control:
        """A sample taken at time `t`; or a block, with a rising time for each row of `u`."""
        # In a third of the time of the general checks, since samples come by the million.
        if type(u) is np.ndarray and u.shape == (6,) and u.dtype is FLOAT:
            timely = isinstance(t, float) and abs(t) < 1e300
            if timely and math.hypot(*u.tolist()) < vars(self)["_sound"]:
                return new_control(float(t), frozen(u.copy()))
        values, times = finite("u", u), None if np.ndim(t) == 0 else finite("t", t)
        shape = (6,) if times is None else (times.size, 6)
        if values.shape != shape or not values.size:
            raise ValueError(
                f"u has shape {values.shape}, expected {shape}: ax, ay, az, gx, gy, gz"
            )
        if (wild := self.is_wild(values.reshape(-1, 6))).any():
            raise ValueError(
                f"the sample {values.reshape(-1, 6)[wild][0]} exceeds 200 g or 100 rad/s: it is "
                "corrupt, or accel_unit or gyro_unit is wrong"
            )
        if times is None:
            return Control(timestamp("t", t), frozen(values))
        if np.asarray(t).dtype.kind in "mM" or times.ndim > 1 or (np.diff(times) < 0).any():
            raise ValueError("a block's times must be a rising list of seconds")
        return Control(float(times[-1]), frozen(values), frozen(times))

    def is_wild(self, samples: Floats) -> Mask:
        """Which rows no IMU for navigation could have measured."""
        return (np.abs(samples) > vars(self)["_largest"]).any(axis=1)

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        """Under one steady sample, in the body's own angles. The filter does not use this."""
        if np.shape(about)[1:] != (len(self.states),) or np.shape(u) != (6,):
            raise ValueError(f"expected rows of {len(self.states)} states, and a sample of 6")
        queries = []
        for x in np.array(about, float, order="C"):
            preintegration.restart(block := self.blank(0.0), x)
            preintegration.sustain(block, float(dt), np.array(u, float))
            given = np.append(dt, increment_of(block, x, follow=False))[None]
            queries.append(NAVIGATION(np.zeros(0), given, x[None], len(self.states), ERRORS))
        parts = zip(
            *((query.jacobian, query.values, query.noise) for query in queries), strict=True
        )
        return Transition(*map(np.concatenate, parts))

    def scaled(self, factor: float) -> Self:
        noises: Any = {name: getattr(self, name) * math.sqrt(factor) for name in _NOISES}
        return replace(self, **noises)

    def blank(self, t: float) -> Floats:
        """The preintegration of no samples, with these settings."""
        pre = preintegration.fields(block := np.zeros(preintegration.PREINTEGRATION.itemsize // 8))
        ways, units = vars(self)["_ways"], [_UNITS[name][getattr(self, name)] for name in _UNITS]
        pre.order = np.add.outer([0, 3], np.abs(ways).argmax(axis=0)).ravel()
        pre.gains = np.outer(units, ways.sum(axis=0)).ravel()
        pre.densities, pre.gravity = [getattr(self, name) ** 2 for name in _NOISES], self.gravity
        pre.now, pre.sampled, pre.due, pre.chart = t, -np.inf, np.inf, np.eye(3)
        pre.doubted, pre.boost = -np.inf, 1.0
        return block

    def check_gravity(self, force: Floats, upright: bool) -> None:
        """`force` is the mean of the first samples, of a body that may be taken to be `upright`."""
        size, felt = np.linalg.norm(force) / (self.gravity or math.nan), "the first samples feel"
        if size < 0.4 or size > 2.5:
            cause = "pass accel_unit='g'" if 0.07 < size < 0.14 else "is their unit m/s^2 or g?"
            cause = "they must include gravity" if size < 0.07 else cause
            cause = "pass accel_unit='m/s^2'" if self.accel_unit == "g" and size > 1 else cause
            raise GravityError(
                f"{felt} {size * self.gravity:.3g} m/s^2, not about {self.gravity:.1f}: {cause}"
            )
        if upright and force[2] < -0.5 * self.gravity:
            other = "flu" if self.frame.lower() == "frd" else "frd"
            raise GravityError(
                f"{felt} gravity upside down: pass frame={other!r} or the way that the IMU's axes "
                "point; or if the body does start upside down, give its roll and pitch in x0"
            )

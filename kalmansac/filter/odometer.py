"""A pose that never jumps, for a controller, beside the estimate that does."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._math.rotations import axes, cross, exponential, from_angles
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.start.starting import is_confirmed
from kalmansac.motion import Combined, Motion, Wheeled
from kalmansac.motion.inertial import ATTITUDE
from kalmansac.motion.preintegration import ERRORS, RATE_BIAS
from kalmansac.motion.rigid import SPIN, STATES
from kalmansac.sensors import Heading

_STATES = ("x", "y", "z", *ATTITUDE, "vx", "vy", "vz", "turn_rate")
_LEVELS, _LASTS = 1.0, 1.0  # seconds: for its tilt to follow the estimate's; and of a speed's error
_FOLLOWS = 0.2  # seconds in which it takes up a compass's correction, or a new prediction
_ORIENTED = 0.25  # the variance below which a heading is known
_VAST = 1e6  # a variance that stands for any more


class Poses(NamedTuple):
    """A pose is a 4 by 4 matrix that takes the body's axes to its frame's.

    A covariance is of x, y and z, and then of turns about those axes, as in ROS.
    """

    odom: Floats  #: continuous, and so it drifts
    map: Floats  #: the estimate's
    correction: Floats  #: such that `map` is `correction @ odom`; it takes every jump
    twist: Floats  #: the velocity and the rates of turn, along the body's axes
    odom_covariance: Floats  #: a rough one, which grows without bound
    map_covariance: Floats
    twist_covariance: Floats


class Odometer:
    """Integrates the velocity and the rate of turn of a filter's estimates, from the origin.

    No fix or reset can then move the pose at once. Give it every estimate, or forecasts at a steady
    rate. A motion that has no heading keeps the world's axes. The pose stands until the first fixes
    agree on a velocity, and over any step longer than `longest`, as when a clock is set forward.

    `Wheeled` turns by its odometry. If the filter has a `Heading`, the pose also follows the
    estimate's turns, smoothly, unless `compass` is false.
    """

    def __init__(self, motion: Motion, longest: float = math.inf, *, compass: bool = True) -> None:
        if not longest > 0:
            raise ValueError(f"longest must be positive, got {longest!r}")
        self._longest, self._begun = longest, False
        self._motion, first = motion, motion.parts[0] if isinstance(motion, Combined) else motion
        self._wheels = first if isinstance(first, Wheeled) else None
        self._pick = np.array([[name == own for own in motion.states] for name in _STATES], float)
        self._t, self._twist, self._pose, self._drift = (
            math.inf,
            np.zeros(6),
            np.eye(4),
            np.zeros(6),
        )
        self._compass, self._heading = compass and bool(self._wheels), math.nan
        self._owed = self._steering = 0.0  # the turn that it has yet to follow, and its rate
        self._lead = np.zeros(6)  # the move from its pose to the one that it predicts

    def update(self, estimate: Estimate, ahead: float = 0.0) -> Poses:
        """The poses so many seconds `ahead` of the estimate, if the body keeps its twist."""
        if not 0 <= ahead < math.inf:
            raise ValueError(f"ahead must be a finite time, 0 or more, got {ahead!r}")
        x, P = self._pick @ estimate.x, self._pick @ estimate.P @ self._pick.T
        angles, world, slopes = (x[3], x[4], x[5]), np.eye(4), np.eye(6)
        world[:3, :3], world[:3, 3] = from_angles(angles), x[:3]
        slopes[3:, 3:] = np.transpose(axes(angles))
        twist, spread = self._measure(estimate, x, P, world[:3, :3], slopes[3:, 3:])
        self._begun = self._begun or is_confirmed(estimate._snapshot, _STATES[6:9])
        twist = twist if self._begun else np.zeros(6)
        heading = x[5] if P[5, 5] < _ORIENTED and self._has_compass(estimate) else math.nan
        if 0 < (dt := estimate.t + ahead - self._t) <= self._longest:
            # A wheel's control holds until the next, and all else changes evenly.
            mean = self._twist if self._wheels else (self._twist + twist) / 2
            self._steer(dt, heading - self._heading - mean[5] * dt)
            self._advance(dt, self._steered(mean), world[2, :3])
            self._lead += (ahead * self._steered(twist) - self._lead) * _share(dt, _FOLLOWS)
            self._drift += np.minimum(spread.diagonal(), _VAST) * _LASTS * dt
        self._t, self._twist = estimate.t + ahead, twist
        self._heading = heading if dt else self._heading
        twist, turn = self._steered(twist), np.zeros((6, 6))
        turn[:3, :3] = turn[3:, 3:] = world[:3, :3] * ahead
        pose, world = _moved(self._pose, self._lead), _moved(world, ahead * twist)
        doubt = slopes @ P[:6, :6] @ slopes.T + turn @ spread @ turn.T
        correction = world @ np.linalg.inv(pose)
        return Poses(pose, world, correction, twist, np.diag(self._drift), doubt, spread)

    def _put(self, pose: Floats) -> None:
        """Go on from this continuous pose."""
        self._pose, self._drift, self._owed = _moved(pose, -self._lead), np.zeros(6), 0.0

    def _excuse(self, turn: float) -> None:
        """The estimate has been turned by this much, and the robot has not."""
        self._heading += turn

    def _has_compass(self, estimate: Estimate) -> bool:
        bound = estimate._snapshot.setup.bound.values()
        return self._compass and any(isinstance(own.sensor, Heading) for own in bound)

    def _steer(self, dt: float, surplus: float) -> None:
        """`surplus` is how much further the estimate has turned than the wheels, or NaN."""
        self._owed += 0.0 if math.isnan(surplus) else math.remainder(surplus, math.tau)
        self._steering = self._owed * _share(dt, _FOLLOWS) / dt
        self._owed -= self._steering * dt

    def _steered(self, twist: Floats) -> Floats:
        return twist + np.array([0, 0, 0, 0, 0, self._steering])

    def _measure(
        self, estimate: Estimate, x: Floats, P: Floats, R: Floats, turns: Floats
    ) -> tuple[Floats, Floats]:
        """The twist and its covariance. `turns` takes changes of the angles to the world's axes."""
        twist, spread = np.zeros(6), np.zeros((6, 6))
        control = estimate._snapshot.setup.drive.control(estimate._snapshot)
        if wheels := self._wheels:
            twist[[0, 5, 1][: wheels.inputs]] = control[: wheels.inputs]
            twist[:2] *= 1 + estimate.x[3] if wheels.scale else 1.0
            return twist, np.diag([wheels.q, wheels.q, 0, 0, 0, wheels.q_turn]) / _LASTS
        vx, vy, vz = x[6:9]
        slopes = R.T @ np.hstack([[[0, -vz, vy], [vz, 0, -vx], [-vy, vx, 0]] @ turns, np.eye(3)])
        twist[:3], spread[:3, :3] = R.T @ x[6:9], slopes @ P[3:9, 3:9] @ slopes.T
        if imu := self._motion.imu:
            own, twist[3:] = slice(RATE_BIAS, ERRORS), control[3:]
            spread[3:, 3:] = estimate.P[own, own] + imu.gyro_noise**2 / _LASTS * np.eye(3)
        elif self._motion._rotation:
            own = slice(SPIN, STATES)
            twist[3:], spread[3:, 3:] = estimate.x[own], estimate.P[own, own]
        elif "heading" in self._motion.states:
            twist[5], spread[5, 5] = x[9], P[9, 9]
        return twist, spread

    def _advance(self, dt: float, twist: Floats, up: Floats) -> None:
        """`up` is the estimate's, along the body's axes."""
        tip = np.array(cross(up.tolist(), self._pose[2, :3].tolist())) * _share(dt, _LEVELS)
        self._pose = _moved(self._pose, twist * dt + np.append(np.zeros(3), tip))


def _moved(pose: Floats, move: Floats) -> Floats:
    """By a way and a turn, both along the body's axes and made together."""
    moved, half = pose.copy(), np.array(exponential(tuple(move[3:] / 2)))
    moved[:3, 3] += pose[:3, :3] @ half @ move[:3]
    moved[:3, :3] = pose[:3, :3] @ half @ half
    return moved


def _share(dt: float, seconds: float) -> float:
    """Of a gap that closes in dt, with this time constant."""
    return -math.expm1(-dt / seconds)

"""A body in space that keeps its twist: its velocity and its rate of turn, along its own axes.

Over dt it turns by φ = R ω dt about the world's axes. By the midpoint rule,

    p' = p + exp(φ / 2) v dt,        v' = exp(φ) v,        R' = exp(φ) R,        ω' = ω.

As in `strapdown`, the filter's three angles turn a chart C, so that R = R(angles) C.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._compile.formulas import Formula
from kalmansac._compile.jit import kernel
from kalmansac._math.calculus import TURN
from kalmansac._math.rotations import (
    Matrix,
    Vector,
    apply,
    axes,
    cross,
    exponential,
    from_angles,
    left_jacobian,
    plus,
    product,
    rates,
    times,
    to_angles,
    transpose,
    vector,
)
from kalmansac.motion.base import Motion, Transition, density
from kalmansac.motion.inertial import ATTITUDE
from kalmansac.motion.preintegration import ANGLES, PLACE, VELOCITY, set_column

SPIN, STATES = 9, 12
_SPEED, _TILT, _RATE = 20.0, 0.3, 1.0  # first deviations, in m/s, radians and rad/s


@kernel
def _chart(given: Floats, first: int) -> Matrix:
    return vector(given, first), vector(given, first + 3), vector(given, first + 6)


@kernel
def _twist(q: Floats, given: Floats, x: Floats, drift: Floats, F: Floats, noise: Floats) -> None:
    """It is given dt, the charts before and after, and whether the heading may pass ±π."""
    dt, angles, velocity = given[0, 0], vector(x, ANGLES), vector(x, VELOCITY)
    R = product(from_angles(angles), _chart(given[0], 1))
    turn = times(apply(R, vector(x, SPIN)), dt)
    half, whole = exponential(times(turn, 0.5)), exponential(turn)
    midway, last = apply(half, velocity), apply(whole, velocity)
    roll, pitch, heading = to_angles(product(product(whole, R), transpose(_chart(given[0], 10))))
    if given[0, 19]:
        heading -= TURN * np.rint((heading - angles[2]) / TURN)
    to_angle_rates, body_axes = rates((roll, pitch, heading)), transpose(R)

    for a in range(3):
        F[PLACE + a, PLACE + a] = F[SPIN + a, SPIN + a] = 1.0
        set_column(F, PLACE, VELOCITY + a, times(transpose(half)[a], dt))
        set_column(F, VELOCITY, VELOCITY + a, transpose(whole)[a])
        tip, faster = axes(angles)[a], times(body_axes[a], dt)
        _by_turn(F, ANGLES + a, cross(tip, turn), turn, times(midway, dt), last)
        _by_turn(F, SPIN + a, faster, turn, times(midway, dt), last)
        set_column(F, ANGLES, ANGLES + a, apply(to_angle_rates, tip))
        set_column(F, ANGLES, SPIN + a, apply(to_angle_rates, apply(left_jacobian(turn), faster)))

        # White noise in each acceleration, as in a model of constant velocity.
        size = math.sqrt(q[0] * dt)
        noise[PLACE + a, a], noise[VELOCITY + a, a] = size * dt / 3**0.5, size * 3**0.5 / 2
        noise[VELOCITY + a, 3 + a] = size / 2
        size = math.sqrt(q[1] * dt)
        set_column(noise, ANGLES, 6 + a, times(apply(to_angle_rates, faster), size / 3**0.5))
        noise[SPIN + a, 6 + a], noise[SPIN + a, 9 + a] = size * 3**0.5 / 2, size / 2

    place = plus(vector(x, PLACE), midway, dt)
    for a in range(3):
        drift[PLACE + a], drift[VELOCITY + a] = place[a], last[a]
        drift[ANGLES + a] = (roll, pitch, heading)[a]
    for i in range(SPIN):
        for j in range(STATES):
            drift[i] -= F[i, j] * x[j]


@kernel
def _by_turn(F: Floats, j: int, change: Vector, turn: Vector, way: Vector, last: Vector) -> None:
    """Column j of p' and v', for a state that makes this `change` in the turn."""
    early = apply(left_jacobian(times(turn, 0.5)), times(change, 0.5))
    set_column(F, PLACE, j, cross(early, way))
    set_column(F, VELOCITY, j, cross(apply(left_jacobian(turn), change), last))


TWIST = Formula(_twist)


@dataclass(frozen=True)
class RigidBody(Motion):
    """A body in space with a nearly constant twist, for a camera that has no IMU.

    Its states are `x, y, z, vx, vy, vz` and `roll, pitch, heading`, as those of `Inertial` are; and
    `wx, wy, wz`, its rates of turn about its own axes. `q` and `q_turn` are the spectral densities
    of its linear and its angular acceleration.
    """

    q: float = 1.0
    q_turn: float = 0.1

    states = ("x", "y", "z", "vx", "vy", "vz", *ATTITUDE, "wx", "wy", "wz")
    angles = ("heading", "roll")
    _rotation = ATTITUDE

    def __post_init__(self) -> None:
        self._settle(q=density("q", self.q), q_turn=density("q_turn", self.q_turn))

    @property
    def first_stds(self) -> dict[str, float]:
        stds = [_SPEED] * 3 + [_TILT, _TILT, math.pi] + [_RATE] * 3
        return dict(zip(self.states[VELOCITY:], stds, strict=True))

    @property
    def rates(self) -> tuple[str, ...]:
        return self.states[VELOCITY:ANGLES] + self.states[SPIN:]

    @property
    def ladders(self) -> tuple[tuple[str, ...], ...]:
        return self.states[:ANGLES], self.states[ANGLES:]

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        """In the body's own angles. The filter does not use this."""
        if np.shape(about)[1:] != (STATES,):
            raise ValueError(f"expected rows of {STATES} states")
        given = np.hstack([dt, np.eye(3).ravel(), np.eye(3).ravel(), 1.0])[None]
        query = TWIST(np.array([self.q, self.q_turn]), given, np.asarray(about), STATES, STATES)
        return Transition(query.jacobian, query.values, query.noise)

    def scaled(self, factor: float) -> Self:
        return replace(self, q=self.q * factor, q_turn=self.q_turn * factor)

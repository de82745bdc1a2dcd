"""Independent axes, each with one derivative driven by white noise."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, finite, nested
from kalmansac.motion.base import MOST_STATES, Motion, Transition, state_names


@dataclass(frozen=True)
class _Kinematic(Motion):
    dims: int
    q: ArrayLike
    _: KW_ONLY
    states: tuple[str, ...] = ()
    linear = True
    _prefixes: ClassVar[tuple[str, ...]]
    _series: ClassVar[tuple[Floats, Floats, Floats]]

    def __post_init__(self) -> None:
        if not isinstance(self.dims, int | np.integer) or not 1 <= self.dims <= MOST_STATES:
            raise ValueError(
                f"dims must be a positive integer, up to {MOST_STATES}, got {self.dims!r}"
            )
        q = finite("q", self.q)
        if q.shape not in ((), (self.dims,)):
            raise ValueError(f"q has shape {q.shape}, expected () or ({self.dims},)")
        if (q < 0).any():
            raise ValueError(f"q must not be negative, got {q}")
        axes = "xyz"[: self.dims] if self.dims <= 3 else [f"x{k + 1}" for k in range(self.dims)]
        names = [prefix + axis for prefix in self._prefixes for axis in axes]
        states = state_names(self.states or names, len(names))
        self._settle(dims=int(self.dims), q=nested(q), states=states)
        self._settle(_series=_series(len(self._prefixes), np.sqrt(np.broadcast_to(q, self.dims))))

    @property
    def positions(self) -> tuple[str, ...]:
        return self.states[: self.dims]

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        if type(self).transition is not _Kinematic.transition:  # which may couple them
            return super().axes
        return tuple(self.states[axis :: self.dims] for axis in range(self.dims))

    @property
    def ladders(self) -> tuple[tuple[str, ...], ...]:
        if len(self.axes) < 3:
            return (self.states,)
        *level, height = self.axes  # few things climb as they turn
        return sum(level, ()), height

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        unit, powers, drift = self._series
        both = unit * dt**powers
        return tuple.__new__(Transition, (both[:1], drift, both[1:]))

    def _move(self, dt: float, u: Floats, about: Floats) -> Transition:
        own = type(self).transition is _Kinematic.transition  # then it is sound as it is
        return self.transition(dt, u, about) if own else super()._move(dt, u, about)

    def scaled(self, factor: float) -> Self:
        return replace(self, q=np.multiply(self.q, factor))


def _series(orders: int, deviations: Floats) -> tuple[Floats, Floats, Floats]:
    """F and the noise's root over a unit of time, the power of dt in each entry, and no drift."""
    depth = np.arange(orders)[::-1]  # integrations from the noise to each derivative
    factorials = np.array([math.factorial(k) for k in depth])
    F = np.triu(1 / factorials[::-1][np.abs(depth[:, None] - depth)])
    Q = 1 / (np.outer(factorials, factorials) * (depth[:, None] + depth + 1))
    axes = np.eye(len(deviations))
    unit = [np.kron(F, axes), np.kron(np.linalg.cholesky(Q), axes * deviations)]
    depths = np.repeat(depth, len(axes))[:, None]
    powers = np.broadcast_arrays(np.maximum(depths - depths.T, 0), depths + 0.5)
    return np.array(unit, order="C"), np.array(powers, order="C"), np.zeros((1, len(depths)))


class RandomWalk(_Kinematic):
    """Positions `x, y, z` alone. `q` is the variance that each gains in a unit of time.

    `states` renames them, as for a bias: `RandomWalk(1, 1e-6, states="bias")`.
    """

    _prefixes = ("",)


class ConstantVelocity(_Kinematic):
    """Positions `x, y, z`, then velocities `vx, vy, vz`.

    `q` is the spectral density of white-noise acceleration, one value or one for each axis: a
    velocity gains a variance of `q` in a unit of time, however that time is split into steps.

    >>> ConstantVelocity(dims=2, q=1.0).states
    ('x', 'y', 'vx', 'vy')
    """

    _prefixes = ("", "v")


class ConstantAcceleration(_Kinematic):
    """Positions, velocities, then accelerations `ax, ay, az`. `q` is the density of jerk."""

    _prefixes = ("", "v", "a")

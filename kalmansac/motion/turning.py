"""Motion along arcs, on a plane."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.motion.base import SCALE_ERROR, Motion, Transition, density, state_names


@dataclass(frozen=True)
class CoordinatedTurn(Motion):
    """Steady speed and rate of turn: states `x, y, vx, vy, turn_rate`, counter-clockwise.

    `q` is the spectral density of acceleration, and `q_turn` the variance that the rate of turn
    gains in a unit of time.
    """

    q: float
    q_turn: float

    def __post_init__(self) -> None:
        self._settle(q=density("q", self.q), q_turn=density("q_turn", self.q_turn))
        self._settle(states=("x", "y", "vx", "vy", "turn_rate"))

    @property
    def first_stds(self) -> dict[str, float]:
        return {"turn_rate": 3 * self.q_turn ** (1 / 3)} if self.q_turn else {}

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        # As complex numbers, a turn by the angle a is a product with exp(i a).
        velocity, angle = about[:, 2] + 1j * about[:, 3], about[:, 4] * dt
        turn, (chord, chord_slope) = np.exp(1j * angle), _chord(angle)
        F = np.tile(np.eye(5), (len(about), 1, 1))
        for row, by_velocity, by_rate in (
            (0, dt * chord, dt**2 * chord_slope * velocity),
            (2, turn, 1j * dt * turn * velocity),
        ):
            _set_pair(F[:, row:, 2], by_velocity)
            _set_pair(F[:, row:, 3], 1j * by_velocity)
            _set_pair(F[:, row:, 4], by_rate)
        moved = (F[:, :, :4] @ about[:, :4, None])[:, :, 0]
        moved[:, 4] = about[:, 4]

        noise = np.zeros((len(about), 5, 8))
        pair = [[dt / math.sqrt(3), 0], [math.sqrt(3) / 2, 0.5]]
        noise[:, :4, :4] = math.sqrt(self.q * dt) * np.kron(pair, np.eye(2))
        # A change of the rate at each of three moments bends the rest of the step.
        for column, (left, weight) in enumerate(_MOMENTS, start=4):
            size, sideways = math.sqrt(self.q_turn * dt * weight), 1j * turn * velocity
            _set_pair(noise[:, 0:, column], size * sideways * (left * dt) ** 2 / 2)
            _set_pair(noise[:, 2:, column], size * sideways * left * dt)
            noise[:, 4, column] = size
        # A wrong angle also shortens the step, which its Jacobian cannot show.
        shortening = turn * velocity * min(self.q_turn * dt**3, 1.0)
        _set_pair(noise[:, 0:, 7], shortening * dt / 3)
        _set_pair(noise[:, 2:, 7], shortening)
        return Transition.through(about, moved, F, noise)

    def scaled(self, factor: float) -> Self:
        return replace(self, q=self.q * factor, q_turn=self.q_turn * factor)


@dataclass(frozen=True)
class Wheeled(Motion):
    """A robot driven by odometry: states `x, y, heading`, and controls `(speed, yaw_rate)`.

    The heading is counter-clockwise from the x axis. `q` is the variance that the position gains
    in a unit of time, along the path and across it, and `q_turn` the heading's. For odometry with
    a deviation s, sampled every dt, they are at least s^2 dt. `scale` names one more state, for the
    share by which the true speed exceeds the odometry's. With a `timeout`, a control holds for no
    longer than that. The robot is then taken to stand, and `P` grows by how far it may have gone.
    """

    q: float
    q_turn: float
    _: KW_ONLY
    scale: str = ""
    timeout: float | None = None

    def __post_init__(self) -> None:
        self._settle(q=density("q", self.q), q_turn=density("q_turn", self.q_turn))
        if self.timeout is not None:
            self._settle(timeout=density("timeout", self.timeout))
            if not self.timeout:
                raise ValueError("timeout must be positive")
        if not isinstance(self.scale, str):
            raise ValueError(f"scale must be the name for a state, got {self.scale!r}")
        states = state_names(("x", "y", "heading", *[self.scale] * bool(self.scale)))
        self._settle(states=states, angles=("heading",), inputs=2)

    @property
    def first_stds(self) -> dict[str, float]:
        return {self.scale: SCALE_ERROR} if self.scale else {}

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        (speed, yaw_rate), (views, n) = u, about.shape
        move = speed * dt * _chord(yaw_rate * dt)[0] * np.exp(1j * about[:, 2])
        F = np.tile(np.eye(n), (views, 1, 1))
        if self.scale:
            _set_pair(F[:, :, 3], move)
            move = move * (1 + about[:, 3])
        moved = about.copy()
        moved[:, :3] += np.column_stack([move.real, move.imag, np.full(views, yaw_rate * dt)])
        _set_pair(F[:, :, 2], 1j * move)
        noise, turn = np.zeros((views, n, 4)), math.sqrt(self.q_turn * dt)
        noise[:, 0, 0] = noise[:, 1, 1] = math.sqrt(self.q * dt)
        _set_pair(noise[:, :, 2], 1j * move * turn / 2)
        _set_pair(noise[:, :, 3], 1j * move * turn / math.sqrt(12))
        noise[:, 2, 2] = turn
        return Transition.through(about, moved, F, noise)

    def scaled(self, factor: float) -> Self:
        return replace(self, q=self.q * factor, q_turn=self.q_turn * factor)


# Gauss-Legendre points on [0, 1], with their weights.
_MOMENTS = ((0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18))


def _chord(angle: Any) -> tuple[Any, Any]:
    """(exp(i a) - 1) / (i a), the chord of an arc of length one; and its derivative."""
    small = np.abs(angle) < 1e-3
    ia = 1j * np.where(small, 1.0, angle)
    chord = np.where(small, 1 + 0.5j * angle - angle**2 / 6 - 1j * angle**3 / 24, np.expm1(ia) / ia)
    return chord, np.where(
        small, 0.5j - angle / 3 - 0.125j * angle**2, 1j * (np.exp(ia) - chord) / ia
    )


def _set_pair(target: Floats, value: Any) -> None:
    target[:, 0], target[:, 1] = value.real, value.imag

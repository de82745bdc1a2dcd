"""A user's own linear motion, in discrete or continuous time."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, covariance_root, finite, frozen, shaped, triangular
from kalmansac.motion.base import Motion, Transition


class _Span(NamedTuple):
    """The motion over some time: x -> F x + B u, plus noise of root `noise`."""

    F: Floats
    B: Floats
    noise: Floats

    def then(self, later: _Span) -> _Span:
        noise = triangular(np.hstack([later.F @ self.noise, later.noise]))
        return _Span(later.F @ self.F, later.F @ self.B + later.B, noise)


class _Linear(Motion):
    def __init__(
        self,
        name: str,
        matrix: ArrayLike,
        Q: ArrayLike,
        B: ArrayLike | None,
        states: Sequence[str] | None,
    ) -> None:
        square = np.atleast_2d(finite(name, matrix))
        n = len(square)
        gains = np.zeros((n, 0)) if B is None else finite("B", B)
        self.inputs = gains.shape[1] if gains.ndim == 2 else 1
        self._matrix = frozen(shaped(name, square, (n, n)))
        self._gains = frozen(shaped("B", gains, (n, self.inputs)))
        self._noise = frozen(covariance_root("Q", Q, n))
        self.states = tuple(f"s{i}" for i in range(n)) if states is None else tuple(states)
        if len(set(self.states)) != n or len(self.states) != n:
            raise ValueError(f"states must be {n} different names, got {self.states}")

    @abstractmethod
    def _span(self, dt: float) -> _Span: ...

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        with np.errstate(over="ignore", invalid="ignore"):  # the filter reports an overflow
            F, B, noise = self._span(dt)
            return Transition(np.array([F], order="C"), (B @ u)[None], np.array([noise]))

    def scaled(self, factor: float) -> Self:
        model = copy.copy(self)
        model._noise = frozen(self._noise * math.sqrt(factor))
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}(states={self.states})"


class Discrete(_Linear):
    """x -> F x + B u plus noise of covariance `Q`, once in every `dt`.

    Messages must be a whole number of periods apart, give or take a quarter of one. `states`
    names the states; `Position` and `Range` look for "x", "y" and "z".
    """

    def __init__(
        self,
        F: ArrayLike,
        Q: ArrayLike,
        B: ArrayLike | None = None,
        *,
        dt: float = 1.0,
        states: Sequence[str] | None = None,
    ) -> None:
        super().__init__("F", F, Q, B, states)
        if not 0 < dt < math.inf:
            raise ValueError(f"dt must be positive, got {dt}")
        self._period = float(dt)

    def _span(self, dt: float) -> _Span:
        periods = round(dt / self._period)
        if abs(dt / self._period - periods) > 0.25 or (dt > 0 and periods == 0):
            raise ValueError(
                f"a step of {dt:g} is not a whole number of this Discrete model's "
                f"dt={self._period:g}: set its dt, or use Continuous for uneven times"
            )
        power = _Span(self._matrix, self._gains, self._noise)
        if periods == 1:
            return power
        span = _Span(np.eye(len(self.states)), 0 * self._gains, 0 * self._noise)
        while periods:
            if periods % 2:
                span = span.then(power)
            power, periods = power.then(power), periods // 2
        return span


class Continuous(_Linear):
    """dx/dt = A x + B u plus white noise of spectral density `Q`, discretised exactly.

    `states` names the states; `Position` and `Range` look for "x", "y" and "z".
    """

    def __init__(
        self,
        A: ArrayLike,
        Q: ArrayLike,
        B: ArrayLike | None = None,
        *,
        states: Sequence[str] | None = None,
    ) -> None:
        super().__init__("A", A, Q, B, states)

    def _span(self, dt: float) -> _Span:
        from scipy.linalg import expm  # slow to import, and few models need it

        # Van Loan's method exponentiates -A too, so it gets a short time, which is then doubled.
        A, n = self._matrix, len(self.states)
        doublings = max(math.frexp(dt * np.abs(np.linalg.eigvals(A)).max())[1], 0)
        short = dt / 2**doublings
        Q = self._noise @ self._noise.T
        size = np.abs(Q).max() or 1.0
        loan = expm(short * np.block([[-A, Q / size], [np.zeros((n, n)), A.T]]))
        forced = expm(
            short * np.block([[A, self._gains], [np.zeros((self.inputs, n + self.inputs))]])
        )
        F = forced[:n, :n]
        gathered = size * F @ loan[:n, n:]
        gathered = (gathered + gathered.T) / 2
        np.fill_diagonal(gathered, np.abs(gathered.diagonal()))
        span = _Span(F, forced[:n, n:], covariance_root("Q", gathered, n))
        for _ in range(doublings):
            span = span.then(span)
        return span

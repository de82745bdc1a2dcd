"""The estimate after an IMU's sample, which is worked out only if it is asked for."""

from __future__ import annotations

import numpy as np

from kalmansac._arrays import Floats, Mask, frozen
from kalmansac.filter.inertial.navigating import carry_on
from kalmansac.filter.kernel.bounding import gaussian_bound
from kalmansac.filter.results.collecting import bound_of
from kalmansac.filter.results.estimate import Estimate, Rival
from kalmansac.filter.state import State
from kalmansac.filter.status import Status
from kalmansac.motion import Motion

_NO_VERDICTS, _NO_DISTANCES = frozen(np.zeros(0, bool)), frozen(np.zeros(0))


class Reckoning(Estimate):
    __slots__ = ("_moments", "_motion")

    def __init__(self, state: State, motion: Motion, earlier: tuple[Estimate, ...] = ()) -> None:
        self._state, self._motion, self._earlier, self._journal = state, motion, earlier, ()
        self._moments: tuple[Floats, Floats] | None = None

    def _found(self) -> tuple[Floats, Floats]:
        if self._moments is None:
            with np.errstate(all="ignore"):
                x, P = carry_on(self._motion, self._state)
            self._moments = frozen(x), frozen(P)
        return self._moments

    @property
    def x(self) -> Floats:
        return self._found()[0]

    @property
    def P(self) -> Floats:
        return self._found()[1]

    @property
    def bound(self) -> float:
        """That of its P, or of the hypotheses at the last reading if that is larger."""
        assert self._state.summary
        own = float(gaussian_bound(self.P, 0, 1))
        return max(own, bound_of(self._state, self._state.summary.x))

    @property
    def status(self) -> Status:
        assert self._state.summary
        silent = self._state.status is Status.TRACKING and self.t > self._state.summary.expires
        return Status.COASTING if silent else self._state.status

    @property
    def readings(self) -> tuple[()]:
        return ()

    @property
    def inliers(self) -> Mask:
        return _NO_VERDICTS

    @property
    def distances(self) -> Floats:
        return _NO_DISTANCES

    @property
    def log_likelihood(self) -> float:
        return 0.0

    @property
    def cut_short(self) -> bool:
        return False

    @property
    def rivals(self) -> tuple[Rival, ...]:
        return ()

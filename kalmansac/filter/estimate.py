"""What a step returns."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask, frozen
from kalmansac.filter.fusing import Result
from kalmansac.filter.kernel.bank import RIVAL
from kalmansac.filter.kernel.learning import FIRST_FIRMNESS, FIRST_SHARE
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.state import State
from kalmansac.filter.status import Status
from kalmansac.motion.base import Transition
from kalmansac.sensors import Reading


class Health(NamedTuple):
    """What the filter has learned of one sensor."""

    inlier_share: float  #: of recent rows; for an exclusive sensor, of scans with a detection
    noise_scale: float  #: the deviation of its inliers, as a multiple of the stated one
    outlier_side: float  #: from -1 (outliers all read low) to 1 (all high), if rows are scalars
    misses: int  #: its steps with data since one of its rows was accepted


class Rival(NamedTuple):
    """Rejected rows that agree with each other: a ghost, a frozen value or another target."""

    x: Floats  #: the state that they suggest
    rows: Mask  #: which of this step's rows they are


class Estimate:
    """The state after one step, and how the step judged its rows. It is immutable."""

    __slots__ = ("_move", "_readings", "_result", "_state")

    def __init__(
        self, state: State, readings: tuple[Reading, ...], move: Transition | None, result: Result
    ) -> None:
        self._state, self._readings, self._move, self._result = state, readings, move, result

    @property
    def t(self) -> float:
        """The time of the step."""
        assert self._state.t is not None
        return self._state.t

    @property
    def x(self) -> Floats:
        """The state, in the order of the motion's `states`."""
        return frozen(self._result.x)

    @property
    def P(self) -> Floats:
        """Its covariance, with the doubt between hypotheses. What is unobserved is vast."""
        return frozen(self._result.P)

    @property
    def readings(self) -> tuple[Reading, ...]:
        """The readings that were judged, without controls."""
        return self._readings

    @property
    def inliers(self) -> Mask:
        """Whether each row of `readings`, in order, was accepted."""
        return frozen(self._result.inliers)

    @property
    def distances(self) -> Floats:
        """How far each row is from the track, in its stated deviations; NaN if it was skipped."""
        return frozen(unpack(self._state.memory)["distances"].copy())

    @property
    def log_likelihood(self) -> float:
        """The log density of this step's rows, given all earlier ones."""
        return self._result.findings.likelihood

    @property
    def cut_short(self) -> bool:
        """Whether the filter's `max_trials` ended a search before it was confident."""
        return self._result.findings.cut_short

    @property
    def status(self) -> Status:
        """Whether the track can be trusted. A step with only controls keeps it."""
        return self._state.status

    @property
    def resets(self) -> int:
        """How many times the track has jumped so far."""
        return self._state.resets

    @property
    def shift(self) -> Floats:
        """The change of state at the last jump."""
        return frozen(unpack(self._state.memory)["shift"].copy())

    @property
    def health(self) -> dict[str, Health]:
        """For each sensor seen, by name."""
        memory = unpack(self._state.memory)
        health = {}
        for slot, name in enumerate(self._state.sensors):
            sensor = memory["sensors"][slot]
            tally = sensor["sure"]
            health[name] = Health(
                float(
                    (tally["inliers"] + FIRST_SHARE * FIRST_FIRMNESS)
                    / (tally["chances"] + FIRST_FIRMNESS)
                ),
                math.sqrt(memory["scales"][0, slot]["variance"]),
                float((tally["above"] - tally["below"]) / (tally["above"] + tally["below"] + 2)),
                int(sensor["misses"]),
            )
        return health

    @property
    def rivals(self) -> tuple[Rival, ...]:
        """The groups among this step's rejected rows."""
        memory = unpack(self._state.memory)
        means, marks, shares = memory["means"], memory["marks"], memory["shares"]
        rivals: list[Rival] = []
        free = ~self._result.inliers
        for k in range(1, len(shares)):
            rows = (shares[k] > 0.5) & free
            convincing = marks[k]["role"] >= RIVAL or (rows.sum() >= 3 and marks[k]["own"] > 0)
            if convincing and rows.any() and marks[k]["misses"] == 0:
                rivals.append(Rival(frozen(means[k].copy()), frozen(rows)))
                free &= ~rows
        return tuple(rivals)

    def __repr__(self) -> str:
        x, inliers = np.array2string(self.x, precision=4), self.inliers
        return (
            f"Estimate(t={self.t}, x={x}, status={self.status}, "
            f"inliers={inliers.sum()} of {len(inliers)}, resets={self.resets})"
        )

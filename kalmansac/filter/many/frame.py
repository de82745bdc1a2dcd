"""The tracks at one time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Ints
from kalmansac.filter.many.kernel.reporting import EXISTENCE, ID, KIND
from kalmansac.sensors import Reading


class Frame:
    """The confirmed tracks after a step, in order of id.

    A track is left out while it is more likely to be gone or hidden than in sight, and keeps its id
    if it comes back.
    """

    __slots__ = ("_classes", "_facts", "_moments", "labels", "readings", "t")

    t: float
    readings: tuple[Reading, ...]  #: those of this step
    labels: Ints  #: for each of their rows, the id of its track, or -1

    def __init__(
        self, t: float, readings: tuple[Reading, ...], labels: Ints, facts: Floats, moments: Floats,
        classes: dict[Any, int],
    ) -> None:  # fmt: skip
        self.t, self.readings, self.labels = t, readings, labels
        self._facts, self._moments, self._classes = facts, moments, classes

    @property
    def ids(self) -> Ints:
        """They count from 1, and none is given twice."""
        return self._facts[:, ID].astype(np.int64)

    @property
    def x(self) -> Floats:
        """The states, as (tracks, states)."""
        return self._moments[:, -1]

    @property
    def P(self) -> Floats:
        """Their covariances, as (tracks, states, states)."""
        return self._moments[:, :-1]

    @property
    def existence(self) -> Floats:
        """The probability that each track's target exists."""
        return self._facts[:, EXISTENCE]

    @property
    def classes(self) -> NDArray[Any]:
        """Each track's class, or None."""
        return class_names(self._classes, self._facts[:, KIND])

    def __repr__(self) -> str:
        return f"Frame(t={self.t}, {len(self._facts)} tracks)"


def class_names(classes: dict[Any, int], kinds: Any) -> NDArray[Any]:
    return np.array([*classes, None], object)[kinds.astype(np.int64)]

"""A whole run, as arrays."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac.filter.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """The estimates of a run, with one entry for each step and one verdict for each row."""

    states: tuple[str, ...]
    t: Floats
    x: Floats  #: (steps, states)
    P: Floats  #: (steps, states, states)
    status: NDArray[Any]
    resets: Ints
    inliers: Mask  #: for every row of every step, in order
    distances: Floats  #: for the same rows, as in `Estimate.distances`
    steps: Ints  #: the step to which each of those rows belongs

    @classmethod
    def gather(cls, states: tuple[str, ...], estimates: Iterable[Estimate]) -> Track:
        kept = [(e.t, e.x, e.P, e.status, e.resets, e.inliers, e.distances) for e in estimates]
        t, x, P, status, resets, inliers, distances = zip(*kept, strict=True) if kept else [()] * 7
        n = len(states)
        return cls(
            states,
            np.array(t, dtype=float),
            np.array(x).reshape(-1, n),
            np.array(P).reshape(-1, n, n),
            np.array(status, dtype=object),
            np.array(resets, dtype=np.int64),
            np.concatenate([np.zeros(0, bool), *inliers]),
            np.concatenate([np.zeros(0), *distances]),
            np.repeat(np.arange(len(t)), [len(rows) for rows in inliers]),
        )

    def __len__(self) -> int:
        return len(self.t)

    @property
    def std(self) -> Floats:
        """Each state's standard deviation at each step."""
        return np.sqrt(self.P.diagonal(axis1=1, axis2=2))

    def to_frame(self) -> pd.DataFrame:
        """A table with a row for each step: states, their deviations, status and counts."""
        import pandas as pd

        outliers = ~self.inliers & ~np.isnan(self.distances)
        return pd.DataFrame(
            {
                "time": self.t,
                **dict(zip(self.states, self.x.T, strict=True)),
                **{f"std_{name}": std for name, std in zip(self.states, self.std.T, strict=True)},
                "status": self.status.astype(str),
                "inliers": np.bincount(self.steps[self.inliers], minlength=len(self)),
                "outliers": np.bincount(self.steps[outliers], minlength=len(self)),
                "resets": self.resets,
            }
        )

    def __repr__(self) -> str:
        return f"Track({len(self)} steps of {self.states}, {self.inliers.sum()} inliers)"

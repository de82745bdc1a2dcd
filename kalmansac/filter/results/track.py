"""A whole run, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kalmansac import plot
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac.filter.cycle.advancing import Stretch
from kalmansac.filter.cycle.outcomes import FINDINGS
from kalmansac.filter.kernel.bounding import gaussian_bound
from kalmansac.filter.results.collecting import (
    collect,
    final_distances,
    joined,
    row_order,
    steps_of,
)
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.smoothing import smooth, smooth_with_samples
from kalmansac.filter.state import horizontal
from kalmansac.filter.status import STATUSES
from kalmansac.motion import Motion

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


_FIELDS = attrgetter("t", "x", "P", "status", "resets", "inliers", "distances", "bound")
_STATUSES = np.array(STATUSES, object)


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """The estimates of a run, with one entry for each step and one verdict for each row."""

    states: tuple[str, ...]  #: their names
    t: Floats  #: (steps,), like `status` and `resets`
    x: Floats  #: (steps, states)
    P: Floats  #: (steps, states, states)
    status: NDArray[Any]
    resets: Ints
    inliers: Mask  #: for every row of every step, in order
    distances: Floats  #: for the same rows, as in `Estimate.distances`
    steps: Ints  #: the step to which each of those rows belongs
    bound: Floats  #: (steps,), as in `Estimate.bound`

    _plane: tuple[int, ...] = ()
    _journal: Sequence[Stretch] = ()  # what `smooth` and `plot` need
    _estimates: Sequence[Estimate] = ()  # and beside an IMU, these

    @classmethod
    def _of_turns(cls, motion: Motion, journal: Sequence[Stretch]) -> Track:
        plane, pieces = horizontal(motion), []
        for stretches in _whole_steps(journal):
            turns, outcomes = joined(stretches)
            found = collect(turns, outcomes, np.eye(len(motion.states))[plane])
            findings, order = found.findings, row_order(turns, found.findings)
            last = np.flatnonzero(findings["closes"])
            t, status, resets = (findings[name][last] for name in ("t", "status", "resets"))
            rows = found.inliers[order], final_distances(turns, found)[order]
            arrays = t, found.x[last], found.P[last], _STATUSES[status], resets, *rows
            steps = steps_of(findings).repeat(findings["rows"])
            pieces.append(
                cls(motion.states, *arrays, steps, found.bound[last], tuple(plane), stretches)
            )
        return cls._join(pieces) if pieces else cls._of_estimates(motion, [])

    @classmethod
    def _of_estimates(cls, motion: Motion, estimates: list[Estimate]) -> Track:
        t, x, P, status, resets, inliers, distances, bound = (
            zip(*map(_FIELDS, estimates), strict=True) if estimates else [()] * 8
        )
        n = len(motion.states)
        return cls(
            motion.states,
            np.array(t, dtype=float),
            np.array(x).reshape(-1, n),
            np.array(P).reshape(-1, n, n),
            np.array(status, dtype=object),
            np.array(resets, dtype=np.int64),
            np.concatenate([np.zeros(0, bool), *inliers]),
            np.concatenate([np.zeros(0), *distances]),
            np.repeat(np.arange(len(t)), [len(rows) for rows in inliers]),
            np.array(bound, dtype=float),
            tuple(horizontal(motion)),
            [stretch for estimate in estimates for stretch in estimate._journal],
            estimates,
        )

    @classmethod
    def _join(cls, pieces: Sequence[Any]) -> Track:
        """Tracks of the same states, one after another."""
        if len(pieces) == 1:
            return pieces[0]
        names = [name for name, value in vars(pieces[0]).items() if isinstance(value, np.ndarray)]
        parts: Any = {name: np.concatenate([vars(p)[name] for p in pieces]) for name in names}
        firsts = np.cumsum([0, *map(len, pieces[:-1])])
        parts["steps"] += np.repeat(firsts, [len(piece.steps) for piece in pieces])
        for name in "_journal", "_estimates":
            parts[name] = [entry for piece in pieces for entry in vars(piece)[name]]
        return replace(pieces[0], **parts)

    def smooth(self) -> Track:
        """The track given all of its readings, along the hypothesis that won in the end.

        Later data corrects earlier states and verdicts, but nothing is carried across a jump.
        """
        if not len(self):
            return self
        if not (self._journal or self._estimates):
            raise ValueError("only a track from KalmanSAC.run can be smoothed")
        found = (
            smooth_with_samples(self._estimates) if self._estimates else smooth(self._journal)[0]
        )
        changes: Any = found._replace(status=_STATUSES[found.status])._asdict()
        bound = gaussian_bound(found.P, *self._plane) if self._plane else self.bound
        return replace(self, **changes, bound=bound)

    def _bare(self) -> Track:
        """Without what `smooth` and `plot` need, which is most of its memory."""
        return replace(self, _journal=(), _estimates=())

    def _thinned(self, kept: Mask) -> Track:
        """With these steps alone. The rows of the others go to the next that is kept."""
        names = "t", "x", "P", "status", "resets", "bound"
        arrays: Any = {name: getattr(self, name)[kept] for name in names}
        steps: Ints = (np.cumsum(kept) - kept).clip(max=kept.sum() - 1)[self.steps]
        return replace(self._bare(), **arrays, steps=steps)

    def __len__(self) -> int:
        return len(self.t)

    @property
    def std(self) -> Floats:
        """Each state's standard deviation at each step."""
        return np.sqrt(self.P.diagonal(axis1=1, axis2=2))

    def to_frame(self) -> pd.DataFrame:
        """A table with a row for each step: states, their deviations, status and counts.

        With two positions or more, it has the first two's `correlation`, and the `bound`. If the
        readings came from `read`, its times are given as the log's were.
        """
        import pandas as pd

        outliers = ~self.inliers & ~np.isnan(self.distances)
        clock = next((r.clock for turn in self._turns() for r in turn.step if r.clock), None)
        return pd.DataFrame(
            {
                "time": clock(self.t) if clock else self.t,
                **dict(zip(self.states, self.x.T, strict=True)),
                **{f"std_{name}": std for name, std in zip(self.states, self.std.T, strict=True)},
                **self._ellipse(),
                "status": self.status.astype(str),
                "inliers": np.bincount(self.steps[self.inliers], minlength=len(self)),
                "outliers": np.bincount(self.steps[outliers], minlength=len(self)),
                "resets": self.resets,
            }
        )

    def plot(self, title: str = "") -> Figure:
        """A Matplotlib figure of the path and its 95% ellipses, the readings and the deviations."""
        from matplotlib import pyplot  # so that a notebook shows it

        if not len(self):
            raise ValueError("the track has no steps to plot")
        parts, first = [], 0
        for turn in self._turns():
            for reading in turn.step:
                z = turn.state.channels[reading.sensor.name].check(reading).z
                rows, first = slice(first, first + len(z)), first + len(z)
                parts.append((reading.sensor, rows, z, reading.context))
        return plot.draw(self, plot.marks_of(parts, len(self.inliers)), title, pyplot.figure)

    def _turns(self) -> Iterator[Any]:
        return (turn for stretch in self._journal for turn in stretch.turns)

    def _ellipse(self) -> dict[str, Floats]:
        if not self._plane:
            return {}
        both = self.std[:, self._plane].prod(axis=1)
        correlation = self.P[:, self._plane[0], self._plane[1]] / np.where(both > 0, both, np.inf)
        return {"correlation": correlation, "bound": self.bound}

    def __repr__(self) -> str:
        return f"Track({len(self)} steps of {self.states}, {self.inliers.sum()} inliers)"


def _whole_steps(journal: Sequence[Stretch]) -> Iterator[Sequence[Stretch]]:
    """The stretches, with any that ends within a step joined to the next."""
    first = 0
    for end, stretch in enumerate(journal, 1):
        if np.ndarray((), FINDINGS, stretch.outcomes[stretch.last :])["closes"]:
            yield journal[first:end]
            first = end

"""What the loop asks of a problem and of each part. All are NamedTuples with methods."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from kalmansac._arrays import Floats, Ints

#: From `solve`: the sample determines nothing, so it does not count as a trial that missed.
DEGENERATE = -1


class Verdict(NamedTuple):
    cost: float
    bound: float  # a row is an inlier if its squared error is at most this
    inliers: int  # about the fewest that a better model could have


class Reason(IntEnum):
    RUNNING = 0
    CONFIDENT = 1
    EXHAUSTED = 2
    MAX_TRIALS = 3


class Progress(NamedTuple):
    trials: int
    solved: int  # trials whose sample was not degenerate
    inliers: int  # of the best model
    chance: float  # that one trial finds a model as good
    repeats: int  # how often that model has been found again


class Workspace(NamedTuple):
    """All the memory that a search uses. A model is a vector, of numbers or of objects."""

    best: Any  # (length,): the result
    polished: Any  # (length,)
    models: Any  # (most solutions, length)
    refits: Any  # (most solutions, length)
    errors: Floats  # (rows,)
    rows: Ints  # (rows,)
    weights: Floats  # (rows,)


class Problem(Protocol):
    def solve(self, rows: Ints, models: Any) -> int:
        """Write the models that fit a minimal sample; return their number, or DEGENERATE."""

    def refit(self, rows: Ints, weights: Floats, model: Any, models: Any) -> int:
        """Likewise for any rows, starting from `model`. `weights` may be empty, for all equal."""

    def measure(self, model: Any, first: int, errors: Floats) -> float:
        """Write squared errors from row `first` on; return what the model costs before any data."""


class Sampler(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def sample(self) -> Ints: ...

    @property
    def subsets(self) -> int:
        """How many samples there are, if it draws each once; else 0."""

    def draw(self, trial: int) -> bool:
        """Fill `sample` with the next rows to try; false when there are none left."""

    def hit_rate(self, problem: Problem, best: Verdict, work: Workspace) -> float:
        """That a sample holds only inliers of `work.best`."""


class Score(Protocol):
    def judge(self, errors: Floats, prior_cost: float) -> Verdict: ...

    def weigh(self, errors: Floats, rows: Ints, weights: Floats) -> int:
        """Write a weight for each of these inliers, and return how many: 0 if all are equal."""


class Verifier(Protocol):
    def admits(self, problem: Problem, model: Any, rival: Verdict, work: Workspace) -> bool:
        """Whether a model is worth scoring in full, beside the best unrefined one so far."""

    def survival(self, share: float) -> float:
        """The chance that it admits a model with this share of inliers."""

    def release(self, problem: Problem, work: Workspace) -> int:
        """At the end, write any models that it held back to `work.models`; return their number."""


class Refiner(Protocol):
    def wants(self, raw: Verdict, rival: Verdict) -> bool:
        """Whether a model is worth refining, beside the best unrefined one so far."""

    def improve(self, problem: Problem, score: Score, verdict: Verdict, work: Workspace) -> Verdict:
        """Refine `work.polished`, whose errors are in `work.errors`."""


class Stop(Protocol):
    def check(self, progress: Progress, sampler: Sampler) -> Reason: ...


class Parts(NamedTuple):
    sampler: Sampler
    score: Score
    verifier: Verifier
    refiner: Refiner
    stop: Stop

"""The one consensus loop. Offline fits and the filter's step both run it.

It is written against four parts, each a NamedTuple with methods. Given compiled parts it is
compiled whole; given a problem written in Python it runs as Python.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._jit import entry, kernel
from kalmansac.ransac.scoring import Verdict
from kalmansac.ransac.stopping import Reason

REFITS = 8


class Problem(Protocol):
    def solve(self, rows: Ints, models: Any) -> int:
        """Write the models, zero or more, that fit these rows best, and return their number."""

    def measure(self, model: Any, errors: Floats) -> float:
        """Write each row's squared error, and return what the model costs before any data."""


class Sampler(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def sample(self) -> Ints: ...

    def draw(self, trial: int) -> bool:
        """Fill `sample` with the next rows to try; false when there are none left."""


class Score(Protocol):
    def judge(self, errors: Floats, prior_cost: float) -> Verdict: ...


class Stop(Protocol):
    def check(self, trials: int, solved: int, inliers: int, sampler: Any) -> Reason: ...


class Workspace(NamedTuple):
    """All the memory that a search uses. A model is a vector, of numbers or of objects."""

    best: Any  # (length,): the result
    polished: Any  # (length,)
    models: Any  # (most solutions, length)
    refits: Any  # (most solutions, length)
    errors: Floats  # (rows,)
    rows: Ints  # (rows,)


class Outcome(NamedTuple):
    verdict: Verdict  # of the best model; its cost is infinite if there was none
    trials: int
    solved: int  # trials whose sample was not degenerate
    reason: Reason


@kernel
def search(
    problem: Problem, sampler: Sampler, score: Score, stop: Stop, work: Workspace, guesses: int
) -> Outcome:
    """Leave the best model in `work.best`. The first `guesses` of `work.models` compete too."""
    verdict = Verdict(np.inf, 0.0, 0)
    # Raw models compete with raw ones: few could beat a polished model without a polish.
    best_raw = np.inf
    trials, solved, solutions = 0, 0, guesses
    while True:
        for k in range(solutions):
            raw = score.judge(work.errors, problem.measure(work.models[k], work.errors))
            if raw.cost < best_raw:
                best_raw = raw.cost
                _copy(work.models[k], work.polished)
                polished = _polish(problem, score, raw, work)
                if polished.cost < verdict.cost:
                    verdict = polished
                    _copy(work.polished, work.best)
        reason = stop.check(trials, solved, verdict.inliers, sampler)
        if reason == Reason.RUNNING and not sampler.draw(trials):
            reason = Reason.EXHAUSTED
        if reason != Reason.RUNNING:
            return Outcome(verdict, trials, solved, reason)
        solutions = problem.solve(sampler.sample, work.models)
        trials += 1
        solved += solutions > 0


@kernel
def _polish(problem: Problem, score: Score, verdict: Verdict, work: Workspace) -> Verdict:
    """Local optimisation: refit `work.polished` on its inliers while they change for the better."""
    _list_inliers(work.errors, verdict.bound, work.rows)
    for _ in range(REFITS):
        changed = False
        for k in range(problem.solve(work.rows[: verdict.inliers], work.refits)):
            judged = score.judge(work.errors, problem.measure(work.refits[k], work.errors))
            if judged.cost < verdict.cost:
                changed |= _list_inliers(work.errors, judged.bound, work.rows)
                changed |= judged.inliers != verdict.inliers
                verdict = judged
                _copy(work.refits[k], work.polished)
        if not changed:
            break
    return verdict


@kernel
def _copy(source: Any, target: Any) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@entry
def _list_inliers(errors: Floats, bound: float, rows: Ints) -> bool:
    """Write the inliers' indices at the start of `rows`; true if any entry changed."""
    count, changed = 0, False
    for i in range(len(errors)):
        if errors[i] <= bound:
            changed |= rows[count] != i
            rows[count] = i
            count += 1
    return changed

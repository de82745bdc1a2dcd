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
    def solve(self, rows: Ints) -> Any:
        """The models, zero or more, that fit these rows best."""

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


class Outcome(NamedTuple):
    model: Any
    verdict: Verdict
    trials: int
    solved: int  # trials whose sample was not degenerate
    reason: Reason


@kernel
def search(
    problem: Problem, sampler: Sampler, score: Score, stop: Stop, guesses: Any, nothing: Any
) -> Outcome:
    """The best model found from `guesses` and from samples, or `nothing` at infinite cost."""
    errors = np.empty(sampler.rows)
    best, verdict = nothing, Verdict(np.inf, 0.0, 0)
    # Raw models compete with raw ones: few could beat a polished model without a polish.
    best_raw = np.inf
    trials = solved = 0
    models = guesses
    while True:
        for k in range(len(models)):  # Numba forgets an array's layout when it iterates
            model = models[k]
            raw = score.judge(errors, problem.measure(model, errors))
            if raw.cost < best_raw:
                best_raw = raw.cost
                refined, polished = polish(problem, score, model, raw, errors)
                if polished.cost < verdict.cost:
                    best, verdict = refined, polished
        reason = stop.check(trials, solved, verdict.inliers, sampler)
        if reason == Reason.RUNNING and not sampler.draw(trials):
            reason = Reason.EXHAUSTED
        if reason != Reason.RUNNING:
            return Outcome(best, verdict, trials, solved, reason)
        models = problem.solve(sampler.sample)
        trials += 1
        solved += len(models) > 0


@kernel
def polish(
    problem: Problem, score: Score, model: Any, verdict: Verdict, errors: Floats
) -> tuple[Any, Verdict]:
    """Local optimisation: refit on the inliers while the score improves.

    `errors` must be those of `model`, and is overwritten.
    """
    rows = rows_within(errors, verdict.bound)
    for _ in range(REFITS):
        fitted = rows
        refits = problem.solve(fitted)
        for k in range(len(refits)):
            judged = score.judge(errors, problem.measure(refits[k], errors))
            if judged.cost < verdict.cost:
                model, verdict, rows = refits[k], judged, rows_within(errors, judged.bound)
        if _same(rows, fitted):
            break
    return model, verdict


@entry
def rows_within(errors: Floats, bound: float) -> Ints:
    rows, count = np.empty(len(errors), np.int64), 0
    for i in range(len(errors)):
        rows[count] = i
        count += errors[i] <= bound
    return rows[:count]


@entry
def _same(first: Ints, second: Ints) -> bool:
    same = len(first) == len(second)
    for i in range(min(len(first), len(second))):
        same &= first[i] == second[i]
    return same

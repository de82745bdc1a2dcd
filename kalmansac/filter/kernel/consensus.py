"""A batch as a problem for the RANSAC loop, with a belief as its prior.

The loop minimises |d|^2 + sum_i min(|residual_i - slope_i d|^2 - gate_i, 0): MSAC with a prior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel, methods
from kalmansac.filter.kernel.rows import Projection, regress
from kalmansac.ransac.protocols import Parts, Reason, Workspace
from kalmansac.ransac.refinement import Refit
from kalmansac.ransac.sampling import Random, Uniform, deck_size
from kalmansac.ransac.scoring import Msac
from kalmansac.ransac.search import search
from kalmansac.ransac.stopping import Confident
from kalmansac.ransac.verification import Pretest

_CONFIDENCE, _REFITS = 0.999, 8


class Terms(NamedTuple):
    """The terms on which one hypothesis judges each row."""

    vantage: int  # which of the batch's views is its own
    gain: Floats  # stated deviation over believed deviation
    gate: Floats  # the squared error at which inlier and outlier are equally likely
    side: Floats  # what an outlier costs extra if its residual has the sign of this value
    scan: Ints  # rows with the same value here exclude each other, unless it is -1


@kernel
def side_cost(side: float, residual: float) -> float:
    return abs(side) if side * residual > 0.0 else 0.0


@methods
class _Labelling(NamedTuple):
    """A model is the shift d from the prior. Its rows are the pool's, side by side."""

    arena: Arena
    seen: Projection
    terms: Terms
    ones: Floats
    factor: Floats
    residuals: Floats  # room for one component of each row
    exclusive: bool

    def solve(self, rows: Ints, models: Floats) -> int:
        regress(self.arena, self.seen, rows, self.ones, models[0], self.factor)
        return 1

    def refit(self, rows: Ints, weights: Floats, model: Floats, models: Floats) -> int:
        return self.solve(rows, models)

    def measure(self, model: Floats, first: int, errors: Floats) -> float:
        seen, terms, residuals, cost, inliers = self.seen, self.terms, self.residuals, 0.0, 0
        for shift in model:
            cost += shift * shift
        for m in range(len(errors)):
            errors[m] = -terms.gate[m]
        for a in range(len(seen.residual) - 1, -1, -1):
            source = seen.residual[a]
            for j in range(len(model)):
                slope, shift = seen.slope[j, a], model[j]
                for m in range(len(errors)):
                    residuals[m] = source[m] - slope[m] * shift
                source = residuals
            for m in range(len(errors)):
                errors[m] += source[m] * source[m]
        for m in range(len(errors)):
            as_outlier = side_cost(terms.side[m], residuals[m])
            cost, errors[m] = cost + as_outlier, errors[m] - as_outlier
            inliers += errors[m] <= 0.0
        if self.exclusive:
            _keep_best_of_each_scan(terms.scan, errors)
        return cost if inliers else np.inf  # the caller weighs the empty set itself


@kernel
def _keep_best_of_each_scan(scan: Ints, errors: Floats) -> None:
    """The rows of a scan are adjacent."""
    best = -1
    for m in range(len(errors)):
        if scan[m] < 0:
            continue
        if best < 0 or scan[best] != scan[m]:
            best = m
        elif errors[m] < errors[best]:
            errors[best], best = np.inf, m
        else:
            errors[m] = np.inf


@kernel
def _pooled(arena: Arena, seen: Projection, terms: Terms, pool: Ints) -> _Labelling:
    """Gathered once, so that every trial's loops vectorise."""
    (states, components, _), rows = seen.slope.shape, len(pool)
    planes = zeros(arena, (2, components, rows), np.float64)
    table = zeros(arena, (4, rows), np.float64)
    slope = take(arena, (states, components, rows), np.float64)
    scan = take(arena, (rows,), np.int64)
    exclusive = False
    for m in range(rows):
        i = np.uint64(pool[m])
        table[0, m] = 1.0
        table[1, m] = terms.gate[i]
        table[2, m] = terms.side[i]
        scan[m] = terms.scan[i]
        exclusive |= scan[m] >= 0
    for a in range(components):
        _gather(seen.residual[a], pool, planes[0, a])
        _gather(seen.variance[a], pool, planes[1, a])
        for j in range(states):
            _gather(seen.slope[j, a], pool, slope[j, a])
    own = Terms(0, table[0], table[1], table[2], scan)
    factor = take(arena, (states, states), np.float64)
    return _Labelling(
        arena, Projection(planes[0], slope, planes[1]), own, table[0], factor, table[3], exclusive
    )


@kernel
def _gather(source: Floats, rows: Ints, target: Floats) -> None:
    for m in range(len(rows)):
        target[m] = source[np.uint64(rows[m])]


@kernel
def consensus(
    arena: Arena,
    seen: Projection,
    terms: Terms,
    pool: Ints,
    trials: int,
    budget: Ints,
    random: Random,
    labels: Floats,
) -> int:
    """Label the best consensus among `pool` with 1, and return its size.

    `budget` is as in the `Scene`. Even without any, one sample is tried.
    """
    if len(pool) == 1:
        labels[pool[0]] = 1.0
        return 1
    states, rows, used = len(seen.slope), len(pool), arena.used[0]
    problem, models = _pooled(arena, seen, terms, pool), take(arena, (4, states), np.float64)
    errors, listed = take(arena, (rows,), np.float64), take(arena, (rows,), np.int64)
    work = Workspace(models[0], models[1], models[2:3], models[3:], errors, listed, problem.ones)

    # Fusing every row is the answer on easy data, and shows how large a sample must be.
    for m in range(rows):
        listed[m] = m
    problem.solve(listed, work.models)
    size = _sample_size(problem.seen, problem.factor)
    sample, deck = take(arena, (size,), np.int64), take(arena, (deck_size(rows, size),), np.int64)
    sampler = Uniform(rows, sample, deck, random, len(deck), pool[:0])
    allowed = min(trials, max(budget[0], 1))
    refiner, stop = Refit(_REFITS, 0.0, True, 0.0), Confident(_CONFIDENCE, allowed, 0, False)
    outcome = search(problem, Parts(sampler, Msac(0.0), Pretest(0, random), refiner, stop), work, 1)
    found = outcome.verdict.inliers
    budget[0] -= outcome.trials
    budget[1] |= allowed < trials and outcome.reason == Reason.MAX_TRIALS
    if 0 < found < rows:
        problem.measure(work.best, 0, errors)
    for m in range(rows if found else 0):
        labels[pool[m]] = found == rows or errors[m] <= 0.0
    rewind(arena, used)
    return found


@kernel
def _sample_size(seen: Projection, factor: Floats) -> int:
    """Enough rows to fix each direction in which the prior is wider than a row's noise."""
    wide, lines, rows = 0, 0, seen.variance.shape[1]
    for j in range(len(factor)):
        wide += factor[j, j] ** 2 > 1 + rows
    for a in range(len(seen.variance)):
        for m in range(rows):
            lines += seen.variance[a, m] > 0.0
    return min(max(-(-wide * rows // max(lines, 1)), 1), rows)

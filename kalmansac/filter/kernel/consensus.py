"""A batch as a problem for the RANSAC loop, with a belief as its prior.

The loop minimises |d|^2 + sum_i min(|residual_i - slope_i d|^2 - gate_i, 0): MSAC with a prior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel, methods
from kalmansac.filter.kernel.rows import Projection, regress
from kalmansac.ransac.protocols import Parts, Workspace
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
    """A model is the shift d from the prior. The loop's row m is the batch's row pool[m]."""

    arena: Arena
    seen: Projection
    terms: Terms
    pool: Ints
    ones: Floats
    chosen: Ints
    factor: Floats

    def solve(self, rows: Ints, models: Floats) -> int:
        for m in range(len(rows)):
            self.chosen[m] = self.pool[rows[m]]
        regress(self.arena, self.seen, self.chosen[: len(rows)], self.ones, models[0], self.factor)
        return 1

    def refit(self, rows: Ints, weights: Floats, model: Floats, models: Floats) -> int:
        return self.solve(rows, models)

    def measure(self, model: Floats, first: int, errors: Floats) -> float:
        return _measure(self.seen, self.terms, self.pool, model, errors)


@kernel
def _measure(seen: Projection, terms: Terms, pool: Ints, shift: Floats, errors: Floats) -> float:
    cost, any_inlier, exclusive = 0.0, False, False
    for j in range(len(shift)):
        cost += shift[j] ** 2
    for m in range(len(pool)):
        i, error, residual = pool[m], 0.0, 0.0
        for a in range(len(seen.residual) - 1, -1, -1):
            residual = seen.residual[a, i]
            for j in range(len(shift)):
                residual -= seen.slope[j, a, i] * shift[j]
            error += residual**2
        as_outlier = side_cost(terms.side[i], residual)
        cost += as_outlier
        errors[m] = error - terms.gate[i] - as_outlier
        any_inlier |= errors[m] <= 0.0
        exclusive |= terms.scan[i] >= 0
    if exclusive:
        _keep_best_of_each_scan(terms.scan, pool, errors)
    return cost if any_inlier else np.inf  # the caller weighs the empty set itself


@kernel
def _keep_best_of_each_scan(scan: Ints, pool: Ints, errors: Floats) -> None:
    """The rows of a scan are adjacent."""
    best = -1
    for m in range(len(pool)):
        if scan[pool[m]] < 0:
            continue
        if best < 0 or scan[pool[best]] != scan[pool[m]]:
            best = m
        elif errors[m] < errors[best]:
            errors[best], best = np.inf, m
        else:
            errors[m] = np.inf


@kernel
def consensus(
    arena: Arena,
    seen: Projection,
    terms: Terms,
    pool: Ints,
    trials: int,
    random: Random,
    labels: Floats,
) -> int:
    """Label the best consensus among `pool` with 1, and return its size."""
    if len(pool) == 1:
        labels[pool[0]] = 1.0
        return 1
    states, rows, used = len(seen.slope), len(pool), arena.used[0]
    ones, factor = take(arena, labels.shape, np.float64), take(arena, (states, states), np.float64)
    for i in range(len(ones)):
        ones[i] = 1.0
    models, indices = take(arena, (4, states), np.float64), take(arena, (2, rows), np.int64)
    errors = take(arena, (rows,), np.float64)
    work = Workspace(models[0], models[1], models[2:3], models[3:], errors, indices[0], ones)
    problem = _Labelling(arena, seen, terms, pool, ones, indices[1], factor)

    # Fusing every row is the answer on easy data, and shows how large a sample must be.
    regress(arena, seen, pool, ones, work.models[0], factor)
    size = _sample_size(seen, pool, factor)
    sample, deck = take(arena, (size,), np.int64), take(arena, (deck_size(rows, size),), np.int64)
    sampler = Uniform(rows, sample, deck, random, len(deck), pool[:0])
    refiner, stop = Refit(_REFITS, 0.0, True, 0.0), Confident(_CONFIDENCE, trials, 0, False)
    found = search(
        problem, Parts(sampler, Msac(0.0), Pretest(0, random), refiner, stop), work, 1
    ).verdict.inliers
    if 0 < found < rows:
        _measure(seen, terms, pool, work.best, errors)
    for m in range(rows if found else 0):
        labels[pool[m]] = found == rows or errors[m] <= 0.0
    rewind(arena, used)
    return found


@kernel
def _sample_size(seen: Projection, pool: Ints, factor: Floats) -> int:
    """Enough rows to fix each direction in which the prior is wider than a row's noise."""
    wide = lines = 0
    for j in range(len(factor)):
        wide += factor[j, j] ** 2 > 1 + len(pool)
    for a in range(len(seen.variance)):
        for i in pool:
            lines += seen.variance[a, i] > 0.0
    return min(max(-(-wide * len(pool) // max(lines, 1)), 1), len(pool))

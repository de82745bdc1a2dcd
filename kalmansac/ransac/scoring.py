"""How well a model explains the rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._jit import entry, kernel, methods


class Verdict(NamedTuple):
    cost: float
    bound: float  # a row is an inlier if its error is at most this
    inliers: int


@methods
class Msac(NamedTuple):
    """Each row costs its squared error, and never more than `bound`."""

    bound: float

    def judge(self, errors: Floats, prior_cost: float) -> Verdict:
        cost, inliers = _truncated_sum(errors, self.bound)
        return Verdict(prior_cost + cost, self.bound, inliers)


@entry
def _truncated_sum(errors: Floats, bound: float) -> tuple[float, int]:
    total, inliers = 0.0, 0
    for i in range(len(errors)):
        inside = errors[i] <= bound
        total += errors[i] if inside else bound
        inliers += inside
    return total, inliers


@methods
class AContrario(NamedTuple):
    """Needs no threshold: takes the one at which the consensus is least likely to be chance.

    A random row is taken to lie within a distance r of a model with probability r / `reach`.
    """

    reach: float
    sample_size: int

    def judge(self, errors: Floats, prior_cost: float) -> Verdict:
        cost, bound, inliers = _least_false_alarms(errors, self.reach, self.sample_size)
        return Verdict(prior_cost + cost, bound, inliers)


@kernel
def log_false_alarms(rows: int, inliers: int, sample_size: int, chance: float) -> float:
    """Log of how many such consensus sets random rows would give; below 0 beats chance."""
    spare = inliers - sample_size
    if spare <= 0:
        return math.inf
    # C(rows, inliers) C(inliers, sample_size), in which inliers! cancels
    choices = math.lgamma(rows + 1) - math.lgamma(rows - inliers + 1)
    choices -= math.lgamma(spare + 1) + math.lgamma(sample_size + 1)
    return math.log(rows - sample_size) + choices + spare * math.log(min(chance, 1.0))


# Errors are counted in bins that double, which is linear in rows where sorting is not.
_BINS = 80


@entry
def _least_false_alarms(errors: Floats, reach: float, sample_size: int) -> tuple[float, float, int]:
    counts = np.zeros(_BINS, np.int64)
    finest = 2.0 ** (math.frexp(reach**2)[1] - _BINS)  # a power of two, so bins are exact
    for error in errors:
        if error <= finest * 2.0 ** (_BINS - 1):
            fraction, level = math.frexp(max(error, finest) / finest)
            counts[level - (fraction == 0.5)] += 1
    best, inliers = (math.inf, 0.0, 0), 0
    for level in range(_BINS):
        if counts[level]:
            inliers += counts[level]
            bound = finest * 2.0**level
            cost = log_false_alarms(len(errors), inliers, sample_size, math.sqrt(bound) / reach)
            if cost < best[0]:
                best = (cost, bound, inliers)
    return best

"""When a search has tried enough samples."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

from kalmansac._jit import kernel, methods
from kalmansac.ransac.sampling import Uniform

# So few subsets cost less to try than the risk of missing the best.
ALWAYS_TRIED = 32


class Reason(IntEnum):
    RUNNING = 0
    CONFIDENT = 1
    EXHAUSTED = 2
    MAX_TRIALS = 3


@kernel
def trials_needed(inliers: int, rows: int, sample_size: int, confidence: float) -> float:
    """How many samples must be drawn for one to hold only inliers, with this confidence.

    Rows are drawn without replacement, so this asks for more than the textbook's formula,
    which is too hopeful on small sets. With too few inliers for a sample it is infinite.

    >>> trials_needed(5, 10, 3, 0.99)
    53.0
    """
    clean = 1.0
    for j in range(sample_size):
        clean *= max(inliers - j, 0) / (rows - j)
    if clean >= 1.0:
        return 1.0
    if clean <= 0.0 or confidence >= 1.0:
        return math.inf
    trials = math.log1p(-confidence) / math.log1p(-clean)
    return float(math.ceil(trials)) if trials < 2.0**53 else trials


@methods
class Confident(NamedTuple):
    """Stop once a larger consensus would probably have been sampled."""

    confidence: float
    max_trials: int

    def check(self, trials: int, solved: int, inliers: int, sampler: Uniform) -> Reason:
        if inliers == sampler.rows:
            return Reason.CONFIDENT
        if trials >= self.max_trials:
            return Reason.MAX_TRIALS
        if 0 < len(sampler.deck) <= ALWAYS_TRIED:
            return Reason.RUNNING
        # At worst, all the outliers are among the rows that can be drawn.
        drawable = len(sampler.pool) or sampler.rows
        needed = trials_needed(
            drawable - sampler.rows + inliers, drawable, len(sampler.sample), self.confidence
        )
        return Reason.CONFIDENT if solved >= needed else Reason.RUNNING

"""Which rows to try next."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Ints
from kalmansac._jit import entry, kernel, methods

# The random state is an array, because handing Numba a Generator costs more than a filter step.
Random = NDArray[np.uint64]

FEW_SUBSETS = 1024


@kernel
def random_below(random: Random, limit: int) -> int:
    """A random integer in [0, limit), by SplitMix64."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits: Any = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return int((bits >> np.uint64(11)) * 2.0**-53 * limit)


@kernel
def subsets(rows: int, size: int) -> float:
    """The binomial coefficient, as a float so that it cannot wrap around."""
    count = 1.0
    for j in range(size):
        count = count * (rows - j) / (j + 1)
    return count


@methods
class Uniform(NamedTuple):
    """Samples of distinct rows. When subsets are few, each is drawn once, in random order."""

    rows: int
    sample: Ints
    deck: Ints  # `deck_size` places, for the ranks of all subsets
    random: Random
    pool: Ints  # the only rows to draw from, unless it is empty

    def draw(self, trial: int) -> bool:
        drawn = _draw(len(self.pool) or self.rows, self.sample, self.deck, self.random, trial)
        for j in range(len(self.sample) if drawn and len(self.pool) else 0):
            self.sample[j] = self.pool[self.sample[j]]
        return drawn


@kernel
def deck_size(rows: int, size: int) -> int:
    total = subsets(rows, size)
    return int(total) if total <= FEW_SUBSETS else 0


@entry
def _draw(rows: int, sample: Ints, deck: Ints, random: Random, trial: int) -> bool:
    if len(deck) == 0:
        _draw_distinct(rows, sample, random)
        return True
    if trial == len(deck):
        return False
    for rank in range(len(deck) if trial == 0 else 0):
        deck[rank] = rank
    pick = trial + random_below(random, len(deck) - trial)
    deck[trial], deck[pick] = deck[pick], deck[trial]
    _unrank(deck[trial], sample)
    return True


@kernel
def _draw_distinct(rows: int, sample: Ints, random: Random) -> None:
    """Floyd's algorithm: no retries, however large the sample."""
    for j in range(len(sample)):
        last = rows - len(sample) + j
        sample[j] = random_below(random, last + 1)
        for earlier in range(j):
            if sample[earlier] == sample[j]:
                sample[j] = last


@kernel
def _unrank(rank: int, sample: Ints) -> None:
    """The subset that has this rank in the combinatorial number system."""
    for size in range(len(sample), 1, -1):
        row = size - 1
        while subsets(row + 1, size) <= rank:
            row += 1
        sample[size - 1] = row
        rank -= int(subsets(row, size))
    sample[0] = rank

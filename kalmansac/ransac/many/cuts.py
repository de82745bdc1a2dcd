"""Labels that suit both their rows and their neighbours, by graph cuts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask

_STEPS = 32  # of capacity, which must be whole, in the cost of one edge


class Graph(NamedTuple):
    """Each edge costs `weight` if the labels at its ends differ."""

    first: Ints
    second: Ints
    weight: float

    @classmethod
    def mutual(cls, near: Ints, weight: float) -> Graph:
        """Between rows that are each among the other's nearest, so a stray row has few edges."""
        first, second = np.repeat(np.arange(len(near)), near.shape[1]), near.ravel()
        kept = (near[second] == first[:, None]).any(axis=1) & (first < second)
        return cls(first[kept], second[kept], weight)

    def cost(self, labels: Ints) -> float:
        return self.weight * np.count_nonzero(labels[self.first] != labels[self.second])

    def expand(self, labels: Ints, label: int, extra: Floats) -> Mask:
        """The best set of rows to switch to `label`, which costs each `extra`: alpha-expansion."""
        from scipy.sparse import csgraph, csr_array  # slow to import

        rows, (first, second) = len(labels), self[:2]
        now = (labels[first] != labels[second]) * _STEPS
        if_first, if_second = (labels[second] != label) * _STEPS, (labels[first] != label) * _STEPS
        unary = np.rint(np.clip(extra / self.weight, -1e3, 1e3) * _STEPS)
        unary += np.bincount(first, if_first - now, rows) - np.bincount(second, if_first, rows)
        # Rows on the source's side keep their label.
        source, sink, each = rows, rows + 1, np.arange(rows)
        tails = np.concatenate([first, np.where(unary > 0, source, each)])
        heads = np.concatenate([second, np.where(unary > 0, each, sink)])
        capacities = np.concatenate([if_first + if_second - now, np.abs(unary)]).astype(np.int32)
        ends = (tails.astype(np.int32), heads.astype(np.int32))
        network = csr_array((capacities, ends), shape=(rows + 2, rows + 2))
        spare = (network - csgraph.maximum_flow(network, source, sink).flow) > 0
        switched = np.zeros(rows + 2, bool)
        switched[csgraph.breadth_first_order(spare.T, sink, return_predecessors=False)] = True
        return switched[:rows] & (labels != label)

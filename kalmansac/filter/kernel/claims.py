"""Which rows each hypothesis may take.

This keeps a hidden target's widening prediction off a known ghost, and a ghost's off the target.
"""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arena import rewind, take
from kalmansac._arrays import Floats
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import RIVAL, Bank, belief
from kalmansac.filter.kernel.evidence import Scene, observe, terms_for

# One hypothesis must predict a row this much better than another to keep it from that one.
_MARGIN = 3.0
# A rival that has missed this many steps may be gone, and keeps nothing.
STALE = 3


@kernel
def share_out(scene: Scene, parents: Bank, unclaimed: Floats) -> None:
    """Write the rows that each parent may take, and those that no known rival claims."""
    batch, rows = scene.batch, len(unclaimed)
    for i in range(rows):
        s = batch.sensor[i]
        unclaimed[i] = batch.dims[i] > 0 and not (scene.sensors[s].trusted or scene.odds[s].benched)
    for p in range(parents.size[0]):
        for i in range(rows):
            parents.shares[p, i] = unclaimed[i]
    costs = take(scene.arena, (2, rows), np.float64)
    for p in range(1, parents.size[0]):
        mark = parents.marks[p]
        if mark.role < RIVAL:
            continue
        keeps = mark.role == RIVAL and mark.misses < STALE
        _predict_rows(scene, parents, 0, costs[0])
        _predict_rows(scene, parents, p, costs[1])
        for i in range(rows):
            leader, outsider = costs[0, i], costs[1, i]
            hidden = scene.sensors[batch.sensor[i]].faint
            if leader < min(outsider - _MARGIN, _MARGIN):
                parents.shares[p, i] = 0.0
            elif keeps and batch.sensor[i] == mark.sensor and outsider < 2 * _MARGIN:
                unclaimed[i] *= not hidden and outsider > leader - _MARGIN
    for p in range(parents.size[0]):
        for i in range(rows if parents.marks[p].role < RIVAL else 0):
            parents.shares[p, i] = unclaimed[i]


@kernel
def _predict_rows(scene: Scene, parents: Bank, p: int, costs: Floats) -> None:
    """Each row's cost as parent `p` predicts it, over its cost as an outlier."""
    used = scene.arena.used[0]
    terms = terms_for(scene, parents, p)
    seen = observe(scene, terms, belief(parents, p))
    for i in range(len(costs)):
        costs[i] = -terms.gate[i]
        for a in range(len(seen.residual)):
            spread = 1 + seen.variance[a, i]
            costs[i] += seen.residual[a, i] ** 2 / spread + math.log(spread)
    rewind(scene.arena, used)

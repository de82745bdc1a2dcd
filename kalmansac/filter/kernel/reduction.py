"""Keep the bank small, and sum it up as one estimate."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import DROPPED, SWERVE, TRACK, Bank, append, belief, empty_bank
from kalmansac.filter.kernel.gaussian import Belief, absorb, blend, distance, log_add, mismatch
from kalmansac.filter.kernel.rivalry import FAR, apart

# Places for each role. Pruned by weight alone, challengers would die before their second reading.
_PLACES = (8, 2, 4, 2, 2, 1)
_ALIKE = 1.0
# A hypothesis this improbable hardly moves a 95% region, however far or vast it is.
_FAINT = 0.05


@kernel
def reduce(children: Bank, leader: int) -> Bank:
    """Merge hypotheses that are alike and drop those without a place. The leader comes first."""
    order = _by_weight(children, leader)
    taken, kept = np.zeros(len(_PLACES), np.int64), 0
    scratch = np.empty(children.means.shape[1])
    for c in order:
        role = children.marks[c].role
        nearest, least = -1, np.inf
        for k in order[:kept]:
            gap = _gap(children, k, c, scratch)
            if gap < least:
                nearest, least = k, gap
        full = taken[role] == _PLACES[role]
        if least < _ALIKE or (full and least < FAR and children.marks[nearest].role == role):
            _merge(children, nearest, c)
        elif not full:
            taken[role] += 1
            order[kept] = c
            kept += 1
    bank = empty_bank(kept, len(scratch), children.scales.shape[1], children.shares.shape[1])
    total = -np.inf
    for c in order[:kept]:
        append(bank, children, c)
        if children.marks[c].role == TRACK:
            total = log_add(total, children.marks[c].weight)
    for k in range(kept):
        bank.marks[k].weight -= total
    return bank


@kernel
def _by_weight(bank: Bank, leader: int) -> Ints:
    order, count = np.empty(bank.size[0], np.int64), 1
    order[0] = leader
    for c in range(bank.size[0]):
        # A weight is NaN if wild values have overflowed it.
        if c != leader and bank.marks[c].role != DROPPED and bank.marks[c].weight > -np.inf:
            place = count
            while place > 1 and bank.marks[order[place - 1]].weight < bank.marks[c].weight:
                order[place] = order[place - 1]
                place -= 1
            order[place] = c
            count += 1
    return order[:count]


@kernel
def _gap(bank: Bank, k: int, c: int, scratch: Floats) -> float:
    gap = distance(belief(bank, k), bank.means[c], scratch) + mismatch(bank.roots[k], bank.roots[c])
    for s in range(bank.scales.shape[1]):
        ratio = bank.scales[k, s].variance / bank.scales[c, s].variance
        gap += ratio + 1 / ratio - 2
    return gap


@kernel
def _merge(bank: Bank, k: int, c: int) -> None:
    kept, other = bank.marks[k], bank.marks[c]
    total = log_add(kept.weight, other.weight)
    share = math.exp(other.weight - total)
    kept.weight = total
    if kept.role != TRACK:
        kept.own, kept.held = max(kept.own, other.own), max(kept.held, other.held)
    if share > 1e-4:
        blend(belief(bank, k), belief(bank, c), share)
        for s in range(bank.scales.shape[1]):
            scale = bank.scales[k, s]
            scale.variance += share * (bank.scales[c, s].variance - scale.variance)


@kernel
def summarise(bank: Bank) -> tuple[Belief, float]:
    """The estimate, and the probability that the target is near it.

    Hypotheses near the leader are averaged. Far ones only widen P: the point between two
    groups is where the target certainly is not.
    """
    leader = belief(bank, 0)
    estimate = Belief(leader.mean.copy(), leader.root.copy())
    total = 0.0
    for k in range(len(bank.marks)):
        total += math.exp(bank.marks[k].weight - bank.marks[0].weight)
    mass = near = 1 / total
    for k in range(1, len(bank.marks)):
        other, share = (
            belief(bank, k),
            math.exp(bank.marks[k].weight - bank.marks[0].weight) / total,
        )
        if share < 1e-3:
            continue
        alike = mismatch(leader.root, other.root) < 4 * FAR
        close = bank.marks[k].role <= SWERVE and apart(leader, other) < 2 * FAR
        if share >= _FAINT or (alike and close):
            mass += share
            near += share if alike and close else 0.0
            mean = estimate.mean.copy()
            blend(estimate, other, share / mass)
            if not close:
                for i in range(len(mean)):
                    mean[i], estimate.mean[i] = estimate.mean[i] - mean[i], mean[i]
                absorb(estimate.root, mean)
    return estimate, near

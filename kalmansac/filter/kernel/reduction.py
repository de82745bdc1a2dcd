"""Keep the bank small, and sum it up as one estimate."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import DROPPED, SWERVE, TRACK, Bank, belief
from kalmansac.filter.kernel.gaussian import (
    Belief,
    absorb,
    apart,
    blend,
    clone,
    distance,
    log_add,
    mismatch,
)
from kalmansac.filter.kernel.rivalry import FAR

# Places for each role. Pruned by weight alone, challengers would die before their second reading.
_PLACES = (16, 2, 6, 2, 2, 1)
_ALIKE = 1.0
# A hypothesis this improbable hardly moves a 95% region, however far or vast it is.
_FAINT = 0.05


@kernel
def reduce(arena: Arena, children: Bank, leader: int, single: bool, order: Ints) -> int:
    """Merge hypotheses that are alike, and drop those without a place.

    Lists the rest in `order`, the leader first, and returns their number.
    """
    taken, kept = zeros(arena, (len(_PLACES),), np.int64), 0
    scratch = take(arena, (children.means.shape[1],), np.float64)
    for c in order[: _sort_by_weight(children, leader, order)]:
        role = children.marks[c].role
        nearest, least = -1, np.inf
        for k in order[:kept]:
            gap = _gap(children, k, c, scratch)
            if gap < least:
                nearest, least = k, gap
        full = taken[role] == (1 if single and role == TRACK else _PLACES[role])
        if least < _ALIKE or (full and least < FAR and children.marks[nearest].role == role):
            _merge(arena, children, nearest, c)
        elif not full:
            taken[role] += 1
            order[kept] = c
            kept += 1
    total = -np.inf
    for c in order[:kept]:
        if children.marks[c].role == TRACK:
            total = log_add(total, children.marks[c].weight)
    for c in order[:kept]:
        children.marks[c].weight -= total
    return kept


@kernel
def _sort_by_weight(bank: Bank, leader: int, order: Ints) -> int:
    count = 1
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
    return count


@kernel
def _gap(bank: Bank, k: int, c: int, scratch: Floats) -> float:
    gap = distance(belief(bank, k), bank.means[c], scratch) + mismatch(bank.roots[k], bank.roots[c])
    for s in range(bank.scales.shape[1]):
        ratio = bank.scales[k, s].variance / bank.scales[c, s].variance
        gap += ratio + 1 / ratio - 2
    return gap


@kernel
def _merge(arena: Arena, bank: Bank, k: int, c: int) -> None:
    kept, other = bank.marks[k], bank.marks[c]
    total = log_add(kept.weight, other.weight)
    share = math.exp(other.weight - total)
    kept.weight = total
    if kept.role != TRACK:
        # Where a swerve and a jump are the same thing, the jump's longer life is needed.
        kept.role = other.role if kept.role == SWERVE and other.role > SWERVE else kept.role
        kept.own, kept.held = max(kept.own, other.own), max(kept.held, other.held)
    if share > 1e-4:
        used = arena.used[0]
        blend(arena, belief(bank, k), belief(bank, c), share)
        rewind(arena, used)
        for s in range(bank.scales.shape[1]):
            scale = bank.scales[k, s]
            scale.variance += share * (bank.scales[c, s].variance - scale.variance)


@kernel
def summarise(arena: Arena, bank: Bank) -> tuple[Belief, float]:
    """The estimate, and the probability that the target is near it.

    Hypotheses near the leader are averaged. Far ones only widen P: the point between two
    groups is where the target certainly is not.
    """
    leader, marks = belief(bank, 0), bank.marks
    estimate = clone(arena, leader)
    shares, total = take(arena, marks.shape, np.float64), 0.0
    for k in range(len(marks)):
        shares[k] = math.exp(marks[k].weight - marks[0].weight)
        total += shares[k]
    mass = near = 1 / total
    offset, used = take(arena, leader.mean.shape, np.float64), arena.used[0]
    for k in range(1, len(marks)):
        other, share = belief(bank, k), shares[k] / total
        if share < 1e-3:
            continue
        alike = mismatch(leader.root, other.root) < 4 * FAR
        close = marks[k].role <= SWERVE and apart(arena, leader, other) < 2 * FAR
        if share >= _FAINT or (alike and close):
            mass += share
            near += share if alike and close else 0.0
            for i in range(len(offset)):
                offset[i] = 0.0 if close else (other.mean[i] - estimate.mean[i]) * share / mass
            blend(arena, estimate, other, share / mass)
            for i in range(len(offset)):
                estimate.mean[i] -= offset[i]
            absorb(estimate.root, offset)
        rewind(arena, used)
    return estimate, near

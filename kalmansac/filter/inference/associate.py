"""Objects compete for groups: the target, the known ghosts, and a new ghost for each group.

A hypothesis that takes a group is divided by every other way to explain it: as clutter, as a
birth, or by another object. A large group's own fit cancels against its birth, so size outvotes
nothing. A column of the tables below that is indexed by NO_GROUP, the last, is for taking none.
"""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import Arena, take, zeros
from kalmansac._compile.jit import kernel
from kalmansac._compile.structs import struct
from kalmansac._compile.views import fill
from kalmansac._math.association import Pairs, belief_propagation
from kalmansac._math.gaussian import log_add
from kalmansac.filter.inference.children import Children, copy_child
from kalmansac.filter.inference.context import Context
from kalmansac.filter.inference.groups import Groups
from kalmansac.filter.layout.mixture import JUMPED, NO_GROUP, SHIFTED, TARGET, Mixture, normalise


@struct
class Ghosts:
    """This sensor's, with likelihood ratios as logs. Any extra last row is for no ghost."""

    objects: Ints  # their numbers
    takes: Floats  # (ghosts, groups + 1): for taking each group
    others: Floats  # (ghosts + 1, groups): for all explanations of a group but that ghost
    totals: Floats  # (ghosts + 1,): what each ghost's existence adds to the reading's likelihood


@kernel
def associate(
    ctx: Context, parents: Mixture, groups: Groups, children: Children, births: Floats, first: int
) -> tuple[float, Floats]:
    """Give the children their posterior weights. A newborn's number is `first` plus its group's.

    Returns the log of the target's total before it was normalised, and of each group's divisor.
    """
    for g in range(groups.count):
        births[g] = births[g] + np.log(ctx.priors.born) if groups.records[g].distinct else -np.inf
    ghosts = _known_ghosts(ctx, parents, children, groups.count)
    compete(ctx.arena, ghosts, births)
    _add_jumps(ctx, parents, children, first)

    # A hypothesis excludes its twin, which is the same rows taken for a ghost.
    known = len(ghosts.objects)
    divisors = take(ctx.arena, (known + 1, groups.count + 1))
    for twin in range(known + 1):
        fill(divisors[twin], ghosts.totals[twin])
        for g in range(groups.count):
            for h in range(groups.count):
                if groups.overlap[g, h]:
                    divisors[twin, g] += groups.overlap[g, h] * ghosts.others[twin, h]
    components = children.components[: children.count]
    for child in components:
        if child.seen_by == TARGET:
            child.log_weight -= divisors[_index(ghosts.objects, child.twin), child.group]
    log_total = normalise(components)
    _update_ghosts(ctx, groups, children, ghosts, births, first)
    return log_total, divisors[known]


@kernel
def _index(objects: Ints, number: int) -> int:
    """Of an object among these; or their count, if it is not."""
    for i in range(len(objects)):
        if objects[i] == number:
            return i
    return len(objects)


@kernel
def _known_ghosts(ctx: Context, parents: Mixture, children: Children, groups: int) -> Ghosts:
    """Each one's `takes` sums its children; taking none also includes its not existing."""
    arena, known = ctx.arena, 0
    objects, absent = take(arena, (parents.count,), np.int64), take(arena, (parents.count,))
    for parent in parents.components[: parents.count]:
        if parent.seen_by == ctx.slot:
            i = _index(objects[:known], parent.object)
            if i == known:
                objects[i], absent[i] = parent.object, 1.0
                known += 1
            absent[i] -= math.exp(parent.log_weight) * (1 - ctx.priors.dies)
    takes = take(arena, (known, groups + 1))
    fill(takes, -np.inf)
    for i in range(known):
        takes[i, NO_GROUP] = np.log(max(absent[i], ctx.priors.dies))
    for child in children.components[: children.count]:
        if child.seen_by == ctx.slot:
            i = _index(objects[:known], child.object)
            takes[i, child.group] = log_add(takes[i, child.group], child.log_weight)
    others, totals = take(arena, (known + 1, groups)), zeros(arena, (known + 1,))
    return Ghosts(objects[:known], takes, others, totals)


@kernel
def compete(arena: Arena, ghosts: Ghosts, births: Floats) -> None:
    """Fill in `others` and `totals`, as if there were no target."""
    known, count = len(ghosts.objects), len(births)
    takes, unclaimed = ghosts.takes, ghosts.others[known]
    for g in range(count):
        unclaimed[g] = log_add(0.0, births[g])  # it is clutter, or a new ghost
    if not known:
        return
    starts, columns = zeros(arena, (known + 1,), np.int64), take(arena, (known * count,), np.int64)
    odds = take(arena, (known * count,))
    for i in range(known):
        starts[i + 1] = (i + 1) * count
        for g in range(count):
            log_odds = takes[i, g] - takes[i, NO_GROUP] - unclaimed[g]
            columns[i * count + g], odds[i * count + g] = g, math.exp(min(log_odds, 300.0))
    marginals = belief_propagation(arena, Pairs(starts, columns, odds), count)
    for i in range(known):
        ghosts.totals[i] = takes[i, NO_GROUP] + math.log(marginals.objects[i])
        for g in range(count):
            ghosts.others[i, g] = unclaimed[g] - math.log(marginals.free[i * count + g])
    for g in range(count):
        unclaimed[g] += math.log(marginals.groups[g])


@kernel
def _add_jumps(ctx: Context, parents: Mixture, children: Children, first: int) -> None:
    """A ghost, old or new, may be where the target has jumped. Make the newborn's children ghosts,
    and give each ghost that took a group a twin that is the target.
    """
    for c in range(children.count):
        ghost = children.components[c]
        if children.changes[c].parent == parents.count - 1:
            ghost.object, ghost.seen_by = first + ghost.group, ctx.slot
            ghost.origin = SHIFTED if ctx.shifts else JUMPED
            chance = ctx.priors.shifts if ctx.shifts else ctx.priors.jumps
        elif ghost.seen_by == ctx.slot and ghost.group != NO_GROUP:
            chance = ctx.priors.mistaken
        else:
            continue
        jump = children.components[copy_child(children, c)]
        jump.seen_by, jump.twin = TARGET, ghost.object
        jump.log_weight += np.log(chance)
        if not ctx.relocates:
            jump.object = parents.components[0].object


@kernel
def _update_ghosts(
    ctx: Context, groups: Groups, children: Children, ghosts: Ghosts, births: Floats, first: int
) -> None:
    """Condition each ghost on what the target took, in the hypotheses of which it is no twin."""
    known, count, components = len(ghosts.objects), groups.count, children.components
    masses = zeros(ctx.arena, (known + 1, count + 1))  # of the target, by twin and group
    for child in components[: children.count]:
        if child.seen_by == TARGET and child.log_weight > -50.0:
            masses[_index(ghosts.objects, child.twin), child.group] += math.exp(child.log_weight)

    log_untwinned = zeros(ctx.arena, (known,))  # that the target is not each one's twin
    for i in range(known):
        ghosts.totals[i] = ghosts.takes[i, NO_GROUP]
        for h in range(count):
            untwinned, untaken = _leaves_group(groups, masses, i, h)
            if untwinned:  # the target is one more explanation of the group
                log_odds = np.log(max(untwinned / untaken - 1, 0.0))
                claim = ghosts.others[known, h] + log_odds
                ghosts.others[i, h] = log_add(ghosts.others[i, h], claim)
            log_untwinned[i] = np.log(untwinned)
            ghosts.totals[i] = log_add(ghosts.totals[i], ghosts.takes[i, h] - ghosts.others[i, h])

    least = np.log(ctx.budget.least_existence)
    for g in range(count):
        births[g] -= ghosts.others[known, g]
        if not births[g] + np.log(_leaves_group(groups, masses, -1, g)[1]) > least:
            births[g] = -np.inf
    for child in components[: children.count]:
        if child.seen_by == TARGET:
            has_twin = _index(ghosts.objects, child.twin) < known
            if not has_twin and child.group != NO_GROUP and births[child.group] > -np.inf:
                child.twin = first + child.group
        elif child.seen_by == ctx.slot:
            i = _index(ghosts.objects, child.object)
            if i == known:
                child.log_weight = births[child.group]
                continue
            child.log_weight -= ghosts.totals[i]
            if child.group != NO_GROUP:
                child.log_weight -= ghosts.others[i, child.group]
            if not child.log_weight + log_untwinned[i] > least:
                child.log_weight = -np.inf


@kernel
def _leaves_group(groups: Groups, masses: Floats, ghost: int, h: int) -> tuple[float, float]:
    """The probability that the target is not this ghost's twin; and that it also leaves group h."""
    untwinned = untaken = 0.0
    for twin in range(len(masses)):
        if twin != ghost:
            for g in range(groups.count + 1):
                taken = min(groups.overlap[g, h], 1.0) if g < groups.count else 0.0
                untwinned += masses[twin, g]
                untaken += masses[twin, g] * (1 - taken)
    return untwinned, untaken

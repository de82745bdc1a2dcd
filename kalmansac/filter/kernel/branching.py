"""One hypothesis meets a batch, and has a child for each plausible labelling."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel
from kalmansac.filter.kernel import mechanisms
from kalmansac.filter.kernel.bank import JUMP, Bank, append, belief
from kalmansac.filter.kernel.consensus import Terms, consensus, side_cost
from kalmansac.filter.kernel.evidence import SATURATION, Scene, observe, terms_for, weigh
from kalmansac.filter.kernel.gaussian import Belief, absorb, widen
from kalmansac.filter.kernel.learning import learn_scale
from kalmansac.filter.kernel.mechanisms import uses
from kalmansac.filter.kernel.rows import Projection, update

MOST_CHILDREN = 8
# The posterior rests on a row with this leverage, so doubt about it needs a child, not a weight.
_PIVOTAL = 0.6
# A label with these log odds needs no soft weight.
_SURE = 4.0
# Each round can fix directions of the state that the last one left wide.
_ROUNDS = 3


class Effort(NamedTuple):
    trials: int  # of each search
    least: int  # a smaller consensus is ignored


THOROUGH, _CASUAL = Effort(trials=256, least=1), Effort(trials=12, least=1)


class _Parent(NamedTuple):
    prior: Belief
    terms: Terms
    expected: Projection  # the rows as seen from the prior
    surprise: Floats  # of each of those rows
    allowed: Floats  # 1 for the rows that its next child may take


@kernel
def branch(scene: Scene, parents: Bank, p: int, effort: Effort, children: Bank) -> None:
    """Append the children of parent `p`: first the one that accepts only trusted rows."""
    arena, terms, prior = scene.arena, terms_for(scene, parents, p), belief(parents, p)
    surprise = zeros(arena, terms.gate.shape, np.float64)
    parent = _Parent(prior, terms, observe(scene, terms, prior), surprise, parents.shares[p])
    _measure_surprise(parent.expected, surprise)
    followed = parents.marks[p].role >= JUMP and parents.marks[p].age > 0
    if followed and scene.sensors[parents.marks[p].sensor].faint == 0:
        effort = _CASUAL  # beside a supported track, little depends on finding it each time
    greedy = followed or effort.least > 1  # a group needs only its best labelling
    base, best, used = 0.0, -np.inf, arena.used[0]
    places = MOST_CHILDREN // 2 if parents.marks[p].role == JUMP else MOST_CHILDREN
    for number in range(2 if greedy else places):
        rewind(arena, used)
        c = append(children, parents, p)
        posterior, shares, mark = belief(children, c), children.shares[c], children.marks[c]
        price, seen, found = _label(scene, parent, effort, number > 0, shares, posterior)
        if number and not found:
            children.size[0] -= 1
            return
        more = True
        if number:
            pivot, odds = _soften(scene, parent, seen, found, shares, posterior)
            more = _exclude(scene, parent, shares, pivot) or (found > 1 and odds < scene.negligible)
            for s in range(len(scene.sensors) * uses(scene.without, mechanisms.LEARNED_SCALE)):
                if scene.batch.usable[s] and not scene.sensors[s].trusted:
                    learn_scale(
                        children.scales[c, s], scene.odds[s].side, scene.batch, s, shares, seen
                    )
        saturated, full, remoteness, mark.misplacement, fit = weigh(scene, terms, seen, shares)
        if number == 0:
            # A stale group grows vague, and that alone must not pass for support.
            base = saturated - price + (remoteness if followed else 0.0)
        mark.parent, mark.inliers, mark.evidence = p, found, saturated - price
        mark.support, mark.likelihood = mark.evidence - base, mark.weight + full - price
        mark.fit, best = fit - price, max(best, mark.evidence)
        if not more or (number and full - price < best - scene.negligible):
            return


@kernel
def _label(
    scene: Scene,
    parent: _Parent,
    effort: Effort,
    searching: bool,
    labels: Floats,
    posterior: Belief,
) -> tuple[float, Projection, int]:
    """Label the trusted rows and, if `searching`, the best consensus; and fuse them.

    Returns the price of the move, the rows as seen from the posterior, and the consensus's size.
    """
    batch, terms, fresh = scene.batch, parent.terms, 0
    for i in range(len(labels)):
        labels[i] = batch.dims[i] > 0 and scene.sensors[batch.sensor[i]].trusted != 0
        fresh += labels[i] > 0.0
    price, seen, found = 0.0, parent.expected, 0
    pool = take(scene.arena, labels.shape, np.int64)
    for turn in range(_ROUNDS + 1):
        if fresh:
            price = update(scene.arena, parent.prior, parent.expected, labels, posterior)
            seen = observe(scene, terms, posterior)
        if not searching or turn == _ROUNDS:
            break
        if found:
            count = _extensions(scene.arena, parent, seen, labels, pool)
        else:
            surprise = parent.surprise
            if fresh:  # trusted rows have moved the belief
                surprise = zeros(scene.arena, labels.shape, np.float64)
                _measure_surprise(seen, surprise)
            count = _candidates(parent, surprise, pool)
        if count == 0:
            break
        fresh = consensus(
            scene.arena,
            seen,
            terms,
            pool[:count],
            effort.trials,
            scene.budget,
            scene.random,
            labels,
        )
        if fresh < (1 if found else effort.least):
            break
        found += fresh
    return price, seen, found


@kernel
def _candidates(parent: _Parent, surprise: Floats, pool: Ints) -> int:
    """List the rows that could start a consensus, and count them."""
    count = 0
    for i in range(len(surprise)):
        pool[count] = i
        count += (parent.allowed[i] > 0.0) & (surprise[i] < _reach(parent.terms, i))
    return count


@kernel
def _extensions(arena: Arena, parent: _Parent, seen: Projection, labels: Floats, pool: Ints) -> int:
    """List the rows that could fix what a consensus has left wide, and count them."""
    wide, any_wide = zeros(arena, labels.shape, np.bool_), 0
    for a in range(len(seen.variance)):
        for i in range(len(labels)):
            wide[i] |= seen.variance[a, i] > _PIVOTAL / (1 - _PIVOTAL)
            any_wide += wide[i]
    if not any_wide:
        return 0
    scan, surprise, taken, count = parent.terms.scan, zeros(arena, labels.shape, np.float64), 0, 0
    _measure_surprise(seen, surprise)
    for i in range(len(labels)):
        if labels[i] > 0.0 and scan[i] >= 0:
            taken |= 1 << scan[i]
    for i in range(len(labels)):
        if parent.allowed[i] == 0.0 or labels[i] > 0.0 or (scan[i] >= 0 and taken >> scan[i] & 1):
            continue
        pool[count] = i
        count += wide[i] and surprise[i] < parent.terms.gate[i]
    return count


@kernel
def _measure_surprise(seen: Projection, costs: Floats) -> None:
    """Add about the squared Mahalanobis distance of each row."""
    for a in range(len(seen.residual)):
        for i in range(len(costs)):
            costs[i] += seen.residual[a, i] ** 2 / (1 + seen.variance[a, i])


@kernel
def _reach(terms: Terms, i: int) -> float:
    """No consensus can pay for a row that is more surprising than this."""
    slack = 2 * SATURATION if len(terms.gate) > 1 else SATURATION
    return terms.gate[i] + abs(terms.side[i]) + slack


@kernel
def _soften(
    scene: Scene, parent: _Parent, seen: Projection, found: int, shares: Floats, posterior: Belief
) -> tuple[int, float]:
    """Turn labels into probabilities, and refit with them.

    Returns the most doubtful pivotal row, or -1, and its log odds.
    """
    doubtful, pivot, pivot_odds = 0, -1, np.inf
    pull = zeros(scene.arena, shares.shape, np.float64)
    for i in range(len(shares)):
        if parent.allowed[i] == 0.0:
            continue
        inside = shares[i] == 1.0
        odds, spread, leverage = _odds_given_the_rest(parent.terms, seen, i, inside)
        pivotal = (leverage > _PIVOTAL) | (parent.terms.scan[i] >= 0) | (inside & (found == 1))
        # The spread's logarithm is dear, and seldom matters.
        if (not pivotal) & ((odds - 0.5 / spread if inside else -odds) > _SURE):
            continue
        if odds > -10.0 and not 0.9 <= spread <= 1.1:
            odds -= abs(math.log(spread)) / 2
        if pivotal:
            if inside and odds < pivot_odds:
                pivot, pivot_odds = i, odds
        elif (odds if inside else -odds) < _SURE and uses(scene.without, mechanisms.SOFT_WEIGHTS):
            shares[i] = 1 / (1 + math.exp(-min(max(odds, -30.0), 30.0)))
            pull[i] = math.sqrt(shares[i] * (1 - shares[i])) / (1 - leverage if inside else 1.0)
            doubtful += 1
    if doubtful:
        _refit(scene, parent, seen, pull, shares, posterior)
    return pivot, pivot_odds


@kernel
def _odds_given_the_rest(
    terms: Terms, seen: Projection, i: int, inside: bool
) -> tuple[float, float, float]:
    """Row `i` as the others predict it: its log odds of being an inlier, spread and leverage.

    The odds leave out the spread, the factor by which doubt in that prediction widens the row.
    """
    cost, spread, leverage = 0.0, 1.0, 0.0
    for a in range(len(seen.residual)):
        variance = seen.variance[a, i]
        left = max(1 - variance, 1e-12) if inside else 1 + variance
        cost, spread = cost + seen.residual[a, i] ** 2 / left, spread * left
        leverage = max(leverage, variance if inside else variance / left)
    margin = terms.gate[i] + side_cost(terms.side[i], seen.residual[0, i]) - cost
    return margin / 2, spread, leverage


@kernel
def _refit(
    scene: Scene, parent: _Parent, seen: Projection, pull: Floats, shares: Floats, posterior: Belief
) -> None:
    """Fuse with soft weights, and add the spread that doubtful labels cause (Louis's term)."""
    arena, states, n = scene.arena, len(seen.slope), len(posterior.mean)
    spread, move = zeros(arena, (states, states), np.float64), take(arena, (states,), np.float64)
    for i in range(len(pull)):
        if pull[i] > 0.0:
            for j in range(states):
                move[j] = 0.0
                for a in range(len(seen.residual)):
                    move[j] += seen.slope[j, a, i] * seen.residual[a, i] * pull[i]
            absorb(spread, move)
    extra = zeros(arena, (n, n), np.float64)
    for i in range(n):
        for j in range(states):
            for k in range(j, states):
                extra[i, j] += posterior.root[i, k] * spread[k, j]
    update(arena, parent.prior, parent.expected, shares, posterior)
    widen(arena, posterior.root, extra, 1.0)


@kernel
def _exclude(scene: Scene, parent: _Parent, shares: Floats, pivot: int) -> bool:
    """Make the next child differ from this one; true if rows in reach were left out.

    It must do without the weakest pivot, or else without this child's group from the sensor
    that has most such rows.
    """
    sensor, contested = scene.batch.sensor, -1
    left_out = zeros(scene.arena, scene.sensors.shape, np.int64)
    for i in range(len(shares)):
        free = (parent.allowed[i] > 0.0) & (shares[i] == 0.0)
        if free & (parent.surprise[i] < _reach(parent.terms, i)):
            left_out[sensor[i]] += 1
            if contested < 0 or left_out[sensor[i]] > left_out[contested]:
                contested = sensor[i]
    for i in range(len(shares)):
        grouped = (pivot < 0) & (sensor[i] == contested) & (shares[i] > 0.0)
        parent.allowed[i] *= not (grouped | (i == pivot))
    return contested >= 0

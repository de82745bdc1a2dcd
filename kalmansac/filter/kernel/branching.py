"""One hypothesis meets a batch, and has a child for each plausible labelling."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import Bank, append, belief
from kalmansac.filter.kernel.consensus import Terms, consensus, side_cost
from kalmansac.filter.kernel.evidence import SATURATION, Scene, terms_for, weigh
from kalmansac.filter.kernel.gaussian import Belief, absorb, widen
from kalmansac.filter.kernel.learning import learn_scale
from kalmansac.filter.kernel.rows import Projection, fuse, project

MOST_CHILDREN = 6
# Labellings that are less likely than the best by this much are not worth a place.
NEGLIGIBLE = 8.0
# The posterior rests on a row with this leverage, so doubt about it needs a child, not a weight.
_PIVOTAL = 0.6
# Each round can fix directions of the state that the last one left wide.
_ROUNDS = 3


@kernel
def branch(
    scene: Scene, parents: Bank, p: int, view: int, allowed: Mask, trials: int, children: Bank
) -> None:
    """Append the children of parent `p`: first the one that accepts only trusted rows.

    Only `allowed` rows can be inliers; the array is overwritten.
    """
    prior = belief(parents, p)
    terms = terms_for(scene, parents.scales[p], view)
    expected = project(scene.batch, view, terms.gain, prior)
    base, best = 0.0, -np.inf
    for number in range(MOST_CHILDREN):
        c = append(children, parents, p)
        posterior, shares, mark = belief(children, c), children.shares[c], children.marks[c]
        price, seen, found = _label(
            scene, terms, prior, expected, allowed, trials if number else 0, shares, posterior
        )
        if number and not found:
            children.size[0] -= 1
            return
        saturated, full = weigh(scene, terms, seen, shares)
        more = True
        if number:
            doubt, more = _soften(scene, terms, prior, expected, seen, allowed, shares, posterior)
            price -= doubt
            for s in range(len(scene.sensors)):
                if scene.batch.count[s] and not scene.sensors[s].trusted:
                    learn_scale(children.scales[c, s], scene.batch, s, shares, seen)
        else:
            base = saturated - price
        mark.parent, mark.inliers, mark.evidence = p, found, saturated - price
        mark.support, mark.likelihood = mark.evidence - base, mark.weight + full - price
        best = max(best, mark.evidence)
        if not more or (number and full - price < best - NEGLIGIBLE):
            return


@kernel
def _label(
    scene: Scene,
    terms: Terms,
    prior: Belief,
    expected: Projection,
    allowed: Mask,
    trials: int,
    labels: Floats,
    posterior: Belief,
) -> tuple[float, Projection, int]:
    """Label the trusted rows and the best consensus, and fuse them.

    Returns the price of the move, the rows as seen from the posterior, and the consensus's size.
    """
    batch, fresh = scene.batch, 0
    for i in range(len(labels)):
        labels[i] = batch.dims[i] > 0 and scene.sensors[batch.sensor[i]].trusted != 0
        fresh += labels[i] > 0.0
    price, seen, found = 0.0, expected, 0
    for turn in range(_ROUNDS + 1):
        if fresh:
            price = fuse(prior, expected, labels, posterior)
            seen = project(batch, terms.vantage, terms.gain, posterior)
        pool = _candidates(terms, seen, allowed, labels, found > 0)
        if trials == 0 or turn == _ROUNDS or len(pool) == 0:
            break
        fresh = consensus(seen, terms, pool, trials, scene.random, labels)
        found += fresh
        if fresh == 0:
            break
    return price, seen, found


@kernel
def _candidates(
    terms: Terms, seen: Projection, allowed: Mask, labels: Floats, extending: bool
) -> Ints:
    """The rows that a consensus could reach from this belief."""
    taken = 0  # a bit for each exclusive sensor that has its row
    for i in range(len(labels)):
        if labels[i] > 0.0 and terms.scan[i] >= 0:
            taken |= 1 << terms.scan[i]
    pool, count = np.empty(len(labels), np.int64), 0
    for i in range(len(labels)):
        if (
            allowed[i]
            and labels[i] == 0.0
            and not (terms.scan[i] >= 0 and taken >> terms.scan[i] & 1)
        ):
            cost = widest = 0.0
            for a in range(len(seen.residual)):
                cost += seen.residual[a, i] ** 2 / (1 + seen.variance[a, i])
                widest = max(widest, seen.variance[a, i])
            gate = terms.gate[i] + abs(terms.side[i])
            pool[count] = i
            if extending:
                count += widest / (1 + widest) > _PIVOTAL and cost + math.log1p(widest) < gate
            else:
                count += cost < gate + (2 * SATURATION if len(labels) > 1 else NEGLIGIBLE)
    return pool[:count]


@kernel
def _soften(
    scene: Scene,
    terms: Terms,
    prior: Belief,
    expected: Projection,
    seen: Projection,
    allowed: Mask,
    shares: Floats,
    posterior: Belief,
) -> tuple[float, bool]:
    """Turn labels into probabilities, refit with them, and take this child's rows off `allowed`.

    Returns the log probability that the nearby labellings add, and whether others may remain.
    """
    batch, inliers = scene.batch, 0
    for i in range(len(shares)):
        inliers += allowed[i] and shares[i] == 1.0
    doubt, doubtful, pivot, pivot_odds = 0.0, 0, -1, np.inf
    pull = np.zeros(len(shares))
    for i in range(len(shares)):
        if not allowed[i]:
            continue
        inside = shares[i] == 1.0
        odds, leverage = _odds_given_the_rest(terms, seen, i, inside)
        if leverage > _PIVOTAL or terms.scan[i] >= 0 or (inside and inliers == 1):
            if inside and odds < pivot_odds:
                pivot, pivot_odds = i, odds
        elif (odds if inside else -odds) < 5.0:
            shares[i] = 1 / (1 + math.exp(-min(max(odds, -30.0), 30.0)))
            doubt -= math.log(shares[i] if inside else 1 - shares[i])
            pull[i] = math.sqrt(shares[i] * (1 - shares[i])) / (1 - leverage if inside else 1.0)
            doubtful += 1
    if doubtful:
        _refit(prior, expected, seen, pull, shares, posterior)
    # The next child must do without the weakest pivot, or else without the contested group.
    contested = _contested_sensor(scene, terms, expected, allowed, shares)
    for i in range(len(shares)):
        if i == pivot or (pivot < 0 and batch.sensor[i] == contested and shares[i] > 0.0):
            allowed[i] = False
    return doubt, contested >= 0 or (inliers > 1 and pivot_odds < NEGLIGIBLE)


@kernel
def _odds_given_the_rest(
    terms: Terms, seen: Projection, i: int, inside: bool
) -> tuple[float, float]:
    """Log odds that row `i` is an inlier, as the other rows predict it; and its leverage."""
    cost, spread, leverage = 0.0, 1.0, 0.0
    for a in range(len(seen.residual)):
        variance = seen.variance[a, i]
        left = max(1 - variance, 1e-12) if inside else 1 + variance
        cost, spread = cost + seen.residual[a, i] ** 2 / left, spread * left
        leverage = max(leverage, variance if inside else variance / left)
    margin = terms.gate[i] + side_cost(terms.side[i], seen.residual[0, i]) - cost
    if margin > -20.0 and (spread < 0.9 or spread > 1.1):  # else the logarithm changes nothing
        margin -= abs(math.log(spread))
    return margin / 2, leverage


@kernel
def _refit(
    prior: Belief,
    expected: Projection,
    seen: Projection,
    pull: Floats,
    shares: Floats,
    posterior: Belief,
) -> None:
    """Fuse with soft weights, and add the spread that doubtful labels cause (Louis's term)."""
    states, n = len(seen.slope), len(prior.mean)
    spread, column = np.zeros((n, n)), np.empty(n)
    for i in range(len(pull)):
        if pull[i] > 0.0:
            for k in range(n):
                column[k] = 0.0
                for j in range(states):
                    for a in range(len(seen.residual)):
                        move = seen.slope[j, a, i] * seen.residual[a, i] * pull[i]
                        column[k] += posterior.root[k, j] * move
            absorb(spread, column)
    fuse(prior, expected, shares, posterior)
    widen(posterior.root, spread, 1.0)


@kernel
def _contested_sensor(
    scene: Scene, terms: Terms, expected: Projection, allowed: Mask, shares: Floats
) -> int:
    """The sensor with most rows that the prior could reach but this child left out, or -1."""
    left_out = np.zeros(len(scene.sensors), np.int64)
    contested = -1
    for i in _candidates(terms, expected, allowed, np.zeros(len(shares)), False):
        s = scene.batch.sensor[i]
        left_out[s] += shares[i] == 0.0
        if left_out[s] > (left_out[contested] if contested >= 0 else 0):
            contested = s
    return contested

"""How well a labelling explains a batch."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arena import Arena, take, zeros
from kalmansac._arrays import Floats, Ints, Records
from kalmansac._jit import kernel
from kalmansac.filter.kernel import mechanisms
from kalmansac.filter.kernel.bank import Bank
from kalmansac.filter.kernel.benching import bench
from kalmansac.filter.kernel.consensus import Terms, side_cost
from kalmansac.filter.kernel.gaussian import Belief
from kalmansac.filter.kernel.learning import LEAST_REACH, ODDS, assess, log_labelling
from kalmansac.filter.kernel.mechanisms import uses
from kalmansac.filter.kernel.rows import Batch, Projection, fixes_state, project
from kalmansac.ransac.sampling import Random

# Rows that agree may be one fault repeated, so beyond the rows that fix the state, all the rest
# of a group earn about this much together.
SATURATION = 9.0
# A wild row strays from every hypothesis, and must not decide between them.
_MOST_STRAYING = 4.0


class Scene(NamedTuple):
    """All that the hypotheses of one step have in common."""

    arena: Arena
    batch: Batch
    sensors: Records
    odds: Records
    random: Random
    negligible: float  # a labelling this much less likely than the best is not worth a place
    without: int  # the mechanisms that are left out
    budget: Ints  # the trials left, and whether a search has stopped for want of them


@kernel
def set_scene(
    arena: Arena,
    batch: Batch,
    sensors: Records,
    scales: Records,
    seed: int,
    without: int,
    trials: int,
) -> Scene:
    odds, random = zeros(arena, sensors.shape, ODDS), take(arena, (1,), np.uint64)
    assess(sensors, scales, batch, uses(without, mechanisms.SIDES), odds)
    if len(sensors) > 1 and uses(without, mechanisms.BENCHING):
        bench(sensors, odds)
    budget = zeros(arena, (2,), np.int64)
    random[0], budget[0] = seed, trials
    negligible = 8.0
    for s in range(len(sensors)):
        if sensors[s].exclusive and batch.usable[s] > 1:
            negligible = 14.0  # false alarms can feed a wrong track for many scans
    return Scene(arena, batch, sensors, odds, random, negligible, without, budget)


@kernel
def terms_for(scene: Scene, parents: Bank, p: int) -> Terms:
    batch, rows = scene.batch, len(scene.batch.dims)
    table, scan = take(scene.arena, (3, rows), np.float64), take(scene.arena, (rows,), np.int64)
    gain, gate, side = table[0], table[1], table[2]
    s, inverse, room = -1, 1.0, 0.0
    for i in range(rows):
        if batch.sensor[i] != s:
            s = batch.sensor[i]
            inverse = 1 / math.sqrt(parents.scales[p, s].variance)
            room = scene.odds[s].room + math.log(inverse)
        gain[i], side[i] = inverse, scene.odds[s].side
        logit = scene.odds[s].logit + scene.odds[s].heed * batch.favour[i]
        gate[i] = 2 * (logit + batch.dims[i] * room)
        scan[i] = s if scene.sensors[s].exclusive else -1
    return Terms(vantage(scene, p), gain, gate, side, scan)


@kernel
def vantage(scene: Scene, p: int) -> int:
    """Parent `p`'s view of the rows. One that has none of its own borrows the leader's."""
    return p if p < len(scene.batch.target) else 0


@kernel
def observe(scene: Scene, terms: Terms, belief: Belief) -> Projection:
    return project(scene.arena, scene.batch, terms.vantage, terms.gain, belief)


class Evidence(NamedTuple):
    """Log likelihoods of the rows, over that of their all being outliers."""

    saturated: float
    full: float
    remoteness: float  # what both were charged for having no inliers
    misplacement: float  # and for where the outliers lie
    fit: float  # of the inliers' values alone, whatever their number


@kernel
def weigh(scene: Scene, terms: Terms, seen: Projection, shares: Floats) -> Evidence:
    """`seen` is from the posterior, whose own price the caller subtracts."""
    batch, saturated, full, remoteness, misplacement, fit = scene.batch, 0.0, 0.0, 0.0, 0.0, 0.0
    for s in range(len(scene.sensors)):
        if batch.usable[s] == 0 or scene.odds[s].benched:
            continue
        model, inliers, lines, gates, errors = scene.odds[s], 0, 0, 0.0, 0.0
        for i in range(len(shares)):
            if batch.sensor[i] != s:
                continue
            if 0.0 < shares[i] < 1.0:  # the labelling in which this row is flipped counts too
                gates -= math.log(max(shares[i], 1 - shares[i]))
            if shares[i] > 0.5:
                inliers, lines = inliers + 1, lines + batch.dims[i]
                gates += terms.gate[i] / 2 - model.logit
                for a in range(len(seen.residual)):
                    errors += seen.residual[a, i] ** 2 / 2
        if scene.sensors[s].trusted:
            saturated, full = saturated - errors, full - errors
            continue
        if inliers == 0:
            earned = kept = -_remoteness(batch, s, model, terms, seen)
            remoteness -= earned
        else:
            labelling = log_labelling(model, scene.sensors[s].exclusive, batch.usable[s], inliers)
            earned, fit = gates - errors + labelling - model.none, fit + gates - errors
            # Different anchors or satellites agree by a fault less readily than repeated values.
            limit = SATURATION if fixes_state(batch, s) else 2 * SATURATION
            if fixes_state(batch, s) and batch.span[s] > 3:
                # A group narrows each state more than one row does, and must afford that price.
                limit += (batch.span[s] - 3) / 2 * math.log(inliers)
            limit = limit if uses(scene.without, mechanisms.SATURATION) else np.inf
            kept = _saturate(earned, limit + max(gates / lines, 0.0) * min(batch.span[s], lines))
        if model.side != 0.0 or not fixes_state(batch, s):
            misplaced = _misplacement(batch, s, model, terms, seen, shares, lines)
            earned -= misplaced
            kept -= misplaced
            misplacement += misplaced
        saturated, full = saturated + kept, full + earned
    return Evidence(saturated, full, remoteness, misplacement, fit)


@kernel
def _saturate(evidence: float, limit: float) -> float:
    """It still rises past the limit, so that where all else is equal the larger group wins."""
    return evidence if evidence <= limit else limit + 3 * math.log(1 + (evidence - limit) / 3)


@kernel
def _misplacement(
    batch: Batch, s: int, model: Any, terms: Terms, seen: Projection, shares: Floats, lines: int
) -> float:
    """What a sensor's outliers cost for lying on their rarer side, or beyond their reach.

    A few short rows fit any state, so a track could run off on those alone, or stay vague, if
    the rest cost nothing.
    """
    cost, vagueness, outliers, short = 0.0, 0.0, 0, not fixes_state(batch, s)
    loose = batch.span[s] - lines if lines else 0  # directions that the inliers leave open
    for i in range(len(shares)):
        if batch.sensor[i] != s or shares[i] > 0.5 or batch.dims[i] == 0:
            continue
        cost += side_cost(terms.side[i], seen.residual[0, i]) / 2
        error, reach = 0.0, (model.reach * terms.gain[i]) ** 2
        for a in range(len(seen.residual) if short else 0):
            widened = reach + model.scatter * seen.variance[a, i]
            error += seen.residual[a, i] ** 2 / widened
            vagueness += math.log(widened / reach) / 2 if loose > 0 else 0.0
        cost += min(tail(error, batch.dims[i]), _MOST_STRAYING)
        outliers += batch.dims[i]
    return cost + vagueness * min(loose / max(outliers, 1), 1.0)


@kernel
def _remoteness(batch: Batch, s: int, model: Any, terms: Terms, seen: Projection) -> float:
    """How much thinner outliers are where the nearest row lies than beside a well-known state.

    A hypothesis that accepts none of a sensor's rows pays this, so being vague or far from all
    the data is not free.
    """
    nearest, least = 0, np.inf
    for i in range(len(batch.dims)):
        error = 0.0
        for a in range(len(seen.residual)):
            error += seen.residual[a, i] ** 2
        if batch.sensor[i] == s and batch.dims[i] and error <= least:
            nearest, least = i, error
    reach, dims = (model.reach * terms.gain[nearest]) ** 2, batch.dims[nearest]
    vagueness, widest = 0.0, reach
    for a in range(len(seen.residual)):
        widened = max(reach, LEAST_REACH**2) + model.scatter * seen.variance[a, nearest]
        vagueness, widest = vagueness + math.log(widened / reach) / 2, max(widest, widened)
    return vagueness * min(batch.span[s] / dims, batch.usable[s]) + tail(least / widest, dims)


@kernel
def tail(squared_ratio: float, dims: int) -> float:
    """Log of how much outliers have thinned out at this squared multiple of their reach."""
    return (dims + 1) / 2 * math.log(squared_ratio) if squared_ratio > 1.0 else 0.0

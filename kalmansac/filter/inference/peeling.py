"""Sequential RANSAC from one prior: find the best group, take its rows away, and search again."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._compile.arena import take
from kalmansac._compile.jit import kernel
from kalmansac._compile.structs import struct
from kalmansac._compile.views import fill
from kalmansac._math.gaussian import Gaussian, copy_of, kalman_update
from kalmansac.filter.inference.consensus import consensus
from kalmansac.filter.inference.context import Context
from kalmansac.filter.inference.groups import Groups, keep_draft, new_draft
from kalmansac.filter.inference.soft_labels import Search, log_peak_at, soften
from kalmansac.filter.inference.status import LOST_AFTER
from kalmansac.filter.layout.rows import Residuals, residuals_about, squared_errors
from kalmansac.filter.model.blocking import add_blocked_odds
from kalmansac.filter.model.clutter import LabelPrior, unlearned, usual_inliers, usual_log_odds

_FOR_NEW_NOISE = 2  # places among the groups that other searches leave free


@struct
class _Candidates:
    """The rows as one search sees them."""

    label_prior: LabelPrior
    residuals: Residuals
    gates: Floats  # the squared error at which each is as likely an inlier as an outlier
    nis: Floats  # of each, by itself
    free: Mask  # which are in reach of the prior, and in no group yet


@kernel
def peel(ctx: Context, groups: Groups, search: Search) -> None:
    """Add the groups in reach of the prior, best first, until they are no longer worth having."""
    arena, budget, dims = ctx.arena, ctx.budget, ctx.rows.dims
    distinct = ctx.sensor.detects != 0 and not search.new_noise
    variance = search.variance if search.new_noise else 0.0
    if ctx.rows.usable == 1 or ctx.sensor.trusted:  # there is one group, of all rows
        # Lone fixes that stay to one side have shifted. A ghost would say the same, and never end.
        distinct &= not (ctx.shifts and ctx.sensor.misses >= LOST_AFTER)
        labels = new_draft(groups)
        for i in range(len(dims)):
            labels[i] = dims[i] > 0
        keep_draft(ctx, groups, search.point, variance, distinct)
        return

    candidates = _candidates(ctx, groups, search, distinct)
    pivots, unused = take(arena, dims.shape), take(arena, dims.shape)
    room, best = len(groups.records) - (0 if search.new_noise else _FOR_NEW_NOISE), -np.inf
    while groups.count < room:
        fill(pivots, np.inf)
        labels = new_draft(groups)
        if not _label(ctx, groups, search, candidates, -1, pivots):
            return
        g = keep_draft(ctx, groups, search.point, variance, distinct)

        # A group is followed by its variants, each without one of its doubtful pivotal rows.
        for _ in range(int(budget.variants)):
            pivot = _least(pivots, candidates.free, -ctx.log_minor)
            if pivot < 0 or groups.count >= room:
                break
            pivots[pivot] = np.inf
            labels = new_draft(groups)
            if _label(ctx, groups, search, candidates, pivot, unused):
                keep_draft(ctx, groups, search.point, variance, False)

        free, taken, left = candidates.free, groups.labels[g], 0
        for i in range(len(free)):
            free[i] &= (taken[i] == 0.0) & (labels[i] == 0.0)
            left += free[i]
        if search.new_noise or not left:
            return
        # Go on while the groups still count beside the best, which is never worth more than a birth
        # would cost. A brief search goes on only while they are likelier than clutter.
        evidence = _log_evidence(ctx, groups, g, search)
        best = min(max(best, evidence), -np.log(ctx.priors.born))
        least = best + (ctx.log_negligible if ctx.sensor.exclusive else ctx.log_minor)
        if evidence < (least if search.trials >= budget.search_trials else 0.0):
            return


@kernel
def _candidates(ctx: Context, groups: Groups, search: Search, distinct: bool) -> _Candidates:
    """gateᵢ = 2 log(p N(0; 0, Rᵢ) / ((1 - p) u₀)), where p is the chance of one more inlier."""
    arena, clutter, dims, prior = ctx.arena, ctx.clutter, ctx.rows.dims, ctx.label_prior
    if search.new_noise and ctx.sensor.disagreements > ctx.budget.patience:
        prior = unlearned(prior)  # the share was learned under the wrong noise
    residuals = residuals_about(arena, ctx.rows, search.point, search.variance**-0.5, search.prior)
    nis = squared_errors(arena, residuals, 1.0, 1.0)
    log_odds = usual_log_odds(prior)
    log_odds -= (clutter.log_high + clutter.log_low) / 2
    per_component = log_peak_at(ctx, search.variance)
    reach = ctx.budget.reach + abs(clutter.log_high - clutter.log_low)
    gates, free = take(arena, dims.shape), take(arena, dims.shape, np.bool_)
    log_peaks, owners = clutter.log_peak, groups.owners
    for i in range(len(dims)):
        gates[i] = 2 * (log_odds + log_peaks[i] + dims[i] * per_component)
        owned = distinct & (owners[i] >= 0)
        free[i] = (nis[i] < gates[i] + reach) & (dims[i] > 0) & (not owned)
    add_blocked_odds(ctx.blocking, search.blocked, 2.0, gates)  # such rows stay in reach
    return _Candidates(prior, residuals, gates, nis, free)


@kernel
def _label(
    ctx: Context, groups: Groups, search: Search, candidates: _Candidates, without: int,
    pivots: Floats,
) -> bool:  # fmt: skip
    """Label the draft with the best group of the free rows but one. Returns whether it could."""
    pool, labels = _pool(ctx, candidates.free, without), groups.labels[groups.count]
    if not len(pool):
        return False
    found = 1
    if len(pool) == 1:
        labels[pool[0]] = 1.0
    elif ctx.sensor.exclusive:
        labels[_least(candidates.nis, candidates.free, np.inf)] = 1.0
    else:
        residuals, gates = candidates.residuals, candidates.gates
        found = consensus(ctx, residuals, gates, pool, int(search.trials), labels)
    scouting = search.trials < ctx.budget.rival_trials
    if not found or (scouting and found < min(usual_inliers(candidates.label_prior) / 2, 3)):
        return False  # too few to be a ghost
    if not (ctx.sensor.exclusive or (ctx.sensor.detects and len(pool) == 1)):
        soften(ctx, candidates.label_prior, groups, search, pool, pivots)
    return True


@kernel
def _pool(ctx: Context, free: Mask, without: int) -> Ints:
    pool, count = take(ctx.arena, free.shape, np.int64), 0
    for i in range(len(free)):  # without branches, which random rows would defeat
        pool[np.uint64(count)] = i
        count += free[i] & (i != without)
    return pool[:count]


@kernel
def _least(values: Floats, among: Mask, limit: float) -> int:
    """The row with the least value below `limit`, or -1."""
    row = -1
    for i in range(len(values)):
        if values[i] < limit and among[i]:
            row, limit = i, values[i]
    return row


@kernel
def innovation_of(
    ctx: Context, groups: Groups, g: int, prior: Gaussian, variance: float
) -> tuple[float, float]:
    """Group g's normalised innovation squared under this prior, and √(det P⁺ / det P⁻)."""
    group, posterior = groups.records[g], copy_of(ctx.arena, prior)
    measurement = groups.compressed[g, group.point, : group.rank]
    nis, shrinkage = kalman_update(posterior, measurement, variance, ctx.work), 1.0
    for j in range(len(prior.mean)):
        if prior.factor[j, j]:
            shrinkage *= posterior.factor[j, j] / prior.factor[j, j]
    return nis + group.scatter / variance, shrinkage


@kernel
def _log_evidence(ctx: Context, groups: Groups, g: int, search: Search) -> float:
    """The log marginal likelihood of group g under the search's prior, over a blind sensor's."""
    group = groups.records[g]
    nis, shrinkage = innovation_of(ctx, groups, g, search.prior, search.variance)
    return group.log_peak + np.log(shrinkage) - (nis + group.dims * math.log(search.variance)) / 2

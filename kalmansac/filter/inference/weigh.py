"""The children's weights, by Bayes's rule, before objects compete for the groups.

Every likelihood is a ratio to the density of the rows were the sensor blind, so that all are
clutter. With m the probabilities of the sensor's modes, a parent of weight w has these children:

    it misses             w · (m_blind + m_failed · failure + m_healthy · p(no inliers))
    the sensor is stuck   w · m_stuck · (the best fit that the reading had when fresh)
    it fuses group g      w · m_healthy · p(noise) · p(levels) · ∫ p(rows, g | x) N(x; mean, P) dx

The integral is exp(log_peak) σ^-dims exp(-(scatter / σ² + r' S⁻¹ r + log det S) / 2); `groups` and
`innovation` define its parts. The newborn has a child for each group, as if that were a new object.

Two terms are settled elsewhere. `levels` drops log det S for a reading that only repeats the last,
and `update` weighs a channel's outliers again, about the child's own state.
"""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._compile.arena import take
from kalmansac._compile.jit import kernel
from kalmansac._compile.views import fill
from kalmansac.filter.inference.children import Children, add_child, pruning_class
from kalmansac.filter.inference.context import Context
from kalmansac.filter.inference.groups import Groups, log_likelihood_at_best, measurement_of
from kalmansac.filter.inference.innovation import Innovation, nis_and_log_det, set_innovation
from kalmansac.filter.inference.levels import expand_levels
from kalmansac.filter.layout.mixture import NO_GROUP, TARGET, Mixture
from kalmansac.filter.layout.rows import FAR, point_of
from kalmansac.filter.model.blocking import has_free_channel, log_blind_blocking, log_blocking
from kalmansac.filter.model.clutter import log_labelling, unlearned, usual_inliers
from kalmansac.filter.model.sensor_modes import log_noise_change, predict_modes

_LEVELS_TRIED = 16  # children, on average, for each parent and each group


@kernel
def weigh(ctx: Context, parents: Mixture, groups: Groups, hinted: bool) -> tuple[Children, Floats]:
    """The children, and the log likelihood ratio of each group were it a new object's."""
    arena, newborn, trusted = ctx.arena, parents.count - 1, ctx.sensor.trusted != 0
    ladders, room = parents.levels.shape[1], _LEVELS_TRIED * (newborn + groups.count)
    most = room + parents.count * (2 * groups.count + 1)
    children = Children(arena, capacity=2 * most, ladders=ladders)  # `associate` may copy each
    children.room = room
    innovation = Innovation(arena, states=ctx.rows.H.shape[1], ladders=ladders)
    no_inliers = math.exp(log_labelling(ctx.label_prior, 0.0))

    # A child of the target is not made if it would be pruned: beside the best one so far of its
    # group and its class, or beside a miss.
    bests, floor = take(arena, (2, groups.count)), -np.inf
    fill(bests, -np.inf)
    for p in range(newborn):
        parent = parents.components[p]
        ghost, log_healthy = parent.seen_by != TARGET, parent.log_weight
        if ghost and (parent.seen_by != ctx.slot or trusted):  # this sensor cannot see it
            add_child(ctx, children, parents, p, NO_GROUP, parent.log_weight)
            continue
        if not trusted:
            log_missed, log_healthy = _add_misses(ctx, children, parents, p, groups, no_inliers)
            if not ghost:
                floor = max(floor, log_missed + ctx.log_negligible)
        best = bests[pruning_class(ctx, parents, parent)]
        for g in range(groups.count):
            if ghost and not groups.records[g].distinct:
                continue
            log_weight = log_healthy + _compare(ctx, parents, p, groups, g, innovation)
            own_floor = -np.inf if ghost else floor
            bar = -np.inf if ghost else max(best[g] + ctx.log_minor, floor)
            top = expand_levels(
                ctx, children, parents, p, g, innovation, log_weight, bar, own_floor
            )
            if not ghost:
                best[g] = max(best[g], top)

    births = take(arena, (groups.count,))
    fill(births, -np.inf)
    for g in range(groups.count):
        # A few channels may all be blocked. They find a jump only together, through a hint.
        enough = hinted or groups.records[g].rows > ctx.sample_size
        if enough and not (trusted or groups.records[g].variance):
            births[g] = _add_birth(ctx, children, parents, groups, g, innovation, hinted)
    return children, births


@kernel
def _add_misses(
    ctx: Context, children: Children, parents: Mixture, p: int, groups: Groups, no_inliers: float
) -> tuple[float, float]:
    """Add parent p's children that fuse nothing. Returns the log weight of its miss, and that of
    its being seen by a healthy sensor, before any likelihood.
    """
    parent, witnesses, stale, survives = parents.components[p], ctx.witnesses, ctx.stale, 1.0
    if parent.seen_by != TARGET:  # a ghost has one sensor, and may end
        witnesses, stale, survives = witnesses[:0], 0.0, 1 - ctx.priors.dies
    beliefs, repeats = parents.beliefs[p], ctx.sensor.repeats
    modes = predict_modes(ctx.priors, beliefs, ctx.slot, witnesses, stale, repeats)

    kept = 1.0  # the channels of a sensor that is not healthy keep their wrong values too
    if not groups.have_rivals and parent.seen_by == TARGET:
        blocked, most = parents.blocked[p], math.log(FAR)
        kept = math.exp(min(log_blind_blocking(ctx.blocking, blocked), most))
        if has_free_channel(ctx.blocking, blocked):  # else, to stay blocked is to be blind
            log_factor = log_blocking(ctx.blocking, ctx.label_prior, blocked, ctx.work[:0])
            no_inliers *= math.exp(min(log_factor, most))
    blind = modes.blind * kept + modes.failed * max(ctx.failure, kept)
    missed = blind + modes.healthy * no_inliers
    log_missed = parent.log_weight + np.log(survives * missed)
    change = children.changes[add_child(ctx, children, parents, p, NO_GROUP, log_missed)]
    change.blind, change.stuck = blind / missed, 0.0

    if modes.stuck:
        g, log_ratio = _best_fit_when_fresh(ctx, parents, groups)
        log_stuck = parent.log_weight + math.log(modes.stuck) + max(log_ratio, np.log(kept))
        change = children.changes[add_child(ctx, children, parents, p, g, log_stuck)]
        change.fused, change.blind, change.stuck = 0, 0.0, 1.0
    return log_missed, parent.log_weight + np.log(survives * modes.healthy)


@kernel
def _best_fit_when_fresh(ctx: Context, parents: Mixture, groups: Groups) -> tuple[int, float]:
    """The group with the greatest likelihood ratio under any hypothesis, and the log of that."""
    variance = ctx.variance
    for p in range(parents.count):
        variance = min(variance, parents.beliefs[p, ctx.slot].variance)
    best, most = NO_GROUP, 0.0
    for g in range(groups.count):
        log_factor = 0.0
        for p in range(parents.count):
            own = log_blocking(ctx.blocking, ctx.label_prior, parents.blocked[p], groups.labels[g])
            log_factor = max(log_factor, own)
        log_ratio = log_factor + log_likelihood_at_best(groups.records[g], variance)
        if log_ratio > most and not groups.records[g].variance:
            best, most = g, log_ratio
    return best, most


@kernel
def _compare(
    ctx: Context, parents: Mixture, p: int, groups: Groups, g: int, innovation: Innovation
) -> float:
    """Set the innovation of group g under parent p. Returns the log of all other factors of their
    child's weight that depend on the group: p(noise), and the likelihood at the best state.
    """
    group, variance, log_factor = groups.records[g], parents.beliefs[p, ctx.slot].variance, 0.0
    if group.variance and group.variance != variance:
        log_factor = log_noise_change(ctx.priors, ctx.sensor, variance, group.variance)
        variance = group.variance
    if not groups.have_rivals:
        prior = unlearned(ctx.label_prior) if group.variance else ctx.label_prior
        log_factor += log_blocking(ctx.blocking, prior, parents.blocked[p], groups.labels[g])
    # How well many features agree with each other is taken from the leader, as it is for a ghost.
    # Or any slight difference in noise or linearisation would add up, and outweigh the prediction.
    point = point_of(ctx.rows, p)
    measurement_of(ctx, groups, g, 0 if ctx.follows else point)
    fit = log_likelihood_at_best(
        group, (group.variance or ctx.variance) if ctx.follows else variance
    )
    measurement = measurement_of(ctx, groups, g, point)
    set_innovation(innovation, parents, p, ctx.process.ladders, measurement, variance)
    return log_factor + fit


@kernel
def _add_birth(
    ctx: Context, children: Children, parents: Mixture, groups: Groups, g: int,
    innovation: Innovation, hinted: bool,
) -> float:  # fmt: skip
    """Add the newborn's child that fuses group g, and return its log weight.

    That lacks the probability of a birth or of a jump, which `associate` adds.
    """
    p, group, reach = parents.count - 1, groups.records[g], 0.0
    log_weight = parents.components[p].log_weight + _compare(ctx, parents, p, groups, g, innovation)
    if not hinted:
        measurement = measurement_of(ctx, groups, g, point_of(ctx.rows, p))
        reach, log_prior = _spread_newborn(ctx, innovation, measurement, group.rows)
        log_weight += log_prior
    # There are fewer large groups than there are rows to start one.
    log_weight += math.log(usual_inliers(ctx.label_prior) / group.rows)
    nis, log_det = nis_and_log_det(innovation, parents.levels[p])
    log_weight -= (nis + log_det) / 2
    children.changes[add_child(ctx, children, parents, p, g, log_weight)].reach = reach
    return log_weight


@kernel
def _spread_newborn(
    ctx: Context, innovation: Innovation, measurement: Floats, rows: float
) -> tuple[float, float]:
    """Add to S the variance of a newborn's place. Returns its `reach`, and the log prior of that.

    Its place is a scale mixture of Gaussians, from the clutter's width up, with tails as heavy as
    the clutter's. Only the Gaussian that just reaches the group is tried.
    """
    S, rank, core = innovation.settled, innovation.rank, ctx.clutter.width**2
    if ctx.follows:  # a body is no likelier to move as the target expects than in any other way
        core = max(core, ctx.priors.flow**2)
    reach, doubt = core, 0.0
    for k in range(rank):
        reach += ctx.variance * innovation.r[k] ** 2 / (rows * rank)
        doubt += ctx.variance * S[k, k] / (rows * rank)
    for j in ctx.placed:
        variance = reach * variance_from_one_row(measurement, j, rows) / ctx.variance
        if variance:
            for k in range(rank):
                for m in range(k + 1):
                    S[k, m] += variance * measurement[k, j] * measurement[m, j]
    return reach, math.log((core + doubt) / (reach + doubt)) / 2


@kernel
def variance_from_one_row(measurement: Floats, j: int, rows: float) -> float:
    """The variance of state j that one of a group's rows leaves; zero if they do not read it."""
    if j >= measurement.shape[1] - 1:
        return 0.0
    information = 0.0
    for k in range(len(measurement)):
        information += measurement[k, j] ** 2
    return rows / information if information else 0.0

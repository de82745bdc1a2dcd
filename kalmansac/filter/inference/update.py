"""The Kalman update of each child that is kept, and what it learns of the sensor."""

from __future__ import annotations

import math
from typing import Any

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import rewind
from kalmansac._compile.jit import kernel
from kalmansac._compile.views import copy_all
from kalmansac._math.gaussian import Gaussian, add_variance, kalman_update
from kalmansac.filter.inference.children import Children
from kalmansac.filter.inference.context import Context
from kalmansac.filter.inference.groups import Groups, measurement_of
from kalmansac.filter.inference.weigh import variance_from_one_row
from kalmansac.filter.layout.mixture import (
    NO_GROUP,
    TARGET,
    Mixture,
    append,
    empty_like,
    gaussian_of,
)
from kalmansac.filter.layout.rows import dot, point_of, residuals_about, sum_of
from kalmansac.filter.model.blocking import log_blocking, mark_blocked, with_density
from kalmansac.filter.model.clutter import clutter_log_density, learn_share
from kalmansac.filter.model.process_noise import add_deferred, count_level
from kalmansac.filter.model.sensor_modes import learn_noise


@kernel
def update(
    ctx: Context, parents: Mixture, groups: Groups, children: Children, kept: Ints
) -> Mixture:
    """The children that are kept, as a mixture in the same order."""
    mixture = empty_like(ctx.arena, parents, len(kept), 0)
    for c in kept:
        change = children.changes[c]
        k = append(mixture, parents, change.parent)
        mixture.components[k] = children.components[c]
        child, belief = mixture.components[k], mixture.beliefs[k, ctx.slot]
        if child.seen_by != parents.components[change.parent].seen_by:
            copy_all(parents.beliefs[0], mixture.beliefs[k])  # a ghost has heard no other sensor
            mixture.beliefs[k, ctx.slot] = parents.beliefs[change.parent, ctx.slot]
        belief.blind, belief.stuck = change.blind, change.stuck
        if child.seen_by == TARGET and not ctx.sensor.trusted:
            inliers = groups.records[child.group].rows if change.fused else 0.0
            learn_share(ctx.priors, ctx.label_prior, belief, inliers)
        point = point_of(ctx.rows, change.parent)
        if change.fused:
            _settle_noise(ctx, mixture, k, children.levels[c])
            _fuse(ctx, mixture, k, groups, point, change.reach)
        else:
            child.group = NO_GROUP
        if not (ctx.sensor.detects or ctx.sensor.trusted):
            _judge_outliers(ctx, mixture, k, groups, point)
    return mixture


@kernel
def _judge_outliers(ctx: Context, mixture: Mixture, k: int, groups: Groups, point: int) -> None:
    """About component k's own state: which channels are blocked, and the density of its outliers.

    They were weighed about the state that proposed its group.
    """
    child, used = mixture.components[k], ctx.arena.used[0]
    labels = ctx.work[:0] if child.group == NO_GROUP else groups.labels[child.group]
    if len(labels) and groups.records[child.group].rows == ctx.rows.usable:  # it has none
        for c in ctx.blocking.channels:
            if c >= 0:
                mixture.blocked[k, c] = False
        return
    residuals = residuals_about(ctx.arena, ctx.rows, point, 1.0, gaussian_of(mixture, k))
    blocked = mixture.blocked[k]
    if len(labels) and not groups.have_rivals:
        density = clutter_log_density(ctx.arena, ctx.clutter, residuals, 1.0, ctx.rows.dims)
        own = with_density(ctx.arena, ctx.blocking, ctx.clutter_density, density)
        child.log_weight += sum_of(density) - dot(labels, density)
        child.log_weight -= groups.records[child.group].log_outliers
        child.log_weight += log_blocking(own, ctx.label_prior, blocked, labels)
        child.log_weight -= log_blocking(ctx.blocking, ctx.label_prior, blocked, labels)
    variance = mixture.beliefs[k, ctx.slot].variance + ctx.sensor.lasting  # of the whole error
    mark_blocked(ctx.arena, ctx.priors, ctx.blocking, blocked, labels, variance, residuals)
    rewind(ctx.arena, used)


@kernel
def _settle_noise(ctx: Context, mixture: Mixture, k: int, levels: Ints) -> None:
    """Move component k to these levels, and add the deferred noise that the reading senses."""
    process, deferred = ctx.process, mixture.deferred[k]
    for ladder in process.adapting:
        mixture.levels[k, ladder] = levels[ladder]
        count_level(ctx.priors, mixture.usage[k, ladder], levels[ladder])
    add_deferred(mixture.factors[k], deferred, levels, process.ladders, process.sensed, ctx.work)
    for j in process.sensed:
        for i in range(len(deferred)):
            deferred[i, j] = 0.0


@kernel
def _fuse(ctx: Context, mixture: Mixture, k: int, groups: Groups, point: int, reach: float) -> None:
    """Update component k with its group. A newborn's place first gets the variance of its reach."""
    g, belief = mixture.components[k].group, mixture.beliefs[k, ctx.slot]
    group, gaussian = groups.records[g], gaussian_of(mixture, k)
    measurement = measurement_of(ctx, groups, g, point)
    if reach:
        for j in ctx.placed:
            std = math.sqrt(reach * variance_from_one_row(measurement, j, group.rows))
            add_variance(gaussian.factor, j, std, ctx.work)
    if group.variance:  # the noise has changed, and is learned afresh
        belief.variance, belief.recent, belief.dof = group.variance, group.variance, 0.0
        if ctx.rows.usable > 1:
            belief.chances, belief.inliers = ctx.rows.usable, group.rows
    kalman_update(gaussian, measurement, belief.variance, ctx.work)
    if not (ctx.sensor.trusted or ctx.stale):
        _learn_from_residuals(ctx, belief, group, measurement, gaussian)


@kernel
def _learn_from_residuals(
    ctx: Context, belief: Any, group: Any, measurement: Floats, posterior: Gaussian
) -> None:
    """Their squares are |y - T x|² + scatter, with dims - trace(T P T') / σ² degrees of freedom."""
    states, squares, trace = measurement.shape[1] - 1, group.scatter, 0.0
    for k in range(len(measurement)):
        residual = measurement[k, states]
        for j in range(states):
            residual -= measurement[k, j] * posterior.mean[j]
            total = 0.0
            for i in range(j, states):
                total += measurement[k, i] * posterior.factor[i, j]
            trace += total * total
        squares += residual * residual
    dof = max(group.dims - trace / belief.variance, 0.0)
    redundant = group.dims > len(measurement) + ctx.budget.spare - 1
    learn_noise(ctx.priors, ctx.sensor, belief, squares, dof, redundant)
    if ctx.follows:  # a tracker's errors have heavy tails, which a narrower gate would split up
        belief.variance = max(belief.variance, 1.0)

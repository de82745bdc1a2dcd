"""From an updated mixture to the next posterior, which is left at the end of the arena."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import Arena, rewind, take
from kalmansac._compile.blocks import copied
from kalmansac._compile.jit import kernel
from kalmansac._compile.views import copy_all, fill
from kalmansac._math.calculus import wrapped
from kalmansac._math.gaussian import Gaussian, mahalanobis
from kalmansac.filter.inference.context import Context
from kalmansac.filter.inference.correct import Correction
from kalmansac.filter.inference.reduce import reduce, summarise
from kalmansac.filter.inference.status import STARTING, TRACKING, status_of
from kalmansac.filter.layout.mixture import NO_GROUP, Mixture, append, empty_like, gaussian_of
from kalmansac.filter.layout.posterior import Posterior, Propagation
from kalmansac.filter.model.lasting import copy_with_room, fade_sources, transform_error

# When an update sets the status: always; if it has a usable row; or never.
ALWAYS, IF_USABLE, NEVER = range(3)


@kernel
def _new_posterior(
    arena: Arena, budget: Any, old: Posterior, mixture: Mixture, kept: Ints, rows: int
) -> Posterior:
    """With these components of the mixture and their estimate, and all else as it was."""
    n, sensors = len(old.x), len(old.sensors)
    new = Posterior(arena, n=n, sensors=sensors, rows=rows, components=len(kept))
    new.status, new.resets, new.objects, new.slot = old.status, old.resets, old.objects, -1
    copy_all(old.last_jump, new.last_jump)
    copy_all(old.ladders, new.ladders)
    copy_all(old.periods, new.periods)
    copy_all(old.sensors, new.sensors)
    copy_all(old.roles, new.roles)
    new.mixture = empty_like(arena, mixture, len(kept), 0)
    for k in kept:
        append(new.mixture, mixture, k)
    used = arena.used[0]
    new.certainty = summarise(arena, budget, new.mixture, new.ladders, new.x, new.P)
    rewind(arena, used)
    return new


@kernel
def coasted(arena: Arena, budget: Any, old: Posterior, parents: Mixture, rows: int) -> Posterior:
    """After a reading none of whose rows is usable, or none at all."""
    kept = take(arena, (parents.count,), np.int64)
    for p in range(len(kept)):
        kept[p], parents.components[p].group = p, NO_GROUP
    new = _new_posterior(arena, budget, old, parents, kept, rows)
    fill(new.distances, np.nan)
    fill(new.inliers, False)
    return new


@kernel
def corrected(
    ctx: Context, old: Posterior, parents: Mixture, correction: Correction, distances: Floats
) -> Posterior:
    """With the mixture reduced, and the verdicts of each component that is left."""
    groups, kept = (
        correction.groups,
        reduce(ctx.arena, ctx.budget, correction.mixture, correction.leader, ctx.leading),
    )
    new = _new_posterior(ctx.arena, ctx.budget, old, correction.mixture, kept, len(distances))
    mixture = new.mixture
    new.slot, new.sensors[ctx.slot], new.objects = ctx.slot, ctx.sensor, old.objects + groups.count
    new.log_likelihood, new.cut_short = correction.log_likelihood, ctx.trials.cut_short
    copy_all(distances, new.distances)
    fill(new.inliers, False)
    for k in range(mixture.count):
        if mixture.components[k].group != NO_GROUP:
            labels, inliers = groups.labels[mixture.components[k].group], new.inliers[k]
            for i in range(len(inliers)):
                inliers[i] = labels[i] > 0.5

    if mixture.components[0].object != parents.components[0].object:
        new.jumped = _is_jump(ctx, parents.means[0], gaussian_of(mixture, 0))
    if new.jumped:
        for j in range(len(new.x)):
            new.last_jump[j] = mixture.means[0, j] - parents.means[0, j]
    return new


@kernel
def _is_jump(ctx: Context, before: Floats, after: Gaussian) -> bool:
    """Whether a change of object is beyond both the estimate's error and the rows' lasting one."""
    distance = mahalanobis(after, before, ctx.work) * min(ctx.variance, 1.0)
    H, largest = ctx.rows.H[0], 0.0
    for i in range(H.shape[2]):
        square = 0.0
        for a in range(H.shape[1]):
            shift = 0.0
            for j in range(min(len(H), ctx.leading)):
                shift += H[j, a, i] * (after.mean[j] - before[j])
            square += shift**2
        largest = max(largest, square)
    limit = ctx.budget.same_place
    return distance > limit and largest >= limit * ctx.sensor.lasting


@kernel
def attach(
    arena: Arena, old: Posterior, new: Posterior, propagation: Propagation, dt: float,
    lasts: bool, sources: int,
) -> bool:  # fmt: skip
    """Give the new posterior its propagation, and its lasting errors as predicted.

    These have room for so many more sources. They are kept once any error `lasts`; returns whether
    they are.
    """
    new.propagation = copied(arena, propagation)
    if not (lasts or len(old.lasting.past)):
        new.lasting = copied(arena, old.lasting)
        return False
    new.lasting = copy_with_room(arena, old.lasting, len(new.x), len(new.sensors), sources)
    if dt:
        fade_sources(arena, new.lasting, dt)
        if len(propagation.F):
            transform_error(arena, new.lasting, propagation.F[0])
    return True


@kernel
def finish(new: Posterior, t: float, usable: bool, sets_status: int) -> bool:
    """Wrap its angles, and set its status and resets. Returns whether its estimate is finite."""
    means, finite = new.mixture.means, True
    for j, period in enumerate(new.periods):
        if period:  # the kernel knows no angles, so each hypothesis is brought near the leader
            for k in range(len(means)):
                angle = wrapped(wrapped(means[k, j], period), period)  # a wild one rounds badly
                apart = angle - means[0, j] if k else 0.0
                means[k, j] = angle + (wrapped(apart, period) - apart)
            new.x[j] = wrapped(new.x[j], period)
            new.last_jump[j] = wrapped(new.last_jump[j], period)
        finite &= math.isfinite(new.x[j]) and math.isfinite(new.P[j, j])

    starting = new.status == STARTING
    if new.jumped and not starting:
        new.resets += 1
    if sets_status == ALWAYS or (sets_status == IF_USABLE and usable):
        status = status_of(new.sensors, new.roles, t, usable)
        if not starting or (status == TRACKING and new.certainty > 0.5):
            new.status = status
    return finite

"""The compiled step, from one posterior to the next: predict, and update by one sensor's rows.

A nonlinear sensor is linearised about each hypothesis, and again about where the update took it, as
in the iterated EKF. If its rows then still suggest that the target is elsewhere, it is asked where.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import new_arena, rewind, take, zeros
from kalmansac._compile.blocks import address_of, opened
from kalmansac._compile.jit import entry_with, kernel
from kalmansac._compile.views import borrow, copy_all, fill
from kalmansac.filter.engine.conclude import attach, coasted, corrected, finish
from kalmansac.filter.engine.predict import predict, propagation_of
from kalmansac.filter.inference.context import Context, make_context
from kalmansac.filter.inference.correct import (
    add_newborn,
    carry_clones,
    correct,
    learn,
    updated_points,
)
from kalmansac.filter.layout.posterior import Posterior
from kalmansac.filter.layout.rows import whiten
from kalmansac.filter.measurement.asking import LOCATE, PREDICT, Asker, ask, new_query
from kalmansac.filter.measurement.copies import (
    can_tell_copies,
    fingerprint,
    is_copy,
    skip_copied_rows,
)
from kalmansac.filter.measurement.linearise import linearise, observation_of, still_holds
from kalmansac.filter.model.blocking import learn_blocking, unblock
from kalmansac.filter.model.declared import LINEAR, PYTHON, FilterModel, SensorModel
from kalmansac.filter.model.lasting import add_lasting, consider_reading, shows_lasting, unexplained

COASTED, UPDATED, TO_REVIEW, RELOCATED, OVERFLOWED = range(5)
_PASSES = 4  # of linearisation
_LONGEST_PAUSE = 64  # readings between looks elsewhere
_REMOTE = (
    300.0  # within this many deviations, the rows of a sensor that is not `curved` stay linear
)


@entry_with(allocates=False, subject="the filter's step")
def advance(
    words: Floats, addresses: Ints, filter_model: bytes, posterior: bytes, had_prior: bool,
    t: float, move: Any, sets_status: int, sensor_model: bytes, values: Floats, arrays: Any,
    previous: Floats, charts: Floats,
) -> tuple[int, int, int]:  # fmt: skip
    """Returns where the new posterior starts and ends among the `words`, and what has happened.

    It changes no other argument. `move` is a `Move`. `values` and `arrays` are a `Measurement`'s,
    and `previous` holds the values of that sensor's last reading.
    """
    arena, model = new_arena(words), opened(FilterModel, filter_model)
    old, sensor = opened(Posterior, posterior), opened(SensorModel, sensor_model)
    asker = Asker(arena, borrow(addresses))
    observation = observation_of(borrow(values), arrays, charts)
    propagation = propagation_of(asker, model, old.mixture.means, move)
    parents = predict(arena, old.mixture, propagation, old.lasting.count, sensor)

    count, linear, slot, dt = parents.count, sensor.formula == LINEAR, sensor.slot, move[1]
    points, hint = take(arena, parents.means.shape), zeros(arena, (3, len(old.x)))
    copy_all(parents.means[:count], points)
    known, passes, hinted, outcome, used = count, 0, False, COASTED, arena.used[0]
    new = old
    has_rows = len(values) > 0
    screens = has_rows and not old.sensors[slot].trusted
    if screens and is_copy(old.sensors[slot], t, observation, borrow(previous)):
        has_rows = False
    while has_rows and outcome == COASTED:
        rewind(arena, used)
        z, H = linearise(asker, sensor, observation, points[:known], PREDICT)
        if screens and can_tell_copies(model.priors, old.sensors[slot], observation):
            skip_copied_rows(arena, observation, z, H)
        rows = whiten(arena, z, H, observation.std)
        if not rows.usable:
            break
        parents.count = count
        misses, carried = old.sensors[slot].misses, sensor.carried
        add_newborn(parents, old.roles[slot], misses, hint[: 3 if hinted else 0], carried)
        unblock(old.lasting, slot, parents.blocked[count])  # the newborn judges them afresh
        ctx = make_context(
            arena, model, old, parents, sensor, t, observation, borrow(previous), rows
        )
        correction = correct(ctx, parents, hinted, old.objects)
        for k, parent in enumerate(correction.parents):
            if parent == count:  # the newborn
                carry_clones(correction.mixture, k, carried, 1.0)
        passes += 1
        if not linear and passes < _PASSES:
            moved = updated_points(ctx, correction, parents.count)
            if sensor.follows:  # a group must look the same to the newborn as to the leader
                fill(moved[count], np.nan)
            if not still_holds(asker, sensor, observation, z, H, moved):
                known = _move_points(points, known, moved)
                continue

        gains, distances = learn(ctx, parents, correction, t)
        new = corrected(ctx, old, parents, correction, distances)
        if not hinted and _may_be_elsewhere(ctx, sensor, observation.sample_size, new):
            hinted = _locate(asker, ctx, new, hint)
            if hinted:
                copy_all(parents.means[:count], points)
                copy_all(hint[0], points[count])
                known, passes = count + 1, 0
                continue

        new.sensors[slot].fingerprint = fingerprint(observation)
        keys, variance = observation.keys, new.mixture.beliefs[0, slot].variance
        lasts = len(keys) > 0 or ctx.sensor.lasting > 0.0 or unexplained(ctx.priors, variance) > 0.0
        outcome = UPDATED
        if attach(arena, old, new, propagation, dt, lasts, (len(keys) + 1) * values.shape[1]):
            consider_reading(arena, ctx.priors, ctx.budget, new, gains, sensor, observation)
            sums = new.lasting.persistence[slot]
            learn_blocking(ctx.priors, sums, ctx.blocking, parents.blocked[0], correction.labels)
            shown = shows_lasting(ctx.priors, sums, variance, ctx.sensor.detects)
            is_due = ctx.sensor.readings % int(ctx.budget.review) == 0 and not ctx.sensor.trusted
            if is_due and (shown or ctx.sensor.lasting or sensor.error_ladder >= 0):
                outcome = TO_REVIEW
        if new.jumped:
            outcome = RELOCATED

    if outcome == COASTED:
        parents.count = count
        new = coasted(arena, model.budget, old, parents, len(values))
        attach(arena, old, new, propagation, dt, False, 0)
    if len(new.lasting.past):
        add_lasting(new.lasting, new.P)
    new.had_prior = had_prior
    if not finish(new, t, outcome != COASTED, sets_status):
        outcome = OVERFLOWED
    start = (address_of(new) - words.ctypes.data) // 8
    return int(start), int(start) + new.length // 8, outcome


@kernel
def _move_points(points: Floats, known: int, moved: Floats) -> int:
    """Put each parent's point where it has `moved`, unless to NaN. Returns how many have one."""
    for p in range(len(moved)):
        if math.isfinite(moved[p, 0]):
            copy_all(moved[p], points[p])
            known = max(known, p + 1)
    return known


@kernel
def _may_be_elsewhere(ctx: Context, sensor: SensorModel, sample_size: int, new: Posterior) -> bool:
    """Rows linearised about the track cannot show a target far from it. So is it worth a search?"""
    if not sample_size or ctx.priors.jumps == 0.0:
        return False
    rows, accepted, remote = len(new.distances), 0, 0
    for i in range(rows):
        accepted += new.inliers[0, i]
        remote += new.distances[i] > _REMOTE
    if accepted == ctx.rows.usable or not (sensor.curved or 2 * remote >= rows):
        return False
    # One surprise may be chance. Ask less and less often while they last, and seldom without any.
    by_chance = rows <= sample_size or (accepted >= sample_size and rows > 3 * sample_size)
    return _is_due(ctx.sensor.surprises - by_chance) or _is_due(ctx.sensor.readings)


@kernel
def _is_due(count: int) -> bool:
    """At 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    pause = 1
    while 4 * pause <= count and pause < _LONGEST_PAUSE:
        pause *= 2
    return count > 0 and count % pause == 0


@kernel
def _locate(asker: Asker, ctx: Context, new: Posterior, hint: Floats) -> bool:
    """Ask Python for a `hint`, given the leader's verdicts. Returns whether there is one."""
    arena, n = asker.arena, len(new.x)
    used, given, variance = arena.used[0], take(arena, (2, len(new.distances))), take(arena, (1,))
    for i in range(len(new.distances)):
        given[0, i], given[1, i] = new.inliers[0, i], new.distances[i]
    variance[0] = ctx.variance
    query = new_query(asker, variance, given, 1, n, hint.size, 0)
    copy_all(new.x, query.x)
    ask(asker, query, LOCATE, PYTHON)
    copy_all(query.values, hint)
    rewind(arena, used)
    hinted = False
    for j in range(n):
        hinted |= hint[1, j] > 0.0
    return hinted

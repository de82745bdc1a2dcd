"""The update context: all that the hypotheses have in common when they meet one reading."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import Arena, take, zeros
from kalmansac._compile.blocks import Block, number
from kalmansac._compile.jit import kernel
from kalmansac._compile.structs import struct
from kalmansac._compile.views import fill
from kalmansac._math.gaussian import Gaussian, copy_of
from kalmansac.filter.layout.mixture import RUNGS, Mixture, gaussian_of
from kalmansac.filter.layout.posterior import (
    JUMPS,
    LASTS,
    PLACES,
    READS,
    SENSES,
    SENSOR,
    SHIFTS,
    Posterior,
)
from kalmansac.filter.layout.rows import FAR, Residuals, Rows, point_of, residuals_about, sum_of
from kalmansac.filter.model.blocking import Blocking, expect_blocking
from kalmansac.filter.model.clutter import (
    Clutter,
    LabelPrior,
    clutter_log_density,
    discount_stale,
    expect_outliers,
    usual_log_odds,
)
from kalmansac.filter.model.declared import FilterModel, Observation, SensorModel
from kalmansac.filter.model.process_noise import (
    STATED,
    LevelChain,
    add_deferred,
    highest_likely,
    level_chain,
)
from kalmansac.filter.model.sensor_modes import (
    blind_log_density,
    find_repeats,
    find_witnesses,
    stale_odds,
)
from kalmansac.ransac.sampling import Random


class Trials(Block):
    """The samples that a reading's searches may still draw."""

    left: int = number(int)
    cut_short: int = number(int)  # whether a search has stopped for want of them


@struct
class ProcessNoise:
    """What this reading can tell of it."""

    ladders: Ints  # of each state
    sensed: Ints  # the states whose deferred noise it settles
    adapting: Ints  # the ladders whose levels move
    chain: LevelChain
    likely: Ints  # the highest rung to which each ladder may well be redrawn


@struct
class Context:
    arena: Arena
    work: Floats  # room for one state
    random: Random
    trials: Trials
    priors: Any
    budget: Any
    log_minor: float  # the logs of these two in the budget
    log_negligible: float

    leading: int  # how many states are no lasting errors; they come first
    slot: int
    sensor: Any  # a copy of its record, which the update brings up to date
    rows: Rows
    process: ProcessNoise
    placed: Ints  # the states in which a new object may be anywhere
    relocates: bool  # whether a jump in those makes it another object
    shifts: bool  # or is just a shift of the rows
    follows: bool  # whether its rows are features, which it follows from its last reading
    sample_size: int  # so many channels fit almost any state; 0 if the sensor cannot `solve`

    # The reading as the leader, which is the likeliest component, predicts it:
    variance: float  # of the noise, as a multiple of the stated one
    residuals: Residuals  # in stated deviations
    label_prior: LabelPrior
    clutter: Clutter
    clutter_density: Floats  # `clutter_log_density` there, which is all that a blind sensor obeys
    blocking: Blocking
    witnesses: Ints  # the other sensors that could carry the track
    failure: float  # how much likelier the rows are from a failed sensor than from a blind one
    stale: float  # the odds that the reading is stale; 0 unless it repeats the last


@kernel
def make_context(
    arena: Arena, model: FilterModel, old: Posterior, parents: Mixture, declared: SensorModel,
    t: float, observation: Observation, previous: Floats, rows: Rows,
) -> Context:  # fmt: skip
    """`previous` holds the values of the sensor's last reading."""
    slot = declared.slot
    priors, budget, roles = model.priors, model.budget, old.roles[slot]
    belief, work = parents.beliefs[0, slot], take(arena, roles.shape)
    copy, random, trials = take(arena, (1,), SENSOR), take(arena, (1,), np.uint64), Trials(arena)
    copy[0] = old.sensors[slot]
    sensor = copy[0]
    random[0] = model.seed + (sensor.readings << 20)  # the same whatever other steps there were
    trials.left = int(budget.trials)

    label_prior, clutter = expect_outliers(
        arena, priors, sensor, belief, rows, observation.log_odds
    )
    z, stale = observation.z, 0.0
    repeats = find_repeats(arena, sensor, z, previous, observation.std, rows.dims)
    if len(repeats) < rows.usable:
        discount_stale(clutter, priors, sensor, rows.dims, repeats)
    elif not sensor.trusted:
        stale = stale_odds(priors, sensor, rows.usable * z.shape[1])
    sensor.repeats = sensor.repeats + 1 if stale else 0

    coarseness = max(observation.std[0, 0] / declared.white[0], 1.0)
    process = _process_noise(arena, model, old, parents, declared, t, rows, coarseness)
    leader = copy_of(arena, gaussian_of(parents, 0))
    deferred, levels = parents.deferred[0], parents.levels[0]
    add_deferred(leader.factor, deferred, levels, old.ladders, process.sensed, work)
    residuals = residuals_about(arena, rows, 0, 1.0, leader)
    density = clutter_log_density(arena, clutter, residuals, 1.0, rows.dims)
    if sensor.detects and rows.usable > 1:
        _follow_ghosts(arena, parents, slot, clutter, rows, density)
    keys = observation.keys[: 0 if sensor.trusted else len(observation.keys)]
    log_outlier = take(arena, keys.shape)
    for i in range(len(keys)):
        log_outlier[i] = density[i] - clutter.log_volumes[rows.dims[i]]
    blocking = expect_blocking(
        arena, priors, old.lasting, slot, keys, belief.variance, residuals,
        rows.dims, log_outlier, usual_log_odds(label_prior) if len(keys) else 0.0,
    )  # fmt: skip

    witnesses, failure = find_witnesses(arena, old.sensors, old.roles, slot, t), 1.0
    if len(witnesses) and not sensor.detects and z.shape == previous.shape:
        failed = _failed_log_density(
            arena, priors, sensor, belief.blind, clutter, observation, previous, rows.dims
        )
        failure = math.exp(min(max(failed - sum_of(density), 0.0), math.log(FAR)))
    placed, relocates = _states_with(arena, roles, PLACES), _states_with(arena, roles, JUMPS)
    return Context(
        arena, work, random, trials, priors, budget, np.log(budget.minor),
        np.log(budget.negligible), model.leading, slot, sensor, rows, process, placed,
        len(relocates) > 0, len(_states_with(arena, roles, SHIFTS)) > 0, declared.follows != 0,
        0 if sensor.detects else observation.sample_size, belief.variance, residuals, label_prior,
        clutter, density, blocking, witnesses, failure, stale,
    )  # fmt: skip


@kernel
def _follow_ghosts(
    arena: Arena, parents: Mixture, slot: int, clutter: Clutter, rows: Rows, density: Floats
) -> None:
    """If all detections are far from the leader, clutter lies about the ghosts that are there too.

    Otherwise each stray row among them would be strong evidence of one more object.
    """
    log_far = -math.log(clutter.width)
    for i in range(len(density)):
        if density[i] > log_far and rows.dims[i]:
            return
    for p in range(parents.count - 1):
        if parents.components[p].seen_by == slot and parents.components[p].log_weight > -1.0:
            residuals = residuals_about(
                arena, rows, point_of(rows, p), 1.0, gaussian_of(parents, p)
            )
            own = clutter_log_density(arena, clutter, residuals, 1.0, rows.dims)
            for i in range(len(density)):
                density[i] = max(density[i], own[i])


@kernel
def _states_with(arena: Arena, roles: Ints, role: int) -> Ints:
    states, count = take(arena, roles.shape, np.int64), 0
    for j in range(len(roles)):
        if roles[j] & role:
            states[count] = j
            count += 1
    return states[:count]


@kernel
def _sensed(arena: Arena, roles: Ints, rows: Rows) -> Ints:
    """The states that the sensor senses, and the lasting errors of the channels that it has now."""
    states, count = take(arena, roles.shape, np.int64), 0
    for j in range(len(roles)):
        if roles[j] & LASTS and j < len(rows.nonzero):
            for read in rows.nonzero[j]:
                if read:
                    states[count] = j
                    count += 1
                    break
        elif roles[j] & SENSES:
            states[count] = j
            count += 1
    return states[:count]


@kernel
def _process_noise(
    arena: Arena, model: FilterModel, old: Posterior, parents: Mixture, declared: SensorModel,
    t: float, rows: Rows, coarseness: float,
) -> ProcessNoise:  # fmt: skip
    """A ladder adapts if the sensor reads one of its states, and some of its noise is deferred.

    What the sensor can resolve goes by its usual rows. These have `coarseness` times their noise.
    """
    slot = declared.slot
    roles, ladders, sensor = old.roles[slot], old.ladders, old.sensors[slot]
    sensed, deferred = _sensed(arena, roles, rows), parents.deferred[0]
    adapting, count = take(arena, parents.levels[0].shape, np.int64), 0
    for ladder in range(len(adapting)):
        read = noisy = False
        for j in sensed:
            if ladders[j] == ladder:
                read |= roles[j] & (READS | LASTS) > 0
                noisy |= deferred[j, j] > 0.0
        if read and noisy and not sensor.trusted:
            adapting[count] = ladder
            count += 1

    # The mean of (H D)², for each ladder. All detections have the same H, so one stands for all.
    noise, H, seen = zeros(arena, adapting.shape), rows.H[0], 0
    for i in range(len(rows.dims)):
        if not rows.dims[i]:
            continue
        for j in range(len(H)):
            for a in range(H.shape[1]):
                total = 0.0
                for k in range(j, len(H)):
                    total += H[k, a, i] * deferred[k, j]
                noise[ladders[j]] += total**2
        seen += 1
        if sensor.detects:
            break
    for ladder in range(len(noise)):
        noise[ladder] *= coarseness**2 if coarseness < FAR else 1.0
        noise[ladder] /= seen * H.shape[1] * min(parents.beliefs[0, slot].variance, 1.0)
    usage, levels, highest = parents.usage[0], parents.levels[0], take(arena, noise.shape, np.int64)
    fill(highest, RUNGS - 1)
    if declared.follows:
        fill(highest, int(min(STATED + model.priors.odometry_span, RUNGS - 1)))
        for p in range(parents.count):  # another sensor may have taken them higher
            for ladder in range(len(highest)):
                highest[ladder] = max(highest[ladder], parents.levels[p, ladder])
    for ladder in ladders[model.leading :]:  # those of lasting errors
        highest[ladder] = min(STATED + int(model.priors.error_span), RUNGS - 1)
    chain = level_chain(arena, model.priors, usage, levels, highest, noise, t - sensor.heard)
    likely = highest_likely(arena, chain, adapting[:count], model.budget.likely)
    return ProcessNoise(ladders, sensed, adapting[:count], chain, likely)


@kernel
def _failed_log_density(
    arena: Arena, priors: Any, sensor: Any, blind: float, clutter: Clutter,
    observation: Observation, previous: Floats, dims: Ints,
) -> float:  # fmt: skip
    """Of a failed sensor's rows, over Π u₀. They do not depend on where the target is.

    Either they drift, as outliers about their own last values, or they scatter as they have
    while the sensor was blind. The likelier of the two counts.
    """
    z, std = observation.z, observation.std
    changes = take(arena, (z.shape[1], len(z)))
    scattering = -clutter.log_core
    for i in range(len(z)):
        for a in range(z.shape[1]):
            deviation = std[min(i, len(std) - 1), a]
            change = (z[i, a] - previous[i, a]) / deviation
            changes[a, i] = change if abs(change) < FAR else 0.0
            scattering += blind_log_density(priors, sensor, z[i, a] / deviation, blind)
    about_last = Residuals(changes, take(arena, (0, 0, 0)), zeros(arena, changes.shape))
    drifting = sum_of(clutter_log_density(arena, clutter, about_last, 1.0, dims))
    return max(drifting, scattering)


@kernel
def widest_prediction(ctx: Context, parents: Mixture, p: int) -> Gaussian:
    """Parent p's prediction, at the highest level of process noise that it is likely to have."""
    prior, process = copy_of(ctx.arena, gaussian_of(parents, p)), ctx.process
    levels = take(ctx.arena, process.likely.shape, np.int64)
    for ladder in range(len(levels)):
        levels[ladder] = max(parents.levels[p, ladder], process.likely[ladder])
    deferred = parents.deferred[p]
    add_deferred(prior.factor, deferred, levels, process.ladders, process.sensed, ctx.work)
    return prior

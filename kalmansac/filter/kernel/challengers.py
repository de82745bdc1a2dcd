"""New hypotheses for when the leader leaves too much unexplained.

Each is a copy of the leader's prior, changed to suit one explanation, that then meets the same
rows. No constant here has a unit: widths come from the residuals of the rejected rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arena import take, zeros
from kalmansac._arrays import Floats, Mask
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import DISPLACED, JUMP, NOISE, SWERVE, Bank, append, belief
from kalmansac.filter.kernel.branching import THOROUGH, Effort
from kalmansac.filter.kernel.evidence import SATURATION, Scene, observe, terms_for, vantage
from kalmansac.filter.kernel.gaussian import Belief, absorb, clone, propagate, widen
from kalmansac.filter.kernel.learning import FIRST_DOF, ONE_SIDED, usual_inliers
from kalmansac.filter.kernel.rows import fixes_state, many_short_rows
from kalmansac.ransac.sampling import random_below

# Log prior probabilities, for each step in which the leader is weak.
JUMP_PRIOR = -19.0
_SWERVE_PRIOR = -6.0
_NOISE_PRIOR = -5.0
_CALM_PRIOR = -4.0
# Chance alone can earn about this much evidence in a step.
CHANCE = 3.0

_LONG_FAINT = 6
_NOISE_STEP = 16.0  # in variance
# Widths are capped at this many deviations, beyond which a step loses all precision.
_WIDEST = 1e15
# A rival group lasts, so a few trials in one step out of a few will find it.
_SCOUTING_TRIALS, _SCOUTING_PERIOD = 6, 4


class Trouble(NamedTuple):
    """What the leader leaves unexplained."""

    origin: int  # the leader's parent
    sensor: int  # the one most in trouble, or -1
    weak: bool  # it has too few inliers; otherwise just outliers worth a look
    suspects: Mask  # the rejected rows of the sensors in such trouble
    unclaimed: Floats  # 1 for the rows that belong to no known rival


@kernel
def diagnose(scene: Scene, children: Bank, leader: int, unclaimed: Floats, hinted: bool) -> Trouble:
    batch, shares = scene.batch, children.shares[leader]
    rejected = zeros(scene.arena, scene.sensors.shape, np.int64)
    weak = zeros(scene.arena, scene.sensors.shape, np.bool_)
    for i in range(len(shares)):
        rejected[batch.sensor[i]] += batch.dims[i] > 0 and shares[i] <= 0.5
    worst, worst_rank, spare = -1, 0, 0.0
    for s in range(len(scene.sensors)):
        if not scene.sensors[s].trusted:
            spare += batch.usable[s] - rejected[s] - _usual(scene, s) / 2
    for s in range(len(scene.sensors)):
        if scene.odds[s].benched:
            continue
        exclusive, accepted = scene.sensors[s].exclusive, batch.usable[s] - rejected[s]
        usual = _usual(scene, s)
        # One poor step is chance, if other sensors make up for it or its few inliers convince.
        convincing = accepted >= 3 and children.marks[leader].support > SATURATION
        excused = (accepted > 0 and spare >= 0.0) or (convincing and fixes_state(batch, s))
        excused &= scene.sensors[s].faint == 0
        weak[s] = rejected[s] > 0 and ((accepted < usual / 2 and not excused) or hinted)
        due = accepted < usual - math.sqrt(usual)
        due = due or not random_below(scene.random, _SCOUTING_PERIOD)
        due |= scene.odds[s].firmness >= scene.sensors[s].sure.chances  # a new sensor
        # So few short rows fit a wrong place too, however usual that number has become.
        few = accepted < batch.span[s] and many_short_rows(batch, s)
        weak[s] |= due and few and not exclusive
        crowded = due and rejected[s] >= least_group(scene, s) and not exclusive
        rank = rejected[s] + weak[s] * len(shares)
        if (weak[s] or crowded) and rank > worst_rank:
            worst, worst_rank = s, rank
    suspects = take(scene.arena, shares.shape, np.bool_)
    for i in range(len(shares)):
        troubled = weak[batch.sensor[i]] or batch.sensor[i] == worst
        suspects[i] = troubled and batch.dims[i] > 0 and shares[i] <= 0.5
    origin = children.marks[leader].parent
    return Trouble(origin, worst, worst >= 0 and weak[worst], suspects, unclaimed)


@kernel
def _usual(scene: Scene, s: int) -> float:
    return usual_inliers(scene.odds[s], scene.sensors[s].exclusive, scene.batch.usable[s])


@kernel
def jump(
    scene: Scene, trouble: Trouble, hint: Floats, F: Floats, parents: Bank, children: Bank
) -> Effort:
    """The target is somewhere else, or else something else is there."""
    batch, s = scene.batch, trouble.sensor
    p = _recruit(scene, trouble, JUMP, s, JUMP_PRIOR, parents)
    widths = zeros(scene.arena, (parents.means.shape[1],), np.float64)
    if len(hint):
        for j in range(len(widths)):
            widths[j] = hint[1, j]
            if widths[j] > 0.0:
                parents.means[p, j] = hint[0, j]
                for k in range(j + 1):
                    parents.roots[p, j, k] = 0.0
    else:
        if trouble.weak:
            _recall(scene, parents, p)
        _widths_that_reach(scene, parents, p, trouble.suspects, widths)
    # Only the states that these rows observe are forgotten, so a jump leaves no false velocity.
    # If that has not helped for long, the velocity may be what is wrong.
    # A few of many short rows fit any place, so when none does, that is soon clear.
    faint, adrift = scene.sensors[s].faint, scene.sensors[s].misses % 2 == 1
    adrift &= many_short_rows(batch, s)
    if adrift or (faint > 0 and faint % _LONG_FAINT == 0):
        _doubt_rates(scene, F, parents.means[p], widths)
    for j in range(len(widths)):
        column = zeros(scene.arena, widths.shape, np.float64)
        column[j] = widths[j]
        absorb(parents.roots[p], column)

    allowed = parents.shares[p]
    for i in range(len(allowed)):
        # Rows too short to fix the state, such as ranges, can fit two places at once.
        shareable = batch.sensor[i] != s or not fixes_state(batch, s)
        allowed[i] *= trouble.suspects[i] or (trouble.weak and shareable)
    for c in range(children.size[0]):
        mark = children.marks[c]
        if JUMP <= mark.role <= DISPLACED and mark.support > CHANCE:  # a group already followed
            for i in range(len(allowed)):
                allowed[i] *= not (trouble.suspects[i] and children.shares[c, i] > 0.5)
    return THOROUGH if trouble.weak else Effort(_SCOUTING_TRIALS, least_group(scene, s))


@kernel
def least_group(scene: Scene, s: int) -> int:
    """The fewest rows of a sensor that are worth following beside a supported track."""
    batch = scene.batch
    if batch.usable[s] <= 4:
        return 1
    return 2 + (1 if fixes_state(batch, s) else 2)  # two more than fit anywhere


@kernel
def _recall(scene: Scene, parents: Bank, p: int) -> None:
    """Put a track back at zero if it is so far out that rounding hides the rows' noise.

    A clock that jumps from zero to today can do that.
    """
    jacobian, mean, astray = scene.batch.jacobian[vantage(scene, p)], parents.means[p], False
    slopes = zeros(scene.arena, mean.shape, np.float64)
    for j in range(len(jacobian)):
        for a in range(jacobian.shape[1]):
            for i in range(jacobian.shape[2]):
                slopes[j] = max(slopes[j], abs(jacobian[j, a, i]))
        astray |= slopes[j] * abs(mean[j]) > _WIDEST
    for j in range(len(mean) if astray else 0):
        variance = 0.0
        for k in range(j + 1):
            variance += parents.roots[p, j, k] ** 2
        if slopes[j] > 0.0 or mean[j] ** 2 < 25 * variance:
            mean[j] = 0.0


@kernel
def _doubt_rates(scene: Scene, F: Floats, mean: Floats, widths: Floats) -> None:
    """Put zero in reach of each state that drives a forgotten one."""
    rates = zeros(scene.arena, widths.shape, np.float64)
    for i in range(len(widths)):
        for j in range(len(widths)):
            if widths[i] > 0.0 and widths[j] == 0.0 and F[i, j] != 0.0:
                rates[j] = abs(mean[j])
    for j in range(len(widths)):
        widths[j] += rates[j]


@kernel
def _widths_that_reach(scene: Scene, parents: Bank, p: int, rows: Mask, widths: Floats) -> None:
    terms = terms_for(scene, parents, p)
    seen = observe(scene, terms, belief(parents, p))
    farthest, count = 0.0, 0
    for i in range(len(rows)):
        count += rows[i]
        for a in range(len(seen.residual) if rows[i] else 0):
            farthest = max(farthest, abs(seen.residual[a, i]) / terms.gain[i])
    for j in range(len(seen.slope)):
        information = 0.0
        for a in range(len(seen.residual)):
            for i in range(len(rows)):
                information += scene.batch.jacobian[terms.vantage, j, a, i] ** 2 * rows[i]
        if information > 0.0:
            widths[j] = min(farthest, _WIDEST) * math.sqrt(count / information)


@kernel
def swerve(
    scene: Scene, trouble: Trouble, F: Floats, noise: Floats, parents: Bank, children: Bank
) -> None:
    """Since its last support, the process noise was large enough to reach the best new group."""
    arena, best = scene.arena, _best_new_group(children)
    if best < 0:
        return
    steps = min(scene.sensors[trouble.sensor].misses + 1, 8)  # in any of which it may have begun
    p = _recruit(scene, trouble, SWERVE, trouble.sensor, _SWERVE_PRIOR + math.log(steps), parents)
    shape = Belief(parents.means[p], zeros(arena, F.shape, np.float64))
    for _ in range(steps):
        propagate(arena, clone(arena, shape).root, F, noise, shape.root)
    terms = terms_for(scene, parents, p)
    seen, along = observe(scene, terms, belief(parents, p)), observe(scene, terms, shape)
    error = unit = spread = 0.0
    for i in range(len(trouble.suspects)):
        for a in range(len(seen.residual) if trouble.suspects[i] else 0):
            error += children.shares[best, i] * min(seen.residual[a, i] ** 2, _WIDEST**2)
            unit += children.shares[best, i] * along.variance[a, i]
            spread += children.shares[best, i] * (1 + seen.variance[a, i])
    if unit > 0.0:
        widen(arena, parents.roots[p], shape.root, math.sqrt(error / unit))
        # Among many false alarms, some always suggest a swerve.
        if scene.sensors[trouble.sensor].exclusive:
            parents.marks[p].weight -= math.log(scene.batch.usable[trouble.sensor])
        # Beyond ten deviations, the harder the rarer.
        parents.marks[p].weight -= 1.5 * math.log(max(error / spread / 100, 1.0))
    else:
        parents.size[0] -= 1


@kernel
def _best_new_group(children: Bank) -> int:
    best, support = -1, 0.0
    for c in range(children.size[0]):
        if children.marks[c].role == JUMP and children.marks[c].support > support:
            best, support = c, children.marks[c].support
    return best


@kernel
def noisier(scene: Scene, trouble: Trouble, parents: Bank, children: Bank) -> None:
    """The sensor has become much noisier."""
    s, group = trouble.sensor, _best_new_group(children)
    if group >= 0 and children.marks[group].support > SATURATION + CHANCE:
        return  # the rejected rows agree with each other as well as ever
    if abs(scene.odds[s].side) >= ONE_SIDED and not _sparse(scene, s):
        return  # noise would spread both ways
    # In a scan of false alarms, some row would always bear this out.
    if not (scene.sensors[s].exclusive and scene.batch.usable[s] > 1):
        scale = parents.scales[_recruit(scene, trouble, NOISE, s, _NOISE_PRIOR, parents), s]
        scale.variance, scale.dof = scale.variance * _NOISE_STEP, FIRST_DOF


@kernel
def calmer(scene: Scene, trouble: Trouble, parents: Bank) -> None:
    """A sensor that had become noisy has recovered, or its noise was two groups drifting apart."""
    for s in range(len(scene.sensors)):
        variance = parents.scales[trouble.origin, s].variance
        split = variance > 2 and scene.batch.usable[s] > 0 and fixes_state(scene.batch, s)
        split = split and not random_below(scene.random, _SCOUTING_PERIOD)
        if variance > 4 if _sparse(scene, s) else split:
            scale = parents.scales[_recruit(scene, trouble, NOISE, s, _CALM_PRIOR, parents), s]
            scale.variance, scale.dof = max(scale.variance / _NOISE_STEP, 1.0), FIRST_DOF
            return


@kernel
def _sparse(scene: Scene, s: int) -> bool:
    """Whether a sensor has rows, but too few true ones to show its noise by their scatter."""
    rows = scene.batch.usable[s]
    return rows > 0 and (rows <= 2 * scene.batch.span[s] or scene.sensors[s].exclusive != 0)


@kernel
def _recruit(
    scene: Scene, trouble: Trouble, role: int, s: int, weight: float, parents: Bank
) -> int:
    p = append(parents, parents, trouble.origin)
    mark, scale = parents.marks[p], parents.scales[p, s]
    mark.role, mark.sensor, mark.weight = role, s, weight
    mark.cleared = 0
    mark.origin = trouble.origin if role == NOISE else -1
    mark.age, mark.misses, mark.own, mark.held = 0, 0, 0.0, 0.0
    # A few short rows, such as ranges, fit any place and speed.
    mark.unproven = 2 if fixes_state(scene.batch, s) else 2 * scene.batch.span[s] + 2
    for i in range(len(trouble.unclaimed)):
        parents.shares[p, i] = trouble.unclaimed[i]
    if role != NOISE and _sparse(scene, s) and scale.variance > 1:
        # A track that lags takes its lag for noise.
        scale.variance, scale.dof = math.sqrt(scale.variance), FIRST_DOF
    return p

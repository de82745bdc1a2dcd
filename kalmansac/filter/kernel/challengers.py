"""New hypotheses for when the leader leaves too much unexplained."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import NOISE, Bank, append
from kalmansac.filter.kernel.evidence import Scene
from kalmansac.filter.kernel.gaussian import absorb, propagate, widen
from kalmansac.filter.kernel.learning import FIRST_DOF
from kalmansac.filter.kernel.rows import Batch, Projection

# Log prior probabilities.
JUMP_PRIOR = -19.0
SWERVE_PRIOR = -4.0
NOISE_PRIOR = -4.0

NOISE_STEP = 16.0  # in variance
# Widths are capped at this many deviations, beyond which a step loses all precision.
_WIDEST = 1e12


class Trouble(NamedTuple):
    """What the leader's labels leave unexplained."""

    sensor: int  # the one most in trouble, or -1
    weak: bool  # it has under half its usual inliers; otherwise just enough outliers for a group
    suspects: Mask  # the rejected rows of the sensors in such trouble


@kernel
def diagnose(scene: Scene, shares: Floats) -> Trouble:
    batch = scene.batch
    rejected = np.zeros(len(scene.sensors), np.int64)
    for i in range(len(shares)):
        rejected[batch.sensor[i]] += batch.dims[i] > 0 and shares[i] <= 0.5
    weak = np.zeros(len(scene.sensors), np.bool_)
    worst = -1
    for s in range(len(scene.sensors)):
        exclusive = scene.sensors[s].exclusive
        usual = scene.odds[s].share * (1 if exclusive else batch.count[s])
        weak[s] = rejected[s] > 0 and batch.count[s] - rejected[s] < usual / 2
        crowded = rejected[s] >= 3 and not exclusive
        worse = worst < 0 or (weak[s], rejected[s]) > (weak[worst], rejected[worst])
        if (weak[s] or crowded) and worse:
            worst = s
    suspects = np.empty(len(shares), np.bool_)
    for i in range(len(shares)):
        troubled = weak[batch.sensor[i]] or batch.sensor[i] == worst
        suspects[i] = troubled and batch.dims[i] > 0 and shares[i] <= 0.5
    return Trouble(worst, worst >= 0 and weak[worst], suspects)


@kernel
def recruit(parents: Bank, leader: int, role: int, sensor: int, weight: float) -> int:
    """Append a copy of the leader's prior, for the caller to widen."""
    p = append(parents, parents, leader)
    mark = parents.marks[p]
    mark.role, mark.sensor, mark.weight = role, sensor, weight
    mark.age, mark.misses, mark.own, mark.held = 0, 0, 0.0, 0.0
    return p


@kernel
def forget_place(root: Floats, batch: Batch, view: int, seen: Projection, rows: Mask) -> None:
    """Widen the states that `rows` observe until all of them are in reach. Others stay."""
    farthest, count = 0.0, 0
    for i in range(len(rows)):
        count += rows[i]
        for a in range(len(seen.residual) if rows[i] else 0):
            farthest = max(farthest, abs(seen.residual[a, i]))
    column = np.empty(len(root))
    for j in range(len(seen.slope)):
        information = 0.0
        for a in range(len(seen.residual)):
            for i in range(len(rows)):
                information += batch.jacobian[view, j, a, i] ** 2 * rows[i]
        if information > 0.0:
            for k in range(len(root)):
                column[k] = 0.0
            column[j] = min(farthest, _WIDEST) * math.sqrt(count / information)
            absorb(root, column)


@kernel
def manoeuvre(F: Floats, noise: Floats, steps: int) -> Floats:
    """The root of the process noise gathered over this many steps: the shape of a swerve."""
    shape, spare = noise.copy(), np.empty_like(noise)
    for _ in range(steps - 1):
        propagate(shape, F, noise, spare)
        shape, spare = spare, shape
    return shape


@kernel
def stretch(root: Floats, shape: Floats, seen: Projection, along: Projection, rows: Mask) -> float:
    """Add as much of `shape` as explains the residuals of `rows`, and return their surprise.

    `seen` is from the prior, and `along` from a belief whose root is `shape`.
    """
    error = unit = spread = 0.0
    for i in range(len(rows)):
        for a in range(len(seen.residual) if rows[i] else 0):
            error += min(seen.residual[a, i] ** 2, _WIDEST**2)
            unit += along.variance[a, i]
            spread += 1 + seen.variance[a, i]
    if unit > 0.0:
        widen(root, shape, math.sqrt(error / unit))
    return error / spread


@kernel
def rescale(parents: Bank, leader: int, sensor: int, factor: float) -> int:
    """Recruit a challenger for which this sensor's variance has changed by `factor`."""
    p = recruit(parents, leader, NOISE, sensor, NOISE_PRIOR)
    scale = parents.scales[p, sensor]
    scale.variance, scale.dof = max(scale.variance * factor, 1.0), FIRST_DOF
    return p

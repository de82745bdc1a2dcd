"""A threshold from the data, and whether a consensus is better than chance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel
from kalmansac.ransac.methods import DEVIATIONS, WIDENING
from kalmansac.ransac.refinement import Refit
from kalmansac.ransac.scale import BINS, AContrario, Chance, log_false_alarms
from kalmansac.ransac.scoring import Msac, Tukey, truncated_sum
from kalmansac.ransac.task import Task

#: The median length of a standard normal vector with 1, 2 or 3 components.
MEDIANS = {1: 0.6745, 2: 1.1774, 3: 1.5382}
_ROUNDS = 12
_TAILS, _DRASTIC = 20.0, 2.0  # deviations; and a factor of support


@kernel
def beats_chance(
    rows: int, inliers: int, size: int, dims: int, threshold: float, reach: float
) -> bool:
    """True also if the `reach` is unknown, and so 0."""
    if reach == 0.0 or inliers == rows:
        return True
    # Data with no gross outliers says nothing of where random rows would fall.
    return log_false_alarms(rows, inliers, size, dims * math.log(min(threshold / reach, 0.2))) < 0


def stands_out(task: Task, model: Any, within: float = math.inf) -> bool:
    """Whether a model beats chance at some threshold. Its outliers show how far rows can fall."""
    errors, reach = task.errors(model), task.reach
    errors[errors > within**2] = math.inf
    if task.leverage and within == math.inf:
        reach = max(reach, math.sqrt(np.max(errors, initial=0.0, where=errors < 1e100)) / 1.6)
    background = Chance(reach, task.dims, task.sample_size, grain(task))
    return AContrario(background, np.zeros(BINS, np.int64)).judge(errors, 0.0).cost < 0


def settle(task: Task, model: Any, threshold: float) -> float:
    """Refit `model` until the threshold suits the scatter of the rows inside it.

    The least likely consensus is only the inliers' core, so its bound would cut off their tails.
    """
    for _ in range(_ROUNDS):
        errors, previous = task.errors(model), threshold
        threshold = max(DEVIATIONS[task.dims] * deviation(task, errors, previous), task.resolution)
        task.refine(model, Msac(threshold**2), Refit(3, 0.0, task.exact))
        if abs(threshold - previous) < 0.01 * threshold:
            break
    return threshold


def narrow(task: Task, model: Any, threshold: float) -> None:
    """Refit a model that a wide score found, if the rows past its threshold were not its tails.

    They are not if its own rows are far tighter, or if it lay between two structures.
    """
    bound, plan = threshold**2, Refit(20, 1e-4 * threshold**2, False)
    score, tight = Tukey(bound, bound), model.copy()
    before = task.refine(tight, score, plan._replace(rounds=0)).cost
    after = task.refine(tight, score, plan._replace(slack=20 * plan.slack)).cost
    total, inliers = truncated_sum(task.errors(tight), bound)
    variance = (total - bound * (task.rows - inliers)) / max(inliers, 1) / task.dims
    wide, nothing = _TAILS**2 * variance, task.rows * bound / 3
    if nothing - after > _DRASTIC * (nothing - before):
        wide = 0.0
    if wide < WIDENING[task.dims] ** 2 * bound:
        model[:] = tight
        task.refine(model, Tukey(bound, max(wide, bound)), plan)


def deviation(task: Task, errors: Floats, threshold: float) -> float:
    """Of the rows within a threshold, less the clutter that those just outside it suggest."""
    threshold, dims = max(threshold, task.resolution), task.dims
    # A fit can always bring a sample's worth to zero.
    inside = np.sqrt(np.sort(errors[errors <= threshold**2]))[task.sample_size :]
    if not len(inside):
        return 0.0
    around = np.count_nonzero(errors <= 9 * threshold**2) - np.count_nonzero(
        errors <= 4 * threshold**2
    )
    clutter = min(max(around - 2 * math.sqrt(around), 0.0) / (3**dims - 2**dims), 0.8 * len(inside))
    excess = np.arange(0.5, len(inside)) - clutter * (inside / threshold) ** dims
    half = (len(inside) - clutter) / 2
    median = float(np.interp(half, np.maximum.accumulate(excess), inside))
    return median / MEDIANS[dims] * (1 + 10 / len(inside) ** 2)  # a few, well chosen, look too good


def row_keys(task: Task) -> Floats:
    """A number for each row, which equal rows share."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.sum([c / math.sqrt(j + math.pi) for j, c in enumerate(task.columns)], axis=0)


def distinct_rows(task: Task) -> Ints:
    """One of each set of equal rows, as the task numbers them."""
    return np.sort(np.unique(row_keys(task), return_index=True)[1])


def grain(task: Task) -> float:
    """Half the step of the last column, if its values lie on a grid."""
    gaps = np.diff(np.unique(task.columns[-1, :2000]))
    gaps = gaps[gaps > task.resolution]
    if not len(gaps) or (steps := gaps / gaps.min()).max() > 1e6:
        return 0.0
    return float(gaps.min()) / 2 if np.abs(steps - steps.round()).max() < 1e-3 else 0.0

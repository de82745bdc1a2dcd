"""Fit one model to data that holds outliers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, Ints, Mask, Seed, floats, frozen, seed_of
from kalmansac.ransac.models import custom
from kalmansac.ransac.models.base import BuiltIn, Task
from kalmansac.ransac.sampling import Uniform, deck_size
from kalmansac.ransac.scoring import AContrario, Msac, log_false_alarms
from kalmansac.ransac.search import REFITS, Outcome, Score, Workspace
from kalmansac.ransac.stopping import Confident

# An estimated threshold is this many standard deviations of the inliers.
_DEVIATIONS = 3.5
_MEDIAN_OF_HALF_NORMAL = 0.6745


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `fit`. It is falsy when there is no model, and `reason` then says why."""

    params: Any  #: None when there is no model
    inliers: Mask = field(repr=False)  #: exactly the rows within `threshold` of `params`
    threshold: float  #: a distance, in the data's units
    trials: int
    #: "confident", "exhausted" (every subset was tried), "max_trials", or why there is no model
    reason: str

    def __bool__(self) -> bool:
        return self.params is not None


def fit(
    model: BuiltIn | custom.Model,
    *data: ArrayLike,
    threshold: float | None = None,
    confidence: float = 0.99,
    max_trials: int = 10_000,
    rng: Seed = 0,
) -> Fit:
    """Find the model that most rows agree on.

    `data` is the model's arrays, with one row for each observation; a row that is not finite is
    an outlier. `threshold` is the greatest distance of an inlier, and is estimated if omitted.

    >>> from kalmansac.ransac import Regression
    >>> result = fit(Regression(), [0, 1, 2, 3, 4], [1, 3, 5, 70, 9], threshold=0.1)
    >>> result.params.round(6), result.inliers
    (array([2., 1.]), array([ True,  True,  True, False,  True]))
    """
    _check_options(threshold, confidence, max_trials)
    arrays = _arrange(model, data)
    usable = np.logical_and.reduce([np.isfinite(a).all(tuple(range(1, a.ndim))) for a in arrays])
    rows = int(usable.sum())
    clean = arrays if usable.all() else tuple(array[usable] for array in arrays)
    task = model.bind(*clean) if isinstance(model, BuiltIn) else custom.bind(model, *clean)
    if rows < task.sample_size:
        raise ValueError(
            f"{type(model).__name__} needs at least {task.sample_size} finite rows, got {rows}"
        )
    if threshold is None and task.reach is None:
        raise ValueError(f"{type(model).__name__} has no `reach` method, so it needs a threshold")

    # Smaller distances are rounding error.
    resolution = 1e-12 * float(np.median(np.abs(clean[-1][:: 1 + rows // 64]))) + 1e-150
    reach = max(task.reach or 0.0, 1e3 * resolution)
    minimal = rows == task.sample_size
    if threshold is None and not minimal:
        score: Score = AContrario(reach, task.sample_size)
    else:
        score = Msac(float(threshold or resolution) ** 2)
    stop = Confident(float(confidence), int(max_trials))
    best, outcome = _search(task, rows, score, stop, rng, np.arange(0))

    if 2 * outcome.solved < outcome.trials:
        # Copies of one row spoil most samples, and make any model through it look nearly right.
        distinct = np.unique(
            np.hstack([a.reshape(rows, -1) for a in clean]), axis=0, return_index=True
        )[1]
        if task.sample_size <= len(distinct) < rows:
            best, outcome = _search(task, rows, score, stop, rng, distinct)

    inliers = np.zeros(len(usable), dtype=bool)
    if failure := _failure(task, outcome, rows, threshold):
        return Fit(None, frozen(inliers), threshold or math.nan, outcome.trials, failure)
    params = task.export(best)
    if threshold is None:
        core = math.sqrt(outcome.verdict.bound)
        params, threshold = _settle_threshold(model, clean, task, params, core, resolution)
    inliers[usable] = np.abs(model.residuals(params, *clean)) <= threshold
    return Fit(params, frozen(inliers), threshold, outcome.trials, outcome.reason.name.lower())


def _check_options(threshold: float | None, confidence: float, max_trials: int) -> None:
    if threshold is not None and not 0 < threshold < 1e150:
        raise ValueError(f"threshold must be a positive distance, got {threshold}")
    if not 0 < confidence <= 1:
        raise ValueError(f"confidence must be above 0 and at most 1, got {confidence}")
    if not isinstance(max_trials, int | np.integer) or max_trials < 1:
        raise ValueError(f"max_trials must be a positive integer, got {max_trials}")


def _arrange(model: BuiltIn | custom.Model, data: tuple[ArrayLike, ...]) -> tuple[Floats, ...]:
    if isinstance(model, type):
        raise TypeError(f"model must be an instance: write {model.__name__}()")
    arrays = tuple(floats("data", array) for array in data)
    if isinstance(model, BuiltIn):
        return model.arrange(*arrays)
    shapes = [array.shape for array in arrays]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise ValueError(f"data must be arrays with the same number of rows, got shapes {shapes}")
    return arrays


def _search(
    task: Task, rows: int, score: Score, stop: Confident, rng: Seed, pool: Ints
) -> tuple[Any, Outcome]:
    """Samples come from `pool` if it is not empty."""
    size, blank = task.sample_size, task.blank
    sample, deck = np.zeros(size, np.int64), np.zeros(deck_size(len(pool) or rows, size), np.int64)
    sampler = Uniform(rows, sample, deck, np.array([seed_of(rng)], np.uint64), pool)
    best, polished, models, refits = blank[0].copy(), blank[0].copy(), blank.copy(), blank.copy()
    work = Workspace(best, polished, models, refits, np.empty(rows), np.zeros(rows, np.int64))
    return best, task.search(task.problem, sampler, score, stop, work, 0)


def _failure(task: Task, outcome: Outcome, rows: int, threshold: float | None) -> str | None:
    """Why the search's best is no model, if it is none."""
    if not outcome.solved:
        return "every sample was degenerate: the rows do not determine a model"
    if outcome.verdict.inliers < task.sample_size:
        return "no model fits enough rows"
    if task.reach is None or rows == task.sample_size:
        return None
    surprise = outcome.verdict.cost
    if threshold is not None:
        if outcome.verdict.inliers == rows:
            return None
        # Data with no gross outliers says nothing of where random rows would fall.
        chance = threshold / max(task.reach, 5 * threshold)
        surprise = log_false_alarms(rows, outcome.verdict.inliers, task.sample_size, chance)
    return None if surprise < 0 else "no model is better than chance"


def _settle_threshold(
    model: BuiltIn | custom.Model,
    data: tuple[Floats, ...],
    task: Task,
    params: Any,
    threshold: float,
    resolution: float,
) -> tuple[Any, float]:
    """Refit until the threshold suits the scatter of the rows inside it.

    The least likely consensus is only the inliers' core, so its bound would cut off their tails.
    """
    refits = task.blank.copy()
    for _ in range(REFITS):
        distances = np.abs(model.residuals(params, *data))
        inside = np.sort(distances[distances <= max(threshold, resolution)])
        spare = inside[task.sample_size :]  # a fit can always bring a sample's worth to zero
        typical = float(np.median(spare)) if len(spare) else 0.0
        previous = threshold
        threshold = max(_DEVIATIONS * typical / _MEDIAN_OF_HALF_NORMAL, resolution)
        if threshold == previous:
            break
        count = task.solve(task.problem, np.flatnonzero(distances <= threshold), refits)
        params = min(
            [params, *map(task.export, refits[:count])],
            key=lambda p: np.square(np.fmin(np.abs(model.residuals(p, *data)), threshold)).sum(),
        )
    return params, threshold

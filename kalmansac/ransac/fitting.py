"""Fit one model to data that holds outliers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Seed, floats, frozen, seed_of, shaped
from kalmansac.ransac.methods import PLENTY, SOME, Method
from kalmansac.ransac.models.linear import Line, Plane
from kalmansac.ransac.sampling import Random
from kalmansac.ransac.shortcut import fit_hyperplane
from kalmansac.ransac.solving import REASONS, Fit, Wish, choose, fit_task
from kalmansac.ransac.task import MOST_ROWS, bind

_COLLINEAR = "the inliers are degenerate: they lie along a line"


def fit(
    model: Any,
    *data: ArrayLike,
    threshold: float | None = None,
    confidence: float = 0.99,
    max_trials: int = 10_000,
    method: str | Method | None = None,
    quality: ArrayLike | None = None,
    constraint: Callable[[Any], bool] | None = None,
    prior: Callable[[Any], float] | None = None,
    rng: Seed = 0,
) -> Fit:
    """Find the model that most rows agree on.

    `data` is the model's arrays, with one row for each observation; a row that is not finite is
    an outlier. `threshold` is the greatest distance of an inlier, and is estimated if omitted.
    Rows of higher `quality` are tried first. `constraint(params)` says whether a model is allowed,
    and `prior(params)` gives its log probability.

    >>> from kalmansac.ransac import Regression
    >>> result = fit(Regression(), [0, 1, 2, 3, 4], [1, 3, 5, 70, 9], threshold=0.1)
    >>> result.params.round(6), result.inliers
    (array([2., 1.]), array([ True,  True,  True, False,  True]))
    """
    check_options(threshold, confidence, max_trials)
    if method == "mapsac" and prior is None:
        raise ValueError("mapsac needs a prior: a function from params to their log probability")
    ranks = None if quality is None else floats("quality", quality)
    wish = Wish(threshold, float(confidence), int(max_trials), ranks, constraint, prior)
    result = _fit(model, data, method, wish, seed_of(rng))
    if isinstance(model, Plane) and result:
        points = model.arrange(data)[0]
        if model.spins(result.params, points, result.inliers, result.threshold):
            nothing = frozen(np.zeros(len(points), bool))
            return replace(result, params=None, inliers=nothing, reason=_COLLINEAR)
    return result


def _fit(model: Any, data: Sequence[ArrayLike], method: Any, wish: Wish, seed: int) -> Fit:
    threshold, confidence, max_trials, quality, constraint, prior = wish
    plain = method is None and quality is None and threshold is not None
    if plain and type(model) in (Line, Plane) and not (constraint or prior):
        options = float(threshold), confidence, max_trials, seed  # type: ignore[arg-type]
        params, inliers, trials, reason = fit_hyperplane(model.arrange(data)[0], *options)
        if reason:
            return Fit(params, frozen(inliers), options[0], trials, REASONS[reason])
    return _fit_any(model, data, method, wish, np.array([seed], np.uint64), plain)


@np.errstate(all="ignore")  # a wild row is an outlier
def _fit_any(
    model: Any, data: Sequence[ArrayLike], method: Any, wish: Wish, random: Random, plain: bool
) -> Fit:
    quality = wish.quality
    task = bind(model, data, random, SOME if plain else MOST_ROWS)
    if quality is not None:
        wish = wish._replace(quality=shaped("quality", quality, (task.total,)))
    chosen = choose(method, model, task, wish)
    if task.rows > 2 * SOME and method is None and quality is None:
        result = fit_task(task, chosen, wish, random, SOME)
        if np.count_nonzero(result.inliers) >= PLENTY * task.rows / SOME:
            return result
        task = bind(model, data, random) if plain else task
    return fit_task(task, chosen, wish, random, task.rows)


def check_options(threshold: float | None, confidence: float, max_trials: int) -> None:
    if threshold is not None and not 1e-75 < threshold < 1e75:
        raise ValueError(
            f"threshold must be a positive distance, from 1e-75 to 1e75, got {threshold}"
        )
    if not 0 < confidence <= 1:
        raise ValueError(f"confidence must be above 0 and at most 1, got {confidence}")
    if not isinstance(max_trials, int | np.integer) or max_trials < 1:
        raise ValueError(f"max_trials must be a positive integer, got {max_trials}")

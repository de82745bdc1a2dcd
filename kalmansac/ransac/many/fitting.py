"""`fit_many`: the choice of method, and labels for all rows from the models that it finds."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Ints, Seed, frozen, seed_of
from kalmansac.ransac import thresholds
from kalmansac.ransac.fitting import check_options
from kalmansac.ransac.many import linkage
from kalmansac.ransac.many.hough import hough
from kalmansac.ransac.many.noise import Noise, Structure
from kalmansac.ransac.many.pearl import CROSSING, MOST_STRUCTURES, PATCHES, Coherence, Pearl
from kalmansac.ransac.methods import DEVIATIONS, SOME
from kalmansac.ransac.models.base import Matching
from kalmansac.ransac.models.linear import Line
from kalmansac.ransac.models.round import Circle
from kalmansac.ransac.solving import Fit, Wish, choose, fit_task
from kalmansac.ransac.task import Task, bind

_LIMITS = {"pearl": 1_000_000, "sequential": 1_000_000, "hough": 1_000_000}
_LIMITS["j-linkage"] = linkage.MOST_ROWS
_MOST_CUT = 4000  # rows in PEARL's graph

Found = list[tuple[Any, float]]  # params and threshold


@dataclass(frozen=True, eq=False)
class Structures:
    """The result of `fit_many`, largest first. It is falsy when there is none."""

    fits: tuple[Fit, ...]  #: a row may be among the inliers of several
    labels: Ints = field(repr=False)  #: for each row, the index of its structure, or -1

    def __len__(self) -> int:
        return len(self.fits)


@np.errstate(all="ignore")  # a wild row is an outlier
def fit_many(
    model: Any,
    *data: ArrayLike,
    threshold: float | None = None,
    method: str = "pearl",
    rng: Seed = 0,
) -> Structures:
    """Find every structure that is better than chance, up to 50. Arguments are as for `fit`.

    `method` is "pearl", "sequential", "j-linkage", or for lines and circles "hough". It takes a
    million rows, or 5,000 for J-linkage.
    """
    check_options(threshold, 0.99, 1)
    if (method := str(method).lower()) not in _LIMITS:
        raise ValueError(f"method must be one of {list(_LIMITS)}, got {method!r}")
    if method == "hough" and not isinstance(model, Line | Circle):
        raise ValueError("the Hough transform finds a Line or a Circle")
    if data and hasattr(data[0], "__len__") and (rows := len(data[0])) > _LIMITS[method]:  # type: ignore[arg-type]
        raise ValueError(f"{method} takes at most {_LIMITS[method]:,} rows, got {rows:,}")
    generator = np.random.default_rng(rng)
    random, wish = np.array([seed_of(generator)], np.uint64), Wish(threshold)
    task = bind(model, data, random)
    single = choose(None, model, task, wish)

    def fit_one(rows: Task) -> Fit:
        return fit_task(rows, single, wish, random, min(rows.rows, 4 * SOME))

    if method == "pearl":
        return _by_pearl(
            task, threshold, PATCHES if isinstance(model, Matching) else CROSSING, generator
        )
    if method == "sequential":
        return _by_distance(task, _sequential(task, fit_one))
    threshold = threshold or fit_one(task).threshold
    if math.isnan(threshold):
        return _by_distance(task, [])
    if method == "hough":
        models = hough(task, threshold / task.unit, isinstance(model, Circle))
    else:
        models = linkage.j_linkage(task, threshold / task.unit, generator)
    return _by_distance(task, [(task.export(found), threshold) for found in models])


def _sequential(task: Task, fit_one: Callable[[Task], Fit]) -> Found:
    """Fit, remove the inliers, and repeat."""
    left, found = task, Found()
    # With no test against chance, a user's model would go on to fit the clutter.
    few = task.sample_size + 1 if task.reach else 3 * task.sample_size + task.rows / 25
    while left.rows > few and len(found) < MOST_STRUCTURES:
        if (taken := (fit := fit_one(left)).inliers[left.order]).sum() <= few:
            break
        found.append((fit.params, fit.threshold))
        left = left.subset(np.flatnonzero(~taken))
    return found


def _by_pearl(
    whole: Task, threshold: float | None, coherence: Coherence, rng: np.random.Generator
) -> Structures:
    """On a sample of distinct rows; the rest then go to the structure that explains them best."""
    chosen = thresholds.distinct_rows(whole)[:_MOST_CUT]
    if len(chosen) <= whole.sample_size + 1:
        return _by_distance(whole, [])
    task = whole.subset(chosen)
    limit = (threshold or math.inf) / task.unit
    least = max(task.resolution, thresholds.grain(task) / 2)
    structures, own, _ = Pearl(Noise(task, limit, least), coherence, rng).solve()
    labels = _spread(Noise(whole, limit, least), structures, own, chosen)
    found, numbered = Found(), np.full(whole.total, -1)
    numbered[whole.order] = labels
    for k, structure in enumerate(structures):
        params = whole.export(structure.model)
        found.append(
            (
                params,
                threshold or whole.distances(params)[numbered == k].max(initial=least * task.unit),
            )
        )
    if threshold:  # what a user calls near enough is no outlier
        nearest = _nearest(whole, found)
        numbered = np.where((numbered < 0) | (nearest < 0), nearest, numbered)
    return _result(whole, found, numbered)


def _spread(noise: Noise, structures: list[Structure], own: Ints, chosen: Ints) -> Ints:
    """Labels for all rows, given those of the `chosen`. The structures are refitted to them."""
    task, keys = noise.task, thresholds.row_keys(noise.task)
    shares = np.log(np.bincount(own + 1, minlength=len(structures) + 1) + 1)
    least, labels = np.full(task.rows, -shares[0]), np.full(task.rows, -1)
    for k, (model, variance, _) in enumerate(structures):
        costs = noise.costs(np.fmin(task.errors(model), 1e30), variance) - shares[k + 1]
        least, labels = np.minimum(costs, least), np.where(costs < least, k, labels)
    order = np.argsort(keys[chosen])
    twins = order[np.searchsorted(keys[chosen], keys, sorter=order).clip(max=len(order) - 1)]
    labels = np.where(keys[chosen][twins] == keys, own[twins], labels)
    structures[:] = [noise.refit(s, labels == k) for k, s in enumerate(structures)]
    return labels


def _nearest(task: Task, found: Found) -> Ints:
    """For each row of the data, the structure within whose threshold it is likeliest; or -1."""
    least, labels = np.full(task.total, np.inf), np.full(task.total, -1)
    for k, (params, threshold) in enumerate(found):
        ratios = np.fmin(task.distances(params) / threshold, 2.0)
        costs = (DEVIATIONS[task.dims] * ratios) ** 2 / 2 + task.dims * math.log(threshold)
        nearer = (ratios <= 1) & (costs < least)
        least[nearer], labels[nearer] = costs[nearer], k
    return labels


def _by_distance(task: Task, found: Found) -> Structures:
    return _result(task, found, _nearest(task, found))


def _result(task: Task, found: Found, labels: Ints) -> Structures:
    sizes = np.bincount(labels + 1, minlength=len(found) + 1)[1:]
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    fits, numbers = [], np.full(len(found) + 1, -1)
    for number, k in enumerate(order):
        params, threshold = found[k]
        inliers = frozen(task.distances(params) <= threshold)
        fits.append(Fit(params, inliers, float(threshold), 0, "found"))
        numbers[k] = number
    return Structures(tuple(fits), frozen(numbers[labels]))

"""Structures from a list of rough models: each takes the rows that earlier ones have left."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac.ransac.protocols import Problem
from kalmansac.ransac.refinement import Refit
from kalmansac.ransac.scoring import Msac
from kalmansac.ransac.task import Task
from kalmansac.ransac.thresholds import stands_out


class _Remaining(NamedTuple):
    problem: Problem
    free: Mask

    def refit(self, rows: Ints, weights: Floats, model: Any, models: Any) -> int:
        return self.problem.refit(rows, weights, model, models)

    def measure(self, model: Any, first: int, errors: Floats) -> float:
        cost = self.problem.measure(model, first, errors)
        errors[~self.free] = np.inf
        return cost


class Harvest:
    def __init__(self, task: Task, threshold: float) -> None:
        self.models: list[Any] = []
        self.free, self._threshold = np.ones(task.rows, bool), threshold
        self._task = replace(task, problem=_Remaining(task.problem, self.free))  # type: ignore[arg-type]

    def offer(self, model: Any, roughness: float = 0.0) -> bool:
        """Refine a model that may be this far off, and keep it if it beats chance."""
        task, model, threshold = self._task, model.copy(), self._threshold
        for limit in np.geomspace(max(roughness, threshold), threshold, 4):
            cost, _, inliers = task.refine(model, Msac(limit**2), Refit(8, 0.0, task.exact))
        # Among all the rows, so that the fringe of an earlier structure is no surprise.
        judged = replace(task, reach=task.reach or 50 * threshold)
        kept = cost < np.inf and inliers > task.sample_size + 1
        kept = kept and stands_out(judged, model, threshold)
        if kept:
            self.free &= ~(task.errors(model) <= threshold**2)
            self.models.append(model)
        return kept

"""A user's own model, in plain Python, as a problem for the search."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, Ints
from kalmansac.ransac.models.base import Task
from kalmansac.ransac.search import search

_MOST_SOLUTIONS = 64


class Model(Protocol):
    """What `ransac.fit` asks of a model of your own.

    It may also have `reach(*data)`: the distance at which a random row is sure to fit, so that
    one fits within r with probability r / reach. Then it needs no threshold, and is tested
    against chance.
    """

    @property
    def sample_size(self) -> int:
        """The fewest rows that determine the model."""

    def fit(self, *data: Any) -> Sequence[Any]:
        """A list of the parameters that fit `sample_size` or more rows; empty if none do."""

    def residuals(self, params: Any, *data: Any) -> ArrayLike:
        """Each row's distance from the model."""


class _Problem(NamedTuple):
    model: Model
    data: tuple[Floats, ...]

    def solve(self, rows: Ints, models: Any) -> int:
        if len(rows) < self.model.sample_size:
            return 0
        solutions = self.model.fit(*(array[rows] for array in self.data))
        if not isinstance(solutions, list):
            raise TypeError(
                f"{type(self.model).__name__}.fit must return a list of solutions, "
                f"such as [params] or [], not {type(solutions).__name__}"
            )
        if len(solutions) > len(models):
            raise ValueError(f"a fit may have at most {len(models)} solutions")
        for k, solution in enumerate(solutions):
            models[k, 0] = solution
        return len(solutions)

    def measure(self, model: Any, errors: Floats) -> float:
        residuals = np.asarray(self.model.residuals(model[0], *self.data))
        if residuals.shape != errors.shape:
            raise ValueError(
                f"{type(self.model).__name__}.residuals returned shape {residuals.shape}, "
                f"expected {errors.shape}"
            )
        with np.errstate(over="ignore"):
            np.square(residuals, out=errors, dtype=np.float64)
        return 0.0


def bind(model: Model, *data: Floats) -> Task:
    missing = [name for name in ("sample_size", "fit", "residuals") if not hasattr(model, name)]
    if missing:
        raise TypeError(f"model {model!r} lacks {' and '.join(missing)}")
    if model.sample_size < 1:
        raise ValueError(f"sample_size must be at least 1, got {model.sample_size}")
    reach = float(model.reach(*data)) if hasattr(model, "reach") and len(data[0]) else None
    problem = _Problem(model, data)
    blank = np.empty((_MOST_SOLUTIONS, 1), dtype=object)
    return Task(problem, model.sample_size, blank, search, _Problem.solve, reach, itemgetter(0))

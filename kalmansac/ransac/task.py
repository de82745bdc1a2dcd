"""A model bound to its data: all that a search needs, whichever kind of model it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arena import Arena
from kalmansac._arrays import Floats, Ints, floats
from kalmansac.ransac.models import compiled, custom
from kalmansac.ransac.models.base import BuiltIn
from kalmansac.ransac.models.frames import Frame, prepare
from kalmansac.ransac.protocols import Parts, Problem, Reason, Score, Verdict, Workspace
from kalmansac.ransac.refinement import Refit, iterate
from kalmansac.ransac.sampling import Random
from kalmansac.ransac.search import Outcome, search_and_finish

MOST_ROWS = 50_000_000
_MOST_SOLUTIONS = 64


@dataclass(slots=True)
class Task:
    """Its rows are the data's finite ones, shuffled. Its distances are in multiples of `unit`."""

    name: str
    problem: Problem
    columns: Floats  # (values, rows)
    order: Ints  # the data's row for each of its own
    total: int  # rows in the data
    sample_size: int
    dims: int  # of a row's residual
    measured: int  # how many of the last columns are in the unit of distances
    unit: float
    reach: float  # as in `scale.Chance`; 0 if it is not known
    resolution: float  # smaller distances are rounding error
    leverage: bool  # whether a few rows with remote inputs can carry a fit
    exact: bool  # whether a refit is in closed form
    work: Workspace
    pose: Callable[[Ints], Problem]  # the problem over some of its rows
    export: Callable[[Any], Any]  # the search's model as the user's `params`
    distances: Callable[[Any], Floats]  # of all the data's rows from `params`, in its own units

    @property
    def rows(self) -> int:
        return len(self.order)

    def subset(self, rows: Ints) -> Task:
        """Some of its rows, in the same frame, so that models carry over."""
        work = self.work._replace(errors=self.work.errors[: len(rows)])
        columns, pose = self.columns.take(rows, axis=1), lambda some: self.pose(rows[some])
        return replace(
            self,
            problem=self.pose(rows),
            columns=columns,
            order=self.order[rows],
            work=work,
            pose=pose,
        )

    def search(self, parts: Parts, score: Score, finish: Refit) -> Outcome:
        if not isinstance(self.problem, compiled.Stepwise):
            return search_and_finish(self.problem, parts, self.work, score, finish)
        found = compiled.run(self.problem.whole, parts, self.work, score, finish)
        *verdict, trials, solved, reason = found
        return Outcome(Verdict(*verdict), trials, solved, Reason(reason))

    def refine(self, model: Any, score: Score, plan: Refit) -> Verdict:
        verdict = score.judge(self.work.errors, self.problem.measure(model, 0, self.work.errors))
        return iterate(plan, self.problem, score, verdict, model, self.work)

    def errors(self, model: Any) -> Floats:
        """Squared, in the workspace."""
        self.problem.measure(model, 0, self.work.errors)
        return self.work.errors


class Judged(NamedTuple):
    """A problem whose models also cost what a user's function says of their `params`."""

    problem: Problem
    cost: Callable[[Any], float]

    def solve(self, rows: Ints, models: Any) -> int:
        return self._allowed(self.problem.solve(rows, models), models)

    def refit(self, rows: Ints, weights: Floats, model: Any, models: Any) -> int:
        return self._allowed(self.problem.refit(rows, weights, model, models), models)

    def measure(self, model: Any, first: int, errors: Floats) -> float:
        self.problem.measure(model, first, errors)
        return self.cost(model)

    def _allowed(self, count: int, models: Any) -> int:
        kept = [k for k in range(count) if self.cost(models[k]) < math.inf]
        models[: len(kept)] = models[kept]
        return min(count, len(kept))


def bind(model: Any, data: Sequence[ArrayLike], random: Random, mixed: int = MOST_ROWS) -> Task:
    """The first `mixed` rows of the task are a random sample."""
    if isinstance(model, BuiltIn):
        return _bind_built_in(model, data, random, mixed)
    if isinstance(model, type) and not hasattr(model, "from_estimate"):
        raise TypeError(f"model must be an instance: write {model.__name__}()")
    return _bind_plain(model, data, random)


def _bind_built_in(model: BuiltIn, data: Sequence[ArrayLike], random: Random, mixed: int) -> Task:
    table, widths = model.arrange(data)
    (size, length, solutions), width = model.sizes(widths), table.shape[1]
    split, raw = width if model.shared_unit else widths[0], widths[0] if model.raw_last else width
    columns, order, *measures = prepare(table, split, raw, mixed, random)
    frame, name = Frame(*measures), type(model).__name__
    _check_rows(name, len(order), size)
    if not 1e-75 < frame.unit.min() <= frame.unit.max() < 1e75:
        raise ValueError("the data's spread must be from 1e-75 to 1e75: rescale it")
    # Room for the Jacobians of a refit; only what is used is ever paged in.
    words = max(length + 2, 24) * (len(order) + 2) + 4 * length**2 + 256
    arena = Arena(np.empty(words), np.zeros(1, np.int64))
    unit, last = float(frame.unit[-1]), slice(width - widths[-1], None)
    magnitude = max(map(abs, frame.origin[last].tolist())) / unit + max(
        *frame.spread[last].tolist(), 1.0
    )
    return Task(
        name,
        compiled.Stepwise(model.problem(columns, arena)),
        columns,
        order,
        len(table),
        size,
        model.residual_dims(widths),
        width if model.shared_unit else widths[-1],
        unit,
        max(model.reach(frame, columns), 1e-9 * magnitude),
        1e-12 * magnitude,
        model.leverage,
        model.exact,
        _workspace(np.zeros((2 + 2 * solutions, length)), len(order)),
        lambda rows: compiled.Stepwise(model.problem(columns.take(rows, axis=1), arena)),
        partial(model.export, frame=frame),
        partial(model.distances, table=table),
    )


def _bind_plain(model: Any, data: Sequence[ArrayLike], random: Random) -> Task:
    name = getattr(model, "__name__", type(model).__name__)
    foreign = hasattr(model, "from_estimate")
    if foreign and len(data) == 1 and isinstance(data[0], tuple) and np.ndim(data[0][0]) == 2:
        data = data[0]  # (src, dst), as scikit-image takes them
    arrays = [floats("data", array) for array in data]
    shapes = [array.shape for array in arrays]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise ValueError(f"data must be arrays with the same number of rows, got shapes {shapes}")
    model = custom.ScikitImage(model, shapes[0][-1]) if foreign else model
    if missing := [key for key in ("sample_size", "fit", "residuals") if not hasattr(model, key)]:
        raise TypeError(f"model {model!r} lacks {' and '.join(missing)}")
    if model.sample_size < 1:
        raise ValueError(f"sample_size must be at least 1, got {model.sample_size}")
    table = np.concatenate([a.reshape(len(a), math.prod(a.shape[1:])) for a in arrays], axis=1)
    columns, order, *_, spread = prepare(table, 0, 0, MOST_ROWS, random)
    _check_rows(name, len(order), model.sample_size)
    clean = tuple(array.take(order, axis=0) for array in arrays)

    problem = custom.Plain(model, clean)

    def distances(params: Any) -> Floats:
        measured, residuals = problem.last
        if measured is not params or len(residuals) < len(order):
            residuals = model.residuals(params, *clean)
        found = np.full(len(table), np.nan)
        found[order] = residuals
        return np.abs(found, out=found)

    return Task(
        name,
        problem,
        columns,
        order,
        len(table),
        model.sample_size,
        1,
        len(columns),
        1.0,
        float(model.reach(*clean)) if hasattr(model, "reach") else 0.0,
        1e-12 * float(spread[-1] + np.abs(columns[-1, :9]).min()) + 1e-150,
        False,
        True,
        _workspace(np.empty((2 + 2 * _MOST_SOLUTIONS, 1), dtype=object), len(order)),
        lambda rows: custom.Plain(model, tuple(array[rows] for array in clean)),
        itemgetter(0),
        distances,
    )


def _check_rows(name: str, rows: int, size: int) -> None:
    if rows < size:
        raise ValueError(f"{name} needs at least {size} finite rows, got {rows}")
    if rows > MOST_ROWS:
        raise ValueError(f"there are {rows:,} rows, and the limit is {MOST_ROWS:,}")


def _workspace(models: Any, rows: int) -> Workspace:
    middle = 1 + len(models) // 2
    lists = np.empty(rows), np.empty(rows, np.int64), np.empty(rows)
    return Workspace(models[0], models[1], models[2:middle], models[middle:], *lists)

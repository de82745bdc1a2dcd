"""Models whose residual is linear in the data: lines, planes and regression."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, Ints, floats
from kalmansac._jit import entry, kernel, methods
from kalmansac.ransac.models.base import BuiltIn, Task
from kalmansac.ransac.search import Outcome, search

# Rows that span less than this share of their own scatter determine nothing.
_DEGENERATE = 1e-13


class _Hyperplane(BuiltIn):
    dims: int

    def arrange(self, *data: Floats) -> tuple[Floats, ...]:
        if len(data) != 1:
            raise TypeError(f"{self} takes one array of points, got {len(data)} arrays")
        points = data[0] if data[0].size else data[0].reshape(0, self.dims)
        if points.shape[1:] != (self.dims,):
            raise ValueError(f"points has shape {points.shape}, expected (rows, {self.dims})")
        return (points,)

    def bind(self, *data: Floats) -> Task:
        problem, origin = _centred(data[0], orthogonal=True)
        # The widest band through a box is its diagonal.
        side = np.ptp(problem.columns, axis=1).max() if len(data[0]) else 0.0

        def export(model: Floats) -> Floats:
            normal = model[:-1] * np.sign(model[np.abs(model[:-1]).argmax()])
            return np.append(normal, model[-1] * (normal @ model[:-1]) - normal @ origin) + 0.0

        return _task(problem, side / (2 * math.sqrt(2)), export)

    def residuals(self, params: Floats, *data: ArrayLike) -> Floats:
        (points,) = self.arrange(*(floats("points", array) for array in data))
        return np.abs(points @ params[:-1] + params[-1])


class Line(_Hyperplane):
    """A line through 2-D points. `params` is the unit normal, then the offset."""

    dims = 2


class Plane(_Hyperplane):
    """A plane through 3-D points. `params` is the unit normal, then the offset."""

    dims = 3


class Regression(BuiltIn):
    """Linear regression of `y` on `X`. `params` is the coefficients, then the intercept."""

    def arrange(self, *data: Floats) -> tuple[Floats, ...]:
        if len(data) != 2:
            raise TypeError(f"{self} takes two arrays, X and y, got {len(data)}")
        X, y = data
        if X.ndim not in (1, 2) or y.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(
                f"X and y have shapes {X.shape} and {y.shape}, expected (rows, inputs) and (rows,)"
            )
        return X if X.ndim == 2 else X[:, None], y.ravel()

    def bind(self, *data: Floats) -> Task:
        X, y = data
        problem, origin = _centred(np.column_stack([X, y]), orthogonal=False)

        def export(model: Floats) -> Floats:
            return np.append(model[:-2], model[-1] - model[:-1] @ origin)

        reach = np.ptp(y) / 2 if len(y) else 0.0
        return _task(problem, reach, export)

    def residuals(self, params: Floats, *data: ArrayLike) -> Floats:
        X, y = self.arrange(*(floats("data", array) for array in data))
        return np.abs(X @ params[:-1] + params[-1] - y)


@methods
class _Problem(NamedTuple):
    """A model is a weight for each column, then an offset; their sum is a row's residual."""

    columns: Floats
    orthogonal: bool  # distance to the hyperplane, or else along the last column

    def solve(self, rows: Ints, models: Floats) -> int:
        dims = len(self.columns)
        if len(rows) < dims:
            return 0
        mean, scatter = _moments(self.columns, rows)
        weights = models[0, :dims]
        solved = _normal(scatter, weights) if self.orthogonal else _regress(scatter, weights)
        models[0, dims] = 0.0
        for j in range(dims):
            models[0, dims] -= weights[j] * mean[j]
        return int(solved)

    def measure(self, model: Floats, errors: Floats) -> float:
        for i in range(len(errors)):
            errors[i] = model[-1]
        for j in range(len(self.columns)):
            weight, column = model[j], self.columns[j]
            for i in range(len(errors)):
                errors[i] += weight * column[i]
        for i in range(len(errors)):
            errors[i] *= errors[i]
        return 0.0


def _centred(table: Floats, orthogonal: bool) -> tuple[_Problem, Floats]:
    origin = np.median(table[:: 1 + len(table) // 64], axis=0) if len(table) else table.sum(0)
    return _Problem(np.ascontiguousarray((table - origin).T), orthogonal), origin


def _task(problem: _Problem, reach: float, export: Callable[[Floats], Floats]) -> Task:
    dims = len(problem.columns)
    return Task(problem, dims, np.zeros((1, dims + 1)), _search, _solve, reach, export)


@entry
def _search(problem: Any, sampler: Any, score: Any, stop: Any, work: Any, guesses: int) -> Outcome:
    return search(problem, sampler, score, stop, work, guesses)


@entry
def _solve(problem: _Problem, rows: Ints, models: Floats) -> int:
    return problem.solve(rows, models)


@kernel
def _moments(columns: Floats, rows: Ints) -> tuple[Floats, Floats]:
    dims = len(columns)
    mean, scatter = np.zeros(dims), np.empty((dims, dims))
    for j in range(dims):
        # Summed about the first row, so that equal values have exactly no scatter.
        first = columns[j, rows[0]]
        for i in rows:
            mean[j] += columns[j, i] - first
        mean[j] = first + mean[j] / len(rows)
        for k in range(j + 1):
            total = 0.0
            for i in rows:
                total += (columns[j, i] - mean[j]) * (columns[k, i] - mean[k])
            scatter[j, k] = scatter[k, j] = total
    return mean, scatter


@kernel
def _normal(scatter: Floats, normal: Floats) -> bool:
    """The direction of least scatter, by Jacobi rotations; false if there are several."""
    dims = len(scatter)
    axes = np.zeros((dims, dims))
    for j in range(dims):
        axes[j, j] = 1.0
    for _ in range(1 if dims == 2 else 6):
        for p in range(dims):
            for q in range(p):
                angle = math.atan(2 * scatter[p, q] / (scatter[p, p] - scatter[q, q])) / 2
                if abs(angle) > 1e-17:  # also false for the NaN of 0 / 0
                    _rotate(scatter, axes, p, q, angle)
    least, total = 0, 0.0
    for j in range(dims):
        total += scatter[j, j]
        least = j if scatter[j, j] < scatter[least, least] else least
    unique = True
    for j in range(dims):
        normal[j] = axes[least, j]
        unique &= j == least or scatter[j, j] > _DEGENERATE * total
    return unique


@kernel
def _rotate(scatter: Floats, axes: Floats, p: int, q: int, angle: float) -> None:
    c, s = math.cos(angle), math.sin(angle)
    for k in range(len(scatter)):
        axes[p, k], axes[q, k] = c * axes[p, k] + s * axes[q, k], c * axes[q, k] - s * axes[p, k]
        a, b = scatter[p, k], scatter[q, k]
        scatter[p, k], scatter[q, k] = c * a + s * b, c * b - s * a
    for k in range(len(scatter)):
        a, b = scatter[k, p], scatter[k, q]
        scatter[k, p], scatter[k, q] = c * a + s * b, c * b - s * a


@kernel
def _regress(scatter: Floats, weights: Floats) -> bool:
    """Least squares of the last column on the others; false if those are collinear."""
    inputs = len(scatter) - 1
    for j in range(inputs):
        weights[j] = scatter[j, j]
    for j in range(inputs):
        if not scatter[j, j] > _DEGENERATE * weights[j]:
            return False
        for k in range(inputs):
            factor = scatter[k, j] / scatter[j, j] if k != j else 0.0
            for column in range(j, inputs + 1):
                scatter[k, column] -= factor * scatter[j, column]
    for j in range(inputs):
        weights[j] = scatter[j, inputs] / scatter[j, j]
    weights[inputs] = -1.0
    return True

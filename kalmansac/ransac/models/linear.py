"""Models whose residual is linear in the data: lines, planes and regression."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from kalmansac._arena import Arena, rewind
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import entry, methods
from kalmansac.ransac.models.algebra import FLAT, diagonalise, moments, regress
from kalmansac.ransac.models.base import BuiltIn, Frame
from kalmansac.ransac.protocols import DEGENERATE


class _Hyperplane(BuiltIn):
    shared_unit = exact = True

    def problem(self, columns: Floats, arena: Arena) -> Flat:
        return Flat(columns, arena, True)

    def sizes(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        return widths[0], widths[0] + 1, 1

    def reach(self, frame: Frame, columns: Floats) -> float:
        return hyperplane_reach(frame.spread)

    def export(self, model: Floats, frame: Frame) -> Floats:
        return hyperplane_params(model, frame.origin, frame.unit[0])


@entry
def hyperplane_reach(spread: Floats) -> float:
    """For even or Gaussian noise alike. In 3-D the middle one, since any plane can hold a rod."""
    low, high = min(spread[0], spread[1]), max(spread[0], spread[1])
    return 1.2 * (high if len(spread) == 2 else max(low, min(high, spread[2])))


@entry
def hyperplane_params(model: Floats, origin: Floats, unit: float) -> Floats:
    """With the normal's largest component positive."""
    params, largest, offset = np.empty(len(model)), 0.0, model[-1] * unit
    for j in range(len(origin)):
        largest = model[j] if abs(model[j]) > abs(largest) else largest
        offset -= model[j] * origin[j]
    for j in range(len(model)):
        params[j] = math.copysign(1.0, largest) * (model[j] if j < len(origin) else offset) + 0.0
    return params


class Line(_Hyperplane):
    """A line through 2-D points. `params` is the unit normal, then the offset."""

    arrays = (("points", (2,)),)


class Plane(_Hyperplane):
    """A plane through 3-D points. `params` is the unit normal, then the offset."""

    arrays = (("points", (3,)),)


class Regression(BuiltIn):
    """Linear regression of `y` on `X`. `params` is the coefficients, then the intercept.

    An input that depends on earlier ones gets a coefficient of zero.
    """

    arrays: ClassVar[Any] = (("X", range(1, 101)), ("y", (1,)))
    exact = leverage = True

    def problem(self, columns: Floats, arena: Arena) -> Flat:
        return Flat(columns, arena, False)

    def sizes(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        return widths[0] + 1, widths[0] + 2, 1

    def reach(self, frame: Frame, columns: Floats) -> float:
        return float(np.ptp(columns[-1])) / 2  # all of it, since a flat model has only outliers

    def export(self, model: Floats, frame: Frame) -> Floats:
        weights = model[:-1] * frame.unit[-1] / frame.unit
        return np.append(weights[:-1], model[-1] * frame.unit[-1] - weights @ frame.origin)

    def vector(self, params: Floats) -> Floats:
        return np.concatenate([params[:-1], [-1.0], params[-1:]])


class Polynomial(Regression):
    """`y` as a polynomial in `x`. `params` has the highest power first, as for `np.polyval`."""

    arrays = (("x", (1,)), ("y", (1,)))

    def __init__(self, degree: int) -> None:
        if not isinstance(degree, int | np.integer) or not 1 <= degree <= 10:
            raise ValueError(f"degree must be an integer from 1 to 10, got {degree!r}")
        self.degree = int(degree)

    def problem(self, columns: Floats, arena: Arena) -> Flat:
        with np.errstate(over="ignore"):  # such a row is an outlier
            powers = columns[0] ** np.arange(self.degree, 0, -1)[:, None]
        return Flat(np.vstack([powers, columns[1:]]), arena, False)

    def sizes(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        return super().sizes((self.degree, 1))

    def export(self, model: Floats, frame: Frame) -> Floats:
        local = polynomial.Polynomial([model[-1], *model[-3::-1]]) * frame.unit[1] + frame.origin[1]
        raw = local(polynomial.Polynomial([-frame.origin[0], 1]) / frame.unit[0]).coef
        return np.pad(raw, (0, self.degree + 1 - len(raw)))[::-1].copy()

    def __repr__(self) -> str:
        return f"Polynomial({self.degree})"


@methods
class Flat(NamedTuple):
    """A model is a weight for each column, then an offset; their sum is a row's residual."""

    columns: Floats
    arena: Arena
    orthogonal: bool  # distance to the hyperplane, or else along the last column

    def solve(self, rows: Ints, models: Floats) -> int:
        return self.refit(rows, models[0, :0], models[0], models)

    def refit(self, rows: Ints, weights: Floats, model: Floats, models: Floats) -> int:
        dims, out = len(self.columns), models[0]
        if len(rows) < dims:
            return 0
        rewind(self.arena, 0)
        mean, scatter = moments(self.arena, self.columns, rows, weights)
        if self.orthogonal:
            axes, least, second = diagonalise(self.arena, scatter)
            total = 0.0
            for j in range(dims):
                out[j], total = axes[least, j], total + scatter[j, j]
            sound = scatter[second, second] > FLAT * total
        else:
            sound = regress(self.arena, scatter, dims - 1) > 0
            for j in range(dims):
                out[j] = scatter[j, dims - 1] if j < dims - 1 else -1.0
        out[dims] = 0.0
        for j in range(dims):
            out[dims] -= out[j] * mean[j]
        return 1 if sound else DEGENERATE

    def measure(self, model: Floats, first: int, errors: Floats) -> float:
        last = len(self.columns) - 1
        column, weight, offset = self.columns[0, first:], model[0], model[last + 1]
        for i in range(len(errors)):
            errors[i] = weight * column[i] + offset
        for j in range(1, last):
            column, weight = self.columns[j, first:], model[j]
            for i in range(len(errors)):
                errors[i] += weight * column[i]
        column, weight = self.columns[last, first:], model[last]
        for i in range(len(errors)):
            errors[i] = (errors[i] + weight * column[i]) ** 2
        return 0.0

"""Models whose residual is linear in the data: lines, planes and regression."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from kalmansac._arena import Arena, rewind, take
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._jit import entry, kernel, methods
from kalmansac.ransac.models.algebra import FLAT, diagonalise, moments, normalise, regress
from kalmansac.ransac.models.base import BuiltIn, Frame
from kalmansac.ransac.protocols import DEGENERATE

_NO_RANK = np.zeros(1, np.int64)
_MOST_SCANNED = 10_000  # rows, for those that complete a sample


class _Hyperplane(BuiltIn):
    shared_unit = exact = True

    def problem(self, columns: Floats, arena: Arena) -> Flat:
        return Flat(columns, arena, True, _NO_RANK)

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

    def spins(self, params: Floats, points: Floats, inliers: Mask, threshold: float) -> bool:
        """Whether the inliers lie so near a line that any plane through it would hold them."""
        for rows in slice(256), slice(None):  # a few usually settle it
            if len(own := points[rows][inliers[rows]]) > 3:
                own = own - own.mean(axis=0)
                own /= (size := np.abs(own).max() or 1.0)
                along = np.linalg.eigh(own.T @ own)[1][:, -1]
                if np.ptp(own @ np.cross(along, params[:3])) > 2 * threshold / size + 1e-6:
                    return False
        return len(own) > 3


class Regression(BuiltIn):
    """Linear regression of `y` on `X`. `params` is the coefficients, then the intercept.

    An input that depends on earlier ones gets a coefficient of zero.
    """

    arrays: ClassVar[Any] = (("X", range(1, 101)), ("y", (1,)))
    exact = leverage = True

    def problem(self, columns: Floats, arena: Arena) -> Flat:
        return Flat(columns, arena, False, np.array([len(columns) - 1]))

    def sizes(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        return widths[0] + 1, widths[0] + 2, 1

    def reach(self, frame: Frame, columns: Floats) -> float:
        return math.sqrt(3) * float(frame.spread[-1])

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
        return Flat(np.vstack([powers, columns[1:]]), arena, False, np.array([self.degree]))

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
    rank: Ints  # one element: of the inputs, as far as is known

    def solve(self, rows: Ints, models: Floats) -> int:
        found = self.refit(rows, models[0, :0], models[0], models)
        if found == DEGENERATE and not self.orthogonal and self.rank[0]:
            _complete(self, rows)
            found = self.refit(rows, models[0, :0], models[0], models)
        return found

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
            sound = regress(self.arena, scatter, dims - 1) >= max(self.rank[0], 1)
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


@kernel
def _complete(problem: Flat, sample: Ints) -> None:
    """Replace the rows that add no direction to the inputs, as few samples cover every dummy."""
    (inputs, rows), columns = (len(sample) - 1, problem.columns.shape[1]), problem.columns
    rewind(problem.arena, 0)
    basis, found, start = take(problem.arena, (inputs, inputs), np.float64), 0, sample[-1]
    for turn in range(inputs + min(rows, _MOST_SCANNED)):
        row, way = sample[turn + 1] if turn < inputs else (start + turn) % rows, basis[found]
        size = left = 0.0
        for j in range(inputs):
            way[j] = columns[j, row] - columns[j, sample[0]]
            size += way[j] ** 2
        for earlier in basis[:found]:
            along = 0.0
            for j in range(inputs):
                along += way[j] * earlier[j]
            for j in range(inputs):
                way[j] -= along * earlier[j]
        for j in range(inputs):
            left += way[j] ** 2
        if left > 1e-18 * size and normalise(way):
            sample[found + 1], found = row, found + 1
        if found == problem.rank[0]:
            return
    problem.rank[0] = found

"""The epipolar geometry of two views."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel, methods
from kalmansac._rotations import Vector, cross, dot
from kalmansac.ransac.models.algebra import (
    cubic_roots,
    gram,
    normalise,
    regress,
    three,
)
from kalmansac.ransac.models.base import Frame, Matching
from kalmansac.ransac.protocols import DEGENERATE

_SINGULAR = 1e-9  # a pivot, in a frame where points are about one apart


class Fundamental(Matching):
    """`params` is F, 3x3 of rank 2 and norm 1, with dst' F src = 0. Distances are Sampson's."""

    arrays = (("src", (2,)), ("dst", (2,)))
    shared_unit = True

    def problem(self, columns: Floats, arena: Arena) -> _Epipolar:
        return _Epipolar(columns, arena)

    def sizes(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        return 7, 9, 3

    def residual_dims(self, widths: tuple[int, ...]) -> int:
        return 1

    def reach(self, frame: Frame, columns: Floats) -> float:
        return 0.6 * float(np.sqrt(np.prod(np.sort(frame.spread)[1:3])))

    def export(self, model: Floats, frame: Frame) -> Floats:
        F = frame.into(slice(2, 4)).T @ model.reshape(3, 3) @ frame.into(slice(2))
        return F / np.linalg.norm(F)


@methods
class _Epipolar(NamedTuple):
    columns: Floats
    arena: Arena

    def solve(self, rows: Ints, models: Floats) -> int:
        """Seven matches leave a line of matrices, on which up to three have rank two."""
        rewind(self.arena, 0)
        design, null = take(self.arena, (7, 9), np.float64), take(self.arena, (2, 9), np.float64)
        for m in range(7):
            src, dst = _pair(self.columns, rows[m])
            for j in range(9):
                design[m, j] = dst[j // 3] * src[j % 3]
        if not _null_space(design, take(self.arena, (9,), np.int64), null):
            return DEGENERATE
        A, B = null[0], null[1]
        cubic, constant = _slope_of_determinant(A, A) / 3, _slope_of_determinant(B, B) / 3
        if abs(constant) > abs(cubic):
            A, B, cubic, constant = B, A, constant, cubic
        count, roots = cubic_roots(
            _slope_of_determinant(A, B) / cubic,
            _slope_of_determinant(B, A) / cubic,
            constant / cubic,
        )
        found = 0
        for root in range(count):
            for j in range(9):
                models[found, j] = roots[root] * A[j] + B[j]
            found += _oriented(self.columns, rows, models[found]) and normalise(models[found])
        return found

    def refit(self, rows: Ints, weights: Floats, model: Floats, models: Floats) -> int:
        """One Gauss-Newton step on the Sampson distances, along the matrices of rank two."""
        count, out = len(rows), models[0]
        rewind(self.arena, 0)
        lines = zeros(self.arena, (10, count + 2), np.float64)
        for m in range(count):
            src, dst = _pair(self.columns, rows[m])
            forward, backward, value, slope = _lines(model, src, dst)
            gain = (math.sqrt(weights[m]) if len(weights) else 1.0) / math.sqrt(slope)
            lines[9, m], ratio = -gain * value, value / slope
            for j in range(3):
                for k in range(3):
                    bend = forward[j] * src[k] + dst[j] * backward[k]
                    lines[3 * j + k, m] = gain * (dst[j] * src[k] - ratio * bend)
        for j in range(9):  # the step keeps its scale, and its determinant
            lines[j, count] = model[j] * math.sqrt(count)
            lines[j, count + 1] = _cofactor(model, j) * 1e4 * math.sqrt(count)
        (normal,) = gram(self.arena, lines)
        regress(self.arena, normal, 9)
        for j in range(9):
            out[j] = model[j] + normal[j, 9]
        cofactors = normal[0, :9]
        for _ in range(5):  # Newton's method on the determinant
            length = 1e-300
            for j in range(9):
                cofactors[j] = _cofactor(out, j)
                length += cofactors[j] ** 2
            excess = dot(three(out, 0), three(cofactors, 0)) / length
            for j in range(9):
                out[j] -= excess * cofactors[j]
        return int(count >= 7 and normalise(out) and abs(_slope_of_determinant(out, out)) < 1e-12)

    def measure(self, model: Floats, first: int, errors: Floats) -> float:
        x, y = self.columns[0, first:], self.columns[1, first:]
        u, v = self.columns[2, first:], self.columns[3, first:]
        (a, b, c), (d, e, f), (g, h, k) = three(model, 0), three(model, 3), three(model, 6)
        for i in range(len(errors)):
            across, down = a * x[i] + b * y[i] + c, d * x[i] + e * y[i] + f
            left, up = a * u[i] + d * v[i] + g, b * u[i] + e * v[i] + h
            value = across * u[i] + down * v[i] + g * x[i] + h * y[i] + k
            errors[i] = value * value / (across * across + down * down + left * left + up * up)
        return 0.0


@kernel
def _pair(columns: Floats, i: int) -> tuple[Vector, Vector]:
    return (columns[0, i], columns[1, i], 1.0), (columns[2, i], columns[3, i], 1.0)


@kernel
def _lines(F: Floats, src: Vector, dst: Vector) -> tuple[Vector, Vector, float, float]:
    """The normals of both epipolar lines; dst' F src; and the square of its gradient."""
    forward = (dot(three(F, 0), src), dot(three(F, 3), src), 0.0)
    backward = (dot((F[0], F[3], F[6]), dst), dot((F[1], F[4], F[7]), dst), 0.0)
    value = dot(forward, dst) + dot(three(F, 6), src)
    return forward, backward, value, dot(forward, forward) + dot(backward, backward)


@kernel
def _cofactor(F: Floats, j: int) -> float:
    return cross(three(F, (j // 3 + 1) % 3 * 3), three(F, (j // 3 + 2) % 3 * 3))[j % 3]


@kernel
def _slope_of_determinant(F: Floats, along: Floats) -> float:
    a, b, c = three(F, 0), three(F, 3), three(F, 6)
    first, second = dot(cross(b, c), three(along, 0)), dot(cross(c, a), three(along, 3))
    return first + second + dot(cross(a, b), three(along, 6))


@kernel
def _oriented(columns: Floats, rows: Ints, F: Floats) -> bool:
    """Whether the points can all be in front of both cameras."""
    epipole = cross((F[0], F[3], F[6]), (F[1], F[4], F[7]))
    other = cross((F[0] + F[1], F[3] + F[4], F[6] + F[7]), (F[2], F[5], F[8]))
    epipole = epipole if dot(epipole, epipole) > dot(other, other) else other
    ahead = 0
    for i in rows:
        src, dst = _pair(columns, i)
        line = (dot(three(F, 0), src), dot(three(F, 3), src), dot(three(F, 6), src))
        ahead += dot(cross(epipole, dst), line) > 0.0
    return ahead == 0 or ahead == len(rows)


@kernel
def _null_space(design: Floats, pivots: Ints, null: Floats) -> bool:
    """By elimination, with each row's largest entry as its pivot; false if the rank is short."""
    used = 0
    for m in range(7):
        pivot, largest = 0, 0.0
        for j in range(9):
            if abs(design[m, j]) > largest:
                pivot, largest = j, abs(design[m, j])
        if not largest > _SINGULAR:
            return False
        pivots[m], used, inverse = pivot, used | 1 << pivot, 1 / design[m, pivot]
        for j in range(9):
            design[m, j] *= inverse
        for k in range(7):
            factor = design[k, pivot] if k != m else 0.0
            for j in range(9):
                design[k, j] -= factor * design[m, j]
    found = 0
    for free in range(9):
        if found < 2 and not used >> free & 1:
            for j in range(9):
                null[found, j] = j == free
            for m in range(7):
                null[found, pivots[m]] = -design[m, free]
            found += 1
    return True

"""Small dense algebra as loops, which compile and run far faster than NumPy's at this size."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arena import Arena, take, zeros
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel
from kalmansac._rotations import Vector, dot

#: Rows that span less than this share of their own scatter determine nothing.
FLAT = 1e-13


@kernel
def mix(a: Vector, p: float, b: Vector, q: float) -> Vector:
    return p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]


@kernel
def unit(a: Vector) -> Vector:
    return mix(a, 1 / math.sqrt(dot(a, a)), a, 0.0)


@kernel
def three(values: Floats, first: int) -> Vector:
    return values[first], values[first + 1], values[first + 2]


@kernel
def normalise(values: Floats) -> bool:
    """To length one; false if that cannot be."""
    length = 0.0
    for value in values:
        length += value * value
    inverse = 1 / math.sqrt(length)
    for j in range(len(values)):
        values[j] *= inverse
    return 0.0 < length < math.inf


@kernel
def moments(arena: Arena, columns: Floats, rows: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and scatter of these rows."""
    dims, count = len(columns), len(rows)
    mean, scatter = take(arena, (dims,), np.float64), take(arena, (dims, dims), np.float64)
    centred, shares = take(arena, (dims, count), np.float64), weights
    if not len(weights):
        shares = take(arena, (count,), np.float64)
        for m in range(count):
            shares[m] = 1.0
    total = 0.0
    for m in range(count):
        total += shares[m]
    for j in range(dims):
        # Summed about the first row, so that equal values have exactly no scatter.
        column, own, offset = columns[j], centred[j], 0.0
        first = column[rows[0]]
        for m in range(count):
            own[m] = column[np.uint64(rows[m])] - first
        for m in range(count):
            offset += shares[m] * own[m]
        offset /= total
        mean[j] = first + offset
        for m in range(count):
            own[m] -= offset
        for k in range(j + 1):
            other, product = centred[k], 0.0
            for m in range(count):
                product += shares[m] * own[m] * other[m]
            scatter[j, k] = scatter[k, j] = product
    return mean, scatter


@kernel
def gram(arena: Arena, lines: Floats) -> tuple[Floats]:
    """lines lines', in a tuple because uncounted code can return an array no other way."""
    products = take(arena, (len(lines), len(lines)), np.float64)
    for j in range(len(lines)):
        for k in range(j + 1):
            first, second, total = lines[j], lines[k], 0.0
            for m in range(len(first)):
                total += first[m] * second[m]
            products[j, k] = products[k, j] = total
    return (products,)


@kernel
def regress(arena: Arena, scatter: Floats, inputs: int) -> int:
    """Least squares of the later columns on the first `inputs`, in place; returns their rank.

    The coefficients are left in scatter[:inputs, inputs:]. A dependent input gets zeros.
    """
    sizes, rank = take(arena, (inputs,), np.float64), 0
    for j in range(inputs):
        sizes[j] = scatter[j, j]
    for j in range(inputs):
        independent = scatter[j, j] > FLAT * sizes[j]
        inverse, rank = 1 / scatter[j, j] if independent else 0.0, rank + independent
        for column in range(j, len(scatter)):
            scatter[j, column] *= inverse
        for k in range(inputs):
            factor = scatter[k, j] if k != j else 0.0
            for column in range(j, len(scatter)):
                scatter[k, column] -= factor * scatter[j, column]
    return rank


@kernel
def diagonalise(arena: Arena, matrix: Floats) -> tuple[Floats, int, int]:
    """By Jacobi rotations, in place: eigenvectors as rows, and where the two least values are."""
    dims = len(matrix)
    axes = zeros(arena, (dims, dims), np.float64)
    for j in range(dims):
        axes[j, j] = 1.0
    for _ in range(1 if dims == 2 else 8):
        for p in range(dims):
            for q in range(p):
                if abs(matrix[p, q]) > 1e-17 * (abs(matrix[p, p]) + abs(matrix[q, q])):
                    _rotate(matrix, axes, p, q)
    least, second = 0, 1
    for j in range(1, dims):
        if matrix[j, j] < matrix[least, least]:
            least, second = j, least
        elif matrix[j, j] < matrix[second, second]:
            second = j
    return axes, least, second


@kernel
def _rotate(matrix: Floats, axes: Floats, p: int, q: int) -> None:
    cotangent = (matrix[p, p] - matrix[q, q]) / (2 * matrix[p, q])  # of twice the angle
    tangent = math.copysign(1.0, cotangent) / (abs(cotangent) + math.sqrt(1 + cotangent**2))
    c = 1 / math.sqrt(1 + tangent**2)
    s = c * tangent
    for k in range(len(matrix)):
        axes[p, k], axes[q, k] = c * axes[p, k] + s * axes[q, k], c * axes[q, k] - s * axes[p, k]
        a, b = matrix[p, k], matrix[q, k]
        matrix[p, k], matrix[q, k] = c * a + s * b, c * b - s * a
    for k in range(len(matrix)):
        a, b = matrix[k, p], matrix[k, q]
        matrix[k, p], matrix[k, q] = c * a + s * b, c * b - s * a


@kernel
def rotation(w: float, v: Vector) -> tuple[Vector, Vector, Vector]:
    """The rows of the matrix of the quaternion (w, v), which may have any length."""
    (x, y, z), s = v, 2 / (w * w + dot(v, v))
    return (
        (1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)),
        (s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)),
        (s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)),
    )


@kernel
def cubic_roots(a: float, b: float, c: float) -> tuple[int, Vector]:
    """How many real roots x^3 + a x^2 + b x + c has, and those in rising order."""
    q, r = (a * a - 3 * b) / 9, (2 * a**3 - 9 * a * b + 27 * c) / 54
    if r * r < q**3:
        angle, size = math.acos(r / math.sqrt(q**3)) / 3, -2 * math.sqrt(q)
        along, across = size * math.cos(angle), size * math.sin(angle) * math.sqrt(0.75)
        return 3, (along - a / 3, across - along / 2 - a / 3, -across - along / 2 - a / 3)
    big = -math.copysign((abs(r) + math.sqrt(r * r - q**3)) ** (1 / 3), r)
    return 1, (big + (q / big if big else 0.0) - a / 3, 0.0, 0.0)

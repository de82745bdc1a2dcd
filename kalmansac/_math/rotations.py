"""Rotations in space as tuples of rows, which compiled code keeps in registers.

Roll, pitch and heading stand for Rz(heading) Ry(pitch) Rx(roll), from the body to the world.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._compile.jit import entry, kernel

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]
# The cosine of the steepest pitch. There, roll and heading are one, and their slopes infinite.
_UPRIGHT = 1e-8


@kernel
def vector(values: Any, first: int) -> Vector:
    return values[first], values[first + 1], values[first + 2]


@kernel
def matrix(values: Any) -> Matrix:
    return vector(values[0], 0), vector(values[1], 0), vector(values[2], 0)


@kernel
def store(values: Matrix, out: Any) -> None:
    for i in range(3):
        out[i, 0], out[i, 1], out[i, 2] = values[i]


@kernel
def plus(a: Vector, b: Vector, factor: float) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@kernel
def times(a: Vector, factor: float) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def apply(A: Matrix, v: Vector) -> Vector:
    return dot(A[0], v), dot(A[1], v), dot(A[2], v)


@kernel
def transpose(A: Matrix) -> Matrix:
    a, b, c = A
    return (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])


@kernel
def product(A: Matrix, B: Matrix) -> Matrix:
    columns = transpose(B)
    return apply(columns, A[0]), apply(columns, A[1]), apply(columns, A[2])


@kernel
def exponential(v: Vector) -> Matrix:
    """The turn about `v` by its length, by Rodrigues's formula."""
    (x, y, z), square = v, dot(v, v)
    s, c = 1 - square / 6 + square**2 / 120, 0.5 - square / 24 + square**2 / 720
    if square > 1e-4:
        s, c = math.sin(square**0.5) / square**0.5, (1 - math.cos(square**0.5)) / square
    return _quadratic(x, y, z, s, c)


@kernel
def left_jacobian(v: Vector) -> Matrix:
    """The J with exp(v + δ) ≈ exp(J δ) exp(v) (Barfoot, 2017, 7.1.3)."""
    (x, y, z), square = v, dot(v, v)
    s, c = 0.5 - square / 24, 1 / 6 - square / 120
    if square > 1e-4:
        angle = math.sqrt(square)
        s, c = (1 - math.cos(angle)) / square, (angle - math.sin(angle)) / (angle * square)
    return _quadratic(x, y, z, s, c)


@kernel
def _quadratic(x: float, y: float, z: float, s: float, c: float) -> Matrix:
    """I + s K + c K², where K is the matrix of the cross product with (x, y, z)."""
    return (
        (1 - c * (y * y + z * z), c * x * y - s * z, c * x * z + s * y),
        (c * x * y + s * z, 1 - c * (x * x + z * z), c * y * z - s * x),
        (c * x * z - s * y, c * y * z + s * x, 1 - c * (x * x + y * y)),
    )


@kernel
def from_angles(angles: Vector) -> Matrix:
    cr, cp, ch = math.cos(angles[0]), math.cos(angles[1]), math.cos(angles[2])
    sr, sp, sh = math.sin(angles[0]), math.sin(angles[1]), math.sin(angles[2])
    return (
        (ch * cp, ch * sp * sr - sh * cr, ch * sp * cr + sh * sr),
        (sh * cp, sh * sp * sr + ch * cr, sh * sp * cr - ch * sr),
        (-sp, cp * sr, cp * cr),
    )


@kernel
def to_angles(R: Matrix) -> Vector:
    """The roll makes up for whatever heading rounding gives a body that points straight up."""
    heading = math.atan2(R[1][0], R[0][0])
    c, s = math.cos(heading), math.sin(heading)
    roll = math.atan2(s * R[0][2] - c * R[1][2], c * R[1][1] - s * R[0][1])
    return roll, math.atan2(-R[2][0], max(math.hypot(R[0][0], R[1][0]), _UPRIGHT)), heading


def from_quaternion(x: float, y: float, z: float, w: float) -> Matrix:
    """It need not have a length of one."""
    sine = math.hypot(x, y, z)
    return exponential(times((x, y, z), 2 * math.atan2(sine, w) / sine if sine else 0.0))


def to_quaternion(angles: Vector) -> tuple[float, float, float, float]:
    """As x, y, z and w."""
    (cr, cp, ch), (sr, sp, sh) = ([f(a / 2) for a in angles] for f in (math.cos, math.sin))
    x, y = sr * cp * ch - cr * sp * sh, cr * sp * ch + sr * cp * sh
    return x, y, cr * cp * sh - sr * sp * ch, cr * cp * ch + sr * sp * sh


@kernel
def axes(angles: Vector) -> Matrix:
    """The world's axis about which each angle turns."""
    cp, ch, sh = math.cos(angles[1]), math.cos(angles[2]), math.sin(angles[2])
    return (ch * cp, sh * cp, -math.sin(angles[1])), (-sh, ch, 0.0), (0.0, 0.0, 1.0)


@kernel
def rates(angles: Vector) -> Matrix:
    """The matrix that takes a small turn about the world's axes to the change in the angles."""
    cp, sp = math.cos(angles[1]), math.sin(angles[1])
    ch, sh = math.cos(angles[2]), math.sin(angles[2])
    return (ch / cp, sh / cp, 0.0), (-sh, ch, 0.0), (ch * sp / cp, sh * sp / cp, 1.0)


def turned(angles: Floats, vectors: Any, inverse: bool = False) -> tuple[Floats, Floats]:
    """For each row of angles, a body's vector in the world, or the `inverse`; and its Jacobian."""
    values, slopes = np.empty((len(angles), 3)), np.empty((len(angles), 3, 3))
    _turn(angles.copy(), np.array(vectors, float, order="C", ndmin=2), inverse, values, slopes)
    return values, slopes


@entry
def _turn(angles: Floats, vectors: Floats, inverse: bool, values: Floats, slopes: Floats) -> None:
    for k in range(len(angles)):
        own, given = vector(angles[k], 0), vector(vectors[min(k, len(vectors) - 1)], 0)
        R, ways = transpose(from_angles(own)) if inverse else from_angles(own), axes(own)
        value = values[k, 0], values[k, 1], values[k, 2] = apply(R, given)
        for j in range(3):
            slope = apply(R, cross(given, ways[j])) if inverse else cross(ways[j], value)
            slopes[k, 0, j], slopes[k, 1, j], slopes[k, 2, j] = slope


def rechart(charts: Floats, angles: Floats) -> tuple[Floats, Floats]:
    """For each row of angles, those of R(angles) C, and their Jacobian.

    There is one chart C for each row, or one for all.
    """
    turned, jacobians = np.array(angles, float, order="C"), np.empty((len(angles), 3, 3))
    _rechart(np.array(charts, float, order="C", ndmin=3), turned, jacobians)
    return turned, jacobians


@entry
def _rechart(charts: Floats, angles: Floats, jacobians: Floats) -> None:
    for k in range(len(angles)):
        after, jacobian = recharted(matrix(charts[min(k, len(charts) - 1)]), vector(angles[k], 0))
        angles[k, 0], angles[k, 1], angles[k, 2] = after
        store(jacobian, jacobians[k])


@kernel
def recharted(chart: Matrix, angles: Vector) -> tuple[Vector, Matrix]:
    after = to_angles(product(from_angles(angles), chart))
    return after, product(rates(after), transpose(axes(angles)))

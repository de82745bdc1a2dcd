"""Gaussian beliefs in square-root form, which keeps every covariance positive."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, take
from kalmansac._arrays import Floats
from kalmansac._jit import kernel


class Belief(NamedTuple):
    mean: Floats
    root: Floats  # lower triangular, with P = root root'


@kernel
def clone(arena: Arena, source: Belief) -> Belief:
    n = len(source.mean)
    copy = Belief(take(arena, (n,), np.float64), take(arena, (n, n), np.float64))
    for i in range(n):
        copy.mean[i] = source.mean[i]
        for j in range(n):
            copy.root[i, j] = source.root[i, j]
    return copy


@kernel
def absorb(root: Floats, column: Floats) -> None:
    """P += column column', by Givens rotations. `column` is overwritten."""
    for j in range(len(column)):
        if column[j] ** 2 != 0.0:
            length = math.sqrt(root[j, j] ** 2 + column[j] ** 2)
            c, s = root[j, j] / length, column[j] / length
            root[j, j] = length
            for i in range(j + 1, len(column)):
                root[i, j], column[i] = (
                    c * root[i, j] + s * column[i],
                    c * column[i] - s * root[i, j],
                )


@kernel
def widen(arena: Arena, root: Floats, other: Floats, factor: float) -> None:
    """P += factor^2 other other'."""
    column = take(arena, (len(root),), np.float64)
    for j in range(other.shape[1]):
        for i in range(len(root)):
            column[i] = factor * other[i, j]
        absorb(root, column)


@kernel
def propagate(arena: Arena, root: Floats, F: Floats, noise: Floats, out: Floats) -> None:
    """out out' = F P F' + noise noise'."""
    n = len(root)
    column = take(arena, (n,), np.float64)
    for i in range(n):
        for j in range(n):
            out[i, j] = 0.0
    widen(arena, out, noise, 1.0)
    for j in range(n):
        for i in range(n):
            total = 0.0
            for k in range(j, n):
                total += F[i, k] * root[k, j]
            column[i] = total
        absorb(out, column)


@kernel
def blend(arena: Arena, target: Belief, other: Belief, share: float) -> None:
    """Make `target` the Gaussian with the moments of a mixture in which `other` has `share`."""
    n = len(target.mean)
    offset = take(arena, (n,), np.float64)
    for i in range(n):
        offset[i] = (other.mean[i] - target.mean[i]) * math.sqrt(share * (1 - share))
        target.mean[i] += (other.mean[i] - target.mean[i]) * share
        for j in range(i + 1):
            target.root[i, j] *= math.sqrt(1 - share)
    widen(arena, target.root, other.root, math.sqrt(share))
    absorb(target.root, offset)


@kernel
def distance(belief: Belief, point: Floats, scratch: Floats) -> float:
    """The squared Mahalanobis distance of `point`."""
    total = 0.0
    for i in range(len(point)):
        offset = point[i] - belief.mean[i]
        for j in range(i):
            offset -= belief.root[i, j] * scratch[j]
        # A state that is known exactly differs by rounding alone.
        scratch[i] = offset / belief.root[i, i] if belief.root[i, i] > 0.0 else 0.0
        total += scratch[i] ** 2
    return total


@kernel
def apart(arena: Arena, first: Belief, second: Belief) -> float:
    """The squared distance between two beliefs, given the doubt in both."""
    both = clone(arena, first)
    widen(arena, both.root, second.root, 1.0)
    return distance(both, second.mean, take(arena, both.mean.shape, np.float64))


@kernel
def mismatch(first: Floats, second: Floats) -> float:
    """How much two roots differ in width: 0 when equal, about 2 for each doubled deviation."""
    total = 0.0
    for j in range(len(first)):
        if first[j, j] > 0.0 and second[j, j] > 0.0:
            total += (first[j, j] / second[j, j] - second[j, j] / first[j, j]) ** 2
    return total


@kernel
def square(root: Floats, P: Floats) -> None:
    n = len(root)
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(j + 1):
                total += root[i, k] * root[j, k]
            P[i, j] = P[j, i] = total
        P[i, i] *= 1 + 1e-15 * n  # outweighs the rounding that could make P indefinite


@kernel
def log_add(first: float, second: float) -> float:
    high = max(first, second)
    gap = min(first, second) - high
    return high + math.log1p(math.exp(gap)) if gap > -30.0 else high

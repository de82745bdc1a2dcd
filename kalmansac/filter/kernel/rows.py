"""A reading's rows, and the linear algebra that compares them with a belief and sums them up.

Rows run along the last axis of every array, so that loops over them vectorise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints
from kalmansac._jit import kernel
from kalmansac.filter.kernel.gaussian import Belief

# Beyond this many deviations a value is just "far", and its square must not overflow.
FAR = 1e100
# A component with a larger deviation says nothing.
_UNOBSERVED = 1e150
_ROUNDING = 1e-27  # in a sum of squares


class Batch(NamedTuple):
    """Rows whitened by their stated noise. A missing component is all zeros.

    A nonlinear sensor gives a view for each hypothesis; a linear one has a single view.
    """

    target: Floats  # (views, components, rows)
    jacobian: Floats  # (views, states, components, rows), up to the last state observed
    dims: Ints  # usable components in each row; a row with none is skipped
    usable: int  # rows
    log_std: float


class Projection(NamedTuple):
    """Rows as errors about a belief x = mean + root d, in units of their noise."""

    residual: Floats  # (components, rows), at d = 0
    slope: Floats  # (states, components, rows), with respect to d
    variance: Floats  # (components, rows), of the belief along each component


@kernel
def whiten(arena: Arena, z: Floats, H: Floats, std: Floats) -> Batch:
    """From z (views, rows, d), H (views, rows or 1, d, n) and std (rows or 1, d)."""
    views, rows, components = z.shape
    states = _last_observed(H)
    target = take(arena, (views, components, rows), np.float64)
    jacobian = take(arena, (views, states, components, rows), np.float64)
    dims, gains = zeros(arena, (rows,), np.int64), take(arena, (rows,), np.float64)
    usable, log_std = 0, 0.0
    for a in range(components):
        log_std += _invert(z, std, a, gains)
        for i in range(rows):
            dims[i] += gains[i] > 0.0
        for v in range(views):
            for i in range(rows):
                # A hypothesis that cannot predict the row has to reject it.
                value = z[v, i, a] * gains[i] if math.isfinite(z[v, i, a]) else FAR
                target[v, a, i] = min(max(value, -FAR), FAR) if gains[i] > 0.0 else 0.0
            for j in range(states):
                for i in range(rows):
                    slope = H[v, i if H.shape[1] > 1 else 0, a, j] * gains[i]
                    sound = (gains[i] > 0.0) & math.isfinite(z[v, i, a])
                    jacobian[v, j, a, i] = slope if sound else 0.0
    for i in range(rows):
        usable += int(dims[i] > 0)
    return Batch(target, jacobian, dims, usable, log_std)


@kernel
def _invert(z: Floats, std: Floats, a: int, gains: Floats) -> float:
    """Write 1 / std for component `a` of each row, or 0 if it is missing; sum the log std."""
    total, last, log, gain = 0.0, 1.0, 0.0, 1.0
    for i in range(len(gains)):
        deviation = std[min(i, len(std) - 1), a]
        gains[i] = 0.0
        if math.isfinite(z[0, i, a]) and deviation < _UNOBSERVED:
            if deviation != last:
                last, log, gain = deviation, math.log(deviation), 1 / deviation
            total, gains[i] = total + log, gain
    return total


@kernel
def _last_observed(H: Floats) -> int:
    """Roots are triangular, so later states drop out of the algebra."""
    last = 0
    for v in range(H.shape[0]):
        for i in range(H.shape[1]):
            for a in range(H.shape[2]):
                for j in range(last, H.shape[3]):
                    if H[v, i, a, j] != 0.0:
                        last = j + 1
    return last


@kernel
def view_of(batch: Batch, p: int) -> int:
    """Parent `p`'s view of the rows. One that has none of its own borrows the leader's."""
    return p if p < len(batch.target) else 0


@kernel
def project(arena: Arena, batch: Batch, view: int, gain: float, belief: Belief) -> Projection:
    """`gain` is the stated deviation over the one believed."""
    _, states, components, rows = batch.jacobian.shape
    residual = take(arena, (components, rows), np.float64)
    slope = zeros(arena, (states, components, rows), np.float64)
    variance = zeros(arena, (components, rows), np.float64)
    for a in range(components):
        for i in range(rows):
            residual[a, i] = batch.target[view, a, i]
        for j in range(states):
            mean = belief.mean[j]
            for i in range(rows):
                residual[a, i] -= batch.jacobian[view, j, a, i] * mean
            for k in range(j, states):
                root = belief.root[k, j] * gain
                for i in range(rows if root != 0.0 else 0):
                    slope[j, a, i] += batch.jacobian[view, k, a, i] * root
            for i in range(rows):
                variance[a, i] += slope[j, a, i] ** 2
        for i in range(rows):
            residual[a, i] *= gain
    return Projection(residual, slope, variance)


@kernel
def normalised_innovation(seen: Projection, i: int) -> float:
    """About the squared Mahalanobis distance of row `i`: its components are taken one by one."""
    total = 0.0
    for a in range(len(seen.residual)):
        total += seen.residual[a, i] ** 2 / (1 + seen.variance[a, i])
    return total


@kernel
def compress(
    arena: Arena, batch: Batch, view: int, shares: Floats, lines: Floats
) -> tuple[int, float]:
    """Write the fewest lines that say of the state what the rows do, each weighted by its share.

    Returns their number, and the rows' squared scatter that no state explains. This is a QR
    factorisation by Householder reflections; the lines are as `condition` takes them.
    """
    _, states, components, _ = batch.jacobian.shape
    used, rows, count = arena.used[0], take(arena, shares.shape, np.uint64), 0
    for i in range(len(shares)):
        rows[count] = i
        count += int(shares[i] > 0.0)
    work, rank = take(arena, (states + 1, components * count), np.float64), 0
    for m in range(count):
        i = rows[m]
        weight = 1.0 if shares[i] == 1.0 else math.sqrt(shares[i])
        for a in range(components):
            for j in range(states):
                work[j, a * count + m] = weight * batch.jacobian[view, j, a, i]
            work[states, a * count + m] = weight * batch.target[view, a, i]
    for j in range(states):
        length = math.sqrt(_dot(work, j, j, rank))
        if length**2 <= _ROUNDING * _dot(work, j, j, 0):  # it depends on earlier columns
            continue
        length = math.copysign(length, work[j, rank])
        work[j, rank] += length
        for k in range(j + 1, states + 1):
            along = _dot(work, j, k, rank) / (length * work[j, rank])
            for line in range(np.uint64(rank), np.uint64(work.shape[1])):
                work[k, line] -= along * work[j, line]
        for k in range(states + 1):
            lines[rank, k] = 0.0 if k < j else -length if k == j else work[k, rank]
        rank += 1
    scatter = _dot(work, states, states, rank)
    rewind(arena, used)
    return rank, scatter


@kernel
def _dot(work: Floats, first: int, second: int, start: int) -> float:
    total = 0.0
    for line in range(np.uint64(start), np.uint64(work.shape[1])):
        total += work[first, line] * work[second, line]
    return total

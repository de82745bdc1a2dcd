"""A step's rows, and the linear algebra that compares them with a belief and fuses them.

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
_FAR = 1e100
# A component with a larger deviation says nothing.
_UNOBSERVED = 1e150


class Batch(NamedTuple):
    """Rows whitened by their stated noise. A missing component is all zeros.

    A nonlinear sensor gives a view for each hypothesis; linear ones share a single view.
    """

    target: Floats  # (views, components, rows)
    jacobian: Floats  # (views, states, components, rows), up to the last state observed
    dims: Ints  # usable components in each row; a row with none is skipped
    sensor: Ints
    favour: Floats  # log odds that a row is an inlier, beyond its sensor's
    usable: Ints  # rows of each sensor
    widest: Ints  # the most components in a row of each sensor
    span: Ints  # how many states each sensor's rows observe
    log_std: float


class Projection(NamedTuple):
    """Rows as seen from a belief x = mean + root d, in units of their noise."""

    residual: Floats  # (components, rows), at d = 0
    slope: Floats  # (states, components, rows), with respect to d
    variance: Floats  # (components, rows), of the belief along each component


@kernel
def whiten(
    arena: Arena, z: Floats, H: Floats, std: Floats, favour: Floats, sensor: Ints, sensors: int
) -> Batch:
    """From z (views, rows, d), H (views, rows, d, n), std (rows, d), favour and sensor (rows,).

    In all but z, a single row stands for every row.
    """
    views, rows, components = z.shape
    states = _last_observed(H)
    target = take(arena, (views, components, rows), np.float64)
    jacobian = take(arena, (views, states, components, rows), np.float64)
    dims, owner = zeros(arena, (rows,), np.int64), take(arena, (rows,), np.int64)
    count, span = zeros(arena, (sensors,), np.int64), zeros(arena, (sensors,), np.int64)
    widest, odds = zeros(arena, (sensors,), np.int64), take(arena, (rows,), np.float64)
    gains, log_std = take(arena, (rows,), np.float64), 0.0
    for a in range(components):
        log_std += _invert(z, std, a, gains)
        for i in range(rows):
            dims[i] += gains[i] > 0.0
        for v in range(views):
            for i in range(rows):
                # A hypothesis that cannot predict the row has to reject it.
                value = z[v, i, a] * gains[i] if math.isfinite(z[v, i, a]) else _FAR
                target[v, a, i] = min(max(value, -_FAR), _FAR) if gains[i] > 0.0 else 0.0
            for j in range(states):
                for i in range(rows):
                    slope = H[v, i if H.shape[1] > 1 else 0, a, j] * gains[i]
                    sound = (gains[i] > 0.0) & math.isfinite(z[v, i, a])
                    jacobian[v, j, a, i] = slope if sound else 0.0
    for i in range(rows):
        owner[i], odds[i] = sensor[min(i, len(sensor) - 1)], favour[min(i, len(favour) - 1)]
    for s in range(sensors):
        usable = most = 0
        for i in range(rows):
            own = dims[i] if owner[i] == s else 0
            usable, most = usable + (own > 0), max(most, own)
        count[s], widest[s] = usable, most
        for j in range(states if usable else 0):
            span[s] += _observes(jacobian, owner, s, j)
    return Batch(target, jacobian, dims, owner, odds, count, widest, span, log_std)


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
def _observes(jacobian: Floats, owner: Ints, s: int, j: int) -> bool:
    for i in range(len(owner)):
        for v in range(len(jacobian) if owner[i] == s else 0):
            for a in range(jacobian.shape[2]):
                if jacobian[v, j, a, i] != 0.0:
                    return True
    return False


@kernel
def fixes_state(batch: Batch, s: int) -> bool:
    """Whether one row of sensor `s` fixes all that it observes: a position does, a range not."""
    return batch.widest[s] >= batch.span[s]


@kernel
def many_short_rows(batch: Batch, s: int) -> bool:
    """Whether no row of sensor `s` fixes what it observes, but it has rows to spare for that."""
    return not fixes_state(batch, s) and batch.usable[s] > batch.span[s]


@kernel
def _last_observed(H: Floats) -> int:
    """Roots are triangular, so later states drop out of the search."""
    last = 0
    for v in range(H.shape[0]):
        for i in range(H.shape[1]):
            for a in range(H.shape[2]):
                for j in range(last, H.shape[3]):
                    if H[v, i, a, j] != 0.0:
                        last = j + 1
    return last


@kernel
def project(arena: Arena, batch: Batch, view: int, gain: Floats, belief: Belief) -> Projection:
    """`gain` is each row's stated deviation over the one believed."""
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
                root = belief.root[k, j]
                for i in range(rows if root != 0.0 else 0):
                    slope[j, a, i] += batch.jacobian[view, k, a, i] * root * gain[i]
            for i in range(rows):
                variance[a, i] += slope[j, a, i] ** 2
        for i in range(rows):
            residual[a, i] *= gain[i]
    return Projection(residual, slope, variance)


@kernel
def regress(
    arena: Arena, seen: Projection, rows: Ints, shares: Floats, shift: Floats, factor: Floats
) -> None:
    """Write the d that minimises |d|^2 + sum share |residual - slope d|^2 over `rows`.

    `factor` gets the lower-triangular T with T'T = I + sum share slope' slope. Householder
    reflections find it, because forming that sum would lose the prior wherever it is vast.
    """
    states, components, _ = seen.slope.shape
    lines, used = components * len(rows), arena.used[0]
    work = take(arena, (states + 1, lines), np.float64)  # the residuals, then each state's slopes
    weights = take(arena, rows.shape, np.float64)
    for m in range(len(rows)):
        weights[m] = shares[np.uint64(rows[m])]
        if weights[m] != 1.0:
            weights[m] = math.sqrt(weights[m])
    for j in range(states + 1):
        for a in range(components):
            source = seen.slope[j - 1, a] if j else seen.residual[a]
            target = work[j, a * len(rows) :]
            for m in range(len(rows)):
                target[m] = weights[m] * source[np.uint64(rows[m])]
    for j in range(states - 1, -1, -1):
        length = math.sqrt(1.0 + _dot(work, j + 1, j + 1))
        factor[j, j] = length
        for k in range(j + 1):
            along = _dot(work, j + 1, k) / length
            if k == 0:
                shift[j] = along
            else:
                factor[j, k - 1] = along
            along /= length + 1.0
            for line in range(lines if j else 0):
                work[k, line] -= along * work[j + 1, line]
    for j in range(states):
        for k in range(j):
            shift[j] -= factor[j, k] * shift[k]
        shift[j] /= factor[j, j]
    rewind(arena, used)


@kernel
def _dot(work: Floats, first: int, second: int) -> float:
    total = 0.0
    for line in range(work.shape[1]):
        total += work[first, line] * work[second, line]
    return total


@kernel
def update(arena: Arena, prior: Belief, seen: Projection, shares: Floats, out: Belief) -> float:
    """The Kalman update with each row weighted by its share.

    Returns the log probability that the move gives up: (|d|^2 + log det(T'T)) / 2.
    """
    states, n = len(seen.slope), len(prior.mean)
    rows, count = take(arena, shares.shape, np.int64), 0
    for i in range(len(shares)):
        rows[count] = i
        count += shares[i] > 0.0
    shift, factor = take(arena, (states,), np.float64), take(arena, (states, states), np.float64)
    regress(arena, seen, rows[:count], shares, shift, factor)
    for i in range(n):
        move = 0.0
        for j in range(n - 1, -1, -1):  # the new root is root T^-1
            value = prior.root[i, j]
            if j < states:
                move += value * shift[j]
                for k in range(j + 1, states):
                    value -= out.root[i, k] * factor[k, j]
                value /= factor[j, j]
            out.root[i, j] = value
        out.mean[i] = prior.mean[i] + move
    price = 0.0
    for j in range(states):
        price += shift[j] ** 2 / 2 + math.log(factor[j, j])
    return price

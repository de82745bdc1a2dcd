"""A reading as linear rows about a point x₀: z - h(x₀) + H x₀ = H x + v, as in the EKF."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import new_arena, rewind, take, zeros
from kalmansac._compile.blocks import opened
from kalmansac._compile.formulas import Query
from kalmansac._compile.jit import entry_with, kernel
from kalmansac._compile.views import borrow, copy_all
from kalmansac._math.calculus import wrapped
from kalmansac._math.rotations import apply, matrix, recharted, store, transpose
from kalmansac.filter.layout.rows import FAR
from kalmansac.filter.measurement.asking import EXPECT, PREDICT, Asker, ask, new_query
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.measurement.workspace import run
from kalmansac.filter.model.declared import LINEAR, PYTHON, Observation, SensorModel

NO_CHARTS = np.zeros((0, 3, 3))
_TOLERANCE = 0.2  # a linearisation holds if it predicts every row to within this many deviations
_OF_RESIDUAL = 0.05  # or to within this share of its residual, which leaves an outlier one


@kernel
def observation_of(z: Floats, arrays: Any, charts: Floats) -> Observation:
    """From a view of a `Measurement`'s values, and its arrays."""
    std, log_odds, decorrelate, given, keys, errors, H, sample_size = arrays
    return Observation(
        z, borrow(std), borrow(log_odds), borrow(decorrelate), borrow(given), borrow(keys),
        borrow(errors), borrow(H), sample_size, borrow(charts),
    )  # fmt: skip


@kernel
def linearise(
    asker: Asker, sensor: SensorModel, observation: Observation, points: Floats, subject: int
) -> tuple[Floats, Floats]:
    """z (points, rows, d) and H (points, rows or 1, d, states). A linear sensor has one point.

    To EXPECT is to get just the residuals z - h(x₀), in place of z. A row whose Jacobian is not
    finite comes out NaN. Each row's components are made independent.
    """
    (rows, d), arena, decorrelate = observation.z.shape, asker.arena, observation.decorrelate
    errors = observation.errors
    if sensor.formula == LINEAR:
        stated = observation.H
        z = take(arena, (1, rows, d))
        distinct = max(len(stated), len(decorrelate))  # how many rows have an H of their own
        if errors.size:
            distinct = max(distinct, len(errors), len(observation.std))
        H = take(arena, (1, distinct, d, stated.shape[2]))
        copy_all(observation.z, z)
        for i in range(H.shape[1]):
            copy_all(stated[min(i, len(stated) - 1)], H[0, i])
        if len(stated) == rows:
            for i in range(rows):
                for a in range(d):
                    for j in range(H.shape[3]):
                        z[0, i, a] += 0.0 * H[0, i, a, j]
    else:
        last = sensor.scale  # no later state is read
        for j in sensor.columns:
            last = max(last, j)
        for k in range(len(sensor.biases)):
            last = max(last, sensor.biases[k, 1])
        for i in range(len(errors)):
            for first in errors[i]:
                last = max(last, first + d - 1 if first >= 0 else first)
        z = take(arena, (len(points), rows, d))
        H = zeros(arena, (len(points), rows, d, last + 1 if subject == PREDICT else 0))
        _evaluate(asker, sensor, observation, points, subject, z, H)
    for point in range(len(z)):
        for i in range(len(decorrelate)):
            _decorrelate(decorrelate[i], z[point, i], H[point, i])
        if errors.size:
            _add_errors(sensor, observation, points[point], z[point], H[point])
    return z, H


@kernel
def _add_errors(
    sensor: SensorModel, observation: Observation, x: Floats, z: Floats, H: Floats
) -> None:
    """A row reads each of its lasting errors s too, in proportion to its own stated deviation.

    That is linear, so it adds only to H. Residuals, which have no H, lose that multiple of s.
    """
    errors, std = observation.errors, observation.std
    for i in range(len(H)):
        for first in errors[min(i, len(errors) - 1)]:
            for a in range(z.shape[1]):
                gain = std[min(i, len(std) - 1), a] / sensor.white[min(a, len(sensor.white) - 1)]
                if first < 0 or not gain < FAR:
                    continue
                if H.shape[2]:
                    H[i, a, first + a] = gain
                else:
                    z[i, a] -= gain * x[first + a]


@kernel
def _decorrelate(A: Floats, z: Floats, H: Floats) -> None:
    """z ← A z and H ← A H, for a lower-triangular A with a unit diagonal."""
    for a in range(len(z) - 1, 0, -1):
        for b in range(a):
            if A[a, b]:
                z[a] += A[a, b] * z[b]
                for j in range(H.shape[1]):
                    H[a, j] += A[a, b] * H[b, j]


@kernel
def _evaluate(
    asker: Asker, sensor: SensorModel, observation: Observation, points: Floats, subject: int,
    z: Floats, H: Floats,
) -> None:  # fmt: skip
    """Ask the sensor's model, and add its scale and biases."""
    values, columns, biases, periods = observation.z, sensor.columns, sensor.biases, sensor.periods
    (rows, d), used, scale = values.shape, asker.arena.used[0], sensor.scale
    alike = sensor.formula != PYTHON and not observation.given.size  # one prediction serves all
    outputs = d if alike else rows * d
    query = new_query(asker, sensor.constants, observation.given, len(z), len(columns), outputs, 0)
    for point in range(len(z)):
        for j in range(len(columns)):
            query.x[point, j] = points[point, columns[j]]
    rotations = sensor.rotations[: len(sensor.rotations) if len(observation.charts) else 0]
    by_coordinates = take(asker.arena, (len(z), len(rotations), 3, 3))
    for point in range(len(z)):
        for k in range(len(rotations)):
            chart = observation.charts[rotations[k, 0]]
            _retract(chart, rotations[k], query.x[point], by_coordinates[point, k])
    ask(asker, query, subject, sensor.formula)
    if subject == PREDICT:
        for point in range(len(z)):
            for k in range(len(rotations)):
                _chain(query.jacobian[point], rotations[k], by_coordinates[point, k])
    for point in range(len(z)):
        x, h, jacobian = points[point], query.values[point], query.jacobian[point]
        gain = 1.0 if scale < 0 else 1 + x[scale]
        for a in range(d):
            for i in range(rows):
                k, row = a if alike else i * d + a, H[point, i, a]
                predicted = gain * h[k]
                for b in range(len(biases)):
                    if biases[b, 0] == a:
                        predicted += x[biases[b, 1]]
                        if subject == PREDICT:
                            row[biases[b, 1]] += 1.0
                value = wrapped(values[i, a] - predicted, periods[min(a, len(periods) - 1)])
                if subject == PREDICT:
                    for j in range(len(columns)):
                        row[columns[j]] += gain * jacobian[k, j]
                    if scale >= 0:
                        row[scale] += h[k]
                    for j in range(len(row)):
                        value += row[j] * x[j]
                z[point, i, a] = value
    rewind(asker.arena, used)


@kernel
def _retract(chart: Floats, rotation: Ints, x: Floats, jacobian: Floats) -> None:
    """Put the body's own angles in place of their coordinates, and write their Jacobian."""
    i, j, k = rotation[1], rotation[2], rotation[3]
    (x[i], x[j], x[k]), slopes = recharted(matrix(chart), (x[i], x[j], x[k]))
    store(slopes, jacobian)


@kernel
def _chain(H: Floats, rotation: Ints, jacobian: Floats) -> None:
    """H ← H J, in the columns of these angles."""
    i, j, k, columns = rotation[1], rotation[2], rotation[3], transpose(matrix(jacobian))
    for m in range(len(H)):
        H[m, i], H[m, j], H[m, k] = apply(columns, (H[m, i], H[m, j], H[m, k]))


@kernel
def still_holds(
    asker: Asker, sensor: SensorModel, observation: Observation, z: Floats, H: Floats, moved: Floats
) -> bool:
    """Whether each parent's linearisation predicts the rows where it has `moved`, unless to NaN."""
    points, own = take(asker.arena, moved.shape), take(asker.arena, (len(moved),), np.int64)
    count, std = 0, observation.std
    for p in range(len(moved)):
        if math.isfinite(moved[p, 0]):
            copy_all(moved[p], points[count])
            own[count] = p if p < len(z) else 0
            count += 1
    if not count:
        return True
    exact = linearise(asker, sensor, observation, points[:count], EXPECT)[0]
    for m in range(count):
        for i in range(z.shape[1]):
            own_std, tolerance = std[min(i, len(std) - 1)], _TOLERANCE
            for a in range(z.shape[2]):
                if abs(exact[m, i, a]) * _OF_RESIDUAL > tolerance * own_std[a]:
                    tolerance = abs(exact[m, i, a]) * _OF_RESIDUAL / own_std[a]
            for a in range(z.shape[2]):
                error = exact[m, i, a] - z[own[m], i, a]
                for j in range(H.shape[3]):
                    error += H[own[m], i, a, j] * points[m, j]
                if abs(error) > tolerance * own_std[a]:
                    return False
    return True


def stacked(charts: Sequence[Floats]) -> Floats:
    return np.array(charts) if charts else NO_CHARTS


def answer_rows(query: Query, measurement: Measurement, charts: Any) -> None:
    """Python's answer, for a sensor that has no formula."""
    bound, shape, jacobians = measurement.bound, measurement.z.shape, query.subject != EXPECT
    x, context = query.x.copy(), measurement.context
    write_prediction(
        query, shape[0], *bound.predict(x, context, shape, charts, measurement.spin, jacobians)
    )


def write_prediction(query: Query, rows: int, z: Floats, H: Floats | None) -> None:
    query.values.reshape(len(z), rows, -1)[:] = z
    if H is not None:
        query.jacobian.reshape(len(z), rows, -1, H.shape[3])[:] = H


def residuals_at(
    measurements: Sequence[Measurement], x: Floats, charts: Sequence[Sequence[Floats]] = (),
    jacobians: bool = False,
) -> tuple[Floats, Floats]:  # fmt: skip
    """(z - h(x)) / std for the rows of each measurement, at its own x and in its own `charts`.

    The shapes are (rows, d), with NaN for what a row lacks, and if asked (rows, d, states) for
    H / std. Without charts, x has the body's own angles.
    """
    ends = np.cumsum([0, *(len(measurement.z) for measurement in measurements)])
    errors = np.full((ends[-1], max([1, *(m.z.shape[1] for m in measurements)])), np.nan)
    H = np.zeros((*errors.shape, x.shape[1] if jacobians else 0))
    alike: dict[Any, list[int]] = {}  # those that differ only in their values take one call
    for k, measurement in enumerate(measurements):
        if len(measurement.z):
            own = measurement.bound.formula == PYTHON or measurement.bound.charted
            alike.setdefault(k if own else -id(measurement.arrays), []).append(k)
    x = np.array(x, float, order="C")
    for chosen in alike.values():
        first, z = measurements[chosen[0]], np.concatenate([measurements[k].z for k in chosen])
        own_charts = stacked(charts[chosen[0]] if charts else ())
        rows = first.bound.model.buffer, z, first.arrays, own_charts, np.array(chosen), ends
        run(_residuals, (*rows, x, errors, H), (answer_rows, first, own_charts))
    return errors, H


@entry_with(allocates=False)
def _residuals(
    words: Floats, addresses: Ints, model: bytes, values: Floats, arrays: Any, charts: Floats,
    chosen: Ints, ends: Ints, x: Floats, errors: Floats, jacobians: Floats,
) -> tuple[int, int, int]:  # fmt: skip
    asker, sensor = Asker(new_arena(words), borrow(addresses)), opened(SensorModel, model)
    used, first = asker.arena.used[0], 0
    for k in chosen:
        rewind(asker.arena, used)
        rows, point = ends[k + 1] - ends[k], borrow(x)[k : k + 1]
        observation = observation_of(borrow(values)[first : first + rows], arrays, charts)
        z, H = linearise(asker, sensor, observation, point, PREDICT)
        std, own_errors, own_jacobians = observation.std, borrow(errors), borrow(jacobians)
        for i in range(rows):
            for a in range(z.shape[2]):
                row, error = H[0, min(i, H.shape[1] - 1), a], z[0, i, a]
                scale = 1 / std[min(i, len(std) - 1), a]
                for j in range(len(row)):
                    error -= row[j] * point[0, j]
                for j in range(min(jacobians.shape[2], len(row))):
                    own_jacobians[ends[k] + i, a, j] = scale * row[j]
                own_errors[ends[k] + i, a] = scale * error if math.isfinite(z[0, i, a]) else np.nan
        first += rows
    return 0, 0, 0


def linearised(measurements: Sequence[Measurement], x: Floats) -> tuple[Floats, Floats]:
    """The whitened residuals and Jacobians of these measurements, all at one state."""
    return residuals_at(measurements, np.tile(x, (len(measurements), 1)), jacobians=True)

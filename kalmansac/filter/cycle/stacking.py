"""A step's readings as one batch of linear rows, and whether that linearisation holds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats, Ints, floats
from kalmansac._jit import entry, kernel
from kalmansac.filter.measurement.channels import Part, Rows
from kalmansac.motion.strapdown import TURNS, retract

# A linearisation holds if it predicts every row to within this many deviations.
_TOLERANCE = 0.2
_NONE = np.zeros((0, 0, 0))


def stack(parts: Sequence[Part], about: Floats, chart: Floats | None = None) -> Rows:
    """With a view from each state in `about`, unless all sensors are linear.

    Shorter rows are padded with missing components. With a `chart`, the angles are in it.
    """
    views, total, d, n = 1, 0, 1, about.shape[1]
    for part in parts:
        views = views if part.channel.linear else len(about)
        total, d = total + len(part.z), max(d, part.z.shape[1])
    z, H = np.empty((views, total, d)), np.zeros((views, total, d, n))
    rows = z, H, np.empty((total, d)), np.empty((2, total)), np.empty((1, total, d))
    # Copies have the one layout that was compiled, whatever a sensor or a user made.
    about, errors, start = about.copy(), about, 0
    if charted := chart is not None and not all(part.channel.linear for part in parts):
        about, by_errors = retract(chart, about)
    for part in parts:
        channel, values, _, favour, std, decorrelate, _, history, _ = part
        if not len(values):
            continue
        predicted, slopes = channel.predict(part, about)
        predicted = _NONE if channel.linear else floats("a prediction", predicted)
        model = predicted, floats("a Jacobian", slopes), about
        sensor = channel.columns, channel.periods
        _fill(*rows, start, values.copy(), std, favour, history, *model, *sensor)
        if decorrelate is not None:
            own = (slice(None), slice(start, start + len(values)), slice(values.shape[1]))
            known = np.isfinite(z[own])
            mixed = (decorrelate @ np.where(known, z[own], 0.0)[..., None])[..., 0]
            z[own], H[own] = np.where(known, mixed, np.nan), decorrelate @ H[own]
        start += len(values)
    if charted:
        by_angles = H[..., TURNS].copy()
        H[..., TURNS] = by_angles @ by_errors[:, None]
        z += (
            H[..., TURNS] @ errors[:, None, TURNS, None] - by_angles @ about[:, None, TURNS, None]
        )[..., 0]
    return tuple.__new__(Rows, (*rows, parts[0].channel.slot if parts else -1))


def holds(
    rows: Rows, parts: Sequence[Part], points: Floats, parents: Ints, chart: Floats | None
) -> bool:
    """Whether each of these parents' views still predicts the rows at its point."""
    start, views = 0, np.where(parents < len(rows.z), parents, 0)
    states = points if chart is None else retract(chart, points)[0]
    for part in parts:
        if len(part.z) and not (channel := part.channel).linear:
            if part.decorrelate is not None:
                return _holds_when_stacked(rows, parts, points, views, chart)
            expected, z = floats("a prediction", channel.expect(part, states)), part.z.copy()
            if _bends(*rows[:3], start, z, expected, channel.periods, points, views):
                return False
        start += len(part.z)
    return True


def _holds_when_stacked(
    rows: Rows, parts: Sequence[Part], points: Floats, views: Ints, chart: Floats | None
) -> bool:
    again = stack(parts, points, chart)
    turn = (again.H - rows.H[views]) @ points[:, None, :, None]
    return not (np.abs(again.z - rows.z[views] - turn[..., 0]) > _TOLERANCE * rows.std).any()


@kernel
def _wrapped(error: float, periods: Floats, a: int) -> float:
    period = periods[min(a, len(periods) - 1)]
    return error - period * np.rint(error / period) if period else error


@entry
def _fill(
    z: Floats, H: Floats, stds: Floats, favours: Floats, raw: Floats, start: int,
    values: Floats, std: Floats, favour: Floats, history: Floats,
    predicted: Floats, slopes: Floats, about: Floats,
    columns: Ints, periods: Floats,
) -> None:  # fmt: skip
    """Write one part from row `start`, as z = H x.

    `predicted` is empty if the sensor is linear, and `columns` end with its biases.
    """
    (rows, d), own = values.shape, slopes.shape[3]
    for i in range(rows):
        favours[0, start + i] = favour[min(i, len(favour) - 1)]
        favours[1, start + i] = history[min(i, len(history) - 1)]
        for a in range(stds.shape[1]):
            stds[start + i, a] = std[min(i, len(std) - 1), min(a, d - 1)]
            raw[0, start + i, a] = values[i, a] if a < d else math.nan
    for v in range(len(z)):
        for i in range(rows):
            slope = slopes[min(v, len(slopes) - 1), min(i, slopes.shape[1] - 1)]
            for a in range(d, z.shape[2]):
                z[v, start + i, a] = math.nan
            for a in range(d):
                value, line = values[i, a], H[v, start + i, a]
                if len(predicted):
                    value -= predicted[v, min(i, predicted.shape[1] - 1), a]
                    value = _wrapped(value, periods, a)
                if len(columns) > own:
                    line[columns[own + a]] = 1.0
                for j in range(own):
                    line[columns[j]] += slope[a, j]
                for j in range(len(line)):  # a wild slope makes the value NaN
                    value += line[j] * (about[v, j] if len(predicted) else 0.0)
                z[v, start + i, a] = value


@entry
def _bends(
    z: Floats,
    H: Floats,
    std: Floats,
    start: int,
    values: Floats,
    expected: Floats,
    periods: Floats,
    points: Floats,
    views: Ints,
) -> bool:
    for p, v in enumerate(views):
        for i in range(len(values)):
            for a in range(values.shape[1]):
                error = _wrapped(
                    values[i, a] - expected[p, min(i, expected.shape[1] - 1), a], periods, a
                )
                error -= z[v, start + i, a]
                for j in range(points.shape[1]):
                    error += H[v, start + i, a, j] * points[p, j]
                if abs(error) > _TOLERANCE * std[start + i, a]:
                    return True
    return False

"""Where a nonlinear sensor alone puts the target, by RANSAC over its own solver.

The filter needs this to start, and to find a target too far away for its linearisation.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask, new_tuple, shaped
from kalmansac._compile.formulas import MOST_STARTS, Query, stands_for
from kalmansac._math.calculus import MOST_TURNS, wrap
from kalmansac.filter.measurement.asking import EXPECT, SOLVE
from kalmansac.filter.measurement.binding import BoundSensor
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.measurement.linearise import write_prediction
from kalmansac.filter.measurement.workspace import run
from kalmansac.filter.start.resection import THRESHOLD, resect
from kalmansac.filter.state.snapshot import Backlog, Sighting, Snapshot, charts_of, retracted
from kalmansac.sensors.base import Compiled, Sensor

_BACKLOG, _MOST_ROWS = 16, 2000  # readings kept; and rows that are enough to find a fix in
# A fix is only a place to look, and its rows are about to be used again, so it claims little.
_LOOSENESS = 4.0


class Hint(NamedTuple):
    mean: Floats
    std: Floats  # 0 for the states of which it says nothing
    weight: float = 0.0  # the log of its share of the prior on where a target jumps
    mirror: Floats | None = None  # the way to another place that the rows fit as well


def remember(backlog: Backlog, t: float, measurement: Measurement) -> Backlog:
    """Keep the latest nonlinear rows: anchors that are polled in turn fix nothing one by one."""
    z, name = measurement.z, measurement.bound.sensor.name
    if not len(z):
        return backlog
    new = new_tuple(Sighting, (t, name, z, measurement.context, measurement.std))
    return (*backlog[1 - _BACKLOG :], new)


def answer_locate(query: Query, snapshot: Snapshot, measurement: Measurement) -> None:
    """Where the sensor puts the target, if that is not at the estimate that judged its rows."""
    x, inliers, distances = query.x[0].copy(), query.given[0] > 0, query.given[1]
    bound, periods = measurement.bound, snapshot.posterior.periods
    size = bound.sensor.sample_size(bound.names, measurement.z.shape[1])
    confirmed = np.count_nonzero(inliers) > size + 1
    if confirmed and not _is_mirrored(
        measurement, size, inliers, distances, retracted(snapshot, x)
    ):
        return
    near = wrap(x, MOST_TURNS * periods)
    if (hint := locate(snapshot, bound, near, float(query.constants[0]))) is None:
        return
    offset = wrap(hint.mean - near, periods)
    if (np.abs(offset) > hint.std)[hint.std > 0].any() or not inliers.any():
        # A track in the wrong place has taken its own error for the channels'.
        if usual := bound.space.error_of(bound.sensor.name):
            for columns in map(list, bound.errors.values()):
                offset[columns], hint.std[columns] = -near[columns], usual.std
        query.values[:] = np.hstack([near + offset, hint.std, np.full(len(x), hint.weight)])


def _is_mirrored(
    measurement: Measurement, size: int, inliers: Mask, distances: Floats, near: Floats
) -> bool:
    """Whether the accepted rows have another solution, which more rows fit.

    Anchors in a line cannot tell its two sides apart, however many they are.
    """
    z, bound, context = measurement.z, measurement.bound, measurement.context
    rows = inliers & np.isfinite(z).all(axis=1)
    if np.count_nonzero(rows) < size:
        return True  # to be safe
    accepted = bound.unbiased(z[rows], near), None if context is None else context[rows]
    if not (starts := bound.sensor.solve(*accepted, near[bound.columns], bound.names)):
        return False
    points = np.tile(near, (len(starts), 1))
    points[:, bound.columns] = starts
    errors = wrap(z - bound.expect(points, context, z.shape), bound.periods) / measurement.std
    fits = np.linalg.norm(errors / bound.whole(1.0), axis=2) < 2 * THRESHOLD
    gains = (fits & (distances > 4 * THRESHOLD)).any(axis=1)
    return bool((gains & (fits.sum(axis=1) > np.count_nonzero(rows))).any())


def locate(snapshot: Snapshot, bound: BoundSensor, near: Floats, variance: float) -> Hint | None:
    """From the sensor's latest time if that has rows to spare, and else from several times."""
    sensor, own, near = bound.sensor, bound.columns, retracted(snapshot, near)
    recent = [entry for entry in reversed(snapshot.backlog) if entry.name == sensor.name]
    recent = [entry for entry in recent if (entry.context is None) == (recent[0].context is None)]
    if not (recent and _solves(sensor)):
        return None
    size = sensor.sample_size(bound.names, recent[0].z.shape[1])
    chosen = [entry for entry in recent if entry.t == recent[0].t]
    if sum(map(_rows_in, chosen)) <= size and size > 1 and sensor.polled:
        chosen = recent[: np.searchsorted(np.cumsum([*map(_rows_in, recent)]), 2 * size + 1) + 1]
    span = chosen[0].t - chosen[-1].t
    z, std, context = _usable_rows(bound, chosen, near, 1.0 if span else max(variance, 1.0))
    if len(z) < size:
        return None

    # The target's movement over the span looks like more noise.
    for blur in (1, 4, 16) if span else (1,):
        found, inliers = _resect(bound, size, near[own], z, context, blur * std)
        if inliers.mean() > 0.7:
            break
    if not len(found):
        return None
    hint, (place, widths, *images) = Hint(near.copy(), np.zeros(len(near))), found
    widths = sensor.spread(z[inliers], bound.names, _LOOSENESS * widths)
    hint.mean[own], hint.std[own] = place, np.where(widths < np.inf, widths, 0.0)
    for image in images:
        if (np.abs(image - place) > widths)[hint.std[own] > 0].any():
            way = np.zeros(len(near))
            way[own] = image - place
            hint = hint._replace(mirror=way)
    if sensor.reads_long and not inliers.all():
        # Reflections can win this fit. The step knows that they read long, so give it more room.
        hint.std[own] *= _LOOSENESS
    fixed = hint.std > 0
    hint.std[:3] += np.linalg.norm(bound.arm) * fixed[:3]  # it is the sensor that was found
    if not span:  # else the earlier rows, which the track rejected, have paid for the place
        away = wrap(hint.mean - near, snapshot.posterior.periods)
        hint = hint._replace(weight=-np.log1p((away[fixed] / hint.std[fixed]) ** 2).sum() / 2)
    elif fixed.any() and bound.space.motion.linear:
        _bound_rates(snapshot, hint, span)
    hint.mean[:] = bound.space.local(charts_of(snapshot), hint.mean[None])[0][0]
    return hint if hint.std.any() else None


def _rows_in(sighting: Sighting) -> int:
    return int(np.isfinite(sighting.z).all(axis=1).sum())


def _usable_rows(
    bound: BoundSensor, sightings: list[Sighting], near: Floats, variance: float
) -> tuple[Floats, Floats, Floats | None]:
    """Their values without biases, deviations and context; only a sample, if they are many."""
    z = bound.unbiased(np.vstack([entry.z for entry in sightings]), near)
    std = np.vstack([np.broadcast_to(entry.std, entry.z.shape) for entry in sightings])
    std, context = std * bound.whole(variance), None
    usable = ((np.abs(z) / 1e12 < std) & (std < 1e50)).all(axis=1)
    if sightings[0].context is not None:
        context = np.concatenate([entry.context for entry in sightings])
        usable &= (np.abs(context) < 1e50).reshape(len(z), -1).all(axis=1)
    rows = np.flatnonzero(usable)
    rows = rows[:: max(-(-len(rows) // _MOST_ROWS), 1)]
    rows = rows[bound.sensor._agreeing(z[rows], None if context is None else context[rows])]
    return z[rows], std[rows], None if context is None else context[rows]


def _bound_rates(snapshot: Snapshot, hint: Hint, span: float) -> None:
    """Rows that agree as if the target stood still also bound the states that would move it."""
    motion = snapshot.setup.space.motion
    mean, std = hint.mean[: len(motion.states)], hint.std[: len(motion.states)]
    F = motion.transition(span, snapshot.setup.drive.control(snapshot), mean[None]).F[0]
    leverage = (np.abs(F[std > 0]) / std[std > 0, None]).max(axis=0, initial=0.0)
    rates = (leverage > 0) & (std == 0)
    mean[rates], std[rates] = 0.0, 2 / leverage[rates]


def _solves(sensor: Sensor) -> bool:
    has_its_own = type(sensor).solve not in (Sensor.solve, Compiled.solve)
    return has_its_own or stands_for(sensor, "solver")


def _resect(
    bound: BoundSensor, size: int, near: Floats, z: Floats, context: Floats | None, std: Floats
) -> tuple[Floats, Mask]:
    """What `resect` has found, and the rows that agree."""
    sensor: Any = bound.sensor
    model, given = (0, 0, np.zeros(0)), np.arange(len(z), dtype=float)[:, None]
    if stands_for(sensor, "solver", "predict", "solve"):
        model = sensor.formula._number, sensor.solver._number, sensor.constants(bound.names)
        given = np.array(sensor._given(context, len(near), bound.names), float, order="C")
        z = shaped("z", z, (len(given), sensor.row_length(bound.names)))
    found, inliers = np.empty((2 + MOST_STARTS, len(near))), np.zeros(len(z), bool)
    arguments = *model, bound.periods, near, z, given, std, int(size), found, inliers
    count = run(resect, arguments, (_answer, bound, context))[1]
    return found[:count], inliers


def _answer(query: Query, bound: BoundSensor, context: Floats | None) -> None:
    """For a sensor in Python, whose rows are given by their numbers."""
    x, given, sensor, names = query.x.copy(), query.given, bound.sensor, bound.names
    context = None if context is None else context[given[:, -1].astype(int)]
    if query.subject == SOLVE:
        starts = sensor.solve(given[:, :-1].copy(), context, x[0], names)
        for k, start in enumerate(starts[:MOST_STARTS]):
            query.values[0, k], query.jacobian[0, k] = 1.0, start
    elif query.subject == EXPECT:
        write_prediction(query, len(given), sensor.expect(x, context, names), None)
    else:
        write_prediction(query, len(given), *sensor.predict(x, context, names))

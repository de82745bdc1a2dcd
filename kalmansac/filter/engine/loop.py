"""The one loop: from a snapshot and the messages of one time, to the next snapshot.

Sensors are independent given the state, so each makes its own update, one after another.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kalmansac._arrays import new_tuple
from kalmansac._compile.blocks import opened
from kalmansac._compile.formulas import Query
from kalmansac.filter.engine.advance import COASTED, OVERFLOWED, RELOCATED, TO_REVIEW, advance
from kalmansac.filter.engine.conclude import ALWAYS, IF_USABLE, NEVER
from kalmansac.filter.engine.predict import answer_move
from kalmansac.filter.layout.posterior import Posterior
from kalmansac.filter.measurement.asking import LOCATE, MOVE
from kalmansac.filter.measurement.checking import (
    NO_ARRAYS,
    NO_ROWS,
    Measurement,
    check,
    check_size,
    join,
)
from kalmansac.filter.measurement.features import is_repeated, key_frame, last_values, paired
from kalmansac.filter.measurement.linearise import NO_CHARTS, answer_rows, stacked
from kalmansac.filter.measurement.workspace import run
from kalmansac.filter.messages import Message, update_key
from kalmansac.filter.model.declared import SensorModel
from kalmansac.filter.start.angles import doubt_after_jump
from kalmansac.filter.start.gauge import release, to_release
from kalmansac.filter.start.locating import answer_locate, remember
from kalmansac.filter.start.starting import place
from kalmansac.filter.state.branching import consider_mode
from kalmansac.filter.state.drive import STILL, Move
from kalmansac.filter.state.enrolling import asks_anew, changes_variables, enrol_all
from kalmansac.filter.state.lasting import bring_errors, review_errors
from kalmansac.filter.state.resizing import clone
from kalmansac.filter.state.snapshot import History, Snapshot, charts_of, with_setup
from kalmansac.motion import Control
from kalmansac.sensors import Reading

_NO_SENSOR = SensorModel.of(slot=-1).buffer
_LOOP = sys.modules[__name__]  # for a drive, which may call `predict` and `fuse`


def step(snapshot: Snapshot, t: float, messages: Sequence[Message], history: History) -> Snapshot:
    """The controls come first, and then the readings."""
    drive, readings = snapshot.setup.drive, []
    for message in messages:
        if isinstance(message, Control):
            snapshot = drive.take(snapshot, message, history, _LOOP)
        else:
            readings.append(message)
    if readings:
        return fuse(snapshot, float(t), readings, history)
    return snapshot if messages else drive.coast(snapshot, t, history, _LOOP)


def predict(snapshot: Snapshot, t: float, history: History, inputs: Any = None) -> Snapshot:
    """The time update alone. With new `inputs` for the time that follows, it keeps the status."""
    snapshot, move = snapshot.setup.drive.move(snapshot, t)
    sets_status = ALWAYS if inputs is None else NEVER
    return _advance(snapshot, t, move, None, sets_status, history, inputs)[0]


def fuse(
    snapshot: Snapshot, t: float, readings: Sequence[Reading], history: History, own: bool = False
) -> Snapshot:
    """Predict to time t, and update by each sensor's rows.

    A drive's `own` pseudo-measurements leave the status as it is, and are not reported.
    """
    drive = snapshot.setup.drive
    snapshot, measurements = _measure(snapshot, t, readings, history)
    if snapshot.setup.pinned and (names := to_release(snapshot, measurements)):
        snapshot, measurements = _measure(release(snapshot, names, history), t, readings, history)
    for measurement in measurements:
        if measurement.new_channels:
            snapshot = bring_errors(snapshot, measurements, history)
            snapshot, measurements = _measure(snapshot, t, readings, history)
            break
    snapshot = drive.before_update(snapshot, t, () if own else measurements, history)
    starts = False
    for measurement in measurements:
        bound = measurement.bound
        if bound.modes:
            snapshot = _consider_modes(snapshot, t, measurement, history)
        if not (bound.linear or bound.sensor.follows):
            backlog = remember(snapshot.backlog, t, measurement)
            snapshot = new_tuple(Snapshot, (*snapshot[:4], backlog, *snapshot[5:]))
        starts |= not bound.places.isdisjoint(snapshot.setup.unknown)

    snapshot, move = drive.move(snapshot, t)
    if starts:  # these rows give a prior to states that have none
        if move[0]:
            snapshot, _ = _advance(snapshot, t, move, None, NEVER, history)
        (snapshot, measurements), move = place(snapshot, measurements, history), STILL
    sets_status, to_review = NEVER if own else ALWAYS, []
    for measurement in measurements:
        snapshot, outcome = _advance(snapshot, t, move, measurement, sets_status, history)
        if outcome == TO_REVIEW and not own:
            to_review.append(measurement)
        move, sets_status = STILL, NEVER if own else IF_USABLE
    snapshot = drive.after_update(snapshot)
    for measurement in measurements:
        if measurement.bound.clones:
            snapshot = _renew_clones(snapshot, measurement, readings, history)
    return review_errors(snapshot, to_review, history) if to_review else snapshot


def _measure(
    snapshot: Snapshot, t: float, readings: Sequence[Reading], history: History
) -> tuple[Snapshot, list[Measurement]]:
    """The readings checked, as one measurement for each update; with their sensors bound."""
    for reading in readings:
        sensor, bound = reading.sensor, snapshot.setup.bound.get(reading.sensor.name)
        known = bound and bound.given is sensor and bound.detects == sensor.detects(reading)
        if not (bound and known) or (bound.brings and asks_anew(snapshot, bound, reading)):
            snapshot, readings = _enrol(snapshot, t, readings, history)
            break
    bound_of = snapshot.setup.bound
    if len(readings) == 1 and not (bound_of[sensor.name].needs_spin or sensor.follows):
        return snapshot, [check(bound_of[sensor.name], readings[0])]
    updates: dict[Any, list[Measurement]] = {}
    for reading in readings:
        bound = bound_of[reading.sensor.name]
        spin = _spin(snapshot) if bound.needs_spin else None
        if bound.sensor.follows:
            last = snapshot.setup.frames.get(bound.clones[0].names)
            reading = paired(reading, last, _spin(snapshot))
        updates.setdefault(update_key(reading), []).append(check(bound, reading, spin))
    check_size(
        [part.z for own in updates.values() for part in own], len(snapshot.setup.space.names)
    )
    return snapshot, [join(own) for own in updates.values()]


def _spin(snapshot: Snapshot) -> Any:
    return snapshot.setup.drive.spin(snapshot.inputs)


def _renew_clones(
    snapshot: Snapshot, measurement: Measurement, readings: Sequence[Reading], history: History
) -> Snapshot:
    """An empty frame leaves the last one, and its clone, for the next to use. A stale one leaves
    none, since the next may go on from either.
    """
    bound, setup = measurement.bound, snapshot.setup
    if bound.sensor.follows:
        own = [reading for reading in readings if reading.sensor.name == bound.sensor.name]
        frame, key = key_frame(own, _spin(snapshot)), bound.clones[0].names
        if not (len(frame.z) and setup.drive.has_begun(snapshot.inputs)):
            return snapshot
        frames = setup.frames | {key: frame}
        if is_repeated(measurement):
            del frames[key]
        snapshot = with_setup(snapshot, frames=frames)
    for variable in bound.clones:
        snapshot = clone(snapshot, variable, history)
    return snapshot


def _enrol(
    snapshot: Snapshot, t: float, readings: Sequence[Reading], history: History
) -> tuple[Snapshot, Sequence[Reading]]:
    """With the readings' sensors and variables. A reading that has only made a clone is blanked."""
    if any(changes_variables(snapshot, reading) for reading in readings):  # they start at time t
        drive = snapshot.setup.drive
        snapshot, move = drive.move(snapshot, t)
        snapshot = drive.after_update(_advance(snapshot, t, move, None, NEVER, history)[0])
    snapshot, cloned = enrol_all(snapshot, readings, history)
    return snapshot, [
        r._replace(z=r.z * np.nan) if r.sensor.name in cloned else r for r in readings
    ]


def _consider_modes(
    snapshot: Snapshot, t: float, measurement: Measurement, history: History
) -> Snapshot:
    dt = t - snapshot.posterior.sensors[measurement.bound.slot].heard
    if 0 < dt < np.inf and np.isfinite(measurement.z).any():
        for mode in measurement.bound.modes:
            snapshot = consider_mode(snapshot, mode, float(dt), history)
    return snapshot


def _advance(
    snapshot: Snapshot, t: float, move: Move, measurement: Measurement | None, sets_status: int,
    history: History, inputs: Any = None,
) -> tuple[Snapshot, int]:  # fmt: skip
    """The one call of compiled code, whose result joins the history."""
    posterior, _, held, previous, backlog, setup, _ = snapshot
    if measurement is None:
        rows = _NO_SENSOR, NO_ROWS, NO_ARRAYS, NO_ROWS, NO_CHARTS
    else:
        z, bound, _, _, arrays, _ = measurement
        last = last_values(measurement) if bound.sensor.follows else previous[bound.slot]
        charts = stacked(charts_of(snapshot)) if bound.charted else NO_CHARTS
        rows = bound.model.buffer, z, arrays, last, charts
    arguments = setup.model.buffer, posterior.buffer, setup.placed, t, move, sets_status
    buffer, outcome = run(advance, arguments + rows, (_answer, snapshot, measurement))
    if outcome == OVERFLOWED:
        raise ValueError(f"the state overflows at time {t}: check the units of time and noise")
    if outcome != COASTED:
        previous = (*previous[: bound.slot], z, *previous[bound.slot + 1 :])
    reported = None if sets_status == NEVER else measurement
    posterior, inputs = opened(Posterior, buffer), held if inputs is None else inputs
    snapshot = new_tuple(Snapshot, (posterior, t, inputs, previous, backlog, setup, reported))
    history.append(snapshot)
    if outcome == RELOCATED:
        snapshot = doubt_after_jump(snapshot, bound.names, history)
    return snapshot, outcome


def _answer(query: Query, snapshot: Snapshot, measurement: Measurement) -> None:
    """What compiled code asks of Python."""
    if query.subject == MOVE:
        answer_move(query, snapshot.setup.space.motion)
    elif query.subject == LOCATE:
        answer_locate(query, snapshot, measurement)
    else:
        answer_rows(query, measurement, charts_of(snapshot) if measurement.bound.charted else ())

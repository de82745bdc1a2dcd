"""A table's rows as the log of each object, checked against what one object can do."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import pandas as pd

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._math.calculus import wrap
from kalmansac.io.kinds import CONTROLS, blank_false_heights, read_rows
from kalmansac.io.log import Log
from kalmansac.io.names import DEGREE, OBJECTS, labels_among, plain
from kalmansac.io.table import Table
from kalmansac.io.timing import goes_back, usual_step
from kalmansac.sensors import Camera, Position

_MOST_OBJECTS = 10_000
_SAMPLE = 50_000  # rows that are enough to judge a log by
_REREAD = 16  # rows, after which a held height counts again
_AT_ONCE, _ROUND = 2e-4, 0.01  # seconds between a round's rows; and its share of a pause
_ROUGHER = 5.0  # than its parts, for a path that is not one object's
_FASTEST, _SLOWEST = 2e4, 0.1  # m/s: beyond an orbit; and a walk, if milliseconds pass for seconds


def read_log(table: Table, kind: type) -> Log:
    """As one object's, with a warning if it seems not to be."""
    log = read_objects(table, kind, "")[""]
    if name := _label_of_objects(log):
        message = "%s: column %r seems to name several targets, which are tracked as one"
        logging.getLogger("kalmansac").warning(message, table.path, name)
    return log


def read_objects(table: Table, kind: type, by: str | None) -> dict[str, Log]:
    """A log for each value of the column `by`, in the order in which they first appear.

    With "" there is one log; so there is with None, unless a column seems to name several objects.
    """
    whole = read_rows(table, kind, table.timing.seconds)
    if kind in CONTROLS and not by:
        return {"": as_one_run(whole)}
    if by is None and (name := _label_of_objects(whole)):
        raise table.error(
            f"column {table.text(name).name!r} has {table.text(name).nunique()} values: pass --by "
            f'{name} to track them apart, or --by "" if they are one target'
        )
    logs, twice = _split(whole, by) if by else {"": whole}, _logged_twice(whole)
    logs = {key: _in_rounds(as_one_run(log)) for key, log in logs.items()}
    for log in logs.values():
        log.z[_copies(log, twice[log.order])] = np.nan
        if log.geodetic and log.z.shape[1] > 2:
            blank_false_heights(log)
        if kind is Position and log.z.shape[1] > 2:
            log.z[_held_heights(log.z[:, 2]), 2] = np.nan
    if whole.geodetic and table.timing.bare:
        _check_speed(max(logs.values(), key=lambda log: len(log.t)).take(slice(_SAMPLE)))
    return logs


def _in_rounds(log: Log) -> Log:
    """Rows that a logger stamped one by one, microseconds apart, get the time of their last.

    Such a round takes a tiny share of the time to the rounds on either side, unlike fast samples.
    """
    gaps = np.diff(log.t)
    if not ((gaps > 0) & (gaps < _AT_ONCE)).any():
        return log
    lasts = np.append(np.flatnonzero(gaps >= _AT_ONCE), len(gaps))
    firsts, pauses = np.append(0, lasts[:-1] + 1), gaps[lasts[:-1]]
    room = np.fmin(np.append(np.nan, pauses), np.append(pauses, np.nan))
    brief, counts = log.t[lasts] - log.t[firsts] < _ROUND * room, lasts - firsts + 1
    if counts[brief].sum() < len(log.t) / 2:
        return log
    return log.but(t=np.where(brief.repeat(counts), log.t[lasts].repeat(counts), log.t))


def _split(whole: Log, by: str) -> dict[str, Log]:
    table, keys = whole.table, whole.table.text(by)
    table.skip(keys, (keys == "").to_numpy(bool), "names no object")
    codes, names = pd.factorize(keys.mask(keys == ""))
    if len(names) > _MOST_OBJECTS:
        raise table.error(f"column {by!r} has more than the limit of {_MOST_OBJECTS:,} values")
    whole = whole.take(np.argsort(codes[whole.order], kind="stable"))
    edges = np.searchsorted(codes[whole.order], np.arange(len(names) + 1)).tolist()
    spans = zip(names.tolist(), edges, edges[1:], strict=False)
    return {name: whole.take(slice(first, last)) for name, first, last in spans if last > first}


def _label_of_objects(log: Log) -> str | None:
    """The column that tells several apart, if one does."""
    labels = [] if log.kind is Camera else labels_among(log.table.cells)  # its ids name features
    for name in (name for name in (*OBJECTS, *labels) if name in log.table):
        if sum(plain(other) == plain(name) for other in log.table.cells) > 1:
            continue
        codes, values = pd.factorize(log.table.text(name))
        several = np.count_nonzero(values != "") > 1
        if several and (name in OBJECTS or _are_apart(log, codes[log.order])):
            return name
    return None


def as_one_run(log: Log) -> Log:
    """Rows may be in any order, so times that go back are an error only if the places disagree."""
    if "unordered" in log.table.forms or (log.order[1:] > log.order[:-1]).all():
        return log
    rows, runs = np.argsort(log.order), np.zeros(len(log.t), np.int64)
    written = log.take(rows)
    runs[rows[1:]] = np.cumsum(back := goes_back(written.t))
    if "restarts" in log.table.forms:
        pauses = (usual_step(written.t) - np.diff(written.t)) * back
        written = written.but(t=written.t + np.append(0.0, np.cumsum(pauses)))
        return written.take(np.argsort(written.t, kind="stable"))
    if 0 < back.sum() <= len(rows) / 10 and (
        _are_apart(log, runs) or _joins_better(written, back, log, runs)
    ):
        raise log.table.complaint(
            log.table.times,
            np.arange(len(log.table.cells)) == written.order[back.argmax() + 1],
            "goes back in time, to where the rows above have the target elsewhere: pass --times "
            "restarts if the logger began again, --by for another target, or --times unordered",
        )
    return log


def _joins_better(written: Log, back: Mask, log: Log, runs: Ints) -> bool:
    """Whether runs that do not overlap meet far more closely as `written` than in order of time."""
    joints = np.flatnonzero(np.diff(runs))
    if log.arguments or len(joints) != back.sum() or np.bincount(runs).min() < 5:
        return False
    sorted_steps, steps = (
        np.abs(np.diff(own.z[:, :2], axis=0)).sum(axis=1) for own in (log, written)
    )
    usual = np.median(np.nan_to_num(steps))
    return bool(sorted_steps[joints].sum() > _ROUGHER * (steps[back].sum() + usual))


def _are_apart(log: Log, labels: Ints) -> bool:
    """Whether the rows of each label make a much smoother path than all do together."""
    log, labels = log.take(slice(_SAMPLE)), labels[:_SAMPLE]
    if np.count_nonzero(np.diff(labels)) < 2 * len(np.unique(labels)):
        return False  # they follow one another
    places: Any = log.arguments.get("anchors", log.arguments.get("landmarks", log.z[:, :0]))
    named = places @ np.sqrt([2, 3, 5][: places.shape[1]]) if log.ids is None else log.ids
    channels = pd.factorize(named)[0]
    merged, order = _bends(log, channels)
    mixed = (labels[order[1:-1]] != labels[order[2:]]) | (labels[order[:-2]] != labels[order[2:]])
    merged = merged[mixed & np.isfinite(merged)]
    own = _bends(log, channels + (labels + 1) * (channels.max() + 2))[0]
    if min(len(merged), len(own := own[np.isfinite(own)])) < 5:
        return False
    return bool(
        np.median(merged) > _ROUGHER * np.median(own) + np.sum(log.grid) / DEGREE**log.geodetic
    )


def _bends(log: Log, series: Ints) -> tuple[Floats, Ints]:
    """How far each row is from the line between its neighbours in its series; and their order."""
    order = np.argsort(series, kind="stable")
    t, z, series = log.t[order], log.z[order, :2], series[order]
    with np.errstate(all="ignore"):
        share = np.nan_to_num((t[1:-1] - t[:-2]) / (t[2:] - t[:-2]), nan=0.5)[:, None]
        bends = np.abs(z[1:-1] - z[:-2] - share * (z[2:] - z[:-2])).sum(axis=1)
    return np.where(series[2:] == series[:-2], bends, np.nan), order


def _check_speed(log: Log) -> None:
    """Fixes have a unit, so their speed shows whether a bare count can be seconds."""
    log = log.take(log.starts[np.isfinite(log.z[log.starts, :2]).all(axis=1)])
    if len(log.t) < 5:
        return
    north, east = wrap(np.diff(log.z[:, :2], axis=0), 360.0).T
    speeds = DEGREE * np.hypot(north, east * np.cos(np.radians(log.z[1:, 0]))) / np.diff(log.t)
    step, (low, high) = usual_step(log.t), np.quantile(speeds, [0.25, 0.9])
    # Slow loggers keep whole minutes, and quick ones round numbers of their own unit.
    slow = high < _SLOWEST and step >= 50 and (abs(wrap(step, 60.0)) > 5 or step > 2e5)
    if slow or (low > _FASTEST and step < 1):
        raise log.table.error(
            f"if column {log.table.times.name!r} is in seconds, the target moves at "
            f"{np.median(speeds):.2g} m/s: give its unit with --times ms, us, ns, min, h, days or s"
        )


def _logged_twice(log: Log) -> Mask:
    """For each of the table's rows. Only those that share their time and a value are compared."""
    twice = np.zeros(len(log.table.cells), bool)
    if (log.t[1:] == log.t[:-1]).any():
        order = np.lexsort((log.z[:, 0], log.t))
        same = (np.diff(log.t[order]) == 0) & ~(np.abs(np.diff(log.z[order, 0])) > 0)
        rows = np.sort(log.order[order[np.append(same, False) | np.append(False, same)]])
        twice[rows] = log.table.cells.iloc[rows].duplicated().to_numpy()
    return twice


def _copies(log: Log, twice: Mask) -> Any:
    """Rows that are no new reading: lines logged twice, and a value held between two fixes."""
    rows = np.flatnonzero(~twice)
    if log.geodetic:  # a fix that is told again, with more that is known of it, counts once
        again = (np.diff(log.t[rows]) == 0) & (log.z[rows[1:], :2] == log.z[rows[:-1], :2]).all(1)
        twice[rows[:-1][again]] = True
        rows = np.flatnonzero(~twice)
    if log.arguments or log.z.shape[1] < 2 or len(rows) > len(log.starts):
        return twice
    t, z = log.t[rows], log.z[rows]
    if (moved := np.append(True, (z[1:] != z[:-1]).any(axis=1))).all():
        return twice
    changes, last = np.flatnonzero(moved), np.cumsum(moved) - 1
    # The pace comes from earlier rows alone. A value that outlasts it is a target standing still.
    gaps = np.sort(_recent(np.append(np.nan, np.diff(t[changes])), np.nan), axis=1)
    count, each = np.arange(len(gaps)).clip(1, gaps.shape[1]), np.arange(len(gaps))
    pace = (gaps[each, (count - 1) // 2] + gaps[each, count // 2]) / 2
    # One that comes back is flickering at the edge of its rounding, and every row is a reading.
    back = np.zeros(len(changes), bool)
    back[2:] = (z[changes[2:]] == z[changes[:-2]]).all(axis=1)
    pace = (pace * ~_recent(back, False).any(axis=1))[last]
    held = (pace > 1.5 * np.diff(t, prepend=np.nan)) & (t - t[changes][last] < 1.5 * pace)
    twice[rows] = ~moved & held
    return twice


def _held_heights(height: Floats) -> Mask:
    """A height that is filled in or held would vouch for every fix, so few repeats count."""
    rows = np.arange(len(height))
    repeats = rows - np.maximum.accumulate(rows * (height != np.append(np.nan, height[:-1])))
    return (repeats > 2) & (repeats % _REREAD > 0)


def _recent(values: Any, blank: Any) -> Any:
    """For each value, it and the four before."""
    return np.lib.stride_tricks.sliding_window_view(np.append([blank] * 4, values), 5)

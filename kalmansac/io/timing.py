"""A column of times as seconds. The whole column shows what one cell cannot: units and order."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from kalmansac._arrays import Floats, Mask
from kalmansac.io import cells, times
from kalmansac.io.names import TIME
from kalmansac.io.times import DAY, HOUR, SHEET_EPOCH

_SAMPLE = 200  # cells that show how a column is spelled
_STRAGGLERS = 20  # rows, within which one from before a rollover may follow it
_FINEST = 9e-4  # a smaller step than this in the usual numbers of days is not seconds


class Times(NamedTuple):
    seconds: Floats  # NaN where a row has none
    bad: Mask  # cells that are neither blank nor a time
    problem: str = "is not a time"
    unit: float | None = None  # the seconds in one count; None for dates and times of day
    bare: bool = False  # whether they are counts that nothing shows to be seconds
    note: str = ""  # what was assumed
    dated: bool = False
    either_way: bool = False  # whether day and month could be swapped


def read(
    text: pd.Series, stated: float | None, forms: Collection[str], decimal: str | None
) -> Times:
    """`stated` is the unit in the column's name."""
    given = np.flatnonzero(~cells.is_blank(text))
    sample = text.iloc[given[:: len(given) // _SAMPLE + 1]].tolist()
    counted = stated is not None or any(form in TIME for form in forms)
    if 2 * sum(times.is_count(c) or (counted and c.isdigit()) for c in sample) >= len(sample):
        found = _counts(text, stated, forms, decimal)
    elif 2 * sum(map(times.is_dated, sample)) >= len(sample):
        found = _dates(text, forms)
    else:
        found = Times(*_parse(text, times.time_of_day), "is not a time of day like 14:05:09")
    known = np.isfinite(found.seconds)
    if (typical := np.median(found.seconds[known]) if known.any() else 0.0) >= times.UNIX:
        wild = np.abs(found.seconds - typical) > typical / 2  # as from a clock that is not yet set
        if wild.sum() <= max(1, len(wild) / 100) < len(wild) / 5:
            found.seconds[wild], found.bad[wild], known[wild] = np.nan, True, False
    t = found.seconds[known]
    t = t if found.dated or found.unit else _across_midnights(t)
    found.seconds[known] = _unwrapped(t, found.unit)
    return found


def usual_step(t: Floats) -> float:
    steps = np.abs(np.diff(t))
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def goes_back(t: Floats) -> Mask:
    """For each time but the first: whether it is earlier than the last by more than jitter."""
    return np.diff(t) < -3 * usual_step(t)


def _parse(text: pd.Series, parse: Callable[[str], float]) -> tuple[Floats, Mask]:
    seconds, failures = np.full(len(text), np.nan), 0
    for k, cell in enumerate(cells.each(text)):
        try:
            seconds[k] = parse(cell) if cell else math.nan
        except ValueError:
            if (failures := failures + 1) > 1000 + k / 2:  # it will be refused anyway
                break
    return seconds, np.isnan(seconds) & ~cells.is_blank(text)


def _counts(
    text: pd.Series, stated: float | None, forms: Collection[str], decimal: str | None
) -> Times:
    values, bad = cells.numbers(text, decimal)
    bad, values = bad | np.isinf(values), np.where(np.isinf(values), np.nan, values)
    if not len(known := values[np.isfinite(values)]):
        return Times(values, bad)
    typical, note = float(np.median(known)), ""
    unit, step = times.unit_of(stated, forms, typical), usual_step(known)
    if "hhmmss" in forms or (unit is None and _is_hhmmss(known, step)):
        note = "" if "hhmmss" in forms else "times are read as hhmmss; if not, pass --times s"
        return Times(times.from_hhmmss(values), bad, note=note)
    if unit is None and SHEET_EPOCH < typical < 3 * SHEET_EPOCH and step < _FINEST:
        unit, note = DAY, "times are read as a spreadsheet's days; if not, pass --times s"
    # Nanoseconds or microseconds since boot are as large as Unix times, and step far more.
    unstated = stated is None and not any(form in TIME for form in forms)
    if unstated and unit and typical >= times.UNIX and step * unit >= 100:
        note = f"times are taken for Unix times, {step * unit:g} s apart; if not, pass --times"
    elif unit is None:
        note = "times are taken for seconds; if they are not, pass --times ms, us or ns"
    seconds = times.from_count(values, unit or 1.0, typical)
    bare = unstated and unit != DAY and bool(note)
    return Times(seconds, bad, unit=unit or 1.0, bare=bare, note=note)


def _is_hhmmss(values: Floats, step: float) -> bool:
    """Whether they are all such times, and their leaps are just the ends of minutes and hours."""
    if not ((values >= 0) & (values < 240_000) & (values % 100 < 61) & (values % 1e4 < 6e3)).all():
        return False
    leaps, seconds = np.abs(np.diff(values)) > step + 20, times.from_hhmmss(values)
    mended = np.diff(seconds)[leaps] % DAY
    return bool(
        np.sum(np.minimum(mended, DAY - mended) < 3 * usual_step(seconds)) > leaps.sum() / 2
    )


def _dates(text: pd.Series, forms: Collection[str]) -> Times:
    dates = text.str.slice(0, 8).unique()
    short = [found for date in dates if (found := re.fullmatch(r"(\d\d\D\d\d\D)\d\d", date))]
    moves = len({found[1] for found in short}) == 1 < len(short)  # so the last number is the day
    if moves and text.str.match(r"\d\d\D\d\d\D\d\d[ T]").any() and text.nunique() > 2 * len(short):
        return _dates(text.mask(text != "", "20" + text), forms)
    day_first = times.day_comes_first(dates, forms)
    seconds, bad = _parse(text, lambda cell: times.moment(cell, bool(day_first)))
    if day_first is not None:
        return Times(seconds, bad, dated=True)
    shift = _parse(text, lambda cell: times.moment(cell, True))[0] - seconds
    if (differ := np.abs(shift - shift[np.isfinite(shift).argmax()]) > 1).any():
        raise cells.complaint(text, differ, times.AMBIGUOUS)
    return Times(seconds, bad, dated=True, either_way=True)


def _across_midnights(seconds: Floats) -> Floats:
    for way in 1, -1:  # rows that are nearly all in order, or newest first, show each midnight
        ordered = seconds[::way]
        ordered = ordered + DAY * np.cumsum(np.diff(ordered, prepend=ordered[:1]) < -DAY / 2)
        if np.sum(np.diff(ordered) < 0) <= len(ordered) / 10:
            return ordered[::way]
    ordered = np.sort(seconds)  # otherwise the log began after its longest pause
    start = ordered[np.diff(ordered, prepend=ordered[-1] - 1.1 * DAY).argmax()]
    return seconds + DAY * (seconds < start)


def _unwrapped(t: Floats, unit: float | None) -> Floats:
    """Carried on across each rollover, where the rows are in order."""
    way = -1 if np.sum(np.diff(t) < 0) > np.sum(np.diff(t) > 0) else 1
    steps = np.diff(t := t[::way])
    if not 0 < np.sum(back := goes_back(t) | (steps < -HOUR / 3)) <= max(len(t) / 10, 1):
        return t[::way]
    shifts, step, last = np.zeros(len(t)), usual_step(t), -math.inf
    for k in np.flatnonzero(back | (steps > HOUR / 3)).tolist():
        if back[k] and (period := times.rollover(t[k], t[k + 1], step, unit)):
            shifts[k + 1], last = period, k
        elif not back[k] and k - last < _STRAGGLERS:
            shifts[k + 1] = -times.rollover(t[k + 1], t[k], step, unit)
    return (t + np.cumsum(shifts))[::way]

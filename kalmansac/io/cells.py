"""Columns of text as numbers and times. Errors name the line, and the option that settles it."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.io.names import TIME_UNITS, per_second, plain

_DAY, _EPOCH = 86_400, pd.Timestamp(0, tz="UTC")
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-"]
#: A cell that holds a number, or says that it has none.
NUMERIC = "|".join([r"[-+\u2212]?([.,]?\d[\d.,]*(e[-+]?\d+)?|inf)", *map(re.escape, _MISSING)])


def complaint(text: pd.Series, bad: object, problem: str) -> ValueError:
    """The error for the first bad cell of a column."""
    row = int(np.argmax(np.asarray(bad)))
    place = f"{text.index.name} {text.index[row]}, column {text.name!r}"
    return ValueError(f"{place}: {text.iloc[row][:40]!r} {problem}")


def numbers(text: pd.Series, decimal: str | None) -> Floats:
    """An empty cell is NaN. Given the `decimal` mark, the other one separates thousands."""
    if decimal != ",":
        try:
            return text.to_numpy(dtype=object).astype(np.float64)
        except ValueError:
            pass
    tidy = text.mask(text.str.lower().isin(_MISSING), "nan").str.replace("\u2212", "-")
    if decimal:
        tidy = tidy.str.replace(rf"[{'.,'.replace(decimal, '')}](\d{{3}})\b", r"\1", regex=True)
    elif (commas := tidy.str.contains(",")).any():
        if tidy.str.contains(".", regex=False).any():
            raise complaint(text, commas, "has a comma, in a column with points: pass --decimal")
        if tidy[commas].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            raise complaint(text, commas, "may have a decimal or a thousands comma: pass --decimal")
    tidy = tidy if decimal == "." else tidy.str.replace(",", ".")
    if (bad := pd.to_numeric(tidy, errors="coerce").isna() & (tidy != "nan")).any():
        raise complaint(text, bad, "is not a number")
    return tidy.to_numpy(dtype=object).astype(np.float64)


def seconds(text: pd.Series, form: str | None, decimal: str | None) -> Floats:
    """From counts, dates or times of day. `form` is a unit, "day-first" or "month-first"."""
    if re.search(r"\d[-/:]|\..*\.", text.iloc[0]):
        if (empty := text.str.lower().isin(_MISSING)).any():
            raise complaint(text, empty, "is not a time")
        return _times_of_day(text) if re.match(r"\d+:", text.iloc[0]) else _dates(text, form)
    if not form and re.fullmatch(r"(19|20)\d{12}(\.\d*)?", text.iloc[0]):  # as 20240501120010
        return _dates(text.str[:8] + "T" + text.str[8:], form)
    values = numbers(text, decimal)
    if not np.isfinite(values).all():
        raise complaint(text, ~np.isfinite(values), "is not a time")
    return values / TIME_UNITS.get(form or "", per_second(plain(text.name), np.median(values)))


def _times_of_day(text: pd.Series) -> Floats:
    spans = pd.to_timedelta(text.str.replace(",", "."), errors="coerce")
    if (bad := spans.isna() | ~text.str.fullmatch(r"\d+:\d\d:\d\d([.,]\d+)?")).any():
        raise complaint(text, bad, "is not a time of day like 14:05:09")
    seconds = spans.dt.total_seconds().to_numpy()
    for way in 1, -1:  # rows that are nearly all in order, or newest first, show each midnight
        ordered = seconds[::way]
        ordered = ordered + _DAY * np.cumsum(np.diff(ordered, prepend=ordered[0]) < -_DAY / 2)
        if np.sum(np.diff(ordered) < 0) <= len(ordered) / 10:
            return ordered[::way]
    ordered = np.sort(seconds)  # otherwise the log began after its longest pause
    start = ordered[np.diff(ordered, prepend=ordered[-1] - 1.1 * _DAY).argmax()]
    return seconds + _DAY * (seconds < start)


def _dates(text: pd.Series, form: str | None) -> Floats:
    options = [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
    if pd.isna(options[0].iloc[0]):
        orders = {"day-first": [True], "month-first": [False]}.get(form or "", [False, True])
        with warnings.catch_warnings(action="ignore"):  # pandas warns of the ambiguity met below
            options = [pd.to_datetime(text, dayfirst=o, utc=True, errors="coerce") for o in orders]
    whole = [(s - _EPOCH).dt.total_seconds().to_numpy() for s in options if s.notna().all()]
    if not whole:
        raise complaint(text, min((s.isna() for s in options), key=sum), "is not a time")
    if (differ := np.abs(whole[0] - whole[0][0] - whole[-1] + whole[-1][0]) > 1).any():
        advice = "pass --times day-first or --times month-first"
        raise complaint(text, differ, f"may have the day or the month first: {advice}")
    return whole[0]

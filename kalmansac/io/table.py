"""A log of any format as named columns of numbers and times."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Mask
from kalmansac.io import cells, formats, times, timing
from kalmansac.io.formats.columnar import flat
from kalmansac.io.formats.sheet import too_many
from kalmansac.io.names import TIME, Column, Header, Units, degrees, units_of

_log = logging.getLogger("kalmansac")
_TELLING = ("x", "latitude", "range", "pseudorange", "value")


class LogError(ValueError):
    """A log cannot be read. The message is one line that names the cause."""


@dataclass(frozen=True)
class Dialect:
    """What settles a file that is ambiguous."""

    columns: Mapping[str, str] = field(default_factory=dict)  #: the file's name for a usual one
    times: str | None = None  #: some of `times.FORMS`, separated by commas
    decimal: str | None = None
    topic: str | None = None  #: of a ROS bag

    def __post_init__(self) -> None:
        times.forms_of(self.times)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be one of ('.', ','), got {self.decimal!r}")


class Table:
    """A file's cells as text, indexed by line or record, with columns found by usual names."""

    states_accuracy = True  # for all that is known before looking

    def __init__(
        self, source: Path | pd.DataFrame, dialect: Dialect, expected: Collection[str] = _TELLING
    ) -> None:
        """A header in text has a time and one of `expected`, unless nothing is expected."""
        self._frame = source if isinstance(source, pd.DataFrame) else None
        self.path = source if self._frame is None else Path("DataFrame")
        self._dialect, self.forms = dialect, times.forms_of(dialect.times)
        with self._blamed():
            self.cells = formats.read(source, expected, dialect.columns, dialect.topic)
        self.header = Header(self.cells.columns, dialect.columns)
        self.spoiled = np.zeros(len(self.cells), bool)  # rows with a cell that cannot be read
        self._numbers: dict[str, Floats] = {}
        for name in dialect.columns:
            self.column(name)

    @property
    def rows(self) -> int:
        """How many the file has, with those that could not be split into cells."""
        return len(self.cells) + int(self.cells.attrs.get("skipped", 0))

    def error(self, problem: str) -> LogError:
        return LogError(f"{self.path}: {problem}")

    def complaint(self, text: pd.Series, bad: object, problem: str) -> LogError:
        return self.error(str(cells.complaint(text, bad, problem)))

    def skip(self, text: pd.Series, bad: Mask, problem: str, usual: bool = False) -> None:
        """Bad cells cost their rows. Unless they are `usual`, many show a misread column."""
        count = int(bad.sum())
        if count == len(bad) or (too_many(count, len(bad)) and not usual):
            raise self.complaint(text, bad, problem)
        if count := int((bad & ~self.spoiled).sum()):
            first = cells.complaint(text, bad & ~self.spoiled, problem)
            _log.warning("%s: skipped %d of its rows, as %s", self.path, count, first)
        self.spoiled |= bad

    def __contains__(self, name: str) -> bool:
        return self.header.has(name)

    def column(self, name: str) -> Column:
        with self._blamed():
            if (column := self.header.find(name)) is not None:
                return column
        there = ", ".join(map(repr, self.cells.columns[:12]))
        there += ", ..." if self.cells.shape[1] > 12 else ""
        wanted = self._dialect.columns.get(name, name)
        raise self.error(f"there is no column {wanted!r}; the columns are {there}")

    def text(self, name: str) -> pd.Series:
        return self.cells.iloc[:, self.column(name).position]

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise self.error(problem)

    def name_of(self, name: str) -> str:
        return str(self.cells.columns[self.column(name).position])

    def unit_of(self, name: str) -> float | None:
        """The size of the unit in its name, or else in its cells."""
        return self.column(name).size or cells.unit_in(self.text(name), units_of(name))

    def labels(self, name: str) -> NDArray[Any]:
        return self.text(name).to_numpy(object)

    def blanks(self, name: str) -> Mask:
        return cells.is_blank(self.text(name))

    def refuse(self, name: str, bad: Any, problem: str, usual: bool = False) -> None:
        self.skip(self.text(name), bad, problem, usual)

    def written(self, name: str) -> Floats:
        """The column's numbers, in any unit that its name gives. A blank or bad cell is NaN."""
        text, size = self.text(name), self.column(name).size
        with self._blamed():
            values, bad = cells.measures(text, self._dialect.decimal, units_of(name), size)
        if name in ("latitude", "longitude") and bad.any():
            values[bad] = list(map(degrees, cells.each(text[bad])))
        self.skip(text, bad & np.isnan(values), "is not a number")
        return values

    def numbers(self, name: str) -> Floats:
        """The same in metres, seconds and radians, or for a latitude and longitude in degrees."""
        return self.written(name) * (self.column(name).size or 1.0)

    def figures(self, name: str, units: Units | None = None) -> Floats | None:
        """An optional column's numbers, or None. Other text is NaN, and costs no row."""
        try:
            column = self.header.find_in(name, units)
        except ValueError:
            column = None
        if column is None:
            return None
        if name not in self._numbers:
            text = self.cells.iloc[:, column.position]
            with self._blamed():
                self._numbers[name], bad = cells.measures(
                    text, self._dialect.decimal, units or units_of(name), column.size
                )
            if bad.any():
                _log.warning("%s: ignored text in %d cells of %r", self.path, bad.sum(), text.name)
        return self._numbers[name] * (column.size or 1.0)

    @property
    def times(self) -> pd.Series:
        """As they are written, with the date if that has a column of its own."""
        text = self.text("time")
        if "date" in self and self.column("date") != self.column("time"):
            undated = text.str.match(r"\d+:")
            return text.mask(undated, self.text("date") + " " + text) if undated.any() else text
        return text

    @cached_property
    def timing(self) -> timing.Times:
        text, stated = self.times, self.column("time").size
        forms = (*self.forms, "hhmmss") if "hhmmss" in str(text.name).lower() else self.forms
        if cells.unit_in(text, TIME):
            forms = tuple(form for form in forms if form not in TIME)
            counts = pd.array(self.written("time").astype(str), text.dtype)
            text, stated = pd.Series(counts, text.index, name=text.name), stated or 1.0
        if zone := times.zone_in(str(text.name)):
            text = text.mask(text.str.match(times.UNZONED), text + " " + zone)
        days = "date" in self and self.column("date") == self.column("time")
        recur = days and "time" not in self.header.renamed and 2 * text.nunique() < len(text)
        if recur and not text.str.contains(":").any():
            raise self.error(f"column {text.name!r} holds only days: pass --column time=NAME")
        with self._blamed():
            found = timing.read(text, stated, forms, self._dialect.decimal)
        self.skip(text, found.bad, found.problem)
        self.skip(text, np.isnan(found.seconds), "is not a time", usual=True)
        return found

    @cached_property
    def stamps(self) -> Any:
        """The times in the terms that they came in: numbers, timestamps or durations."""
        found = self.timing
        if self._frame is not None:
            own = flat(self._frame).iloc[:, self.column("time").position]
            if own.dtype.kind in "iufmM":
                return pd.Series(own.array)
        if found.unit:
            counts = cells.typed(self.times).reset_index(drop=True)
            return counts if counts.dtype.kind in "iuf" else pd.Series(self.written("time"))
        micros = pd.Series(np.round(found.seconds * 1e6))
        if not found.dated:
            return pd.to_timedelta(micros, unit="us")
        zone: Any
        first, zone = self.times.iloc[np.isfinite(found.seconds).argmax()], None
        if re.search(r":\d\d.*(Z|[-+]\d|[A-Z]{3})", first) or times.zone_in(str(self.times.name)):
            zone = UTC
            with contextlib.suppress(ValueError):
                zone = datetime.fromisoformat(first).tzinfo or UTC
        return pd.to_datetime(micros, unit="us", utc=True).dt.tz_convert(zone)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except LogError:
            raise
        except ValueError as problem:
            raise self.error(str(problem)) from None

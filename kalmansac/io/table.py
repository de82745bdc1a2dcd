"""A log of any format as named columns of numbers and times."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.io import cells, formats
from kalmansac.io.names import SYNONYMS, TIME_FORMS, plain

DEGREE = 111_000.0  # metres
_log = logging.getLogger("kalmansac")

_TELLING = ("x", "latitude", "range", "pseudorange")


class LogError(ValueError):
    """A log cannot be read. The message is one line that names the cause."""


@dataclass(frozen=True)
class Dialect:
    """What settles a file that is ambiguous."""

    columns: Mapping[str, str] = field(default_factory=dict)  #: the file's name for a usual one
    times: str | None = None  #: a unit, or the order of a date
    decimal: str | None = None
    topic: str | None = None  #: of a ROS bag

    def __post_init__(self) -> None:
        for name, choices in ("times", TIME_FORMS), ("decimal", (".", ",")):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}, got {value!r}")


class Table:
    """A file's cells as text, indexed by line or record, with columns found by usual names."""

    def __init__(self, path: Path, dialect: Dialect, expected: Collection[str] = _TELLING) -> None:
        """A header in text has a time and one of `expected`, unless nothing is expected."""
        self.path, self._dialect, self._numbers = path, dialect, dict[str, Floats]()
        wanted = {alias for name in expected for alias in self._aliases(name)}
        header = (set(self._aliases("time") if expected else ()), wanted, sorted(expected))
        with self._blamed():
            self.cells = formats.read(path, header, dialect.topic)
        self._names = [plain(name) for name in self.cells.columns]
        for name in dialect.columns:
            self.text(name)

    def error(self, problem: str) -> LogError:
        return LogError(f"{self.path}: {problem}")

    def complaint(self, text: pd.Series, bad: object, problem: str) -> LogError:
        return self.error(str(cells.complaint(text, bad, problem)))

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def text(self, name: str) -> pd.Series:
        if (position := self._find(name)) is None:
            there = ", ".join(map(repr, self.cells.columns[:12]))
            more = ", ..." * (len(self._names) > 12)
            raise self.error(
                f"there is no column {self._aliases(name)[0]!r}; the columns are {there}{more}"
            )
        return self.cells.iloc[:, position].str.strip()

    def numbers(self, name: str) -> Floats:
        """The column's values. An empty cell is NaN."""
        if name not in self._numbers:
            with self._blamed():
                self._numbers[name] = cells.numbers(self.text(name), self._dialect.decimal)
        return self._numbers[name]

    def figures(self, name: str) -> Floats | None:
        """An optional column's numbers, with degrees as metres; or None. Other text is NaN."""
        if self._names.count(name) > 1 or name not in self:
            return None
        text = self.text(name)
        if name not in self._numbers:
            bad = text.str.contains(r"\w") & ~text.str.fullmatch(cells.NUMERIC, case=False)
            if bad.any():
                _log.warning("%s: ignored text in %d cells of %r", self.path, bad.sum(), text.name)
            with self._blamed():
                self._numbers[name] = cells.numbers(text.mask(bad, ""), self._dialect.decimal)
        degrees = re.search(r"(deg|°)\W*$", str(text.name), re.IGNORECASE)
        return self._numbers[name] * (DEGREE if degrees else 1.0)

    @cached_property
    def times(self) -> pd.Series:
        """As they are written, with the date if that has a column of its own."""
        text = self.text("time")
        if "date" in self and re.match(r"\d+:", text.iloc[0]):
            return (self.text("date") + " " + text).rename(text.name)
        return text

    def seconds(self) -> Floats:
        with self._blamed():
            return cells.seconds(self.times, self._dialect.times, self._dialect.decimal)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except LogError:
            raise
        except ValueError as problem:
            raise self.error(str(problem)) from None

    def _aliases(self, name: str) -> tuple[str, ...]:
        if name in self._dialect.columns:
            return (plain(self._dialect.columns[name]),)
        return (plain(name), *SYNONYMS.get(name, ()))

    def _find(self, name: str) -> int | None:
        if (given := self._dialect.columns.get(name)) and list(self.cells).count(given) == 1:
            return list(self.cells).index(given)
        for candidate in self._aliases(name):
            if self._names.count(candidate) > 1:
                raise self.error(
                    f"there are several columns named {candidate!r}: rename one, "
                    f"or spell it exactly in --column {name}=NAME"
                )
            if candidate in self._names:
                return self._names.index(candidate)
        for given, own in zip(self.cells, self._names, strict=True):
            if re.match(rf"{re.escape(name)}_?[(\[]", own):
                raise self.error(
                    f"column {given!r} has an unusual unit: convert it, or take it as it is "
                    f"with --column '{name}={given}'"
                )
        return None

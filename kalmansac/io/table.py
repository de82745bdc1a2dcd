"""A delimited text file as named columns of numbers and times."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.io.names import SYNONYMS, plain

MOST_BYTES = 2**30
_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 50
_DAY, _EPOCH = 86_400, pd.Timestamp(0, tz="UTC")
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-"]
_TELLING = ("x", "latitude", "range", "pseudorange")


class LogError(ValueError):
    """A log cannot be read. The message is one line that names the cause."""


class _Problem(Exception):
    """The same, before the file's name is added."""


class Table:
    """A file's cells as text, indexed by line number, with columns found by their usual names."""

    def __init__(
        self,
        path: Path,
        names: Mapping[str, str] | None = None,
        expected: Collection[str] = _TELLING,
    ) -> None:
        """`names` maps usual names to this file's. The header has a time and one of `expected`."""
        self.path, self._renamed = path, {key: plain(name) for key, name in (names or {}).items()}
        wanted = {alias for name in expected for alias in self._aliases(name)}
        with self._blamed():
            self.cells = _parse(_text(path), set(self._aliases("time")), wanted, sorted(expected))
        self._names = [plain(name) for name in self.cells.columns]

    def error(self, problem: str) -> LogError:
        return LogError(f"{self.path}: {problem}")

    def complaint(self, text: pd.Series, bad: object, problem: str) -> LogError:
        return self.error(str(_complaint(text, bad, problem)))

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except _Problem as problem:
            raise self.error(str(problem)) from None

    def _aliases(self, name: str) -> tuple[str, ...]:
        return (
            (self._renamed[name],)
            if name in self._renamed
            else (plain(name), *SYNONYMS.get(name, ()))
        )

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def text(self, name: str) -> pd.Series:
        position = self._find(name)
        if position is None:
            there = ", ".join(map(repr, self.cells.columns[:12])) + ", ..." * (
                len(self._names) > 12
            )
            raise self.error(
                f"there is no column {self._aliases(name)[0]!r}; the columns are {there}"
            )
        return self.cells.iloc[:, position].str.strip()

    def numbers(self, name: str) -> Floats:
        """The column's values. An empty cell is NaN."""
        text = self.text(name)
        try:
            return text.to_numpy(dtype=object).astype(np.float64)
        except ValueError:
            with self._blamed():
                return _untidy_numbers(text)

    def times(self) -> pd.Series:
        """As they are written, with the date if that has a column of its own."""
        text = self.text("time")
        if "date" in self and re.match(r"\d+:", text.iloc[0]):
            return (self.text("date") + " " + text).rename(text.name)
        return text

    def seconds(self) -> Floats:
        """The time of each row, from seconds, Unix times, dates or times of day."""
        text = self.times()
        if (empty := text.str.lower().isin(_MISSING)).any():
            raise self.complaint(text, empty, "is not a time")
        if not re.search(r"\d[-/:]|\..*\.", text.iloc[0]):
            values = self.numbers("time")
            if not np.isfinite(values).all():
                raise self.complaint(text, ~np.isfinite(values), "is not a time")
            # A count of seconds this large would be thousands of years: it is Unix ms, us or ns.
            return values / 1000.0 ** np.digitize(np.median(values), [1e11, 1e14, 1e17])
        with self._blamed():
            return _times_of_day(text) if re.match(r"\d+:", text.iloc[0]) else _dates(text)

    def _find(self, name: str) -> int | None:
        for candidate in self._aliases(name):
            if self._names.count(candidate) > 1:
                raise self.error(f"there are several columns named {candidate!r}")
            if candidate in self._names:
                return self._names.index(candidate)
        return None


def _complaint(text: pd.Series, bad: object, problem: str) -> _Problem:
    """The error for the first bad cell of a column."""
    line = text.index[np.asarray(bad)][0]
    return _Problem(f"line {line}, column {text.name!r}: {text[line][:40]!r} {problem}")


def _text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise _Problem(getattr(error, "strerror", None) or str(error)) from None
    if len(content) > MOST_BYTES:
        raise _Problem("the log is larger than the limit of 1 GiB")
    text = charset_normalizer.from_bytes(content).best()
    if text is None:
        raise _Problem("this is not a text file")
    return str(text)


def _parse(text: str, times: set[str], wanted: set[str], expected: list[str]) -> pd.DataFrame:
    lines = io.StringIO(text, newline=None)
    title_lines, separator, header = _find_header(lines, times, wanted, expected)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: dict[int, list[str]] = {}
    try:
        for row in reader:
            line = title_lines + 1 + reader.line_num
            if "".join(row).strip() and row != header and not _is_comment(row, header):
                rows[line] = row if len(row) == len(header) else _fitted(row, header, line)
    except csv.Error as error:
        raise _Problem(f"line {title_lines + 1 + reader.line_num}: {error}") from None
    return _frame(rows, header)


def _is_comment(row: list[str], header: list[str]) -> bool:
    """A spreadsheet's error, such as #VALUE!, is no comment."""
    return row[0].startswith("# ") or (row[0].startswith("#") and len(row) != len(header))


def _frame(rows: Mapping[int, list[str]], header: list[str]) -> pd.DataFrame:
    if not rows:
        raise _Problem("there are no rows below the header")
    names = [name.strip() for name in header]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=str)


def _fitted(row: list[str], header: list[str], line: int) -> list[str]:
    """A row that differs from the header only by empty cells at the end."""
    if "".join(row[len(header) :] + header[len(row) :]).strip():
        raise _Problem(f"line {line} has {len(row)} cells, and the header has {len(header)}")
    return (row + [""] * len(header))[: len(header)]


def _find_header(
    lines: io.StringIO, times: set[str], wanted: set[str], expected: list[str]
) -> tuple[int, str, list[str]]:
    """The header is the first line that some separator splits into a time and other columns."""
    first = ""
    for number, line in enumerate(itertools.islice(lines, _MOST_TITLE_LINES)):
        first = first or line.strip()
        for separator in _SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = set(map(plain, cells))
            if names & times and names & wanted:
                return number, separator, cells
    if not first:
        raise _Problem("the file is empty")
    raise _Problem(
        f"no header has a column 'time' and one of {', '.join(map(repr, expected))}; "
        f"the first line is {first[:80]!r}"
    )


def _untidy_numbers(text: pd.Series) -> Floats:
    tidy = text.mask(text.str.lower().isin(_MISSING), "nan").str.replace("\u2212", "-")
    commas = tidy.str.contains(",")
    if commas.any():
        if tidy.str.contains(".", regex=False).any():
            raise _complaint(text, commas, "has a comma, in a column with decimal points")
        if tidy[commas].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            raise _complaint(text, commas, "may have a decimal or a thousands comma: use points")
        tidy = tidy.str.replace(",", ".")
    bad = pd.to_numeric(tidy, errors="coerce").isna() & (tidy != "nan")
    if bad.any():
        raise _complaint(text, bad, "is not a number")
    return tidy.to_numpy(dtype=object).astype(np.float64)


def _times_of_day(text: pd.Series) -> Floats:
    spans = pd.to_timedelta(text.str.replace(",", "."), errors="coerce")
    if (bad := spans.isna() | ~text.str.fullmatch(r"\d+:\d\d:\d\d([.,]\d+)?")).any():
        raise _complaint(text, bad, "is not a time of day like 14:05:09")
    seconds = spans.dt.total_seconds().to_numpy()
    midnights = np.cumsum(np.diff(seconds, prepend=seconds[0]) < -_DAY / 2)
    return seconds + _DAY * midnights


def _dates(text: pd.Series) -> Floats:
    stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    options = [stamps]
    if pd.isna(stamps.iloc[0]):
        with warnings.catch_warnings(action="ignore"):  # pandas warns of the ambiguity met below
            options = [
                pd.to_datetime(text, dayfirst=dayfirst, utc=True, errors="coerce")
                for dayfirst in (False, True)
            ]
    whole = [(s - _EPOCH).dt.total_seconds().to_numpy() for s in options if s.notna().all()]
    if not whole:
        raise _complaint(text, min((s.isna() for s in options), key=sum), "is not a time")
    if (differ := np.abs(whole[0] - whole[0][0] - whole[-1] + whole[-1][0]) > 1).any():
        raise _complaint(text, differ, "may have the day or the month first: write it year first")
    return whole[0]

"""A delimited text file as named columns of numbers and times."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from kalmansac._arrays import Floats

MOST_BYTES = 2**30
_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 50
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-"]
_SYNONYMS = {
    "time": ["t", "timestamp", "datetime", "date_time", "time_s", "seconds"],
    "latitude": ["lat"],
    "longitude": ["lon", "lng", "long"],
    "height": ["altitude", "alt", "elevation", "ele"],
    "range": ["distance"],
}


class LogError(ValueError):
    """A log cannot be read. The message is one line that names the cause."""


class Table:
    """A file's cells as text, indexed by line number, with columns found by their usual names."""

    def __init__(self, path: Path) -> None:
        self.cells = _parse(_text(path))
        self._names = [_plain(name) for name in self.cells.columns]

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def text(self, name: str) -> pd.Series:
        position = self._find(name)
        if position is None:
            raise LogError(f"there is no column {name!r}; the columns are {self.describe()}")
        return self.cells.iloc[:, position].str.strip()

    def describe(self) -> str:
        return ", ".join(map(repr, self.cells.columns[:12])) + ", ..." * (len(self._names) > 12)

    def numbers(self, name: str) -> Floats:
        """The column's values. An empty cell is NaN."""
        text = self.text(name)
        try:
            return text.to_numpy(dtype=object).astype(np.float64)
        except ValueError:
            return _untidy_numbers(text)

    def seconds(self) -> Floats:
        """The time of each row, from seconds, Unix times, dates or times of day."""
        text = self.text("time")
        if (empty := text.str.lower().isin(_MISSING)).any():
            raise complaint(text, empty, "is not a time")
        if not re.search(r"\d[-/:]|\..*\.", text.iloc[0]):
            values = self.numbers("time")
            if not np.isfinite(values).all():
                raise complaint(text, ~np.isfinite(values), "is not a time")
            # A count of seconds this large would be thousands of years: it is Unix ms, us or ns.
            return values / 1000.0 ** np.digitize(np.median(values), [1e11, 1e14, 1e17])
        if re.match(r"\d+:", text.iloc[0]):
            if "date" not in self:
                return _times_of_day(text)
            text = (self.text("date") + " " + text).rename(text.name)
        return _dates(text)

    def _find(self, name: str) -> int | None:
        for candidate in (name, *_SYNONYMS.get(name, ())):
            if self._names.count(candidate) > 1:
                raise LogError(f"there are several columns named {candidate!r}")
            if candidate in self._names:
                return self._names.index(candidate)
        return None


def complaint(text: pd.Series, bad: object, problem: str) -> LogError:
    """The error for the first bad cell of a column."""
    line = text.index[np.asarray(bad)][0]
    return LogError(f"line {line}, column {text.name!r}: {text[line][:40]!r} {problem}")


def _plain(name: str) -> str:
    """A column's name without its case, spacing, or a unit that is the expected one."""
    name = re.sub(r"[(\[]\s*(m|s|sec|deg|°|utc)\s*[)\]]", "", name.lower())
    return re.sub(r"[\s-]+", "_", name.strip("#\ufeff \t\xa0"))


def _text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(getattr(error, "strerror", None) or str(error)) from None
    if len(content) > MOST_BYTES:
        raise LogError("the log is larger than the limit of 1 GiB")
    text = charset_normalizer.from_bytes(content).best()
    if text is None:
        raise LogError("this is not a text file")
    return str(text)


def _parse(text: str) -> pd.DataFrame:
    lines = io.StringIO(text, newline=None)
    title_lines, separator, header = _find_header(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: dict[int, list[str]] = {}
    try:
        for row in reader:
            line = title_lines + 1 + reader.line_num
            if "".join(row).strip() and row != header and not _is_comment(row, header):
                rows[line] = row if len(row) == len(header) else _fitted(row, header, line)
    except csv.Error as error:
        raise LogError(f"line {title_lines + 1 + reader.line_num}: {error}") from None
    return _frame(rows, header)


def _is_comment(row: list[str], header: list[str]) -> bool:
    """A spreadsheet's error, such as #VALUE!, is no comment."""
    return row[0].startswith("# ") or (row[0].startswith("#") and len(row) != len(header))


def _frame(rows: Mapping[int, list[str]], header: list[str]) -> pd.DataFrame:
    if not rows:
        raise LogError("there are no rows below the header")
    names = [name.strip() for name in header]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=str)


def _fitted(row: list[str], header: list[str], line: int) -> list[str]:
    """A row that differs from the header only by empty cells at the end."""
    if "".join(row[len(header) :] + header[len(row) :]).strip():
        raise LogError(f"line {line} has {len(row)} cells, and the header has {len(header)}")
    return (row + [""] * len(header))[: len(header)]


def _find_header(lines: io.StringIO) -> tuple[int, str, list[str]]:
    """The header is the first line that some separator splits into a time and other columns."""
    first = ""
    for number, line in enumerate(itertools.islice(lines, _MOST_TITLE_LINES)):
        first = first or line.strip()
        for separator in _SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = set(map(_plain, cells))
            place = names & {"x", "range", "distance", "latitude", "lat"}
            if names & {"time", *_SYNONYMS["time"]} and place:
                return number, separator, cells
    if not first:
        raise LogError("the file is empty")
    raise LogError(
        "no header has a column 'time' and a column 'x', 'latitude' or 'range'; "
        f"the first line is {first[:80]!r}"
    )


def _untidy_numbers(text: pd.Series) -> Floats:
    tidy = text.mask(text.str.lower().isin(_MISSING), "nan").str.replace("\u2212", "-")
    commas = tidy.str.contains(",")
    if commas.any():
        if tidy.str.contains(".", regex=False).any():
            raise complaint(text, commas, "has a comma, in a column with decimal points")
        if tidy[commas].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            raise complaint(text, commas, "may have a decimal or a thousands comma: use points")
        tidy = tidy.str.replace(",", ".")
    bad = pd.to_numeric(tidy, errors="coerce").isna() & (tidy != "nan")
    if bad.any():
        raise complaint(text, bad, "is not a number")
    return tidy.to_numpy(dtype=object).astype(np.float64)


def _times_of_day(text: pd.Series) -> Floats:
    spans = pd.to_timedelta(text.str.replace(",", "."), errors="coerce")
    if (bad := spans.isna() | ~text.str.fullmatch(r"\d+:\d\d:\d\d([.,]\d+)?")).any():
        raise complaint(text, bad, "is not a time of day like 14:05:09")
    return np.unwrap(spans.dt.total_seconds().to_numpy(), period=86_400)  # past midnight


def _dates(text: pd.Series) -> Floats:
    stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    options = [stamps]
    if pd.isna(stamps.iloc[0]):
        with warnings.catch_warnings(action="ignore"):  # pandas warns of the ambiguity met below
            options = [
                pd.to_datetime(text, dayfirst=dayfirst, utc=True, errors="coerce")
                for dayfirst in (False, True)
            ]
    whole = [(s - s.iloc[0]).dt.total_seconds().to_numpy() for s in options if s.notna().all()]
    if not whole:
        raise complaint(text, min((s.isna() for s in options), key=sum), "is not a time")
    if (differ := whole[0] != whole[-1]).any():
        raise complaint(text, differ, "may have the day or the month first: write it year first")
    return whole[0]

"""CSV and its kin, as people save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Mapping

import pandas as pd

from kalmansac.io.formats.records import cut_short
from kalmansac.io.names import plain

_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 50


def read(text: str, times: set[str], wanted: set[str], expected: list[str]) -> pd.DataFrame:
    """The header has one of `times` and one of `wanted`, which are the plain `expected`.

    With no `times`, any header will do, or none.
    """
    lines = io.StringIO(text, newline=None)
    found = _find_header(lines, times, wanted, expected) if times else _find_any_header(lines)
    title_lines, separator, header = found
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: dict[int, list[str]] = {}
    try:
        for row in reader:
            line = title_lines + 1 + reader.line_num
            if len(row) < len(header) and rows and text[-1] not in "\r\n" and _at_end(lines):
                cut_short(line)
            elif "".join(row).strip() and row != header and not _is_comment(row, header):
                rows[line] = row if len(row) == len(header) else _fitted(row, header, line)
    except csv.Error as error:
        raise ValueError(f"line {title_lines + 1 + reader.line_num}: {error}") from None
    return _frame(rows, header)


def _at_end(lines: io.StringIO) -> bool:
    place, ended = lines.tell(), not lines.read(1)
    lines.seek(place)
    return ended


def _is_comment(row: list[str], header: list[str]) -> bool:
    """A spreadsheet's error, such as #VALUE!, is no comment."""
    return row[0].startswith("# ") or (row[0].startswith("#") and len(row) != len(header))


def _frame(rows: Mapping[int, list[str]], header: list[str]) -> pd.DataFrame:
    if not rows:
        raise ValueError("there are no rows below the header")
    names = [name.strip() for name in header]
    return pd.DataFrame(
        list(rows.values()), index=pd.Index(rows, name="line"), columns=names, dtype=str
    )


def _fitted(row: list[str], header: list[str], line: int) -> list[str]:
    """A row that differs from the header only by empty cells at the end."""
    if "".join(row[len(header) :] + header[len(row) :]).strip():
        raise ValueError(f"line {line} has {len(row)} cells, and the header has {len(header)}")
    return (row + [""] * len(header))[: len(header)]


def _find_header(
    lines: io.StringIO, times: set[str], wanted: set[str], expected: list[str]
) -> tuple[int, str, list[str]]:
    """The header is the first line that some separator splits into a time and other columns."""
    first = ""
    for number, line in enumerate(itertools.islice(lines, _MOST_TITLE_LINES)):
        first = first or line.strip()
        for separator in _SEPARATORS:
            cells = _split(line, separator)
            names = set(map(plain, cells))
            if names & times and names & wanted:
                return number, separator, cells
    if not first:
        raise ValueError("the file is empty")
    raise ValueError(
        f"no header has a column 'time' and one of {', '.join(map(repr, expected))}; "
        f"the first line is {first[:80]!r}; name yours with --column USUAL=YOURS"
    )


def _find_any_header(lines: io.StringIO) -> tuple[int, str, list[str]]:
    """The last line of names above the first with two numbers; or else numbered columns."""
    above: list[tuple[str, int]] = []  # each line, and where the next begins
    for _ in range(_MOST_TITLE_LINES):
        place, line = lines.tell(), lines.readline()
        for separator in sorted(_SEPARATORS, key=", ".find):  # those may be within a cell
            if sum(map(_is_number, cells := _split(line, separator))) < 2:
                continue
            for number, (text, end) in reversed(list(enumerate(above))):
                names = _split(text, separator)
                worded = sum(name.strip()[:1].isalpha() for name in names)
                if len(names) >= len(cells) and worded > 1 and not any(map(_is_number, names)):
                    lines.seek(end)
                    return number, separator, names
            lines.seek(place)
            return len(above) - 1, separator, [f"column {k + 1}" for k in range(len(cells))]
        above.append((line, lines.tell()))
    raise ValueError("none of its first lines holds two numbers")


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*", cell))


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])

"""Formats that are a list of records: JSON Lines, NMEA and Parquet."""

from __future__ import annotations

import io
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kalmansac._extras import require
from kalmansac.io import nmea
from kalmansac.io.messages import json_rows

MOST_RECORDS = 20_000_000
_MOST_FIELDS = 1000
_log = logging.getLogger("kalmansac")


def as_text(
    table: pd.DataFrame, numbers: Sequence[int] = (), unit: str = "record", datum: str = ""
) -> pd.DataFrame:
    """`datum` is what heights are above, if the format says: the sea or the ellipsoid."""
    text = table.astype(str).mask(table.isna(), "").rename(columns=str)
    text.attrs["datum"] = datum
    return text.set_axis(pd.Index(numbers or range(1, len(table) + 1), name=unit))


def cut_short(line: int) -> None:
    """A logger that loses power leaves half a line."""
    _log.warning("skipped line %d, the last, which is cut short", line)


def read_json_lines(text: str) -> pd.DataFrame:
    rows, lines, fields = list[dict[str, Any]](), list[int](), set[str]()
    # Numbers stay as they are written, since a time in nanoseconds does not fit a float.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    one_value = re.match(r"\s*\[\s*\n", text)  # a list, indented
    for number, line in enumerate([text] if one_value else io.StringIO(text, newline=None), 1):
        try:
            found = json_rows(line, decoder) if line.strip() else []
        except ValueError as error:
            if line.endswith("\n") or not rows:
                raise ValueError(f"line {number}: {error}") from None
            cut_short(number)
            break
        rows += found
        lines += [number] * len(found)
        fields.update(*found)
        if len(fields) > _MOST_FIELDS:
            raise ValueError(f"line {number}: there are more than {_MOST_FIELDS} different fields")
    return as_text(pd.DataFrame(rows, dtype=object), lines, "line")


def read_nmea(content: bytes) -> pd.DataFrame:
    """A serial line garbles some sentences, so those are skipped, and counted in a warning."""
    receiver, fixes, garbled = nmea.Receiver(), list[nmea.Fix](), 0
    for line in content.splitlines():
        try:
            fixes += receiver.read(line) if b"$" in line else []
        except ValueError:
            garbled += 1
    if garbled:
        _log.warning("skipped %d garbled NMEA sentences", garbled)
    rows = [fix.as_row() for fix in nmea.dated([*fixes, *receiver.flush()])]
    return as_text(pd.DataFrame(rows), unit="fix", datum="sea")


def read_parquet(path: Path) -> pd.DataFrame:
    parquet = require("pyarrow.parquet", "parquet")
    try:
        with parquet.ParquetFile(path) as file:
            if file.metadata.num_rows > MOST_RECORDS:
                raise ValueError(f"it has more than the limit of {MOST_RECORDS:,} rows")
            table = file.read().to_pandas(integer_object_nulls=True)
    except OSError as error:
        raise ValueError(str(error)) from None
    return as_text(table.reset_index(drop=not any(table.index.names), allow_duplicates=True))

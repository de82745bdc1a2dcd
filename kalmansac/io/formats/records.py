"""Formats that are a list of records: JSON Lines, NMEA and Parquet."""

from __future__ import annotations

import io
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kalmansac._extras import require
from kalmansac.io import nmea
from kalmansac.io.messages import json_rows

MOST_RECORDS = 20_000_000
_MOST_FIELDS = 1000


def as_text(table: pd.DataFrame, numbers: Sequence[int] = (), unit: str = "record") -> pd.DataFrame:
    text = table.astype(str).mask(table.isna(), "").rename(columns=str)
    return text.set_axis(pd.Index(numbers or range(1, len(table) + 1), name=unit))


def read_json_lines(text: str) -> pd.DataFrame:
    rows, lines, fields = list[dict[str, Any]](), list[int](), set[str]()
    # Numbers stay as they are written, since a time in nanoseconds does not fit a float.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        try:
            found = json_rows(line, decoder) if line.strip() else []
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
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
        logging.getLogger("kalmansac").warning("skipped %d garbled NMEA sentences", garbled)
    rows = [fix.as_row() for fix in nmea.dated([*fixes, *receiver.flush()])]
    return as_text(pd.DataFrame(rows), unit="fix")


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

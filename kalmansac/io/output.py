"""Tables out, a part at a time, in the format that a file's name asks for."""

from __future__ import annotations

import contextlib
import gzip
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kalmansac.io.cells import typed
from kalmansac.io.formats import suffix_of

_CHUNK, _DIGITS = 8192, 13  # rows; and micrometres anywhere on Earth
_FORMULA, _NUMBER = r"^\s*[-+=@]", r"^\s*[-+][\d.,]*([eE][-+]?\d+)?\s*$"
_PARQUET, _JSON = (".parquet", ".pq"), (".json", ".jsonl", ".ndjson")
_OTHERS = {".gpx", ".kml", ".kmz", ".geojson", ".xml", ".xls", ".xlsx", ".ods", ".nmea", ".zip"}
_OTHERS |= {".bag", ".mcap", ".npy", ".npz", ".mat", ".h5", ".feather", ".pkl", ".png", ".html"}
_OTHERS |= {".tum"}


def has_types(name: Path) -> bool:
    """Whether the format tells numbers from text."""
    return suffix_of(name) in _PARQUET + _JSON


def write_table(frame: pd.DataFrame, name: Path, draft: Path) -> None:
    with table_writer(name, draft) as write:
        write(frame.apply(typed) if has_types(name) else frame)


def open_text(name: Path, draft: Path) -> Any:
    opener: Any = gzip.open if name.suffix.lower() == ".gz" else open
    return opener(draft, "wt", encoding="utf-8", newline="")


@contextlib.contextmanager
def table_writer(name: Path, draft: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """To `draft`, as Parquet, JSON, TSV or else CSV. The parts have the same columns."""
    if (suffix := suffix_of(name)) in _OTHERS:
        raise ValueError(f"cannot write {name}: use .csv, .tsv, .json, .jsonl or .parquet")
    with contextlib.ExitStack() as stack:
        file = None if suffix in _PARQUET else stack.enter_context(open_text(name, draft))
        parts = 0

        def write(frame: pd.DataFrame) -> None:
            nonlocal file, parts
            if suffix in _PARQUET:
                from pyarrow.parquet import ParquetWriter

                table = pa.Table.from_pandas(frame, file and file.schema, preserve_index=False)
                file = file or stack.enter_context(ParquetWriter(draft, table.schema))
                file.write_table(table)
                return
            for first in range(0, max(len(frame), 1), _CHUNK):
                _write_text(frame[first : first + _CHUNK], suffix, not parts, file)
                parts += 1

        yield write
        if suffix == ".json" and file:
            file.write("\n]\n")


def _write_text(frame: pd.DataFrame, suffix: str, first: bool, file: Any) -> None:
    if suffix not in _JSON:
        return _write_delimited(frame, "\t" if suffix == ".tsv" else ",", first, file)
    lines = frame.to_json(orient="records", lines=True, double_precision=15)
    if suffix == ".json":
        lines = ("[\n" if first else ",\n") + lines.rstrip("\n").replace("\n", ",\n")
    file.write(lines)


def _write_delimited(frame: pd.DataFrame, separator: str, first: bool, file: Any) -> None:
    if first:
        _write_delimited(pd.DataFrame([frame.columns]), separator, False, file)
    table = pa.table({str(k): _cells(column) for k, (_, column) in enumerate(frame.items())})
    options = partial(csv.WriteOptions, include_header=False, delimiter=separator)
    try:
        csv.write_csv(table, lines := io.BytesIO(), options(quoting_style="none"))
    except pa.ArrowInvalid:  # some cell needs quotes, which Arrow gives to all text or to none
        csv.write_csv(table, lines := io.BytesIO(), options())
    file.write(lines.getvalue().decode())


def _cells(column: pd.Series) -> Any:
    """Numbers are rounded, and text is never taken by a spreadsheet for a formula."""
    if column.dtype.kind == "f":
        values = column.to_numpy(float, na_value=np.nan)
        with np.errstate(all="ignore"):
            scale = 10 ** (_DIGITS - 1 - np.floor(np.log10(np.abs(values))))
            rounded = np.round(values * scale) / scale
        return pa.array(np.where(np.isfinite(rounded), rounded, values), from_pandas=True)
    if column.dtype.kind in "iu":
        return pa.array(column)
    text = pa.array(column.astype("string[pyarrow]"))
    formula, number = (pc.match_substring_regex(text, form) for form in (_FORMULA, _NUMBER))
    return pc.if_else(pc.and_not(formula, number), pc.utf8_replace_slice(text, 0, 0, "'"), text)


def with_distinct_names(cells: pd.DataFrame) -> pd.DataFrame:
    """A file's cells as they are written out again: no name twice, and rows numbered from 0."""
    names: list[str] = []
    for name in cells:
        names.append(unused(name, names))
    return cells.set_axis(names, axis=1).reset_index(drop=True)


def unused(name: str, taken: Any) -> str:
    """A name for a new column that hides none of the user's."""
    while name in taken:
        name += "_"
    return name

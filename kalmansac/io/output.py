"""Tables out, a part at a time, in the format that a file's name asks for."""

from __future__ import annotations

import contextlib
import gzip
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from kalmansac.io.cells import typed
from kalmansac.io.formats import suffix_of

_CHUNK, _FLOAT = 2048, "%.13g"  # rows; and micrometres anywhere on Earth
_FORMULA, _NUMBER = re.compile(r"\s*[-+=@]"), re.compile(r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*")
_PARQUET, _JSON = (".parquet", ".pq"), (".json", ".jsonl", ".ndjson")
_OTHERS = {".gpx", ".kml", ".kmz", ".geojson", ".xml", ".xls", ".xlsx", ".ods", ".nmea", ".zip"}
_OTHERS |= {".bag", ".mcap", ".npy", ".npz", ".mat", ".h5", ".feather", ".pkl", ".png", ".html"}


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
    """With one format for each line, which is four times as quick as pandas is with floats."""
    if first:
        file.write(separator.join(_cells(pd.Series(frame.columns, dtype=str), separator)) + "\n")
    columns = [column for _, column in frame.items()]
    whole = [c.dtype.kind in "iuf" and c.notna().all() for c in columns]
    forms = [
        "%s" if not w else _FLOAT if c.dtype.kind == "f" else "%d"
        for c, w in zip(columns, whole, strict=True)
    ]
    cells = [c.tolist() if w else _cells(c, separator) for c, w in zip(columns, whole, strict=True)]
    file.writelines(map((separator.join(forms) + "\n").__mod__, zip(*cells, strict=True)))


def _cells(column: pd.Series, separator: str) -> list[str]:
    """Blank if missing, quoted if need be, and never taken by a spreadsheet for a formula."""
    if column.dtype.kind == "f":
        return ["" if math.isnan(value) else _FLOAT % value for value in column.tolist()]
    texts = column.astype(str).mask(column.isna(), "").to_numpy(object).tolist()
    awkward = re.compile(rf'["\r\n{separator}]').search
    if not (awkward("".join(texts)) or re.search(r"\0\s*[-+=@]", "\0" + "\0".join(texts))):
        return texts
    texts = ["'" + t if _FORMULA.match(t) and not _NUMBER.fullmatch(t) else t for t in texts]
    return ['"' + t.replace('"', '""') + '"' if awkward(t) else t for t in texts]


def unused(name: str, taken: Any) -> str:
    """A name for a new column that hides none of the user's."""
    while name in taken:
        name += "_"
    return name

"""Tables out, in the format that a file's name asks for."""

from __future__ import annotations

import contextlib
import gzip
import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from kalmansac._extras import require
from kalmansac.io.formats import suffix_of

_CHUNK, _FLOAT = 20_000, "%.13g"  # rows; and micrometres anywhere on Earth
_FORMULA, _NUMBER = re.compile(r"\s*[-+=@]"), re.compile(r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*")


def write_table(frame: pd.DataFrame, name: Path, draft: Path) -> None:
    """To `draft`, as Parquet, JSON Lines, TSV or else CSV, gzipped if `name` says so."""
    if (suffix := suffix_of(name)) in (".parquet", ".pq"):
        require("pyarrow", "parquet")
        frame.apply(_typed).to_parquet(draft, index=False)
    elif suffix in (".jsonl", ".ndjson"):
        frame.apply(_typed).to_json(draft, orient="records", lines=True, double_precision=15)
    else:
        with (gzip.open if name.suffix.lower() == ".gz" else open)(
            draft, "wt", encoding="utf-8", newline=""
        ) as file:
            _write_delimited(frame, "\t" if suffix == ".tsv" else ",", file)


def _write_delimited(frame: pd.DataFrame, separator: str, file: Any) -> None:
    """With one format for each line, which is four times as quick as pandas is with floats."""
    names = _cells(pd.Series(frame.columns, dtype=str), separator)
    file.write(separator.join(names) + "\n")
    for first in range(0, len(frame), _CHUNK):
        columns = [column for _, column in frame[first : first + _CHUNK].items()]
        whole = [c.dtype.kind in "iu" or (c.dtype.kind == "f" and c.notna().all()) for c in columns]
        forms = [
            "%s" if not w else _FLOAT if c.dtype.kind == "f" else "%d"
            for c, w in zip(columns, whole, strict=True)
        ]
        cells = [
            c.tolist() if w else _cells(c, separator) for c, w in zip(columns, whole, strict=True)
        ]
        file.writelines(map((separator.join(forms) + "\n").__mod__, zip(*cells, strict=True)))


def _cells(column: pd.Series, separator: str) -> list[str]:
    """Blank if missing, quoted if need be, and never taken by a spreadsheet for a formula."""
    if column.dtype.kind == "f":
        return ["" if math.isnan(value) else _FLOAT % value for value in column.tolist()]
    texts = column.astype(str).mask(column.isna(), "").tolist()
    if not re.search(rf'[-+=@"\r\n{separator}]', "".join(texts)):
        return texts
    texts = ["'" + t if _FORMULA.match(t) and not _NUMBER.fullmatch(t) else t for t in texts]
    awkward = re.compile(rf'["\r\n{separator}]').search
    return ['"' + t.replace('"', '""') + '"' if awkward(t) else t for t in texts]


def _typed(column: pd.Series) -> pd.Series:
    """Numbers that were read as text. Leading zeros mark a label."""
    if pd.api.types.is_string_dtype(column) and not column.str.match(r"0\d").any():
        with contextlib.suppress(ValueError):
            return pd.to_numeric(column)
    return column

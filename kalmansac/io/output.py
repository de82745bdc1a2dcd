"""Tables out, in the format that a file's name asks for."""

from __future__ import annotations

import contextlib
from pathlib import Path

import pandas as pd

from kalmansac._extras import require
from kalmansac.io.formats import suffix_of


def write_table(frame: pd.DataFrame, name: Path, draft: Path) -> None:
    """To `draft`, as Parquet, JSON Lines, TSV or else CSV, gzipped if `name` says so."""
    if (suffix := suffix_of(name)) in (".parquet", ".pq"):
        require("pyarrow", "parquet")
        frame.apply(_typed).to_parquet(draft, index=False)
    elif suffix in (".jsonl", ".ndjson"):
        frame.apply(_typed).to_json(draft, orient="records", lines=True, double_precision=15)
    else:
        safe = frame.apply(lambda c: _inert(c) if pd.api.types.is_string_dtype(c) else c)
        header = list(_inert(pd.Series(frame.columns, dtype=str)))
        safe.to_csv(draft, sep="\t" if suffix == ".tsv" else ",", index=False, header=header)


def _typed(column: pd.Series) -> pd.Series:
    """Numbers that were read as text. Leading zeros mark a label."""
    if pd.api.types.is_string_dtype(column) and not column.str.match(r"0\d").any():
        with contextlib.suppress(ValueError):
            return pd.to_numeric(column)
    return column


def _inert(text: pd.Series) -> pd.Series:
    """Text that no spreadsheet takes for a formula."""
    text = text.fillna("")
    suspects = text[text.str.match(r"\s*[-+=@]")]
    formulas = suspects[~suspects.str.fullmatch(r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*")]
    return text.mask(text.isin(formulas), "'" + text) if len(formulas) else text

"""Tables out."""

from __future__ import annotations

from pathlib import Path

import pandas as pd


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As CSV, in which no text can be taken for a spreadsheet's formula."""
    safe = frame.apply(lambda c: _inert(c) if pd.api.types.is_string_dtype(c) else c)
    safe.to_csv(path, index=False, header=list(_inert(pd.Series(frame.columns, dtype=str))))


def _inert(text: pd.Series) -> pd.Series:
    text = text.fillna("")
    formula = text.str.match(r"\s*[-+=@]") & ~text.str.fullmatch(
        r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*"
    )
    return text.mask(formula, "'" + text)

"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd


@contextlib.contextmanager
def all_or_none(paths: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """A draft to write for each path. They take the paths' places only if the block succeeds."""
    drafts: dict[Path, Path] = {}
    try:
        for path in paths:
            if path.exists() and not path.is_file():
                raise ValueError(f"cannot write {path}: it is not a regular file")
            target = path.resolve()
            draft = target.with_name(f".{os.getpid()}.{target.name}")
            try:
                draft.touch()
            except OSError as error:
                raise ValueError(f"cannot write {path}: {error.strerror}") from None
            drafts[path] = draft
        yield drafts
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As CSV, in which no text can be taken for a spreadsheet's formula."""
    safe = frame.apply(lambda c: _inert(c) if pd.api.types.is_string_dtype(c) else c)
    safe.to_csv(path, index=False, header=list(_inert(pd.Series(frame.columns, dtype=str))))


def _inert(text: pd.Series) -> pd.Series:
    formula = text.str.match(r"\s*[-+=@]") & ~text.str.fullmatch(
        r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*"
    )
    return text.mask(formula, "'" + text)

"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path


@contextlib.contextmanager
def all_or_none(paths: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """A draft to write for each path. They take the paths' places only if the block succeeds."""
    drafts: dict[Path, Path] = {}
    try:
        for path in paths:
            if path.exists() and not path.is_file():
                raise OSError(f"cannot write {path}: it is not a regular file")
            draft = path.resolve().with_name(f".{uuid.uuid4().hex[:8]}{path.suffix}")
            try:
                draft.touch()
            except OSError as error:
                raise OSError(f"cannot write {path}: {error.strerror}") from None
            drafts[path] = draft
            if path.exists():
                shutil.copymode(path, draft)
        yield drafts
        for draft in drafts.values():
            with draft.open("rb+") as file:  # or a power cut could leave the name and no content
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)

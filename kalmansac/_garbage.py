"""Python's garbage collector, held back while it would find little."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def few_collections(objects: int, *older: int) -> Iterator[None]:
    """The thresholds are those of `gc.set_threshold`. A collector that is turned off stays off."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and objects, *older)
    try:
        yield
    finally:
        gc.set_threshold(*usual)

"""Room for compiled code to work in, and the way from its queries back to Python."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Records
from kalmansac._formulas import FORMULAS, Callback, unpack_query
from kalmansac.filter.measurement.asking import Unanswered

# It fills a query, given its subject, turn and piece, and what the caller passed along.
Answer = Callable[[Records, int, int, int, Any], None]
_FIRST_WORDS = 2**17


class Workspace:
    def __init__(self) -> None:
        self.words, self._callback = np.empty(_FIRST_WORDS), Callback(self._answer)
        self.addresses = np.zeros(len(FORMULAS), np.int64)
        self.addresses[0] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self._asked: Any = None
        self._error: BaseException | None = None

    def call(self, entry: Callable[..., Any], arguments: Any, asked: tuple[Answer, Any]) -> Any:
        """The entry's result, for these words and addresses and then its own arguments."""
        self._asked = asked
        try:
            while True:
                try:
                    return entry(self.words, self.addresses, *arguments)
                except MemoryError:
                    self.words = np.empty(4 * len(self.words))
                except Unanswered:
                    break
        finally:
            self._asked = None
        error, self._error = self._error, None
        raise error or KeyboardInterrupt  # which ctypes drops, if it comes as the callback starts

    def _answer(self, pointer: int, start: int, end: int) -> None:
        try:
            first = (pointer - self.words.ctypes.data) // 8
            query = unpack_query(block := self.words[first + start : first + end])
            subject, turn, piece, number = query["notes"].tolist()
            if formula := FORMULAS[number]:
                self.addresses[number] = formula.load()
                formula.answer(block)
            else:
                with np.errstate(all="ignore"):  # wild rows are skipped, and overflows reported
                    self._asked[0](query, subject, turn, piece, self._asked[1])
            query["notes"] = 0
        except BaseException as error:  # it cannot pass through compiled code
            self._error = error


idle: list[Workspace] = []


def workspace() -> Workspace:
    """One that no other thread is using, nor a step that has called a user's model.

    Append it to `idle` when its words have been read.
    """
    try:
        return idle.pop()
    except IndexError:
        return Workspace()


def fill(query: Records, rows: int, z: Floats, slopes: Floats | None) -> None:
    """Answer a query for so many rows with a sensor's prediction."""
    query["values"].reshape(len(z), rows, -1)[:] = z
    if slopes is not None:
        query["slopes"].reshape(len(z), rows, -1, slopes.shape[3])[:] = slopes

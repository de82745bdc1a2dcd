"""Live messages with the methods of a `Table`, so that the same code makes readings of both."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Mask
from kalmansac.io import accuracy
from kalmansac.io.messages import Fields
from kalmansac.io.names import Column, Header, Units, degrees, measure, units_of
from kalmansac.io.times import UNZONED, Clock, zone_in

Renamed = tuple[tuple[str, str], ...]


@functools.lru_cache(256)
def _header(names: tuple[str, ...], renamed: Renamed) -> tuple[Header, bool]:
    """Messages repeat their names. Also whether any of those is of an accuracy."""
    header = Header(names, dict(renamed))
    return header, any(map(header.has, accuracy.NAMES))


class Record:
    """One or more messages that have the same fields. A bad value raises ValueError."""

    def __init__(self, rows: Sequence[Fields], renamed: Renamed = ()) -> None:
        self._rows, self.spoiled = rows, np.zeros(len(rows), bool)
        self.header, self.states_accuracy = _header(tuple(rows[0]), renamed)

    def error(self, problem: str) -> ValueError:
        return ValueError(problem)

    def refuse(self, name: str, bad: Any, problem: str, usual: bool = False) -> None:
        if bad.any() and not usual:
            raise ValueError(f"field {self.name_of(name)!r}: {self.cell(name)!r:.40} {problem}")
        self.spoiled |= bad

    def require(self, holds: Any, problem: str) -> None:
        """What a whole log must have, one message need not."""

    def __contains__(self, name: str) -> bool:
        return self.header.has(name)

    def column(self, name: str) -> Column:
        if (column := self.header.find(name)) is None:
            raise ValueError(f"it has no field {self.header.renamed.get(name, name)!r}")
        return column

    def name_of(self, name: str) -> str:
        return self.header.names[self.column(name).position]

    def unit_of(self, name: str) -> float | None:
        cell = self.cell(name)
        found = measure(cell, units_of(name)) if isinstance(cell, str) else None
        return self.column(name).size or (found[1] if found else None)

    def cell(self, name: str) -> Any:
        """The first row's."""
        return self._rows[0][self.name_of(name)]

    def labels(self, name: str) -> NDArray[Any]:
        own = self.name_of(name)
        return np.array(["" if row[own] is None else str(row[own]) for row in self._rows], object)

    def blanks(self, name: str) -> Mask:
        return np.array([label in ("", "nan") for label in self.labels(name)])

    def written(self, name: str) -> Floats:
        return self._values(name, self.column(name))

    def numbers(self, name: str) -> Floats:
        size = self.column(name).size
        return self.written(name) * size if size else self.written(name)

    def figures(self, name: str, units: Units | None = None) -> Floats | None:
        with contextlib.suppress(ValueError):  # a word such as "good" says nothing
            if name in self and (column := self.header.find_in(name, units)):
                return self._values(name, column, units) * (column.size or 1)
        return None

    def _values(self, name: str, column: Column, units: Units | None = None) -> Floats:
        own = self.header.names[column.position]
        return np.array([_number(name, row[own], column.size, units) for row in self._rows])

    def time(self, clock: Clock) -> float:
        """The first row's, in seconds."""
        if "time" not in self:
            raise ValueError(f"no field is a time, among {list(self._rows[0])}")
        written = self.cell("time")
        try:
            if isinstance(written, str) and measure(written, units_of("time")):
                return clock.seconds(_number("time", written), 1.0)
            if not isinstance(written, str):
                return clock.seconds(_number("time", written), self.column("time").size)
            time, zone = written.strip(), zone_in(self.name_of("time"))
            if "date" in self and re.match(r"\d+:", time):
                time = f"{self.cell('date')} {time}"
            time = f"{time} {zone}" if zone and re.match(UNZONED, time) else time
            return clock.seconds(time, self.column("time").size)
        except ValueError as error:
            raise ValueError(f"the time {str(written)[:40]!r} cannot be read: {error}") from None


def _number(name: str, value: Any, size: float | None = None, units: Units | None = None) -> float:
    """One that has a unit of its own is converted to that of this `size`."""
    if type(value) is float:
        return value
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool):
            return math.nan if value is None else float(value)
    with contextlib.suppress(ValueError):
        if found := measure(value, units or units_of(name)):
            return float(found[0]) * found[1] / (size or 1.0)
    if name in ("latitude", "longitude") and not math.isnan(angle := degrees(str(value))):
        return angle
    raise ValueError(f"field {name!r} is not a number: {value!r:.40}")

"""The lines of a live source as rows of named numbers."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from kalmansac.io import accuracy, gpsd
from kalmansac.io.names import LENGTH, OBJECTS, Column, Header, degrees, labels_among
from kalmansac.io.nmea import Receiver
from kalmansac.io.times import UNZONED, Clock, zone_in

MOST_BYTES = 2**16
_NUMBERS = [*"xyz", "latitude", "longitude", "height", "range", "anchor_x", "anchor_y", "anchor_z"]
_HEMISPHERES = {"north_south": ("latitude", "S"), "east_west": ("longitude", "W")}
_FEW_LABELS = 16  # more than this, and they number the messages
_log = logging.getLogger("kalmansac")


class Row(NamedTuple):
    t: float
    written: Any  # the time as it came
    key: Any
    values: dict[str, float]  # by their usual names


class Decoder:
    """For one source of JSON Lines or NMEA. `by` names the field that tells objects apart."""

    def __init__(self, by: str | None, forms: Collection[str] = ()) -> None:
        self._by, self._receiver, self._clock = by, Receiver(), Clock(forms)
        self._seen: dict[str, list[Any]] = {}  # the values of each field that may name objects

    def read(self, line: bytes) -> list[Row]:
        """Raises ValueError with the cause."""
        if len(line) > MOST_BYTES:
            raise ValueError("a message is longer than the limit of 64 KiB")
        if not (line := line.strip()):
            return []
        if re.search(rb"(^|[, ])[$!][A-Z]{3}", line) and line[:1] not in b"{[":
            return [self._row(fix.as_row()) for fix in self._receiver.read(line)]
        rows = (gpsd.fix_in(f) or None if gpsd.is_report(f) else f for f in _objects(line))
        return [self._row(fields) for fields in rows if fields is not None]

    def flush(self) -> list[Row]:
        return [] if self._by else [self._row(fix.as_row()) for fix in self._receiver.flush()]

    def _row(self, fields: dict[str, Any]) -> Row:
        columns, cells = _columns(tuple(fields), self._by), list(fields.values())
        if "time" not in columns:
            raise ValueError(f"no field is a time, among {list(fields)}")
        named = {name: cells[column.position] for name, column in columns.items()}
        key = named.get(self._by) if self._by else None
        if self._by and (not isinstance(key, str | int) or len(str(key)) > 256):
            raise ValueError(f"field {self._by!r} must be an integer or a short text, got {key!r}")
        if self._by is None:
            self._check_one_object(named)
        values = {}
        for name in named.keys() & _NUMBERS:
            values[name] = _number(name, named[name]) * (columns[name].size or 1.0)
        for name in accuracy.NAMES.intersection(named):
            with contextlib.suppress(ValueError):  # a word such as "good" says nothing
                values[name] = _number(name, named[name]) * (columns[name].size or 1.0)
        for name, (axis, letter) in _HEMISPHERES.items():
            if axis in values and str(named.get(name)).strip()[:1].upper() == letter:
                values[axis] = -abs(values[axis])
        written = named["time"]
        try:
            time = written.strip() if isinstance(written, str) else _number("time", written)
            if isinstance(time, str):
                time = (
                    f"{named['date']} {time}"
                    if "date" in named and re.match(r"\d+:", time)
                    else time
                )
                zone = zone_in(list(fields)[columns["time"].position])
                time = f"{time} {zone}" if zone and re.match(UNZONED, time) else time
            return Row(self._clock.seconds(time, columns["time"].size), written, key, values)
        except ValueError as error:
            raise ValueError(f"the time {str(written)[:40]!r} cannot be read: {error}") from None

    def _check_one_object(self, named: dict[str, Any]) -> None:
        for name in named.keys() & (
            OBJECTS if "range" in named else [*OBJECTS, *labels_among(named)]
        ):
            seen, advice = self._seen.setdefault(name, [named[name]]), f"pass --by {name}"
            if named[name] == seen[-1] or len(seen) > _FEW_LABELS:
                continue
            if name in OBJECTS:
                raise ValueError(f'this is another {name}: {advice}, or --by "" for one target')
            if named[name] in seen:
                _log.warning("if field %r tells targets apart, %s", name, advice)
                seen *= _FEW_LABELS
            seen.append(named[name])


@functools.lru_cache(256)
def _columns(names: tuple[str, ...], by: str | None) -> dict[str, Column]:
    """The fields that mean something, by their usual names."""
    header = Header(names)
    found = {name: header.find(name) for name in ("time", *_NUMBERS, *[by] * bool(by)) if name}
    for name in *OBJECTS, *labels_among(names), *_HEMISPHERES, *accuracy.NAMES, "value", "date":
        with contextlib.suppress(ValueError):
            units = accuracy.OF_FIXES if found["latitude"] else LENGTH
            found.setdefault(name, header.find(name, units))
    found["x"] = found["x"] or (None if found["latitude"] or found["range"] else found.get("value"))
    return {name: column for name, column in found.items() if column}


def _objects(line: bytes) -> list[dict[str, Any]]:
    """A line holds one object, or a list of them."""
    text = line.decode("utf-8-sig")
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{text[:60]!r} is not JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    rows = found if isinstance(found, list) else [found]
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError(f"{text[:60]!r} is not a JSON object, or a list of them")
    return rows


def _number(name: str, value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool):
            return math.nan if value is None else float(value)
    if name in ("latitude", "longitude") and not math.isnan(angle := degrees(str(value))):
        return angle
    raise ValueError(f"field {name!r} is not a number: {value!r}")

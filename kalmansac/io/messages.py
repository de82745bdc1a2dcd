"""The lines of a live source as rows of named numbers."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
from datetime import UTC, datetime, time
from typing import Any, NamedTuple

from kalmansac.io import accuracy
from kalmansac.io.names import OBJECTS, SYNONYMS, per_second, plain
from kalmansac.io.nmea import Receiver

MOST_BYTES = 2**16
_NUMBERS = {"x", "y", "z", "latitude", "longitude", "height", "range"}
_NUMBERS |= {"anchor_x", "anchor_y", "anchor_z"}
_USUAL = {synonym: name for name, synonyms in SYNONYMS.items() for synonym in synonyms}
_JSON, _DAY = json.JSONDecoder(), 86_400
_plain = functools.lru_cache(256)(plain)


class Row(NamedTuple):
    t: float
    written: Any  # the time as it came
    key: Any
    values: dict[str, float]  # by their usual names


class Decoder:
    """For one source of JSON Lines or NMEA. `by` names the field that tells objects apart."""

    def __init__(self, by: str | None) -> None:
        self._by, self._receiver = by, Receiver()
        self._objects: dict[str, Any] = {}  # as the first message named them
        self._last: float | None = None  # the last time of day, with the days that have passed

    def read(self, line: bytes) -> list[Row]:
        """Raises ValueError with the cause."""
        if len(line) > MOST_BYTES:
            raise ValueError("a message is longer than the limit of 64 KiB")
        if not (line := line.strip()):
            return []
        if re.search(rb"(^|[, ])[$!][A-Z]{3}", line) and line[:1] not in b"{[":
            return [self._row(fix.as_row()) for fix in self._receiver.read(line)]
        return [self._row(fields) for fields in json_rows(line.decode("utf-8-sig"))]

    def flush(self) -> list[Row]:
        return [] if self._by else [self._row(fix.as_row()) for fix in self._receiver.flush()]

    def _row(self, fields: dict[str, Any]) -> Row:
        named = {_plain(name): value for name, value in fields.items()}
        if (clock := next((n for n in ("time", *SYNONYMS["time"]) if n in named), None)) is None:
            raise ValueError(f"no field is a time, among {list(fields)}")
        key = named.get(_plain(self._by)) if self._by else None
        if self._by and (not isinstance(key, str | int) or len(str(key)) > 256):
            raise ValueError(f"field {self._by!r} must be an integer or a short text, got {key!r}")
        for name in OBJECTS if self._by is None else ():
            if name in named and self._objects.setdefault(name, named[name]) != named[name]:
                raise ValueError(
                    f'this is another {name}: pass --by {name}, or --by "" for one target'
                )
        usual = {_USUAL.get(name, name): value for name, value in named.items()} | named
        values = {name: _number(name, usual[name]) for name in _NUMBERS.intersection(usual)}
        for name in accuracy.NAMES.intersection(named):
            with contextlib.suppress(ValueError):  # a word such as "good" says nothing
                values[name] = _number(name, named[name])
        return Row(self._seconds(clock, named[clock]), named[clock], key, values)

    def _seconds(self, name: str, value: Any) -> float:
        if not (isinstance(value, str) and re.search(r"\d[-:]", value)):
            return (count := _number(name, value)) / per_second(name, count)
        if not re.match(r"\d\d:", value):
            moment = datetime.fromisoformat(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        clock = time.fromisoformat(value)
        t = 3600 * clock.hour + 60 * clock.minute + clock.second + clock.microsecond / 1e6
        self._last = t + _DAY * round(((self._last or t) - t) / _DAY)
        return self._last


def json_rows(line: str, decoder: json.JSONDecoder = _JSON) -> list[dict[str, Any]]:
    """A line holds one object, or a list of them."""
    try:
        found = decoder.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"{line.strip()[:60]!r} is not JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    rows = found if isinstance(found, list) else [found]
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError(f"{line.strip()[:60]!r} is not a JSON object, or a list of them")
    return rows


def _number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, bool):
            return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"field {name!r} is not a number: {value!r}")

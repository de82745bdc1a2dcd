"""A receiver's NMEA sentences as fixes, one for each epoch."""

from __future__ import annotations

import math
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from pynmeagps import NMEAReader

from kalmansac.io.accuracy import UNMEASURED

# Loggers wrap sentences in their own fields, so one is looked for anywhere in a line.
FIX_SENTENCE = re.compile(rb"\$[A-Z]{2}(GGA|RMC|GNS|GLL|GST),[^*$\r\n]{0,200}(\*[0-9A-Fa-f]{2})?")
_FIGURES = {"quality": "fix_quality", "HDOP": "hdop", "sep": "geoid"}
_FIGURES |= {"stdLong": "std_east", "stdLat": "std_north", "stdAlt": "std_up"}
_UNMEASURED = set("NEMS")  # modes: no fix, dead reckoning, typed in, simulated
_DAY, _EPOCH = 86_400, datetime(1970, 1, 1, tzinfo=UTC)


class Fix(NamedTuple):
    day: int  # since 1970; or if not `dated`, since the first sentence
    second: float
    dated: bool
    latitude: float
    longitude: float
    height: float | None  # above sea level
    figures: dict[str, float]  # what the receiver says of its error, and the geoid's height

    def as_row(self) -> dict[str, Any]:
        moment = _EPOCH + timedelta(self.day, self.second)
        time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        place = {"latitude": self.latitude, "longitude": self.longitude, "height": self.height}
        return {"time": time if self.dated else time[11:-1], **place, **self.figures}


class Receiver:
    """The date comes in one sentence and the height in another, so an epoch's are joined.

    It is complete when it has all the kinds of sentence that the last epoch had.
    """

    def __init__(self) -> None:
        self._fix: Fix | None = None
        self._kinds, self._expected, self._sent = set[str](), {"GGA", "RMC"}, False

    def read(self, line: bytes) -> list[Fix]:
        """The fixes that this line completes. Raises ValueError if its sentence is garbled."""
        if (sentence := _parse(line)) is None:
            return []
        time, last, done = sentence.time, self._fix, []
        second = 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6
        if last is None or second != last.second:
            done = self.flush()
            day = last.day + round((last.second - second) / _DAY) if last else 0
            last = Fix(day, second, bool(last and last.dated), math.nan, math.nan, None, {})
            self._expected, self._kinds, self._sent = self._kinds or self._expected, set(), False
        if sentence.msgID != "GST" and math.isnan(last.latitude):
            last = last._replace(latitude=sentence.lat, longitude=sentence.lon)
        stated = {name: getattr(sentence, own, "") for own, name in _FIGURES.items()}
        # In place, so that a file's fix gains them even from a sentence that was not expected.
        last.figures.update({name: v for name, v in stated.items() if isinstance(v, float | int)})
        if isinstance(today := getattr(sentence, "date", None), date):
            last = last._replace(day=(today - _EPOCH.date()).days, dated=True)
        if isinstance(height := getattr(sentence, "alt", None), float | int):
            last = last._replace(height=height)
        self._fix = last
        self._kinds.add(sentence.msgID)
        return done + self.flush() if self._kinds >= self._expected else done

    def flush(self) -> list[Fix]:
        if self._sent or not self._fix or math.isnan(self._fix.latitude):
            return []
        self._sent = True
        return [self._fix]


def dated(fixes: list[Fix]) -> list[Fix]:
    """With the first date carried back to the fixes before it."""
    first = next((k for k, fix in enumerate(fixes) if fix.dated), 0)
    for k in reversed(range(first)):
        day = fixes[k + 1].day - round((fixes[k].second - fixes[k + 1].second) / _DAY)
        fixes[k] = fixes[k]._replace(day=day, dated=True)
    return fixes


def _parse(line: bytes) -> Any:
    """The line's sentence, if it holds a valid fix."""
    if not (found := FIX_SENTENCE.search(line)):
        return None
    try:
        if not found[2]:
            raise ValueError("it has no checksum")
        sentence: Any = NMEAReader.parse(found[0][:-2] + found[0][-2:].upper())
        fields = [sentence.time] + ([] if found[1] == b"GST" else [sentence.lat, sentence.lon])
    except Exception as error:  # the parser has many kinds of its own
        raise ValueError(f"garbled NMEA: {error}") from None
    void = getattr(sentence, "quality", 1) in UNMEASURED or getattr(sentence, "status", "A") == "V"
    modes = set(getattr(sentence, "posMode", ""))
    return None if void or "" in fields or (modes and modes <= _UNMEASURED) else sentence

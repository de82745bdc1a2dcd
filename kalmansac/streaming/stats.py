"""What became of every reading."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from typing import Literal

_log = logging.getLogger("kalmansac")
_ALWAYS_LOGGED = 5


@dataclass(slots=True)
class Stats:
    """Counts of readings, controls included. Each one received ends in one of the next four."""

    received: int = 0
    stepped: int = 0
    late: int = 0  #: older than `lateness` and `rewind` allow
    dropped: int = 0  #: a wild time, a full buffer or fleet, or still held when the stream closed
    malformed: int = 0  #: not a reading, or one that the filter refused
    restarts: int = 0  #: how many times the sources' clock started again

    @property
    def held(self) -> int:
        """Received, and still waiting."""
        return self.received - self.stepped - self.late - self.dropped - self.malformed

    @property
    def summary(self) -> str:
        """The counts, as a line of text."""
        return ", ".join(f"{count} {name}" for name, count in asdict(self).items())

    def skip(self, fate: Literal["late", "dropped", "malformed"], why: object) -> None:
        setattr(self, fate, count := getattr(self, fate) + 1)
        if _worth_logging(count):
            _log.warning("%s reading (%d so far): %.300s", fate, count, why)

    def abandon(self) -> None:
        self.dropped += self.held

    def restart(self, t: float, readings: int) -> None:
        self.restarts, self.late = self.restarts + 1, self.late - readings
        if _worth_logging(self.restarts):
            _log.warning("the clock restarted at %s, so %d readings were not late", t, readings)


def _worth_logging(count: int) -> bool:
    """Ever more rarely, since a fault may last for weeks."""
    return count <= _ALWAYS_LOGGED or count.bit_count() == 1

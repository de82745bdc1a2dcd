"""A message stamped ahead of the node's clock would carry the filter and its output with it."""

from __future__ import annotations

from kalmansac.filter.messages import Message
from kalmansac.streaming.stats import Stats

_MARGIN = 0.1  # seconds


class Early:
    """Such a message waits for the clock, or for its input's next one to bear it out."""

    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._leads: dict[str, float] = {}  # of each input's last stamp over the clock
        self._waiting: dict[str, Message] = {}

    def admit(self, name: str, message: Message, now: float) -> list[Message]:
        """Those that may now go on."""
        ready, lead = self.due(now), message.t - now
        if waiting := self._waiting.pop(name, None):
            if waiting.t <= message.t:
                ready.append(waiting)
            else:
                self._stats.skip("dropped", f"{name}: the stamp {waiting.t} is ahead of the clock")
        if lead > max(self._leads.get(name, 0.0), 0.0) + _MARGIN:
            self._waiting[name] = message
        else:
            ready.append(message)
        self._leads[name] = lead
        return ready

    def due(self, now: float) -> list[Message]:
        names = [name for name, message in self._waiting.items() if message.t <= now]
        return [self._waiting.pop(name) for name in names]

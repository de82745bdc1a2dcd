"""A fleet's sense of time, across keys whose clocks need not agree."""

from __future__ import annotations

import math
from collections.abc import Hashable


class Pace:
    """Keeps the sources in step, so that a replay's faster one does not make the other late.

    One that is silent, or holds another back, for `lateness` is not waited for until it catches up.
    """

    def __init__(self, sources: int, lateness: float) -> None:
        self.open, self._lateness = set(range(sources)), lateness
        self._times = dict.fromkeys(self.open, -math.inf)  # the last of each awaited source
        self._heard: dict[int, float] = {}

    def hear(self, source: int, t: float, now: float) -> None:
        if source in self._times or not self._lags(t):
            self._heard = self._heard or dict.fromkeys(self.open, now)
            self._times[source], self._heard[source] = t, now

    def end(self, source: int) -> None:
        self.open.remove(source)
        self._times.pop(source, None)

    def wants(self, source: int) -> bool:
        # So long a lead that a live source, which is punctual, is never held back.
        lead = self._times.get(source, -math.inf)
        return all(lead <= t + 2 * self._lateness for t in self._times.values())

    @property
    def deadline(self) -> float:
        if all(map(self.wants, self._times)):
            return math.inf
        return min(self._heard[source] for source in self._times) + self._lateness

    def expire(self, now: float) -> bool:
        """Whether it gave up on a source."""
        if expired := self.deadline <= now:
            self._times = {source: t for source, t in self._times.items() if not self._lags(t)}
        return expired

    def _lags(self, t: float) -> bool:
        return any(other > t + 2 * self._lateness for other in self._times.values())


class Age:
    """How long a stream has run: by the driver's clock, or by any key's own if that is faster."""

    def __init__(self, most_keys: int) -> None:
        self._age, self._now, self._most_keys = 0.0, math.inf, most_keys
        self._clocks: dict[Hashable, tuple[float, float]] = {}  # its last time, and its offset

    def hear(self, key: Hashable, t: float) -> None:
        if len(self._clocks) > self._most_keys:
            self._clocks.clear()
        last, offset = self._clocks.get(key) or (t, self._age - t)
        self._age = max(self._age, min(t, last) + offset)  # one wild time ages nothing
        self._clocks[key] = (t, offset)

    def at(self, now: float) -> float:
        self._age, self._now = self._age + max(now - self._now, 0.0), now
        return self._age

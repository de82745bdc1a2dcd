"""One object of a live run: its models, its filter, and what it has been sent."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.cli.live.layouts import Layout, Scans, rig_for
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.io.frames import Frame
from kalmansac.io.log import FIRST_FIXES
from kalmansac.io.record import Record
from kalmansac.setup.rig import Rig

_FAR = 2.0  # degrees from a map's origin
_OUTNUMBERED = 20  # messages in a row, which show that the source has changed
_SAMPLES, _FIRST, _PROOF = 64, 8, 2


@dataclass(eq=False)
class Run:
    """A filter, for as long as the messages suit it. It is a stream's key."""

    key: Any
    layout: Layout | None  # or None, under a config
    rig: Rig | Scans
    filter: Any = None  # until its first message is due
    earlier: Run | None = None  # that it takes over from
    numbered: bool = False  # whether its messages are MOTChallenge's lines
    shown: float = -np.inf  # the period of its last estimate, where only some are written

    def start(self) -> Any:
        """Where it only adds axes to the earlier one, it carries that track on."""
        if self.filter is None:
            old, self.filter = self.earlier and self.earlier.filter, self.rig.filter()
            if isinstance(old, KalmanSAC) and old.t is not None and self._extends(self.earlier):
                known, n = old.forecast(old.t), len(states := self.rig.motion.states)
                places = np.array(list(map(states.index, old.motion.states)))
                x0, P0 = np.zeros(n), np.diag(np.full(n, np.inf))
                x0[places], P0[np.ix_(places, places)] = known.x, known.P
                self.filter = KalmanSAC(self.rig.motion, x0, P0, old.t)
        self.earlier = None
        return self.filter

    def _extends(self, other: Any) -> bool:
        return bool(
            self.layout and self.layout.takes(other.layout) and self.rig.frame == other.rig.frame
        )


@dataclass
class Replay:
    """Tells messages that a checkpoint has had from those of a clock that began again.

    It keeps the time and a checksum of the first few, and of some others, evenly spread.
    """

    samples: list[tuple[float, int]] = field(default_factory=list)
    until: float = -np.inf  # the checkpoint's time, while old messages may still come
    count: int = 0
    since: float = np.inf  # the time of the last one that was recognised, or else the earliest
    awaited: int = 0  # messages, within which a replay would bring the next sample

    @property
    def stride(self) -> int:
        return 1 << (self.count // _SAMPLES).bit_length()

    def note(self, t: float, checksum: int) -> None:
        if self.count < _FIRST or not self.count % self.stride:
            self.samples.append((t, checksum))
            if len(self.samples) > 2 * _SAMPLES:
                del self.samples[_FIRST::2]
        self.count += 1

    def has_had(self, t: float, checksum: int) -> bool:
        if t > self.until:
            self.until = -np.inf
            return False
        if (t, checksum) in self.samples:
            followed = (t, checksum) in self.samples[: _FIRST - 1]
            self.since, self.awaited = t, 0 if followed else _PROOF * self.stride
            return True
        self.since, self.awaited = min(self.since, t), self.awaited - 1
        times = {when for when, _ in self.samples}
        missed = sum(self.since < when < t for when in times)
        differs = missed >= _PROOF or t < min(times, default=np.inf)
        if t < self.until and self.awaited < 0 and differs:
            self.until, self.samples, self.count = -np.inf, [], 0
        return t <= self.until

    def as_array(self) -> Floats:
        return np.array([(self.count, 0), *self.samples], float)

    @classmethod
    def from_array(cls, array: Any, until: float | None) -> Replay:
        (count, _), *samples = np.reshape(array, (-1, 2)).tolist()
        return cls(
            [(t, int(c)) for t, c in samples], -np.inf if until is None else until, int(count)
        )


@dataclass
class Follower:
    run: Run
    suited: int = 0  # messages
    unsuited: int = 0  # and others, in a row
    ranged: bool = False
    heard: float = -np.inf
    replay: Replay = field(default_factory=Replay)

    def run_for(self, layout: Layout, record: Record, args: argparse.Namespace) -> Run:
        """A message with a new axis adds it. Those of another kind take over once they are more."""
        run, own = self.run, self.run.layout
        assert own
        far = (
            self.suited < FIRST_FIXES and layout.kind == "fixes" and _is_far(record, run.rig.frame)
        )
        if own.takes(layout) and not far:
            self.suited, self.unsuited = self.suited + 1, 0
        elif layout.takes(own) and not (far or self.ranged):
            self.run = Run(run.key, layout, rig_for(layout, args, run.rig.frame), earlier=run)
        elif self.unsuited + 1 >= min(self.suited + far, _OUTNUMBERED):
            self.run = Run(run.key, layout, rig_for(layout, args, None), earlier=run)
            self.suited, self.unsuited, self.ranged = 1, 0, False
        else:
            self.unsuited += 1
            if not own.takes(layout):
                raise ValueError(f"it holds {layout}, and the others hold {own}")
        self.ranged |= layout.kind == "ranges"
        return self.run


def _is_far(record: Record, frame: Frame | None) -> bool:
    """As it is from an origin at a wild first fix, where the map would stretch the track."""
    if frame is None or "longitude" not in record:
        return False
    north, east = (record.numbers(name)[0] for name in ("latitude", "longitude"))
    away = north - frame.latitude, (east - frame.longitude + 180) % 360 - 180
    return bool((north or east) and np.hypot(*away) > _FAR)

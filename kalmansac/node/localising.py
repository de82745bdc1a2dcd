"""What the node does between its messages and its poses. It needs no ROS, and reads no clock."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from typing import Any, Literal, NamedTuple

from kalmansac.filter.messages import Message
from kalmansac.filter.odometer import Odometer, Poses
from kalmansac.filter.status import Status
from kalmansac.io import ros
from kalmansac.io.record import Record
from kalmansac.node.early import Early
from kalmansac.node.placing import matrix_of, place
from kalmansac.node.preparing import compasses_of
from kalmansac.setup.advising import Adviser
from kalmansac.setup.config import Input
from kalmansac.setup.rig import Rig
from kalmansac.streaming.ordering import Timing
from kalmansac.streaming.stats import Stats
from kalmansac.streaming.stepping import Stepper

_RATE = 30.0  # Hz
_LEAP = 1.0  # seconds by which a tick is overdue when the clock has been set forward
# Seconds: the most latency that a pose makes up for, and that which shows another clock.
_MOST_AHEAD, _ANOTHER_CLOCK = 1.0, 60.0
_UNPLACED = 1e9  # the variance of a position that has not been observed


class Tick(NamedTuple):
    t: float
    poses: Poses
    placed: bool  # on the map


class _Arrival(NamedTuple):
    message: Message
    now: float
    name: str


class Localiser:
    """`hear` only queues a message, so that `step` can put a backlog of all topics in order."""

    def __init__(self, rig: Rig) -> None:
        live, self.rig, self.stats = rig.config.live, rig, Stats()
        self.period, self._early = 1 / (live.rate or _RATE), Early(self.stats)
        timing = Timing(live.lateness, live.window, live.rewind, timed=True)
        self._filter: Any = rig.filter()
        self._stepper = Stepper(self._filter, timing, 1, self.stats)
        self._adviser = Adviser()
        self._compasses = compasses_of(rig)
        self._odometer = Odometer(rig.motion, _LEAP + self.period, compass=bool(self._compasses))
        self.heard: dict[str, tuple[float, float]] = {}  # when, and how long after the one before
        self.faults: dict[str, str] = {}  # why the last one could not be read
        self.latched = set[str]()  # the inputs whose first message may be of any age
        self._stamped = set[str]()
        self._queues: dict[str, list[_Arrival]] = defaultdict(list)
        self._shown, self._ahead = math.inf, 0.0  # the last pose's time, and its prediction

    @property
    def latest(self) -> Any:
        return self._stepper.latest

    def hear(self, own: Input, quantity: ros.Quantity, kind: str, message: Any, now: float) -> None:
        self.stats.received += 1
        if stamp := ros.stamp_of(message):
            self._stamped.add(own.name)
        now = now or stamp / 10**9  # a simulated clock reads zero until it is first heard
        self.heard[own.name] = now, now - self.heard.get(own.name, (now,))[0]
        try:
            if not stamp and own.name in self._stamped:
                raise ValueError("its stamp is zero")
            if not (fields := quantity.fields(message, kind)):
                return self._discard(own, "dropped", "it says that it has no reading")
            (item,) = self.rig.messages(own, Record([fields]), stamp / 10**9 if stamp else now)
        except ValueError as error:
            return self._discard(own, "malformed", str(error))
        self.faults.pop(own.name, None)
        self._adviser.hear(self.rig, item)
        self._queues[own.name].append(_Arrival(item, now, own.name))

    def step(self, now: float) -> None:
        queues, self._queues = self._queues, defaultdict(list)
        latched = [queues[name].pop() for name in self.latched & queues.keys()]
        self.latched -= queues.keys()
        # Each topic keeps its own order, in which a restarted clock shows.
        for message, arrival, name in heapq.merge(*queues.values(), key=lambda own: own.message.t):
            self._push(self._early.admit(name, message, arrival), arrival)
        # A localiser publishes whenever the robot has moved, so its last pose still holds.
        for reading, arrival, name in latched:
            reading = reading._replace(t=max(reading.t, self._stepper.newest))  # type: ignore[union-attr]
            self._push(self._early.admit(name, reading, arrival), arrival)
        self._push(self._early.due(now), now)
        self._stepper.expire(now)
        self._work(now)

    def tick(self, now: float) -> Tick | None:
        """The poses at `now`, if the stamps are on that clock and anything has been stepped."""
        forecast: Any = next(self._stepper.forecasts(now), None)
        if not forecast:
            return None
        lag = now - forecast.t
        self._ahead = min(lag, _MOST_AHEAD) if 0 < lag < _ANOTHER_CLOCK else 0.0
        poses, started = self._move(forecast), forecast.status is not Status.STARTING
        return Tick(self._shown, poses, bool(started and poses.map_covariance[0, 0] < _UNPLACED))

    def set_pose(self, message: Any) -> None:
        """From a PoseWithCovarianceStamped. Raises ValueError with the cause."""
        names, frame = self.rig.config.names, message.header.frame_id.lstrip("/")
        if frame == names.odom:
            self._odometer._put(matrix_of(message.pose.pose))
        elif frame in (names.map, ""):
            self._odometer._excuse(place(self._filter, message.pose, self._compasses))
        else:
            raise ValueError(f"it is in {frame!r}, and not in {names.map!r} or {names.odom!r}")

    def finish(self, now: float) -> None:
        self.step(now)
        self._push(self._early.due(math.inf), now)
        self._stepper.end(0)
        self._work(now)
        self._adviser.finish()

    def _discard(self, own: Input, fate: Literal["dropped", "malformed"], why: str) -> None:
        self.faults[own.name] = why
        self.stats.skip(fate, f"{own.name}: {why}")

    def _push(self, messages: list[Message], now: float) -> None:
        for message in messages:
            self._stepper.push(0, message, now)

    def _work(self, now: float) -> None:
        """The continuous pose goes through a backlog as it would have, had no tick been missed."""
        while estimate := self._stepper.pop():
            self._adviser.see(self.rig, estimate)
            if self._shown + self.period <= estimate.t + self._ahead < now:
                self._move(estimate)

    def _move(self, estimate: Any) -> Poses:
        self._shown = estimate.t + self._ahead
        return self._odometer.update(estimate, self._ahead)

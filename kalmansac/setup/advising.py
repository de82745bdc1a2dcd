"""Look for mistakes in a live run's config with an IMU, and log what would mend them."""

from __future__ import annotations

import logging
import math
import threading
from collections import deque
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.messages import Message
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.tuning.alignment import align
from kalmansac.filter.tuning.stretches import Stretches
from kalmansac.motion import Control, Motion
from kalmansac.motion.inertial import GravityError
from kalmansac.sensors import Position, Reading
from kalmansac.setup.mistakes import delay_advice, gives_fixes, has_compass, likeliest_mistake
from kalmansac.setup.rig import Rig
from kalmansac.setup.trouble import Tally, faults_of

_log = logging.getLogger("kalmansac")
# Seconds of the messages' time: that are kept; between looks at the sensors' health; before the
# first test; and the most between two tests, which come ever more seldom.
_KEPT, _LOOK, _FIRST, _SELDOM = 240.0, 1.0, 30.0, 1800.0
_MOST_KEPT = 100_000  # messages
_SILENT = 60.0  # seconds, after which another object is watched instead


class Adviser:
    """It keeps one object's latest messages, and now and then tests them in a thread.

    All objects share the config, so one will do. The messages' times alone decide when a test is
    due and what it sees, so a replay gets the same advice however fast it runs.
    """

    def __init__(self) -> None:
        self._rig: Rig | None = None
        self._kept = deque[Message](maxlen=_MOST_KEPT)
        self._tally = Tally()  # since the last test
        self._looked, self._began, self._due = -math.inf, 0.0, 0.0
        self._resets = 0
        self._thread = threading.Thread()
        self._late = set[str]()  # the sensors whose delay has been named
        self._named = False  # whether any other mistake has been

    def hear(self, rig: Rig, message: Message) -> None:
        """Give it every message as it comes, even one that is too late to be stepped."""
        if self._rig is None and rig.motion.imu:
            self._rig = rig
        if rig is self._rig:
            self._kept.append(message)

    def see(self, rig: Rig, estimate: Any) -> None:
        """Give it every estimate."""
        t = estimate.t
        if rig is self._rig:
            if not self._looked - _LOOK < t < self._looked + _SILENT:
                self._watch(rig, estimate)
            elif t >= self._looked + _LOOK:
                self._look(rig, estimate)
        elif abs(t - self._looked) > _SILENT and rig.motion.imu:
            self._watch(rig, estimate)

    def finish(self) -> None:
        """Wait for the tests that are under way."""
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self, rig: Rig, estimate: Estimate) -> None:
        """Afresh, as for another object, or for a clock that has started again."""
        if rig is not self._rig or math.isfinite(self._looked):  # else these are its first messages
            self._kept.clear()
        self._rig, self._resets, self._tally = rig, estimate.resets, Tally()
        self._began, self._looked, self._due = estimate.t, estimate.t, estimate.t + _FIRST

    def _look(self, rig: Rig, estimate: Estimate) -> None:
        self._looked = t = estimate.t
        shares = [own.inlier_share for name, own in estimate.health.items() if name != "IMU"]
        self._tally.look(faults_of(estimate))
        self._tally.judged += len(shares)
        self._tally.inliers += sum(shares)
        while self._kept and abs(self._kept[0].t - t) > _KEPT:
            self._kept.popleft()
        if t >= self._due:
            self._begin_test(rig, estimate)

    def _begin_test(self, rig: Rig, estimate: Estimate) -> None:
        troubled = self._tally.is_troubled(estimate.resets > self._resets)
        self._tally, self._resets = Tally(), estimate.resets
        self._due = estimate.t + min(estimate.t - self._began, _SELDOM)
        untimed = {own.name for own in rig.config.sensors if "delay" not in own.settings}
        tries = troubled or has_compass(rig.models)
        fixing: list[Any] = [
            sensor
            for name, sensor in rig.sensors.items()
            if gives_fixes(sensor, rig.motion) and (tries or name in untimed)
        ]
        earlier, kept = self._thread, self._kept.copy()

        def in_turn() -> None:
            if earlier.is_alive():
                earlier.join()
            self._test(rig, kept, estimate.t, fixing, tries and not self._named)

        self._thread = threading.Thread(target=in_turn, daemon=True)
        self._thread.start()

    def _test(
        self, rig: Rig, kept: deque[Message], t: float, fixing: list[Position], tries: bool
    ) -> None:
        """Measure the delays of the sensors that are `fixing`; if it `tries`, the rest too."""
        if not tries and all(sensor.name in self._late for sensor in fixing):
            return
        imu: Any = rig.motion.imu
        recent = sorted((own for own in kept if t - _KEPT <= own.t <= t), key=lambda own: own.t)
        readings = [own for own in recent if isinstance(own, Reading) and _fits(own, rig.motion)]
        controls = [own for own in recent if isinstance(own, Control)]
        if not (readings and controls):
            return
        times, samples = (
            np.array([own.t for own in controls]),
            np.array([own.u for own in controls]),
        )
        shown = {}
        for sensor in fixing:
            fixes = _fixes(sensor.name, readings)
            shown[sensor.name] = align(imu, times, samples, fixes, sensor.offset or None)
            if (delay := shown[sensor.name].delay) and sensor.name not in self._late:
                self._late.add(sensor.name)
                _log.warning(delay_advice(sensor.name, delay, sensor.delay))
        if tries:
            stretches = Stretches([[imu.control(times, samples), *readings]], {}, lambda: None)
            try:
                advice = likeliest_mistake(rig.models, stretches, samples, shown)
            except GravityError:  # the kept samples begin in a hard turn, where no filter can start
                return
            if advice:
                self._named = True
                _log.warning(advice)


def _fits(reading: Reading, motion: Motion) -> bool:
    """Not if its shape is wrong, as that of an anchor may be. The run has skipped it too."""
    try:
        reading.sensor.components(reading, reading.sensor.observed(motion))
    except ValueError:
        return False
    return True


def _fixes(name: str, readings: list[Reading]) -> Floats:
    """Rows of time, x and y."""
    own = (reading for reading in readings if reading.sensor.name == name)
    return np.reshape([(m.t, *z[:2]) for m in own for z in np.atleast_2d(m.z)], (-1, 3))

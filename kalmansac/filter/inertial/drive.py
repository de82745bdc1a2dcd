"""An IMU's samples as the controls of the loop.

A sample only adds to a preintegration. That moves the hypotheses when a reading comes, and until
then each estimate is the last posterior's, carried on by it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, floats, new_tuple, shaped, triangular
from kalmansac.extending.modes import UNSHIFTED
from kalmansac.filter.inertial.faults import SHIFT, doubt_heading
from kalmansac.filter.inertial.renewal import FORCE_LADDER, HEADING, RATE_LADDER, renew
from kalmansac.filter.inertial.vehicle import CAR_PERIOD, prefer_forwards, rows_of_a_car
from kalmansac.filter.layout.posterior import LOCATES
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.messages import elapsed
from kalmansac.filter.model.priors import Budget, Priors
from kalmansac.filter.model.process_noise import mean_level
from kalmansac.filter.model.sensor_modes import SILENT
from kalmansac.filter.results.health import Health
from kalmansac.filter.state.drive import NOTHING, Drive, Move, Part, in_own_chart
from kalmansac.filter.state.snapshot import UNKNOWN, History, Snapshot
from kalmansac.filter.status import Condition
from kalmansac.motion import Control, Motion, preintegration
from kalmansac.motion.preintegration import ANGLES, ERRORS, FORCE_BIAS, fields
from kalmansac.motion.strapdown import INCREMENT, NAVIGATION, increment_of

_ANY_HEADING = math.pi**2 / 3  # its variance
_DEAD_RECKONING = 10.0  # seconds for which it holds a position well enough to show a sensor's error


class InertialDrive(Drive):
    """Its inputs are a preintegration, as words."""

    preintegrates = True

    def __init__(self, motion: Motion) -> None:
        super().__init__(motion)
        assert motion.imu
        self.imu, words = motion.imu, INCREMENT.itemsize // 8
        self.parts[0] = Part(NAVIGATION._number, len(self.imu.states), words, ERRORS, NOTHING)

    def priors(self) -> tuple[Priors, Budget]:
        priors = Priors(
            neighbour=0.0,  # vibration comes and goes in time, however fast the other sensors are
            neighbour_rate=0.03,
            other_level=2e-3,  # the IMU feels every manoeuvre
            stays_blind=0.7,  # and carries the track
            estimated_size=2.0,  # a larger lasting error would hide its drift
            odometry_span=2,  # features that contradict it by more are on something that moves
        )
        crowd = Budget().components / 2  # so that every heading survives
        return priors, Budget(crowd=crowd, longest=_DEAD_RECKONING)

    def prior(self, mean: Floats, L: Floats, inputs: Any) -> tuple[Floats, Floats, Any]:
        """With the IMU's usual deviations for the states that lack one, and in its own chart."""
        mean, L, stds, names = mean.copy(), L.copy(), self.imu.first_stds, self.motion.states
        lacking = np.linalg.norm(L, axis=1) > UNKNOWN / 2
        fresh = np.array([stds.get(name, 0.0) for name in names]) * lacking
        fresh[SHIFT], mean[SHIFT] = UNSHIFTED, 0.0
        L[(fresh > 0) | (lacking & np.isin(names, [*stds]))] = 0.0
        L = np.hstack([L, np.diag(fresh)])
        pre = fields(block := self.imu.blank(math.nan) if inputs is None else inputs.copy())
        pre.levelling = lacking[ANGLES:HEADING].any()
        if inputs is None:
            pre.aided, pre.upright = not lacking[:ANGLES].all(), pre.levelling
            pre.unseen = np.linalg.norm(L[HEADING]) > 1.5
        mean, L, pre.chart = in_own_chart(mean, L)
        return mean, triangular(L), block

    def take(self, snapshot: Snapshot, control: Control, history: History, loop: Any) -> Snapshot:
        if control.times is None:
            block, u = self._until(snapshot, control.t), shaped("u", floats("u", control.u), (6,))
            due = preintegration.add_sample(block, float(control.t), u)
            snapshot = _at(snapshot, control.t, block)
            return self._look(snapshot, history, loop) if due else snapshot
        times, done = floats("times", control.times), 0
        samples = shaped("u", floats("u", control.u), (len(times), 6))
        while done < len(times):
            block = self._until(snapshot, times[done])
            done, due = preintegration.add_samples(block, times, samples, done)
            snapshot = _at(snapshot, float(times[done - 1]), block)
            snapshot = self._look(snapshot, history, loop) if due else snapshot
        return snapshot

    def coast(self, snapshot: Snapshot, t: float, history: History, loop: Any) -> Snapshot:
        preintegration.hold(block := self._until(snapshot, t), float(t))
        return _at(snapshot, t, block)

    def before_update(
        self, snapshot: Snapshot, t: float, measurements: Sequence[Measurement], history: History
    ) -> Snapshot:
        aids = [measurement for measurement in measurements if len(measurement.z)]
        if not aids:
            return snapshot
        snapshot = self.coast(snapshot, t, history, None)
        if any(aid.bound.sensor.follows for aid in aids) and self.has_begun(snapshot.inputs):
            fields(snapshot.inputs)["levelling"] = False  # a camera would take that for turns
        if not snapshot.setup.unknown.keys().isdisjoint("xy"):
            return snapshot
        return doubt_heading(snapshot, aids[0], history)

    def move(self, snapshot: Snapshot, t: float) -> tuple[Snapshot, Move]:
        snapshot = self.coast(snapshot, t, [], None)
        move, chart = self.move_about(snapshot, snapshot.posterior.mixture.means[0], follow=True)
        fields(snapshot.inputs)["chart"] = chart  # those inputs are a new copy
        return snapshot, move

    def move_about(self, snapshot: Snapshot, x: Floats, follow: bool) -> tuple[Move, Floats]:
        increment, pre = increment_of(snapshot.inputs, x, follow), fields(snapshot.inputs)
        dt = 0.0 if snapshot.t is None else float(pre["now"] - pre["start"])
        return (True, dt, increment, NOTHING), increment.view(INCREMENT)["chart"][0]

    def after_update(self, snapshot: Snapshot) -> Snapshot:
        """With a new preintegration from now on, about the leader's biases."""
        posterior, block = snapshot.posterior, snapshot.inputs.copy()
        t = math.nan if snapshot.t is None else float(snapshot.t)
        measured = snapshot.measurement is not None
        renew(block, posterior.buffer, snapshot.setup.model.buffer, t, measured)
        if fields(block)["unseen"]:  # though noise has thinned the headings since they were spread
            posterior = posterior.writable()
            posterior.P[HEADING, HEADING] = max(posterior.P[HEADING, HEADING], _ANY_HEADING)
            posterior = posterior.frozen()
        return new_tuple(Snapshot, (posterior, snapshot.t, block, *snapshot[3:]))

    def has_begun(self, inputs: Any) -> bool:
        return bool(fields(inputs)["sampled"] > -np.inf)

    def lacks_heading(self, inputs: Any) -> bool:
        return bool(fields(inputs)["unseen"])

    def with_heading(self, inputs: Any, known: bool) -> Any:
        fields(block := inputs.copy())["unseen"] = not known
        return block

    def supported_until(self, inputs: Any) -> float:
        return float(fields(inputs)["expires"])

    def charts(self, inputs: Any) -> Sequence[Floats]:
        return (fields(inputs)["chart"],)

    def spin(self, inputs: Any) -> Floats:
        return (pre := fields(inputs))["sample"][3:] - pre["bias"][3:]

    def control(self, snapshot: Snapshot) -> Floats:
        """The last sample less its biases, in the body's axes; zero if the samples have stopped."""
        pre = fields(snapshot.inputs)
        return np.zeros(6) if _is_silent(pre) else pre.sample - pre.bias

    def on_another_clock(self, snapshot: Snapshot, seconds: float) -> Any:
        pre = fields(block := self._until(snapshot, snapshot.t or 0.0))
        for name in "start", "now", "sampled", "first", "doubted", "due", "expires":
            pre[name] += seconds
        return block

    def after_unknown_gap(self, snapshot: Snapshot, P: Floats) -> Floats | None:
        """Its pose and velocity are unknown, if a sensor can find the body again. Else the filter
        would take the fixes of its new place to be shifted.
        """
        if not (snapshot.posterior.roles[:, 0] & LOCATES).any():
            return None
        P = P.copy()
        P[:FORCE_BIAS] = P[:, :FORCE_BIAS] = 0.0
        np.fill_diagonal(P[:FORCE_BIAS, :FORCE_BIAS], np.inf)
        return P

    def health(self, snapshot: Snapshot) -> dict[str, Any]:
        """Its noise is its vibration, times the level that the other sensors have shown."""
        pre = fields(snapshot.inputs)
        pairs = zip(pre.vibration.tolist(), pre.densities.tolist(), strict=False)
        shaken = max((shown / stated for shown, stated in pairs if stated), default=1.0)
        usage = snapshot.posterior.mixture.usage[0]
        level = mean_level(usage[FORCE_LADDER])
        if usage[RATE_LADDER].any():
            level = max(level, mean_level(usage[RATE_LADDER]))
        scale = math.sqrt(level * max(shaken, 1.0))
        mode = Condition.NOISY if scale > 5 else Condition.HEALTHY
        mode = Condition.BLIND if _is_silent(pre) else mode
        sampled = float(pre.sampled) if self.has_begun(snapshot.inputs) else None
        return {"IMU": Health(1.0, scale, 0.0, 0, mode, 0.0, sampled, {})}

    def stored(self, inputs: Any) -> dict[str, Any]:
        return {
            "control": np.zeros(6),
            "preintegration": inputs.view(preintegration.PREINTEGRATION),
        }

    def restored(self, arrays: dict[str, Any]) -> Any:
        """The IMU's settings are the motion's, which may have changed."""
        pre = fields(block := self.imu.blank(0.0))
        for name in set(pre.dtype.names) - set(preintegration.SETTINGS):
            pre[name] = arrays["preintegration"][name][0]
        return block

    def _until(self, snapshot: Snapshot, t: float) -> Floats:
        """A copy of the preintegration, which is about to go on to time t."""
        elapsed(snapshot.t, t)
        block = snapshot.inputs.copy()
        if snapshot.t is None:
            fields(block).start = fields(block).now = t
        return block

    def _look(self, snapshot: Snapshot, history: History, loop: Any) -> Snapshot:
        """When it is due: check the first samples, and later apply what is believed of a car."""
        pre, reading = fields(snapshot.inputs), None  # those inputs are a new copy
        if not pre.checked:
            self.imu.check_gravity(pre.total[:3] / pre.count, bool(pre.upright))
        elif not pre.levelling:
            reading = rows_of_a_car(snapshot)
        pre.checked, pre.due = True, pre.now + CAR_PERIOD if self.imu.vehicle else math.inf
        pre.count = pre.total = pre.squares = 0.0
        if reading is None:
            return snapshot
        snapshot = prefer_forwards(snapshot, history)
        return loop.fuse(snapshot, reading.t, [reading], history, own=True)


def _at(snapshot: Snapshot, t: float, block: Floats) -> Snapshot:
    posterior, _, _, previous, backlog, setup, _ = snapshot
    return new_tuple(Snapshot, (posterior, t, block, previous, backlog, setup, None))


def _is_silent(pre: Any) -> bool:
    return bool(pre.now - pre.sampled > SILENT * (pre.period or 1.0))

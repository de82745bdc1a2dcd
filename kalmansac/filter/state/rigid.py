"""The drive of a `RigidBody`. It has no controls, and only keeps the chart of its rotation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, finite, shaped, triangular
from kalmansac._math.rotations import apply, exponential, from_angles, product, to_angles
from kalmansac.filter.messages import elapsed
from kalmansac.filter.state.drive import NOTHING, Drive, Move, Part, in_own_chart
from kalmansac.filter.state.snapshot import UNKNOWN, History, Snapshot
from kalmansac.motion import Control, Motion
from kalmansac.motion.base import parts_of
from kalmansac.motion.preintegration import ANGLES
from kalmansac.motion.rigid import SPIN, STATES, TWIST


class Turning(NamedTuple):
    """As of the last update."""

    since: float  # its time, or NaN before any
    chart: Floats
    spin: Floats  # the leader's


class RigidDrive(Drive):
    """Like an IMU's, it leaves the posterior at the last update, and in a chart."""

    preintegrates = True

    def __init__(self, motion: Motion) -> None:
        super().__init__(motion)
        body: Any = parts_of(motion)[0]
        self.parts[0] = Part(TWIST._number, STATES, 19, STATES, np.array([body.q, body.q_turn]))

    def prior(self, mean: Floats, L: Floats, inputs: Any) -> tuple[Floats, Floats, Any]:
        """With the usual deviations for the rates that lack one, and in its own chart."""
        L, noise = L.copy(), np.zeros(L.shape)
        for name in parts_of(self.motion)[0].rates:
            j = self.motion.states.index(name)
            if np.linalg.norm(L[j]) > UNKNOWN / 2:
                L[j], noise[j, j] = 0.0, self.motion.first_stds[name]
        mean, L, chart = in_own_chart(mean, np.hstack([L, noise]))
        return mean, triangular(L), Turning(math.nan, chart, mean[SPIN:STATES])

    def take(self, snapshot: Snapshot, control: Control, history: History, loop: Any) -> Snapshot:
        raise ValueError("a RigidBody takes no control")

    def coast(self, snapshot: Snapshot, t: float, history: History, loop: Any) -> Snapshot:
        elapsed(snapshot.t, t)
        inputs = snapshot.inputs
        if snapshot.t is None or not snapshot.setup.placed:
            inputs = inputs._replace(since=t)
        return snapshot._replace(t=t, inputs=inputs, measurement=None)

    def move(self, snapshot: Snapshot, t: float) -> tuple[Snapshot, Move]:
        snapshot = self.coast(snapshot, t, [], None)
        move, chart = self.move_about(snapshot, snapshot.posterior.mixture.means[0], follow=True)
        return snapshot._replace(inputs=snapshot.inputs._replace(since=t, chart=chart)), move

    def move_about(self, snapshot: Snapshot, x: Floats, follow: bool) -> tuple[Move, Floats]:
        since, before, _ = snapshot.inputs
        dt, chart = 0.0 if snapshot.t is None else snapshot.t - since, np.eye(3)
        if follow:  # by way of angles, so that rounding never builds up
            R = product(from_angles((x[ANGLES], x[ANGLES + 1], 0.0)), before.tolist())
            turn = exponential(apply(R, tuple((x[SPIN:STATES] * dt).tolist())))
            chart = np.array(from_angles(to_angles(product(turn, R))))
        return (True, dt, np.concatenate([before.ravel(), chart.ravel(), [follow]]), NOTHING), chart

    def after_update(self, snapshot: Snapshot) -> Snapshot:
        since = math.nan if snapshot.t is None else snapshot.t
        spin = snapshot.posterior.x[SPIN:STATES].copy()
        return snapshot._replace(inputs=Turning(since, snapshot.inputs.chart, spin))

    def has_begun(self, inputs: Any) -> bool:
        return True

    def charts(self, inputs: Any) -> Sequence[Floats]:
        return (inputs.chart,)

    def spin(self, inputs: Any) -> Floats:
        return inputs.spin

    def control(self, snapshot: Snapshot) -> Floats:
        return NOTHING

    def on_another_clock(self, snapshot: Snapshot, seconds: float) -> Any:
        if snapshot.t is None:
            return snapshot.inputs._replace(since=seconds)
        return snapshot.inputs._replace(since=snapshot.inputs.since + seconds)

    def stored(self, inputs: Any) -> dict[str, Any]:
        return inputs._asdict()

    def restored(self, arrays: dict[str, Any]) -> Any:
        chart = shaped("chart", finite("chart", arrays["chart"]), (3, 3))
        spin = shaped("spin", finite("spin", arrays["spin"]), (3,))
        return Turning(float(arrays["since"]), chart, spin)

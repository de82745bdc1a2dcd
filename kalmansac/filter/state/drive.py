"""How controls drive a motion: from the messages to the inputs of its formulas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, floats, shaped, triangular
from kalmansac._math.rotations import from_angles, rechart
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.messages import elapsed
from kalmansac.filter.model.declared import PART, PYTHON, FilterModel
from kalmansac.filter.model.priors import Budget, Priors
from kalmansac.filter.space import StateSpace
from kalmansac.filter.state.snapshot import History, Snapshot
from kalmansac.motion.base import Control, Motion, is_compiled, parts_of
from kalmansac.motion.preintegration import ANGLES, ATTITUDE
from kalmansac.motion.series import GAUSS_MARKOV, TABLE

# What the loop needs to propagate a posterior: whether it moves at all; the time that has passed;
# the inputs of the motion's formulas; and deviations that its first states gain besides.
Move = tuple[bool, float, Floats, Floats]
NOTHING = np.zeros(0)
STILL: Move = False, 0.0, NOTHING, NOTHING
_MOST_TABLES = 8  # that a motion keeps, since rounding makes a few periods out of one


class Part(NamedTuple):
    """One independent part of a motion."""

    formula: int
    states: int
    inputs: int
    noises: int
    constants: Floats


class Hold(NamedTuple):
    u: Floats
    since: float  # infinite until a control has come


class Drive:
    """A zero-order hold: a control stays in force until the next, or until the motion's timeout.

    The loop calls these methods, and knows no particular motion. `inertial` overrides them for one
    whose controls are preintegrated.
    """

    #: Whether controls leave the posterior behind, so that each estimate is carried on from it.
    preintegrates = False

    def __init__(self, motion: Motion) -> None:
        self.motion, self.parts = motion, [part_of(part) for part in parts_of(motion)]
        # A linear motion in Python is asked once for each dt, and the loop need not stop for it.
        in_python = any(part.formula == PYTHON for part in self.parts)
        self._tables: dict[Any, Floats] | None = {} if motion.linear and in_python else None
        if self._tables is not None:
            n = len(motion.states)
            self.parts = [Part(TABLE._number, n, n * (2 * n + 1), n, NOTHING)]

    def priors(self) -> tuple[Priors, Budget]:
        return Priors(), Budget()

    def prior(self, mean: Floats, L: Floats, inputs: Any) -> tuple[Floats, Floats, Any]:
        """A user's prior in the filter's coordinates; with the `inputs`, or the first ones."""
        return mean, L, inputs or Hold(np.zeros(self.motion.inputs), np.inf)

    def take(self, snapshot: Snapshot, control: Control, history: History, loop: Any) -> Snapshot:
        """The snapshot at the control's time, with that control."""
        t, u = float(control.t), shaped("u", floats("u", control.u), snapshot.inputs.u.shape)
        return loop.predict(snapshot, t, history, Hold(u, t))

    def coast(self, snapshot: Snapshot, t: float, history: History, loop: Any) -> Snapshot:
        """The snapshot at a time that has no messages."""
        return loop.predict(snapshot, t, history)

    def before_update(
        self, snapshot: Snapshot, t: float, measurements: Sequence[Measurement], history: History
    ) -> Snapshot:
        """With any hypotheses of its own that these measurements call for."""
        return snapshot

    def move(self, snapshot: Snapshot, t: float) -> tuple[Snapshot, Move]:
        """What takes the posterior to time t."""
        dt, (u, since) = elapsed(snapshot.t, t), snapshot.inputs
        if not (dt and snapshot.setup.placed):
            return snapshot, (False, dt, NOTHING, NOTHING)
        unseen = NOTHING
        if self.motion.timeout and t - since > self.motion.timeout:
            u, unseen = self._lapsed(snapshot, dt, t - since - self.motion.timeout)
        if self._tables is not None:
            u = self._table(self._tables, dt, u)
        return snapshot, (True, dt, u, unseen)

    def after_update(self, snapshot: Snapshot) -> Snapshot:
        return snapshot

    def move_about(self, snapshot: Snapshot, x: Floats, follow: bool) -> tuple[Move, Floats]:
        """If it preintegrates: what takes the state x of its posterior to the snapshot's time.

        With it comes the chart there, which may `follow` x, and is otherwise the identity.
        """
        raise NotImplementedError

    def has_begun(self, inputs: Any) -> bool:
        """Whether a control has come."""
        return inputs.since < np.inf

    def lacks_heading(self, inputs: Any) -> bool:
        """Whether it has split the heading into hypotheses, and nothing has yet chosen."""
        return False

    def with_heading(self, inputs: Any, known: bool) -> Any:
        """The inputs, once the heading has been given a value, or has lost it."""
        return inputs

    def supported_until(self, inputs: Any) -> float:
        """If it preintegrates: when the sensors of the position will have fallen silent."""
        return np.inf

    def charts(self, inputs: Any) -> Sequence[Floats]:
        """That of the motion's rotation, if it has one."""
        return ()

    def spin(self, inputs: Any) -> Floats | None:
        """The rate of turn of a body in space."""
        return None

    def control(self, snapshot: Snapshot) -> Floats:
        """The one that is in force."""
        (u, since), timeout = snapshot.inputs, self.motion.timeout
        return 0 * u if timeout and (snapshot.t or 0.0) - since > timeout else u

    def on_another_clock(self, snapshot: Snapshot, seconds: float) -> Any:
        """The inputs, for a clock that reads so much later."""
        return Hold(snapshot.inputs.u, snapshot.inputs.since + seconds)

    def after_unknown_gap(self, snapshot: Snapshot, P: Floats) -> Floats | None:
        """The covariance to reset the track to, if controls were missed for an unknown time."""
        return None

    def health(self, snapshot: Snapshot) -> dict[str, Any]:
        """Of the source of its controls, by name."""
        return {}

    def stored(self, inputs: Any) -> dict[str, Any]:
        """The inputs, as the arrays of a checkpoint."""
        return {"control": inputs.u, "since": inputs.since}

    def restored(self, arrays: dict[str, Any]) -> Any:
        return Hold(floats("control", arrays["control"]).ravel(), float(arrays["since"]))

    def _lapsed(self, snapshot: Snapshot, dt: float, overdue: float) -> tuple[Floats, Floats]:
        """For a control that lapsed so long before the end of dt: the one that ends where a stop
        would, and the deviations for the chance that the motion went on as it was.
        """
        first, u, before = (
            parts_of(self.motion)[0],
            snapshot.inputs.u.copy(),
            max(overdue - dt, 0.0),
        )
        own, x = u[: first.inputs], snapshot.posterior.x[: len(first.states)]
        variance = first._unseen(own, x, overdue) ** 2 - first._unseen(own, x, before) ** 2
        own *= max(1 - (overdue - before) / dt, 0.0)
        return u, np.sqrt(np.maximum(variance, 0.0))

    def _table(self, tables: dict[Any, Floats], dt: float, u: Floats) -> Floats:
        if (table := tables.get(key := (dt, u.tobytes()))) is None:
            n = len(self.motion.states)
            (F,), (drift,), (noise,) = self.motion._move(dt, u.copy(), np.zeros((1, n)))
            if len(tables) >= _MOST_TABLES:
                tables.clear()
            table = tables[key] = np.column_stack([F, with_columns(noise, n), drift]).ravel()
        return table


def in_own_chart(mean: Floats, L: Floats) -> tuple[Floats, Floats, Floats]:
    """A body's mean and factor in the chart of its tilt; and that chart."""
    mean, L = mean.copy(), L.copy()
    chart = np.array(from_angles((mean[ANGLES], mean[ANGLES + 1], 0.0)))
    (mean[ATTITUDE],), (J,) = rechart(chart.T, mean[None, ATTITUDE])
    L[ATTITUDE] = J @ L[ATTITUDE]
    return mean, L, chart


def part_of(motion: Any) -> Part:
    n = len(motion.states)
    if is_compiled(motion):
        return Part(motion.formula._number, n, motion.inputs, motion.noises, motion.constants)
    return Part(PYTHON, n, motion.inputs, n, NOTHING)


def with_columns(noise: Floats, n: int) -> Floats:
    """A factor of the same covariance, or a stack of them, that has n columns for its n rows."""
    if noise.shape[-1] > n:
        return triangular(noise)
    return np.concatenate([noise, np.zeros((*noise.shape[:-1], n - noise.shape[-1]))], axis=-1)


def filter_model(drive: Drive, space: StateSpace, **rest: Any) -> FilterModel:
    """For the motion's parts, and one more for the variables. The `rest` are its other fields."""
    parts = list(drive.parts)
    if space.brought:
        each = [
            np.column_stack(np.broadcast_arrays(own.mean, own.std, own.seconds, own.q))
            for _, own, _ in space.brought
        ]
        n = len(space.names) - len(space.motion.states)
        parts.append(Part(GAUSS_MARKOV._number, n, 0, n, np.vstack(each).ravel()))
    return FilterModel.of(
        **rest
        | {
            "leading": len(space.names) - space.estimated,
            "linear": space.motion.linear,
            "parts": np.array([(*part[:4], len(part.constants)) for part in parts], PART),
            "constants": np.concatenate([part.constants for part in parts]),
        }
    )

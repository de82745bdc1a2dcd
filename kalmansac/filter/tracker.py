"""The filter: messages in, estimates out."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import (
    Floats,
    Seed,
    covariance_root,
    finite,
    floats,
    seed_of,
    shaped,
    timestamp,
)
from kalmansac.filter import starting
from kalmansac.filter.channels import Part, Rows, stack
from kalmansac.filter.estimate import Estimate
from kalmansac.filter.kernel.step import step as kernel_step
from kalmansac.filter.state import Memory, State, Status, blank, enrol, single
from kalmansac.filter.track import Track
from kalmansac.motion.base import Control, Motion, Transition
from kalmansac.sensors import Reading

Message = Reading | Control

LOST_AFTER = 10
_UNKNOWN = 1e30  # the deviation of a state before there is any data to scale it by
_RELINEARISATIONS = 4


class KalmanSAC:
    """A Kalman filter that finds the consensus of each step's rows and rejects the rest."""

    def __init__(
        self,
        motion: Motion,
        x0: ArrayLike | None = None,
        P0: ArrayLike | None = None,
        t0: float | None = None,
        rng: Seed = 0,
        *,
        reacquire: bool = True,
    ) -> None:
        if not isinstance(motion, Motion):
            raise TypeError(f"motion must be a model from kalmansac.motion, got {motion!r}")
        if x0 is None and P0 is not None:
            raise ValueError("P0 needs x0")
        n = len(motion.states)
        mean = np.zeros(n) if x0 is None else shaped("x0", finite("x0", x0), (n,))
        root = _UNKNOWN * np.eye(n) if P0 is None else _root("P0", P0, n)
        self._motion, self._seed, self._reacquire = motion, seed_of(rng), bool(reacquire)
        self._state = State(
            t=None if t0 is None else timestamp("t0", t0),
            memory=blank(mean, root),
            channels={},
            control=np.zeros(motion.inputs),
            placed=P0 is not None,
            status=Status.STARTING if P0 is None else Status.COASTING,
            shift=np.zeros(n),
        )
        self._no_hint = np.empty((0, n))
        self._last_move: tuple[float, Floats, Transition] | None = None
        self._still = Transition(np.eye(n)[None], np.zeros((1, n)), np.zeros((1, n, n)))

    @property
    def motion(self) -> Motion:
        return self._motion

    def step(self, *messages: Message) -> Estimate:
        """Move on to the messages' time, and judge all their rows together.

        The messages are readings and controls of one time, no earlier than the last step's.
        A call that raises changes nothing.
        """
        self._state, estimate, _ = self._advance(self._state, _common_time(messages), messages)
        return estimate

    def forecast(self, t: float) -> Estimate:
        """The estimate at a later time if no readings come. It changes nothing."""
        return self._advance(self._state, timestamp("t", t), ())[1]

    def run(self, messages: Iterable[Message]) -> Track:
        """Step through a log in order of time, and gather the estimates as arrays."""
        before = self._state
        try:
            return Track.gather(self._motion.states, (self.step(*b) for b in batches(messages)))
        except BaseException:
            self._state = before
            raise

    def reset(self, x: ArrayLike, P: ArrayLike) -> None:
        """Put the track here, as of the last step. What was learned of the sensors stays."""
        state, n = self._state, len(self._motion.states)
        mean = shaped("x", finite("x", x), (n,))
        self._state = state._replace(
            memory=single(mean, _root("P", P, n), state.memory.scales, state.memory.sensors),
            placed=True,
            status=Status.COASTING,
            shift=mean - state.memory.means[0],
            resets=state.resets + 1,
            rejections=0,
        )

    def _advance(
        self, state: State, t: float, messages: Sequence[Message]
    ) -> tuple[State, Estimate, float]:
        """The next state, its estimate, and the log likelihood of the readings."""
        dt = 0.0 if state.t is None else t - state.t
        if dt < 0:
            raise ValueError(f"time {t} is earlier than the last step's, {state.t}")
        control, readings, parts, linear = state.control, [], [], True
        for message in messages:
            if isinstance(message, Control):
                control = shaped("u", message.u, control.shape)
                continue
            sensor = message.sensor
            channel = state.channels.get(sensor.name)
            if channel is None or (channel.sensor is not sensor and channel.sensor != sensor):
                busy = {m.sensor.name for m in messages if isinstance(m, Reading)}
                state = enrol(state, sensor, self._motion, busy)
                channel = state.channels[sensor.name]
            readings.append(message)
            parts.append(channel.check(message))
            linear &= sensor.linear
        if not linear:
            state = state._replace(scouting=starting.remember(state.scouting, parts, state.steps))
        move = self._move(state, dt) if state.placed and dt else self._still
        if not state.placed:
            state = _place(state, parts)
            if not state.placed:
                parts = [part._replace(z=part.z * np.nan) for part in parts]
        if linear:
            result = self._fuse(state, move, stack(parts, state.memory.means), self._no_hint)
        else:
            state, result = self._fuse_nonlinear(state, move, parts)
        (
            memory,
            verdicts,
            (usable, accepted, certainty, likelihood, jumped, _, sound),
            (shift, _),
        ) = result
        if not sound:
            raise ValueError(f"the state overflows at time {t}: check the units of time and noise")

        status, rejections = state.status, 0 if accepted else state.rejections + (usable > 0)
        if status is Status.STARTING:
            jumped = False
            status = Status.TRACKING if accepted and certainty > 0.5 else status
        elif accepted:
            status = Status.TRACKING
        elif readings or not messages:
            status = Status.REJECTING if usable else Status.COASTING
            status = Status.LOST if rejections >= LOST_AFTER else status
        state = State(
            t,
            Memory(*memory),
            state.channels,
            control,
            state.placed,
            status,
            shift if jumped else state.shift,
            state.resets + jumped,
            state.steps + 1,
            rejections,
            state.scouting,
        )
        return state, Estimate(state, tuple(readings), *verdicts), likelihood

    def _move(self, state: State, dt: float) -> Transition:
        last = self._last_move
        if last is not None and last[0] == dt and last[1] is state.control:
            return last[2]
        move = self._motion.transition(dt, state.control, state.memory.means)
        if self._motion.linear:
            self._last_move = (dt, state.control, move)
        return move

    def _fuse(self, state: State, move: Transition, rows: Rows, hint: Floats) -> tuple[Any, ...]:
        seed = (self._seed + state.steps * 0x2545F4914F6CDD1D) % 2**62
        return kernel_step(*state.memory, *move, *rows, hint, seed, self._reacquire)

    def _fuse_nonlinear(
        self, state: State, move: Transition, parts: Sequence[Part]
    ) -> tuple[State, tuple[Any, ...]]:
        predicted = (move.F @ state.memory.means[:, :, None])[:, :, 0] + move.drift
        result = self._iterate(state, move, parts, predicted, self._no_hint)
        usable, accepted, *_, weak, _ = result[2]
        if self._reacquire and accepted < usable and (weak or state.steps >= state.scouting.due):
            x, P = result[1][:2]
            hint = starting.locate(state, x)
            fruitful = hint is not None and bool((np.abs(hint[0] - x) > hint[1])[hint[1] > 0].any())
            state = state._replace(
                scouting=starting.postpone(state.scouting, state.steps, fruitful)
            )
            if hint is not None and fruitful:
                points = np.vstack(
                    [result[3][1][: len(predicted)], np.where(hint[1] > 0, hint[0], x)]
                )
                result = self._iterate(state, move, parts, points, hint)
        return state, result

    def _iterate(
        self, state: State, move: Transition, parts: Sequence[Part], points: Floats, hint: Floats
    ) -> tuple[Any, ...]:
        """Fuse, and linearise again where each hypothesis went, until that changes nothing."""
        rows = stack(parts, points)
        for _ in range(_RELINEARISATIONS):
            result = self._fuse(state, move, rows, hint)
            points = result[3][1]
            before, rows = rows, stack(parts, points)
            view = np.arange(len(points))
            view[len(before.z) :] = 0
            bend = (
                rows.z
                - before.z[view]
                - ((rows.H - before.H[view]) @ points[:, None, :, None])[..., 0]
            )
            if not (np.abs(bend) > 0.2 * rows.std).any():
                break
        return result


def batches(messages: Iterable[Message]) -> Iterable[tuple[Message, ...]]:
    """The messages in order of time, those of one time together."""
    time = attrgetter("t")
    return (tuple(batch) for _, batch in itertools.groupby(sorted(messages, key=time), time))


def _common_time(messages: Sequence[Message]) -> float:
    if not messages:
        raise TypeError("step needs a reading or a control; forecast(t) only predicts")
    for message in messages:
        if not isinstance(message, (Reading, Control)):
            raise TypeError(
                f"step takes sensor.reading(t, z) or motion.control(t, u), "
                f"not {type(message).__name__}"
            )
        if message.t != messages[0].t:
            raise ValueError(f"one step has one time, got {messages[0].t} and {message.t}")
    return messages[0].t


def _place(state: State, parts: Sequence[Part]) -> State:
    if (prior := starting.first_prior(state, parts)) is None:
        return state
    memory = single(prior[0], np.diag(prior[1]), state.memory.scales, state.memory.sensors)
    return state._replace(memory=memory, placed=True)


def _root(name: str, P: ArrayLike, n: int) -> Floats:
    """From a covariance, its diagonal or one variance. Any may be infinite."""
    matrix = np.minimum(floats(name, P), _UNKNOWN**2)
    if matrix.shape in ((), (n,)):
        matrix = np.diag(np.broadcast_to(matrix, n))
    return covariance_root(name, matrix, n)

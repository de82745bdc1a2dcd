"""The filter: messages in, estimates out."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import (
    Floats,
    Ints,
    Seed,
    covariance_root,
    finite,
    floats,
    seed_of,
    shaped,
    timestamp,
)
from kalmansac.filter.acquisition import angles, locating, starting
from kalmansac.filter.cycle import lapsing
from kalmansac.filter.cycle.fusing import NO_KEYS, Result, follow, fuse, overflow, recall
from kalmansac.filter.cycle.nonlinear import fuse_nonlinear
from kalmansac.filter.cycle.stacking import stack
from kalmansac.filter.inertial import navigating
from kalmansac.filter.kernel import lasting
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.measurement.channels import Channel, Part, check_size
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.reckoning import Reckoning
from kalmansac.filter.results.track import Track
from kalmansac.filter.results.turns import Stage, Turns
from kalmansac.filter.state import State, blank, enrol, horizontal, restart, settings
from kalmansac.filter.status import Status
from kalmansac.filter.storage import archive, checkpoint
from kalmansac.motion.base import MOST_STATES, Control, Motion, Transition
from kalmansac.motion.strapdown import add_sample, add_samples, fields
from kalmansac.sensors import Reading, Sensor

Message = Reading | Control
_LONGEST_STEP = 1e30
_SUPPORTED = Status.TRACKING, Status.REJECTING


class KalmanSAC:
    """A Kalman filter that finds the consensus of each step's rows and rejects the rest.

    `P0` is a covariance, its diagonal or one variance. States without a finite one start from the
    first consensus. Without `t0`, `x0` holds at the first message. `rng` is a seed or a Generator.
    `reacquire=False` forbids jumps and keeps the process noise as stated. `max_trials` caps the
    samples tried on each linearisation of a sensor's reading.
    """

    def __init__(
        self,
        motion: Motion,
        x0: ArrayLike | None = None,
        P0: ArrayLike | None = None,
        t0: float | None = None,
        rng: Seed = 0,
        *,
        reacquire: bool = True,
        max_trials: int | None = None,
    ) -> None:
        if not isinstance(motion, Motion):
            raise TypeError(f"motion must be a model from kalmansac.motion, got {motion!r}")
        if x0 is None and P0 is not None:
            raise ValueError("P0 needs x0")
        if not (
            max_trials is None or (isinstance(max_trials, int | np.integer) and max_trials > 0)
        ):
            raise ValueError(f"max_trials must be a positive integer, got {max_trials!r}")
        if (n := len(motion.states)) > MOST_STATES:
            raise ValueError(f"the motion has {n} states, and the limit is {MOST_STATES}")
        mean = np.zeros(n) if x0 is None else shaped("x0", finite("x0", x0), (n,))
        root = _root("P0", np.inf if P0 is None else P0, n)
        sums = None
        if motion.imu:
            mean, root, sums = navigating.first_prior(motion, mean, root, starting.UNKNOWN / 2)
        unknown = _unknown_states(motion, root)
        self._motion = motion
        memory = blank(motion, mean, root, *settings(motion, reacquire, max_trials))
        self._state = State(
            t=None if t0 is None else timestamp("t0", t0),
            sums=sums,
            memory=memory if unknown and sums is None else angles.split_unknown(memory, motion),
            status=Status.STARTING if unknown else Status.COASTING,
            control=np.zeros(motion.inputs),
            resets=0,
            latest=(),
            lasting=None,
            seed=seed_of(rng),
            plane=np.eye(n)[horizontal(motion)],
            placed=len(unknown) < n,
            unknown=unknown,
            sensors=(),
            channels={},
            periods=angles.periods(motion),
            backlog=(),
        )
        if motion.imu:
            self._state = navigating.begin(self._state, mean, root @ root.T)
        self._last_move: tuple[float, Floats, Transition] | None = None
        self._still = Transition(np.eye(n)[None], np.zeros((1, n)), np.zeros((1, n, n)))

    @property
    def motion(self) -> Motion:
        return self._motion

    @property
    def t(self) -> float | None:
        """The time of the last step, or `t0`; None before either."""
        return self._state.t

    def step(self, *messages: Message) -> Estimate:
        """Move on to the messages' time, and judge all their rows together.

        The messages are readings and controls of one time, no earlier than the last step's.
        A call that raises changes nothing.
        """
        state = self._state
        # The usual step, with none of the questions that the others need.
        reading: Any = messages[0] if len(messages) == 1 else None
        if (
            type(reading) is Control
            and state.sums is not None
            and state.t is not None
            and 0 <= (t := reading.t) - state.t < _LONGEST_STEP
            and reading.u.shape == (6,)
            and not add_sample(sums := state.sums.copy(), t, reading.u.copy())
        ):
            self._state = state = tuple.__new__(State, (t, sums) + state[2:])  # noqa: RUF005
            return Reckoning(state, self._motion)
        if (
            type(reading) is Reading
            and state.t is not None
            and (t := reading.t) > state.t
            and (channel := state.channels.get(reading.sensor.name))
            and self._takes_plain_rows(channel)
            and (rows := channel.plain_rows(reading))
        ):
            result = fuse(state, t, move := self._move(state, t - state.t), rows)
            if result.findings.finite:
                self._state = state = follow(state, t, move, rows, result)
                return Estimate(state, (reading,), move, result)
        self._state, estimate = self._advance(state, common_time(messages), messages)
        return estimate

    def forecast(self, t: float) -> Estimate:
        """The estimate at a later time if no readings come. It changes nothing."""
        return self._advance(self._state, timestamp("t", t), ())[1]

    def run(self, messages: Iterable[Message]) -> Track:
        """Step through a log in order of time, and gather the estimates as arrays."""
        before = self._state
        try:
            return Track.gather(self._motion, [self.step(*batch) for batch in batches(messages)])
        except BaseException:
            self._state = before
            raise

    def reset(self, x: ArrayLike, P: ArrayLike) -> None:
        """Put the track here, as of the last step. What was learned of the sensors stays."""
        state, n = self._state, len(self._motion.states)
        mean = shaped("x", finite("x", x), (n,))
        root, shift = _root("P", P, n), mean - unpack(state.memory)["means"][0]
        if state.sums is not None:
            shift = mean - Reckoning(state, self._motion).x
            mean, root, block = navigating.first_prior(
                self._motion, mean, root, starting.UNKNOWN / 2
            )
            state, given = state._replace(sums=(sums := state.sums.copy())), fields(block)
            fields(sums).chart, fields(sums).levelling = given.chart, given.levelling
        memory = restart(state.memory, mean, root, shift)
        whole = unpack(memory)
        whole["sensors"]["misses"] = whole["modes"]["blind"] = whole["modes"]["stuck"] = 0
        self._state = state._replace(
            memory=angles.split_unknown(memory, self._motion),
            lasting=None,
            placed=True,
            unknown=_unknown_states(self._motion, root),
            status=Status.COASTING,
            resets=state.resets + 1,
        )
        if state.sums is not None:
            self._state = navigating.begin(self._state, mean, root @ root.T)

    def restart_clock(self, t: float) -> None:
        """Keep the track, but take the last step to have been at `t`, which may be earlier."""
        state, t = self._state, timestamp("t", t)
        sensors = unpack(memory := state.memory.copy())["sensors"]
        shift = t - (state.t or 0.0)
        for name in "heard", "fused":
            sensors[name] += shift
        state = navigating.on_another_clock(state, t)
        table = None if state.lasting is None else lasting.shifted(state.lasting, shift)
        self._state = state._replace(
            t=t, memory=memory, lasting=table, backlog=(), steered=state.steered + shift
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, from which `load` continues bit for bit. It replaces `path` whole."""
        archive.write(Path(path), self._contents())

    @classmethod
    def load(cls, path: str | os.PathLike[str], motion: Motion | None = None) -> KalmanSAC:
        """The filter that was saved. A checkpoint holds no code, so pass a `motion` of your own."""
        return cls._restored(Path(path), archive.read(Path(path)), motion)

    def _contents(self) -> archive.Contents:
        return checkpoint.contents(self._motion, self._state)

    @classmethod
    def _restored(cls, path: Path, contents: archive.Contents, motion: Motion | None) -> KalmanSAC:
        motion, state = checkpoint.restore(path, contents, motion)
        kf = cls(motion)
        kf._state = state
        return kf

    def _takes_plain_rows(self, channel: Channel) -> bool:
        state = self._state
        known = not state.unknown or state.unknown.keys().isdisjoint(channel.names)
        return known and state.periods is None and channel.detects

    @np.errstate(all="ignore")  # wild rows are skipped, and an overflow of the state is reported
    def _advance(
        self, state: State, t: float, messages: Sequence[Message]
    ) -> tuple[State, Estimate]:
        dt = elapsed(state.t, t)
        controls = [m for m in messages if isinstance(m, Control)]
        readings = tuple(m for m in messages if isinstance(m, Reading))
        if state.sums is not None:
            return self._navigate(state, t, controls, readings)
        control = [state.control, *(shaped("u", c.u, state.control.shape) for c in controls)][-1]
        status = state.status
        state, parts = self._check(state, readings)
        move = self._move(state, dt) if state.placed and dt else self._still
        state, estimate = self._judge(state, t, move, readings, parts)
        if controls:
            estimate._state = state = state._replace(
                control=control, steered=t, status=state.status if readings else status
            )
        return state, estimate

    def _navigate(
        self, state: State, t: float, controls: list[Control], readings: tuple[Reading, ...]
    ) -> tuple[State, Estimate]:
        """Add an IMU's samples, with any rows that a car makes of them, and then take readings."""
        earlier = []
        for control in controls:
            times = np.array([t]) if control.times is None else control.times.copy()
            samples, done = shaped("u", control.u, (len(times), 6)).copy(), 0
            _check_order(state.t, times[0])
            while done < len(times):
                sums = navigating.until(state, times[0] if state.t is None else state.t)
                done, due = add_samples(sums, times, samples, done)
                state, own = state._replace(t=float(times[done - 1]), sums=sums), None
                if due:
                    state, own = navigating.look(self._motion, state)
                if own:
                    status = state.status
                    state, estimate = self._aid(state, own.t, (own,))
                    earlier.append(estimate)
                    state = state._replace(status=status)
        if readings:
            state, estimate = self._aid(state, t, readings)
            estimate._earlier = tuple(earlier)
            return state, estimate
        if not controls:
            coasting = Status.COASTING if state.status in _SUPPORTED else state.status
            state = state._replace(t=t, sums=navigating.until(state, t), status=coasting)
        return state, Reckoning(state, self._motion, tuple(earlier))

    def _aid(self, state: State, t: float, readings: tuple[Reading, ...]) -> tuple[State, Estimate]:
        state, parts = self._check(state, readings)
        spin = navigating.spin(state)
        parts = [part._replace(spin=spin) for part in parts]
        state, move, parents = navigating.arrive(state, self._motion, t, parts)
        state, estimate = self._judge(state, t, move, readings, parts, parents)
        state, estimate._result = navigating.depart(state, estimate._result)
        estimate._state = state
        return state, estimate

    def _judge(
        self, state: State, t: float, move: Transition, readings: tuple[Reading, ...],
        parts: list[Part], parents: Ints | None = None,
    ) -> tuple[State, Estimate]:  # fmt: skip
        count = len(unpack(state.memory)["means"]) if state.unknown else 0
        if not all(part.channel.linear for part in parts):
            state = state._replace(backlog=locating.remember(state.backlog, parts, t))
        link, replaced, status = move if state.placed else None, False, state.status
        if state.unknown and any(
            not state.unknown.keys().isdisjoint((*p.channel.names, *p.channel.sensor.first_stds))
            for p in parts
        ):
            state, parts, replaced = self._place(state, t, parts, move)
            move = self._still if replaced else move
        split = len(unpack(state.memory)["means"]) // count if replaced else 1

        # Sensors are independent given the state, so they take their turns.
        stages = []
        for slot in dict.fromkeys(part.channel.slot for part in parts) or [-1]:
            own = [part for part in parts if part.channel.slot == slot]
            state, result = self._correct(state, t, move, own)
            status = state.status if result.findings.usable else status
            stages.append(Stage(result, slot))
            move = self._still
        if split > 1:  # each hypothesis became so many in a row
            origins = unpack(stages[0].result.memory)["components"]["origin"]
            origins[origins > 0] //= split
        if any(stage.result.findings.usable for stage in stages):
            state = state._replace(status=status)
        if len(stages) == 1:
            return state, Estimate(state, readings, link, result, None, parents)
        slots = np.repeat([part.channel.slot for part in parts], [len(part.z) for part in parts])
        turns = Turns(tuple(stages), slots)
        return state, Estimate(state, readings, link, turns.result(), turns, parents)

    def _check(self, state: State, readings: Sequence[Reading]) -> tuple[State, list[Part]]:
        """The state with a channel for each reading's sensor, and the readings as checked."""
        channelled = {r.sensor.name for r in readings if not r.sensor.detects(r)}
        for reading in readings:
            sensor, channel = reading.sensor, state.channels.get(reading.sensor.name)
            detects = sensor.name not in channelled
            known = channel is not None and (channel.given is sensor or channel.given == sensor)
            if not (known and channel and channel.detects == detects):
                state = enrol(state, sensor, detects, self._motion, names_in_use(readings))
        parts = [state.channels[reading.sensor.name].check(reading) for reading in readings]
        check_size(parts, len(self._motion.states))
        return state, parts

    def _correct(
        self, state: State, t: float, move: Transition, parts: list[Part]
    ) -> tuple[State, Result]:
        """Move, and take the parts of one sensor, if there are any."""
        keys = parts[0].channel.identify(parts) if parts else NO_KEYS
        if len(keys):
            odds = recall(state, parts[0].channel.slot, keys)
            ends = itertools.accumulate(len(part.z) for part in parts)
            parts = [
                part._replace(history=odds[end - len(part.z) : end])
                for part, end in zip(parts, ends, strict=True)
            ]
        if not parts or parts[0].channel.linear:
            result = fuse(state, t, move, rows := stack(parts, self._still.drift))
        else:
            rows, result = fuse_nonlinear(state, self._motion, t, move, parts)
        if not result.findings.finite:
            raise overflow(t)
        state = follow(state, t, move, rows, result, keys)  # while the angles still fit the rows
        if state.periods is not None:
            angles.rewind(result, state.periods)
            if result.findings.jumped and state.sums is None:
                memory = angles.doubt_after_jump(
                    result.memory, self._motion, parts[0].channel.names
                )
                state, result = state._replace(memory=memory), result._replace(memory=memory)
        return state, result

    def _place(
        self, state: State, t: float, parts: list[Part], move: Transition
    ) -> tuple[State, list[Part], bool]:
        """As `starting.place`. A mixture that it changes has already made the move."""
        ahead = state if move is self._still else fuse(state, t, move, stack([], move.drift))
        placed, parts, changed = starting.place(
            state._replace(memory=ahead.memory), self._motion, parts
        )
        return placed if changed else state._replace(unknown=placed.unknown), parts, changed

    def _move(self, state: State, dt: float) -> Transition:
        last, motion, control = self._last_move, self._motion, state.control
        if last is not None and last[0] == dt and last[1] is control:
            return last[2]
        _check_length(dt)
        if not motion.linear:
            with np.errstate(all="ignore"):
                if state.t is not None and lapsing.overdue(motion, state, state.t + dt):
                    return lapsing.move(motion, state, state.t, dt)
                return motion._move(dt, control, unpack(state.memory)["means"].copy())
        self._last_move = (dt, control, move := motion._move(dt, control, self._still.drift))
        return move


def batches(messages: Iterable[Message]) -> Iterable[tuple[Message, ...]]:
    """The messages in order of time, those of one time together."""
    ordered = sorted(messages, key=_time)
    if any(type(m) is Control and m.times is not None for m in ordered):  # readings cut blocks
        ends = np.array([m.t for m in ordered if isinstance(m, Reading)])
        cut = (m.split(ends) if isinstance(m, Control) else [m] for m in ordered)
        ordered = sorted(itertools.chain(*cut), key=_time)
    return (tuple(batch) for _, batch in itertools.groupby(ordered, _time))


def elapsed(last: float | None, t: float) -> float:
    _check_order(last, t)
    _check_length(dt := 0.0 if last is None else t - last)
    return dt


def _check_order(last: float | None, t: float) -> None:
    if last is not None and t < last:
        raise ValueError(f"time {t} is earlier than the last step's, {last}")


def _check_length(dt: float) -> None:
    if dt > _LONGEST_STEP:
        raise ValueError(f"a step of {dt:g} is too long: check the units of time")


def names_in_use(readings: Sequence[Reading]) -> set[str]:
    sensors: dict[str, Sensor] = {}
    for sensor in (reading.sensor for reading in readings):
        if sensors.setdefault(sensor.name, sensor) != sensor:
            raise ValueError(f"two different sensors of one step are both named {sensor.name!r}")
    return set(sensors)


def _time(message: Message) -> float:
    if not isinstance(message, (Reading, Control)):
        raise TypeError(
            f"expected sensor.reading(t, z) or motion.control(t, u), not {type(message).__name__}"
        )
    return message.t


def common_time(messages: Sequence[Message]) -> float:
    if not messages:
        raise TypeError("step needs a reading or a control; forecast(t) only predicts")
    t = _time(messages[0])
    for message in messages[1:]:
        if _time(message) != t:
            raise ValueError(f"one step has one time, got {t} and {message.t}")
    return t


def _root(name: str, P: ArrayLike, n: int) -> Floats:
    """Any variance may be infinite."""
    return covariance_root(name, np.minimum(floats(name, P), starting.UNKNOWN**2), n)


def _unknown_states(motion: Motion, root: Floats) -> dict[str, float]:
    vast = np.linalg.norm(root, axis=1) > starting.UNKNOWN / 2
    return {name: starting.UNKNOWN for name in itertools.compress(motion.states, vast)}

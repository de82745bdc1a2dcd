"""The filter: messages in, estimates out."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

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
from kalmansac.filter.acquisition import angles, starting
from kalmansac.filter.aiding import navigate
from kalmansac.filter.cycle.advancing import Stretch, advance
from kalmansac.filter.cycle.answers import Turn
from kalmansac.filter.cycle.planning import Dynamics, plan
from kalmansac.filter.inertial import navigating
from kalmansac.filter.kernel import lasting
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.messages import Message, batches, common_time
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.reckoning import Reckoning
from kalmansac.filter.results.track import Track
from kalmansac.filter.shortcut import usual_step
from kalmansac.filter.state import State, blank, horizontal, restart, settings
from kalmansac.filter.status import Status
from kalmansac.filter.storage import archive, checkpoint
from kalmansac.motion.base import MOST_STATES, Motion

# A log goes to the loop in stretches of so many turns, or bytes of values, which stay in the cache.
_STRETCH, _STRETCH_BYTES = 512, 2**20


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
        self._motion, self._dynamics = motion, Dynamics(motion)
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
            steered=np.inf,
        )
        if motion.imu:
            self._state = navigating.begin(self._state, mean, root @ root.T)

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
        estimate = usual_step(self._state, self._dynamics, messages) if len(messages) == 1 else None
        estimate = estimate or self._step(common_time(messages), messages)
        self._state = estimate._state
        return estimate

    def forecast(self, t: float) -> Estimate:
        """The estimate at a later time if no readings come. It changes nothing."""
        return self._step(timestamp("t", t), ())

    def run(self, messages: Iterable[Message]) -> Track:
        """Step through a log in order of time, and gather the estimates as arrays."""
        state, dynamics, motion = self._state, self._dynamics, self._motion
        turns, journal, estimates, size = list[Turn](), list[Stretch](), [], 0
        for batch in batches(messages):
            if motion.imu:
                estimates.append(estimate := navigate(state, dynamics, batch[0].t, batch))
                state = estimate._state
                continue
            state = plan(state, dynamics, batch[0].t, batch, turns, journal)
            size += len(turns[-1].values) + len(turns[-1].motion)
            if len(turns) >= _STRETCH or size > _STRETCH_BYTES:
                state, turns, size = advance(state, motion, turns, journal), [], 0
        state = advance(state, motion, turns, journal)
        track = (
            Track._of_estimates(motion, estimates)
            if estimates
            else Track._of_turns(motion, journal)
        )
        self._state = state
        return track

    def reset(self, x: ArrayLike, P: ArrayLike) -> None:
        """Put the track here, as of the last step. What was learned of the sensors stays."""
        state, n = self._state, len(self._motion.states)
        mean = shaped("x", finite("x", x), (n,))
        root, shift = _root("P", P, n), mean - unpack(state.memory)["means"][0]
        if state.sums is not None:
            shift = mean - Reckoning(state, self._motion).x
            state, mean, root = navigating.relocated(
                state, self._motion, mean, root, starting.UNKNOWN / 2
            )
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

    def _step(self, t: float, messages: tuple[Message, ...]) -> Estimate:
        if self._state.sums is not None:
            return navigate(self._state, self._dynamics, t, messages)
        turns: list[Turn] = []
        journal: list[Stretch] = []
        state = plan(self._state, self._dynamics, t, messages, turns, journal)
        return Estimate(advance(state, self._motion, turns, journal), journal)


def _root(name: str, P: ArrayLike, n: int) -> Floats:
    """Any variance may be infinite."""
    return covariance_root(name, np.minimum(floats(name, P), starting.UNKNOWN**2), n)


def _unknown_states(motion: Motion, root: Floats) -> dict[str, float]:
    vast = np.linalg.norm(root, axis=1) > starting.UNKNOWN / 2
    return {name: starting.UNKNOWN for name in itertools.compress(motion.states, vast)}

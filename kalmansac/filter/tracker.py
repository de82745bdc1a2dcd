"""The filter: messages in, estimates out."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import (
    Seed,
    finite,
    seed_of,
    shaped,
    timestamp,
)
from kalmansac.filter.engine import loop
from kalmansac.filter.inertial.drive import InertialDrive
from kalmansac.filter.messages import Message, batches, common_time
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.extrapolated import Extrapolated
from kalmansac.filter.results.track import Track
from kalmansac.filter.start.priors import factor_of, first_snapshot, with_prior
from kalmansac.filter.state.drive import Drive
from kalmansac.filter.state.rigid import RigidDrive
from kalmansac.filter.state.snapshot import History, Snapshot, on_another_clock
from kalmansac.filter.storage import archive, checkpoint
from kalmansac.motion.base import Motion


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
        kind = InertialDrive if motion.imu else RigidDrive if motion._rotation else Drive
        self._motion, drive = motion, kind(motion)
        self._estimate = Extrapolated if drive.preintegrates else Estimate
        n, t0 = len(motion.states), None if t0 is None else timestamp("t0", t0)
        blank = first_snapshot(drive, t0, seed_of(rng), reacquire, max_trials)
        mean = np.zeros(n) if x0 is None else shaped("x0", finite("x0", x0), (n,))
        self._snapshot = with_prior(blank, mean, factor_of("P0", np.inf if P0 is None else P0, n))

    @property
    def motion(self) -> Motion:
        return self._motion

    @property
    def t(self) -> float | None:
        """The time of the last step, or `t0`; None before either."""
        return self._snapshot.t

    def step(self, *messages: Message) -> Estimate:
        """Move on to the messages' time, and judge all their rows together.

        The messages are readings and controls of one time, no earlier than the last step's.
        A call that raises changes nothing.
        """
        estimate = self._step(self._snapshot, common_time(messages), messages)
        self._snapshot = estimate._snapshot
        return estimate

    def forecast(self, t: float) -> Estimate:
        """The estimate at a later time if no readings come. It changes nothing."""
        return self._step(self._snapshot, timestamp("t", t), ())

    def run(self, messages: Iterable[Message]) -> Track:
        """Step through a log in order of time, and gather the estimates as arrays."""
        track, self._snapshot = Track._run(self._step, self._snapshot, [*batches(messages)])
        return track

    def reset(self, x: ArrayLike, P: ArrayLike) -> None:
        """Put the track here, as of the last step. What was learned of the sensors stays."""
        n, snapshot = len(self._motion.states), self._snapshot
        mean, L = shaped("x", finite("x", x), (n,)), factor_of("P", P, n)
        self._snapshot = with_prior(snapshot, mean, L, self._estimate(snapshot, [], ()).x)

    def restart_clock(self, t: float) -> None:
        """Keep the track, but take the last step to have been at `t`, which may be earlier."""
        self._snapshot = on_another_clock(self._snapshot, timestamp("t", t))

    def _resume(self, t: float) -> None:
        """As `restart_clock`, after messages have been missed for an unknown time."""
        self.restart_clock(t)
        known = self._estimate(self._snapshot, [], ())
        if (P := self._snapshot.setup.drive.after_unknown_gap(self._snapshot, known.P)) is not None:
            self.reset(known.x, P)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, from which `load` continues bit for bit. It replaces `path` whole."""
        archive.write(Path(path), self._contents())

    @classmethod
    def load(cls, path: str | os.PathLike[str], motion: Motion | None = None) -> KalmanSAC:
        """The filter that was saved. A checkpoint holds no code, so pass a `motion` of your own."""
        return cls._restored(Path(path), archive.read(Path(path)), motion)

    def _contents(self) -> archive.Contents:
        return checkpoint.contents(self._snapshot)

    @classmethod
    def _restored(cls, path: Path, contents: archive.Contents, motion: Motion | None) -> KalmanSAC:
        kf = cls(archive.motion_of(path, contents, motion, "KalmanSAC"))
        with archive.blaming(path):
            kf._snapshot = checkpoint.restore(contents, kf._snapshot.setup.drive)
        return kf

    def _step(self, snapshot: Snapshot, t: float, messages: tuple[Message, ...]) -> Estimate:
        history: History = []
        return self._estimate(loop.step(snapshot, t, messages, history), history, messages)

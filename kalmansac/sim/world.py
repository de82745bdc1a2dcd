"""Scenes from models, or from a recorded log."""

from __future__ import annotations

import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, covariance_root, finite, shaped
from kalmansac.filter.measurement.binding import BoundSensor, bind
from kalmansac.filter.measurement.checking import check
from kalmansac.filter.messages import Message
from kalmansac.filter.status import Status
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion import Control, Motion
from kalmansac.sensors import Camera, Reading, Sensor
from kalmansac.sim.faults import Fault
from kalmansac.sim.faults.shocks import Shock
from kalmansac.sim.features import View, frames
from kalmansac.sim.scene import Record, Scene

MOST_ROWS = 10_000_000  # in a scene


class Rig:
    """A sensor in a simulation, which gives `rows` readings at every so many steps.

    `context` is the rest of its `reading`, such as `anchors`: arrays, or functions of the time and
    the true state. `noise` multiplies the deviation that the sensor states.

    A `Camera` tracks `rows` features of a still world, by default 60, which first appear within
    `depths=(4, 40)`. Given an array of `landmarks`, it instead reads those that are in view.
    """

    def __init__(
        self,
        sensor: Sensor,
        rows: int | None = None,
        *,
        every: int = 1,
        noise: float = 1.0,
        **context: Any,
    ) -> None:
        if not (isinstance(every, int) and every >= 1 and noise > 0):
            raise ValueError(
                f"every must be a positive integer, and noise positive: {every}, {noise}"
            )
        if rows is not None and not (isinstance(rows, int) and rows >= 1):
            raise ValueError(f"rows must be a positive integer, got {rows!r}")
        self.sensor, self.rows, self.every, self.noise = sensor, rows, every, noise
        self.context = context

    def records(
        self, motion: Motion, times: Floats, truth: Floats, rng: np.random.Generator,
        spins: Floats | None = None,
    ) -> Iterator[Record]:  # fmt: skip
        """`spins` are the rates of turn of a body in space."""
        if isinstance(self.sensor, Camera):
            views = (View(self.sensor, motion, x) for x in truth[:: self.every])
            readings = frames(views, self.rows, rng, **self.context)
            for t, reading in zip(times[:: self.every].tolist(), readings, strict=True):
                yield self._noisy(reading, t, reading.z, np.asarray(self.sensor.std), rng)
            return
        bound, blank = bind(self.sensor, motion), None
        for k in range(0, len(times), self.every):
            t, x = float(times[k]), truth[k]
            if blank is None or any(map(callable, self.context.values())):
                given = {key: v(t, x) if callable(v) else v for key, v in self.context.items()}
                blank = self._blank(bound, given)
                std = check(bound, blank).std
            spin, shape = None if spins is None else spins[k], blank.z.shape
            exact = np.broadcast_to(bound.expect(x[None], blank.context, shape, spin)[0], shape)
            yield self._noisy(blank, t, exact, std, rng)

    def _noisy(
        self, reading: Reading, t: float, exact: Floats, std: Floats, rng: np.random.Generator
    ) -> Record:
        z = rng.normal(exact, std * self.noise)
        return Record(reading._replace(t=t, z=z), np.ones(len(exact), bool), exact, self.noise)

    def _blank(self, bound: BoundSensor, context: dict[str, Any]) -> Reading:
        """A reading of zeros, with rows as long as the sensor takes."""
        listed = (len(v) for v in context.values() if np.ndim(v) and not isinstance(v, str))
        rows, errors = self.rows or next(listed, 1), []
        for width in range(1, len(bound.columns) + np.size(self.sensor.std) + 8):
            try:
                check(bound, reading := self.sensor.reading(0, np.zeros((rows, width)), **context))
                return reading
            except ValueError as error:
                errors.append(error)
        raise errors[np.size(self.sensor.std) - 1]


def simulate(
    motion: Motion,
    rigs: Sequence[Rig],
    faults: Iterable[Fault | Shock] = (),
    *,
    steps: int = 200,
    dt: float = 1.0,
    x0: ArrayLike | None = None,
    P0: ArrayLike = 1.0,
    control: ArrayLike | Callable[[float], ArrayLike] | None = None,
    seed: int = 0,
) -> Scene:
    """A path drawn from the motion, starting near `x0`, and its readings with faults.

    The path's noise, each sensor's and each fault's have random numbers of their own, so changing
    one fault changes nothing else.
    """
    check_size(steps, rigs)
    if not dt > 0:
        raise ValueError(f"a scene needs a positive dt, got {dt}")
    n, drawn = len(motion.states), list(seeded(faults, seed))
    times: Floats = np.arange(steps, dtype=np.float64) * float(dt)
    x0 = np.zeros(n) if x0 is None else shaped("x0", finite("x0", x0), (n,))
    root = covariance_root("P0", P0, n)
    inputs: list[Any] = [control(t) if callable(control) else control for t in times]
    controls = [] if control is None else list(map(motion.control, times, inputs))
    shocks: dict[int, Floats] = {}
    for fault, rng in drawn:
        if isinstance(fault, Shock):
            for step, change in fault.changes(motion, times, rng):
                shocks[step] = shocks.get(step, 0.0) + change
    rng = generator(seed, "path")
    truth = [x0 + root @ rng.normal(size=n)]
    for k in range(1, steps):
        u = controls[k - 1].u if controls else np.zeros(motion.inputs)
        move = motion.transition(dt, u, truth[-1][None])
        noise = move.noise[0] @ rng.normal(size=move.noise.shape[2])
        truth.append(move.apply(truth[-1][None])[0] + noise + shocks.get(k, 0.0))
    records = observe(motion, rigs, times, np.array(truth), seed)
    scene = Scene(motion, x0, root @ root.T, times, np.array(truth), records, controls, shocks)
    return spoil(scene, [(fault, rng) for fault, rng in drawn if isinstance(fault, Fault)])


def inject(
    motion: Motion, messages: Iterable[Message], faults: Iterable[Fault] = (), *, seed: int = 0
) -> Scene:
    """A recorded log with faults added. Its truth is the smoothed track of the log as it was."""
    messages, faults = sorted(messages, key=lambda message: message.t), unshocked(faults)
    track = KalmanSAC(motion).run(messages).smooth()
    if not (track.status == Status.TRACKING).any():
        raise ValueError("the log never fixes the state")
    records, first = [], 0
    for reading in (message for message in messages if isinstance(message, Reading)):
        z = check(bind(reading.sensor, motion), reading).z
        labels, first = track.inliers[first : first + len(z)], first + len(z)
        records.append(Record(reading._replace(z=z), labels, z))
    controls = [message for message in messages if isinstance(message, Control)]
    scene = Scene(motion, track.x[0], 25 * track.P[0], track.t, track.x, records, controls)
    return spoil(scene, list(seeded(faults, seed)))


def check_size(steps: int, rigs: Sequence[Rig]) -> None:
    if not (isinstance(steps, int) and steps >= 2 and rigs):
        raise ValueError("a scene needs a sensor, and two or more steps")
    if steps * sum(rig.rows or 1 for rig in rigs) > MOST_ROWS:
        raise ValueError(f"a scene holds at most {MOST_ROWS:,} rows")


def unshocked(faults: Iterable[Fault]) -> list[Fault]:
    """The faults of a recording."""
    for fault in (faults := list(faults)):
        if isinstance(fault, Shock):
            name = type(fault).__name__
            raise ValueError(f"{name} changes the path, which a recording has fixed")
    return faults


def observe(
    motion: Motion, rigs: Sequence[Rig], times: Floats, truth: Floats, seed: int,
    spins: Floats | None = None,
) -> list[Record]:  # fmt: skip
    """Every rig's records, in order of time."""
    each = (
        rig.records(motion, times, truth, generator(seed, f"rig {number}"), spins)
        for number, rig in enumerate(rigs)
    )
    return sorted(itertools.chain(*each), key=lambda record: record.reading.t)


def spoil(scene: Scene, faults: list[tuple[Any, np.random.Generator]]) -> Scene:
    endings = list[float]()
    for fault, rng in faults:
        scene = replace(scene, records=fault.spoil(scene, rng))
        endings += fault.endings(scene.times[0], scene.times[-1])
    return replace(scene, endings=tuple(sorted(set(endings))))


def seeded(faults: Iterable[Any], seed: int) -> Iterator[tuple[Any, np.random.Generator]]:
    seen = Counter[str]()
    for fault in faults:
        if not isinstance(fault, Fault | Shock):
            raise TypeError(f"expected a fault from kalmansac.sim.faults, got {fault!r}")
        seen[kind := type(fault).__name__] += 1
        yield fault, generator(seed, f"{kind} {seen[kind]}")


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])

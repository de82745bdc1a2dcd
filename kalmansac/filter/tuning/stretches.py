"""The stretches of a log on which models are tried, and the likelihood that a model gives them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.messages import Message, batches
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion import Control, Motion
from kalmansac.motion.inertial import GravityError
from kalmansac.sensors import Reading

# A longer log is judged on this many evenly spaced stretches, so tuning takes bounded time.
STRETCHES, _STRETCH = 3, 250
WORTHWHILE = 2.0  # a smaller gain in log likelihood is no reason to move

Followed = list[list[Estimate]]  # for each stretch, the estimates of its steps with readings


class Stretches:
    """A `prior` holds at the start of the first run, so only that stretch is then used."""

    def __init__(
        self, runs: Sequence[list[Message]], prior: Mapping[str, Any], progress: Callable[[], None]
    ) -> None:
        logs = [list(batches(_without_repeats(run))) for run in (runs[:1] if prior else runs)]
        count = 1 if prior else math.ceil(STRETCHES / len(runs))
        length = STRETCHES * _STRETCH if prior else _STRETCH
        self._stretches = [stretch for steps in logs for stretch in _sample(steps, count, length)]
        self._prior, self._progress = prior, progress

    def follow(
        self, motion: Motion, change: Callable[[list[Message]], list[Message]] = list
    ) -> Followed:
        """Run a filter over each, after this `change` to its messages."""
        self._progress()
        tracks = []
        for k, stretch in enumerate(self._stretches):
            kf = KalmanSAC(motion, **self._prior)
            estimates = (kf.step(*batch) for batch in batches(change(stretch)))
            try:
                tracks.append([estimate for estimate in estimates if estimate.readings])
            except GravityError:  # a later stretch may begin in a hard turn, and is of no use
                if not k:
                    raise
        return [track for track in tracks if track]


def log_likelihood(tracks: Followed) -> float:
    """Without the first steps, whose density says only how vast the prior was made."""
    return math.fsum(e.log_likelihood for track in tracks for e in track[len(track[0].x) :])


def delayed(delays: Mapping[str, float], messages: list[Message]) -> list[Message]:
    """With each named sensor's delay taken from the times of its readings."""
    return [
        m._replace(t=m.t - delays.get(m.sensor.name, 0.0)) if isinstance(m, Reading) else m
        for m in messages
    ]


def line_search(
    fit: Callable[[float], float], at_zero: float, farthest: int = 5
) -> tuple[float, float]:
    """Where a log likelihood is greatest, in steps from zero; and the greatest value seen.

    It climbs a step at a time, and ends with a parabola through the best and its neighbours.
    """
    values, best = {0: at_zero}, 0
    for _ in range(farthest):
        values |= {k: fit(k) for k in (best - 1, best + 1) if k not in values}
        low, middle, high = values[best - 1], values[best], values[best + 1]
        if not max(low, high) > middle + WORTHWHILE:
            if (bend := 2 * middle - low - high) > WORTHWHILE:
                return best + float(np.clip((high - low) / (2 * bend), -1, 1)), middle
            break
        best += 1 if high > low else -1
    return best, values[best]


def _without_repeats(messages: list[Message]) -> Iterator[Message]:
    """A value that is frozen, held or logged twice says nothing of the noise."""
    last: dict[str, Floats] = {}
    for message in (message for batch in batches(messages) for message in batch):
        if isinstance(message, Reading):
            if np.array_equal(message.z, last.get(message.sensor.name, np.nan)):
                continue
            last[message.sensor.name] = message.z
        yield message


def _sample(steps: Sequence[tuple[Message, ...]], count: int, length: int) -> list[list[Message]]:
    read = [k for k, step in enumerate(steps) if any(isinstance(m, Reading) for m in step)]
    if len(read) <= count * length:
        return [[message for step in steps for message in step]] if steps else []
    stretches = []
    for first in np.linspace(0, len(read) - length, count).astype(int):
        start, end = read[first] if first else 0, read[first + length - 1] + 1
        earlier = (m for k in reversed(range(start)) for m in reversed(steps[k]))
        in_force = itertools.islice((m for m in earlier if isinstance(m, Control)), 1)
        stretches.append([*in_force, *(message for step in steps[start:end] for message in step)])
    return stretches

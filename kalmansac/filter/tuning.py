"""Estimate process and sensor noise from a log, by maximum likelihood."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.tracker import KalmanSAC, Message, batches
from kalmansac.motion import Control, Motion
from kalmansac.sensors import Reading

# A longer log is judged on this many evenly spaced stretches, so tuning takes bounded time.
STRETCHES, _STRETCH = 5, 240
# The search moves by these factors in deviation, coarse to fine.
_FACTORS = (10.0, 3.0, 1.6, 1.25)
_MOST_MOVES = 6
_FURTHEST = 1001.0
# A receiver that smooths its own output looks almost noiseless, and likelihood alone would believe
# it. Too little noise does more harm than too much, so each step pays this for each unit of log
# deviation. Where the log does determine the noise, that raises it by a few per cent.
_CAUTION_STD, _CAUTION_Q = 0.1, 0.02
# Challengers are sized to the data, so they would make too little process noise look cheap.
_RESET_COST = 15.0
# A smaller gain in log likelihood is no reason to move.
_WORTHWHILE = 0.5


class Tuning(NamedTuple):
    """The result of `tune`."""

    motion: Motion  #: the model, with its process noise scaled
    readings: list[Message]  #: the same messages, with their noise scaled
    q_factor: float  #: by which the process noise's covariance was multiplied
    std_factors: dict[str, float]  #: by which each sensor's deviation was, by its name


def tune(
    motion: Motion, readings: Iterable[Message], *, q: bool = True, std: bool = True
) -> Tuning:
    """Scale the process noise and each sensor's noise so that they best explain a log.

    The values given are the starting guess, which may be a hundred times off. `q=False` or
    `std=False` keeps that one as it is.
    """
    messages = list(readings)
    names = list(dict.fromkeys(m.sensor.name for m in messages if isinstance(m, Reading)))
    factors, scales = likeliest(
        lambda f: motion.scaled(f.prod()), int(q), [messages], names if std else []
    )
    q_factor, scales = float(factors.prod()), dict.fromkeys(names, 1.0) | scales
    return Tuning(motion.scaled(q_factor), _rescale(messages, scales), q_factor, scales)


def likeliest(
    motion: Callable[[Floats], Motion],
    noises: int,
    runs: Sequence[list[Message]],
    names: Sequence[str],
    progress: Callable[[], None] = lambda: None,
) -> tuple[Floats, dict[str, float]]:
    """Factors for the variances of so many `noises` of a motion, and for the named deviations."""
    stretches, steps = list[list[Message]](), 0
    for run in runs:
        for stretch in _sample(list(batches(_without_repeats(run))), -(-STRETCHES // len(runs))):
            if steps < STRETCHES * _STRETCH:
                stretches.append(stretch)
                steps += len({m.t for m in stretch if isinstance(m, Reading)})
    caution = np.array([_CAUTION_Q] * noises + [_CAUTION_STD / len(names) for _ in names])

    def split(logs: Floats) -> tuple[Floats, dict[str, float]]:
        return np.exp(2 * logs[:noises]), dict(
            zip(names, np.exp(logs[noises:]).tolist(), strict=True)
        )

    def likelihood(logs: Floats) -> float:
        factors, scales = split(logs)
        model = motion(factors)
        total = sum(_log_likelihood(KalmanSAC(model), _rescale(part, scales)) for part in stretches)
        progress()
        return total + steps * float(caution @ logs)

    return split(_climb(likelihood, len(caution)))


def _without_repeats(messages: list[Message]) -> Iterator[Message]:
    """A value that is frozen, held or logged twice would make any noise look too large."""
    last: dict[str, Floats] = {}
    for message in (message for batch in batches(messages) for message in batch):
        if isinstance(message, Reading):
            if np.array_equal(message.z, last.get(message.sensor.name, np.nan)):
                continue
            last[message.sensor.name] = message.z
        yield message


def _sample(steps: Sequence[tuple[Message, ...]], count: int) -> list[list[Message]]:
    read = [k for k, step in enumerate(steps) if any(isinstance(m, Reading) for m in step)]
    if len(read) <= count * _STRETCH:
        return [[message for step in steps for message in step]]
    stretches = []
    for first in np.linspace(0, len(read) - _STRETCH, count).astype(int):
        start, end = read[first], read[first + _STRETCH - 1] + 1
        earlier = (m for k in reversed(range(start)) for m in reversed(steps[k]))
        in_force = itertools.islice((m for m in earlier if isinstance(m, Control)), 1)
        stretches.append([*in_force, *(message for step in steps[start:end] for message in step)])
    return stretches


def _log_likelihood(kf: KalmanSAC, messages: list[Message]) -> float:
    estimates = [kf.step(*batch) for batch in batches(messages)]
    # While the prior is vast, the density says only how vast it was made.
    total = math.fsum(e.log_likelihood for e in estimates[len(kf.motion.states) :])
    return total - _RESET_COST * estimates[-1].resets if estimates else 0.0


def _rescale(messages: list[Message], factors: dict[str, float]) -> list[Message]:
    sensors, scaled = {}, []
    for message in messages:
        if isinstance(message, Reading) and message.sensor.name in factors:
            sensor, factor = message.sensor, factors[message.sensor.name]
            if sensor not in sensors:
                sensors[sensor] = sensor.scaled(factor)
            std = None if message.std is None else message.std * factor
            R = None if message.R is None else message.R * factor**2
            message = message._replace(sensor=sensors[sensor], std=std, R=R)
        scaled.append(message)
    return scaled


def _climb(height: Callable[[Floats], float], count: int) -> Floats:
    """A compass search from zero. Verdicts flip, so the likelihood is too rough for gradients."""
    directions = list(np.eye(count))
    if len(directions) > 1:
        directions.append(np.ones(count))  # all too large or too small together
    point, known = np.zeros(count), dict[bytes, float]()

    def at(candidate: Floats) -> float:
        if np.abs(candidate).max() > math.log(_FURTHEST):
            return -math.inf
        key = (candidate.round(6) + 0.0).tobytes()
        if key not in known:
            known[key] = height(candidate)
        return known[key]

    for factor in _FACTORS if directions else ():
        for _ in range(_MOST_MOVES):
            before = point
            for way, sign in itertools.product(directions, (1, -1)):
                if at(candidate := point + sign * math.log(factor) * way) > at(point) + _WORTHWHILE:
                    point = candidate
            if point is before:
                break
    return point

"""Estimate process and sensor noise from a log, by maximum likelihood."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.tracker import KalmanSAC, Message, batches
from kalmansac.motion import Motion
from kalmansac.sensors import Reading

# A longer log is judged on this many evenly spaced stretches, so tuning takes bounded time.
_STRETCHES, _STRETCH = 5, 240
# The search moves by these factors in deviation, coarse to fine.
_FACTORS = (10.0, 3.0, 1.6, 1.25)
_MOST_MOVES = 6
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
    motion: Motion,
    readings: Iterable[Message],
    *,
    q: bool = True,
    std: bool = True,
    progress: Callable[[], None] | None = None,
) -> Tuning:
    """Scale the process noise and each sensor's noise so that they best explain a log.

    The values given are the starting guess, which may be a hundred times off. `q=False` or
    `std=False` keeps that one as it is. `progress` is called after each pass over the log.
    """
    messages = list(readings)
    names = list(dict.fromkeys(m.sensor.name for m in messages if isinstance(m, Reading)))
    stretches = _sample(list(batches(messages)))
    steps = sum(len({message.t for message in stretch}) for stretch in stretches)

    def likelihood(logs: Floats) -> float:
        factors = dict(zip(names, np.exp(logs[1:]), strict=True))
        model = motion.scaled(math.exp(2 * logs[0]))
        total = sum(_log_likelihood(model, _rescale(stretch, factors)) for stretch in stretches)
        if progress:
            progress()
        return total + steps * (
            _CAUTION_Q * logs[0] + _CAUTION_STD * logs[1:].sum() / max(len(names), 1)
        )

    logs = _climb(likelihood, [q] + [std] * len(names))
    q_factor, factors = (
        math.exp(2 * logs[0]),
        dict(zip(names, np.exp(logs[1:]).tolist(), strict=True)),
    )
    return Tuning(motion.scaled(q_factor), _rescale(messages, factors), q_factor, factors)


def _sample(steps: Sequence[tuple[Message, ...]]) -> list[list[Message]]:
    if len(steps) <= _STRETCHES * _STRETCH:
        return [[message for step in steps for message in step]]
    starts = np.linspace(0, len(steps) - _STRETCH, _STRETCHES).astype(int)
    return [[m for step in steps[start : start + _STRETCH] for m in step] for start in starts]


def _log_likelihood(motion: Motion, messages: list[Message]) -> float:
    kf = KalmanSAC(motion)
    estimates = [kf.step(*batch) for batch in batches(messages)]
    # While the prior is vast, the density says only how vast it was made.
    total = math.fsum(e.log_likelihood for e in estimates[len(motion.states) :])
    return total - _RESET_COST * estimates[-1].resets if estimates else 0.0


def _rescale(messages: list[Message], factors: dict[str, float]) -> list[Message]:
    sensors, scaled = {}, []
    for message in messages:
        if isinstance(message, Reading):
            sensor, factor = message.sensor, factors[message.sensor.name]
            if sensor not in sensors:
                sensors[sensor] = sensor.scaled(factor)
            std = None if message.std is None else message.std * factor
            R = None if message.R is None else message.R * factor**2
            message = message._replace(sensor=sensors[sensor], std=std, R=R)
        scaled.append(message)
    return scaled


def _climb(height: Callable[[Floats], float], free: Sequence[bool]) -> Floats:
    """A compass search from zero. Verdicts flip, so the likelihood is too rough for gradients."""
    directions = list(np.eye(len(free))[np.array(free)])
    if len(directions) > 1:
        directions.append(sum(directions))  # all too large or too small together
    point, known = np.zeros(len(free)), dict[bytes, float]()

    def at(candidate: Floats) -> float:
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

"""The usual mistakes in a config with an IMU, and the setting that mends each."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.messages import Message
from kalmansac.filter.tuning.alignment import Alignment, Found
from kalmansac.filter.tuning.stretches import Stretches, delayed, log_likelihood
from kalmansac.motion import Motion
from kalmansac.sensors import Heading, Position, Reading, Sensor
from kalmansac.setup.build import Models
from kalmansac.setup.guesses import rounded

_CLEAR = 50.0  # the gain in log likelihood from which a mistake is named
_BRISK, _SOMETIMES = 1.5, 0.01  # a rate in degrees is over the one in this share of its values
_QUARTER_TURN = str.maketrans("flbr", "rflb")
# How a heading may be counted; and the sign and the offset that make it ours.
_HEADINGS = {
    "clockwise from north: give 90° less it": (-1, math.pi / 2),
    "counter-clockwise from north: add 90° to it": (1, math.pi / 2),
    "clockwise from east: negate it": (-1, 0.0),
}


class _Trial(NamedTuple):
    advice: str
    motion: Motion
    change: Callable[[list[Message]], list[Message]] = list


def has_compass(models: Models) -> bool:
    """Its mistakes can turn the heading without troubling any other sensor."""
    return any(isinstance(sensor, Heading) for sensor in models.sensors)


def gives_fixes(sensor: Sensor, motion: Motion) -> bool:
    """Whether its rows begin with the body's x and y, so that they can be aligned with an IMU."""
    return type(sensor) is Position and sensor.observed(motion)[:2] == ("x", "y")


def as_printed(found: Found) -> Found:
    value, deviation = found
    return round(value, 3), float(rounded(deviation, 2))


def delay_advice(name: str, found: Found, stated: float) -> str:
    """For fixes that show this delay when the `stated` one has been taken from their times."""
    value, deviation = as_printed(found)
    return (
        f"the fixes of {name!r} are {abs(value):g} ± {deviation:g} s "
        f"{'later' if value > 0 else 'earlier'} than the IMU's samples"
        f"{f' even with delay = {stated:g}' if stated else ''}: "
        f"give that sensor delay = {round(stated + value, 3):g}"
    )


def likeliest_mistake(
    models: Models, stretches: Stretches, samples: Floats, shown: Mapping[str, Alignment]
) -> str | None:
    """What to change, if that would make the logs far likelier once their delays are mended.

    `shown` has what the fixes of each sensor show beside the IMU, as the `stretches` have them.
    """
    delays = {name: own.delay[0] for name, own in shown.items() if own.delay}
    # A car's likelihood is erratic if anything is amiss, so fixes must bear out a turned frame.
    turns = {own.quarters for own in shown.values()} if shown else {1, 2, 3}

    def fit(trial: _Trial) -> float:
        tracks = stretches.follow(trial.motion, lambda own: trial.change(delayed(delays, own)))
        return log_likelihood(tracks)

    best, advice = fit(_Trial("", models.motion)) + _CLEAR, None
    for trial in _trials(models, samples, turns):
        if (own := fit(trial)) > best:
            best, advice = own, trial.advice
    return advice


def _trials(models: Models, samples: Floats, turns: Collection[int]) -> Iterator[_Trial]:
    """The IMU's frame is tried with each of these `turns`, in quarters to the right."""
    imu: Any = models.motion.imu

    def setting(name: str, value: str) -> _Trial:
        parts = replace(imu, **{name: value}), *models.parts[1:]
        advice = f'the readings fit far better with {name} = "{value}" in [motion]'
        return _Trial(advice, replace(models, parts=parts).motion)

    if imu.gyro_unit == "deg/s":
        yield setting("gyro_unit", "rad/s")
    elif np.mean(np.abs(samples[:, 3:]) > _BRISK) > _SOMETIMES:
        # With smaller rates this would only silence the gyroscope, which suits any troubled run.
        yield setting("gyro_unit", "deg/s")
    if imu.vehicle:  # for any other body, no way is forwards
        frame = imu.frame.lower()
        for quarters in 1, 2, 3:
            frame = frame.translate(_QUARTER_TURN)
            if quarters in turns:
                yield setting("frame", frame)
    for sensor in models.sensors:
        if isinstance(sensor, Heading):
            for how, (sign, offset) in _HEADINGS.items():
                change = functools.partial(_recounted, sensor.name, sign, offset)
                yield _Trial(
                    f"the heading of {sensor.name!r} seems to be {how}", models.motion, change
                )


def _recounted(name: str, sign: int, offset: float, messages: list[Message]) -> list[Message]:
    return [
        m._replace(z=sign * m.z + offset) if isinstance(m, Reading) and m.sensor.name == name else m
        for m in messages
    ]

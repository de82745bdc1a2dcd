"""Scales and delays that a plan leaves out, for those that its logs show."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac.cli.plan import Plan
from kalmansac.filter.tuning.alignment import SURE
from kalmansac.filter.tuning.stretches import (
    Followed,
    Stretches,
    delayed,
    line_search,
    log_likelihood,
)
from kalmansac.io.log import Log
from kalmansac.motion import RandomWalk, Wheeled
from kalmansac.sensors import Range
from kalmansac.setup.build import Models
from kalmansac.setup.guesses import rounded, usual_lasting, with_lasting

_ODOMETRY = "odometry_scale"
_LEAST_SCALE = 0.01  # a smaller one is left to the lasting errors
_DELAY_STEP, _DELAY_STEPS = 0.1, 20  # seconds; and the most such steps either way
_DELAY_GAIN = 15.0  # in log likelihood


def with_scales(plan: Plan, stretches: Callable[[Plan], Stretches]) -> Plan:
    """With a state for each scale of ranges or odometry that is surely not zero.

    One run with all of them tells which those are. The others then cost nothing.
    """
    stated = plan.models.sensors
    ranges = [k for k, own in enumerate(stated) if type(own) is Range and not own.scale]
    names: dict[str, int | None] = {}
    for k in ranges:
        names[f"range_scale{k + 1}" if len(ranges) > 1 else "range_scale"] = k
    if type(first := plan.models.parts[0]) is Wheeled and not first.scale:
        names[_ODOMETRY] = None
    if not names or not names.keys().isdisjoint(plan.motion.states):
        return plan
    trial = _with_states(plan.models, names)
    sensors = [
        with_lasting(own, own.std, usual_lasting(type(own), log, own.std))
        if own.name in trial.rough
        else own
        for own, log in zip(trial.sensors, plan.readings, strict=True)
    ]
    tracks = stretches(replace(plan, models=replace(trial, sensors=sensors))).follow(trial.motion)
    found = {name: _pooled(tracks, trial.motion.states.index(name)) for name in names if tracks}
    shown = {
        name: (value, deviation)
        for name, (value, deviation) in found.items()
        if abs(value) > max(SURE * deviation, _LEAST_SCALE)
    }
    if not shown:
        return plan
    models = _with_states(plan.models, {name: names[name] for name in shown})
    return replace(plan, models=models, found=plan.found | shown)


def _with_states(models: Models, names: dict[str, int | None]) -> Models:
    """Each is the scale of the sensor at that index, or else of the odometry."""
    parts: list[Any] = list(models.parts)
    sensors: list[Any] = list(models.sensors)
    for name, k in names.items():
        if k is None:
            parts[0] = replace(parts[0], scale=name)
        else:
            sensors[k] = replace(sensors[k], scale=name)
            parts.append(RandomWalk(1, 0.0, states=(name,)))
    return replace(models, parts=tuple(parts), sensors=sensors)


def _pooled(tracks: Followed, j: int) -> tuple[float, float]:
    """A constant state's value and deviation, from the ends of the stretches and their scatter."""
    values = np.array([track[-1].x[j] for track in tracks])
    weights = np.array([1 / track[-1].P[j, j] for track in tracks])
    mean = values @ weights / weights.sum()
    scatter = weights @ (values - mean) ** 2 / max(len(values) - 1, 1)
    return float(rounded(mean)), float(rounded(np.sqrt(max(scatter, 1.0) / weights.sum()), 2))


def likeliest_delays(plan: Plan, stretches: Stretches) -> dict[str, tuple[float, float]]:
    """The delay after the odometry, and its deviation, of each sensor that shows one clearly.

    One sensor's delay also makes the others seem late, so the clearest is always taken first.
    """
    found: dict[str, tuple[float, float]] = {}

    def fit(name: str, steps: float) -> float:
        delays = {key: delay for key, (delay, _) in found.items()} | {name: steps * _DELAY_STEP}
        return log_likelihood(stretches.follow(plan.motion, functools.partial(delayed, delays)))

    names = [own.name for own in plan.models.sensors if own.name not in plan.timed]
    while names:
        at_zero = fit(names[0], 0.0)
        trials = {n: line_search(functools.partial(fit, n), at_zero, _DELAY_STEPS) for n in names}
        name = max(names, key=lambda name: trials[name][1])
        steps, best = trials[name]
        if not best > at_zero + _DELAY_GAIN:
            break
        delay = round(steps * _DELAY_STEP, 3)
        # The likelihood is about a parabola, which has risen by (delay / deviation)² / 2.
        found[name] = delay, float(rounded(abs(delay) / np.sqrt(2 * (best - at_zero)), 2))
        names.remove(name)
    return found


def with_delays(plan: Plan, delays: dict[str, tuple[float, float]], clock: float = 0.0) -> Plan:
    """On a clock that reads so much later than that of the odometry or the IMU."""

    def moved(log: Log, delay: float) -> Log:
        return log.but(t=log.t - delay, delay=log.delay + delay) if delay else log

    logs = [moved(log, delays.get(own.name, (0.0,))[0] - clock) for own, log in plan.sources]
    found = plan.found | {f"{name}: delay": pair for name, pair in delays.items()}
    odometry = plan.odometry and moved(plan.odometry, -clock)
    return replace(plan, readings=logs, odometry=odometry, found=found)

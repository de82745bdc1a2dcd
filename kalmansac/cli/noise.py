"""Replace a plan's guessed noise with the likeliest, rounded as it will be printed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.cli.plan import Plan, Source
from kalmansac.filter.tracker import Message
from kalmansac.filter.tuning import STRETCHES, likeliest
from kalmansac.motion import Motion
from kalmansac.sensors import Sensor

# A longer log is cut into stretches first: making all its readings would take most of the time.
_LONG, _MOST_OBJECTS = 20_000, 50


def estimate_noise(plans: dict[str, Plan], progress: Callable[[], None]) -> dict[str, Plan]:
    """One noise for all objects, from the longest."""
    longest = sorted(plans.values(), key=lambda plan: -len(plan.sources[0].log.t))[:_MOST_OBJECTS]
    lead = longest[0]

    def noises(factors: Floats) -> dict[str, Any]:
        first = vars(lead.motion.parts[0])
        return {
            key: np.multiply(first[key], f) for key, f in zip(lead.guessed, factors, strict=True)
        }

    def motion(factors: Floats) -> Motion:
        return lead.with_noise(**noises(factors)).motion

    guessed = {source.sensor.name: source for source in lead.sources if source.guessed}
    runs = [run for turn in zip_longest(*map(_runs, longest)) for run in turn if run]
    factors, scales = likeliest(motion, len(lead.guessed), runs, list(guessed), progress)
    tuned = lead.with_noise(**{key: _rounded(value) for key, value in noises(factors).items()})
    sensors = {name: _scaled(source, scales[name]) for name, source in guessed.items()}
    return {
        key: replace(
            plan,
            motion=tuned.motion,
            sources=[s._replace(sensor=sensors.get(s.sensor.name, s.sensor)) for s in plan.sources],
        )
        for key, plan in plans.items()
    }


def _runs(plan: Plan) -> list[list[Message]]:
    times = np.unique(np.concatenate([source.log.t for source in plan.sources]))
    if len(times) <= _LONG:
        return [plan.messages()]
    length = _LONG // STRETCHES // 4
    firsts = np.linspace(0, len(times) - length - 1, STRETCHES).astype(int)
    return [plan.messages(*times[[first, first + length]]) for first in firsts]


def _scaled(source: Source, factor: float) -> Sensor:
    std = _rounded(np.maximum(np.multiply(source.sensor.std, factor), _quantisation(source)))
    return replace(source.sensor, std=std)  # type: ignore[call-arg]


def _quantisation(source: Source) -> float:
    """Values on a grid are no better than its rounding, however smooth they look."""
    steps = np.diff(np.unique(source.log.z[np.isfinite(source.log.z[:, 0]), 0]))
    on_grid = (
        len(steps) > 1
        and np.median(steps) < 1.001 * steps.min()
        and len(steps) < len(source.log.z) / 2
    )
    return float(steps.min() / 12**0.5) if on_grid else 0.0


def _rounded(values: Floats) -> Floats:
    return np.vectorize(lambda value: float(f"{value:.3g}"))(values)

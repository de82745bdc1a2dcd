"""Replace a plan's guessed noise with the likeliest, rounded as it will be printed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.cli.plan import Plan, Source
from kalmansac.filter.tuning import likeliest
from kalmansac.motion import Motion


def estimate_noise(plan: Plan, progress: Callable[[], None]) -> Plan:
    def noises(factors: Floats) -> dict[str, Any]:
        first = plan.motion.parts[0]
        return {
            key: np.multiply(getattr(first, key), f)
            for key, f in zip(plan.guessed, factors, strict=True)
        }

    def motion(factors: Floats) -> Motion:
        return plan.with_noise(**noises(factors)).motion

    names = [source.sensor.name for source in plan.sources if source.guessed]
    factors, scales = likeliest(motion, len(plan.guessed), plan.messages(), names, progress)
    tuned = plan.with_noise(**{key: _rounded(value) for key, value in noises(factors).items()})
    sources = [
        _scaled(source, scales[source.sensor.name]) if source.guessed else source
        for source in plan.sources
    ]
    return replace(tuned, sources=sources)


def _scaled(source: Source, factor: float) -> Source:
    std = _rounded(np.maximum(np.multiply(source.sensor.std, factor), _quantisation(source)))
    return source._replace(sensor=replace(source.sensor, std=std))  # type: ignore[call-arg]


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

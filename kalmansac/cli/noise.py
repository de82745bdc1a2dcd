"""Replace a plan's guessed noise with an estimate, rounded as it will be printed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.cli.guesses import FEW, rounded, usual_lasting, with_lasting
from kalmansac.cli.plan import Plan, Source
from kalmansac.filter.tracker import Message
from kalmansac.filter.tuning import STRETCHES, estimate

# A longer log is cut into stretches first: making all its readings would take most of the time.
_LONG = 20_000


def estimate_noise(plan: Plan, progress: Callable[[], None]) -> Plan:
    first = vars(plan.motion.parts[0])

    def noises(factors: Floats) -> dict[str, Any]:
        pairs = zip(plan.guessed, factors, strict=True)
        return {key: np.multiply(first[key], factor) for key, factor in pairs}

    factors, scales = estimate(
        lambda factors: plan.with_noise(**noises(factors)).motion,
        len(plan.guessed),
        _runs(plan),
        [source.sensor.name for source in plan.sources if source.guessed],
        plan.prior,
        progress=progress,
    )
    tuned = plan.with_noise(**{key: rounded(value) for key, value in noises(factors).items()})
    sources = [_scaled(s, scales[s.sensor.name]) if s.guessed else s for s in plan.sources]
    return replace(tuned, sources=sources)


def estimate_each(plans: dict[str, Plan], progress: Callable[[], None]) -> dict[str, Plan]:
    """Each object's own. One with too few rows takes that of the one with the most."""
    rows = {key: sum(len(log.t) for log in plan.logs) for key, plan in plans.items()}
    longest = max(rows, key=rows.__getitem__)
    found = {k: estimate_noise(plans[k], progress) for k in plans if rows[k] >= FEW or k == longest}
    return {key: found.get(key) or _like(plan, found[longest]) for key, plan in plans.items()}


def _like(plan: Plan, other: Plan) -> Plan:
    sources = [
        own._replace(sensor=model.sensor) if own.guessed else own
        for own, model in zip(plan.sources, other.sources, strict=True)
    ]
    noises = {key: vars(other.motion.parts[0])[key] for key in plan.guessed}
    return replace(plan.with_noise(**noises), sources=sources)


def _runs(plan: Plan) -> list[list[Message]]:
    times = np.unique(np.concatenate([source.log.t for source in plan.sources]))
    if len(times) <= _LONG:
        return [plan.messages()]
    length = _LONG // STRETCHES // 8
    firsts = np.linspace(0, len(times) - length - 1, STRETCHES).astype(int)
    return [plan.messages(float(times[k]) if k else -np.inf, times[k + length]) for k in firsts]


def _scaled(source: Source, factor: float) -> Source:
    """Values on a grid are no better than its rounding, however smooth they look."""
    jitter, floors = np.multiply(source.sensor.std, factor), source.log.grid / 12**0.5
    jitter = rounded(np.maximum(jitter, floors if np.ndim(jitter) else floors[:2].min()))
    lasting = source.lasting or usual_lasting(source.sensor, source.log, jitter)
    return source._replace(sensor=with_lasting(source.sensor, jitter, lasting))

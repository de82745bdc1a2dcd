"""Replace a plan's guessed noise with an estimate, rounded as it will be printed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.cli.guesses import FEW, SHORT, rounded, usual_lasting, with_lasting
from kalmansac.cli.plan import Plan, Source
from kalmansac.filter.messages import Message
from kalmansac.filter.tuning import STRETCHES, estimate

# A longer log is cut into stretches first: making all its readings would take most of the time.
_LONG = 20_000
_POOL = 500  # rows of short logs, from which their common noise is estimated


def estimate_noise(plan: Plan, progress: Callable[[], None], pooled: Sequence[Plan] = ()) -> Plan:
    """From its own logs, or from those of the objects that are `pooled`."""
    first = vars(plan.motion.parts[0])

    def noises(factors: Floats) -> dict[str, Any]:
        pairs = zip(plan.guessed, factors, strict=True)
        return {key: np.multiply(first[key], factor) for key, factor in pairs}

    factors, scales = estimate(
        lambda factors: plan.with_noise(**noises(factors)).motion,
        len(plan.guessed),
        [run for own in pooled or [plan] for run in _runs(own)],
        [source.sensor.name for source in plan.sources if source.guessed],
        plan.prior,
        progress=progress,
    )
    tuned = plan.with_noise(**{key: rounded(value) for key, value in noises(factors).items()})
    sources = [_scaled(s, scales[s.sensor.name], plan) if s.guessed else s for s in plan.sources]
    return replace(tuned, sources=sources)


def estimate_each(plans: dict[str, Plan], progress: Callable[[], None]) -> dict[str, Plan]:
    """Each object's own. Those with too few rows share one, from some of them together."""
    rows = {key: len(plan.logs[0].t) for key, plan in plans.items()}
    short = [
        key for key in plans if rows[key] < SHORT and "systems" not in plans[key].logs[0].arguments
    ]
    found = {key: estimate_noise(plans[key], progress) for key in plans.keys() - set(short)}
    if short:
        short.sort(key=rows.__getitem__, reverse=True)
        if rows[short[0]] < FEW and found:
            common = found[max(found, key=lambda key: (rows[key], key))]
        else:
            pooled = [plans[key] for key in short[: _POOL // rows[short[0]]]]
            common = estimate_noise(pooled[0], progress, pooled)
        found |= {key: common.of(plans[key].logs, plans[key].frame) for key in short}
    return {key: found[key] for key in plans}


def _runs(plan: Plan) -> list[list[Message]]:
    times = np.unique(np.concatenate([source.log.t for source in plan.sources]))
    if len(times) <= _LONG:
        return [plan.messages(ends=times)]
    length = _LONG // STRETCHES // 8
    firsts = np.linspace(0, len(times) - length - 1, STRETCHES).astype(int)
    return [
        plan.messages(float(times[k]) if k else -np.inf, times[k + length], ends=times)
        for k in firsts
    ]


def _scaled(source: Source, factor: float, plan: Plan) -> Source:
    """Values on a grid are no better than its rounding, however smooth they look."""
    jitter, floors = np.multiply(source.sensor.std, factor), source.log.grid / 12**0.5
    jitter = rounded(np.maximum(jitter, floors if np.ndim(jitter) else floors[:2].min()))
    lasting = source.lasting or usual_lasting(source.sensor, source.log, jitter)
    if plan.motion.imu and lasting:  # which would else be blamed when that error wanders
        jitter = rounded(np.maximum(jitter, np.divide(lasting[0], 3)))
    return source._replace(sensor=with_lasting(source.sensor, jitter, lasting))

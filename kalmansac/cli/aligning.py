"""A plan with the delays and the lever arms that its fixes show beside an IMU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.cli.calibration import with_delays
from kalmansac.cli.plan import Plan
from kalmansac.filter.tuning.alignment import NEAR, Alignment, Found, align
from kalmansac.setup.mistakes import as_printed, delay_advice, gives_fixes

_FINEST = 0.01  # metres: no two fixes count as closer than this


class Aligned(NamedTuple):
    plan: Plan  # with the delays and the arms that the config left out
    unmended: dict[str, Alignment]  # what each sensor's fixes still show in that plan
    warnings: list[str]  # of each delay that was not adopted


def aligned(plan: Plan) -> Aligned:
    """A stated delay is kept. One beyond any latency means two clocks, which the user must know."""
    imu: Any = plan.motion.imu
    if not (imu and (samples := plan.odometry)):
        return Aligned(plan, {}, [])
    sources: Any = [(own, log) for own, log in plan.sources if gives_fixes(own, plan.motion)]
    fixes = {own.name: np.column_stack([log.t, log.fitted(2).z]) for own, log in sources}
    shown = {}
    for sensor, _ in sources:
        offset = sensor.offset if sensor.name in plan.mounted else None
        shown[sensor.name] = align(imu, samples.t, samples.z, fixes[sensor.name], offset)
    untimed = [name for name in shown if name not in plan.timed]
    clocks = [(fixes[name], delay) for name in untimed if (delay := shown[name].delay)]
    delays, unmended, warnings = {}, {}, []
    for sensor, log in sources:
        name, (delay, arm, quarters) = sensor.name, shown[sensor.name]
        if not delay and name in untimed:
            delay = _shared_delay(fixes[name], clocks)
        if delay and (name in plan.timed or abs(delay[0]) > NEAR):
            unmended[name] = Alignment(delay, quarters=quarters)
            warnings.append(delay_advice(name, delay, log.delay))
            continue
        unmended[name] = Alignment(quarters=quarters)
        if delay:
            delays[name] = as_printed(delay)
        if any(arm):
            plan = _with_arm(plan, name, arm)
    if delays:
        # Only the offset between two clocks can be known. The track keeps that of the first fixes.
        first, _ = delays.get(sources[0][0].name, (0.0, 0.0))
        plan = with_delays(plan, delays, first)
    return Aligned(plan, unmended, warnings)


def _shared_delay(fixes: Floats, clocks: list[tuple[Floats, Found]]) -> Found | None:
    """That of the other fixes which these match best, unless they match on the IMU's clock."""
    best, most = None, 0.0
    for others, delay in clocks:
        ratios = _distances(fixes, others, delay[0]) / _distances(fixes, others, 0.0)
        # In logarithms, wild fixes count for little, and those of a parked body cancel.
        if (gain := np.nansum(np.log(ratios))) > most:
            best, most = delay, gain
    return best


def _distances(fixes: Floats, others: Floats, later: float) -> Floats:
    """From each fix to where the others are so much later; NaN where that is not known."""
    t, *places = others[np.isfinite(others).all(axis=1)].T
    x, y = (np.interp(fixes[:, 0] + later, t, own, np.nan, np.nan) for own in places)
    return np.hypot(fixes[:, 1] - x, fixes[:, 2] - y) + _FINEST


def _with_arm(plan: Plan, name: str, arm: tuple[Found | None, ...]) -> Plan:
    parts = dict(zip(("forward", "left"), (own and as_printed(own) for own in arm), strict=True))
    offset: Any = {"offset": [own[0] if own else 0.0 for own in parts.values()]}
    sensors = [replace(own, **offset) if own.name == name else own for own in plan.models.sensors]
    found = {f"{name}: offset {way}": own for way, own in parts.items() if own}
    return replace(plan, models=replace(plan.models, sensors=sensors), found=plan.found | found)

"""A plan with the delays and the lever arms that its fixes show beside an IMU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac.cli.calibration import with_delays
from kalmansac.cli.plan import Plan
from kalmansac.filter.tuning.alignment import NEAR, Found, align
from kalmansac.setup.mistakes import as_printed, gives_fixes


def aligned(plan: Plan) -> tuple[Plan, dict[str, tuple[Found, float]]]:
    """The plan with what it left out; and each delay that it still shows, with the stated one.

    A stated delay is kept. One beyond any latency means two clocks, and the user should know that.
    """
    imu: Any = plan.motion.imu
    if not (imu and (samples := plan.odometry)):
        return plan, {}
    sources: Any = [(own, log) for own, log in plan.sources if gives_fixes(own, plan.motion)]
    delays, unmended = {}, {}
    for sensor, log in sources:
        offset = sensor.offset if sensor.name in plan.mounted else None
        fixes = np.column_stack([log.t, log.fitted(2).z])
        delay, arm = align(imu, samples.t, samples.z, fixes, offset)
        if delay and (sensor.name in plan.timed or abs(delay[0]) > NEAR):
            unmended[sensor.name] = delay, log.delay
            continue
        if delay:
            delays[sensor.name] = as_printed(delay)
        if any(arm):
            plan = _with_arm(plan, sensor.name, arm)
    if delays:
        # Only the offset between two clocks can be known. The track keeps that of the first fixes.
        first, _ = delays.get(sources[0][0].name, (0.0, 0.0))
        plan = with_delays(plan, delays, first)
    return plan, unmended


def _with_arm(plan: Plan, name: str, arm: tuple[Found | None, ...]) -> Plan:
    parts = dict(zip(("forward", "left"), (own and as_printed(own) for own in arm), strict=True))
    offset: Any = {"offset": [own[0] if own else 0.0 for own in parts.values()]}
    sensors = [replace(own, **offset) if own.name == name else own for own in plan.models.sensors]
    found = {f"{name}: offset {way}": own for way, own in parts.items() if own}
    return replace(plan, models=replace(plan.models, sensors=sensors), found=plan.found | found)

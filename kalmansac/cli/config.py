"""A plan from a config, whose inputs are files; and from a plan, a config with what it found."""

from __future__ import annotations

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from kalmansac._arrays import timestamp
from kalmansac.cli.plan import Plan
from kalmansac.io.formats import has_topics
from kalmansac.io.heights import on_one_datum
from kalmansac.io.log import Log
from kalmansac.io.objects import as_one_run, read_log
from kalmansac.io.settings import at
from kalmansac.io.table import Table
from kalmansac.io.times import AMBIGUOUS
from kalmansac.motion import Motion
from kalmansac.setup.config import Config, Input, listed
from kalmansac.setup.models import table_of
from kalmansac.setup.origins import choose_frame, is_aligned, placed, suited, trail_of
from kalmansac.setup.readings import rows_of


def plan_from_config(config: Config) -> Plan:
    logs = on_one_datum([_readings(own) for own in config.sensors])
    frame = suited(config, choose_frame(logs, config.frame))
    logs = [placed(own, log, frame) for own, log in zip(config.sensors, logs, strict=True)]
    trail = functools.cache(functools.partial(trail_of, logs))

    def aligned(own: Input, log: Log) -> Log:
        return log.along(trail(frame)) if is_aligned(config, own, frame) else log

    plan = Plan.built(config, list(map(aligned, config.sensors, logs)), frame)
    for own in (own for own in config.inputs if own.controls):
        plan = replace(plan, odometry=aligned(own, _controls(own, plan.motion)))
    if len(plan.logs) > 1:
        _check_overlap(plan.logs)
    return plan


def saved(plan: Plan, tables: dict[str, Any], folder: Path, path: Path) -> str:
    """The text of a config at `path`: these tables of one in `folder`, with the plan's models."""

    def moved(table: dict[str, Any]) -> dict[str, Any]:
        file = (folder / table["file"]).resolve()
        return table | {"file": os.path.relpath(file, path.resolve().parent)}

    sensors = []
    for (sensor, log), table in zip(plan.sources, listed(tables, "sensors"), strict=True):
        own = {key: value for key, value in table_of(sensor).items() if key != "origin"}
        if log.std is not None:  # the rows state their own
            own["usual_std"] = own.pop("std")
        # The controls have no delay in a config, so the others' count from their clock.
        delay = round(log.delay - (plan.odometry.delay if plan.odometry else 0.0), 9)
        own |= {"delay": delay} if delay else {}
        sensors.append(moved(table) | own)
    whole = tables | {"motion": list(map(table_of, plan.models.parts)), "sensors": sensors}
    whole |= {key: moved(tables[key]) for key in tables.keys() & {"odometry", "imu"}}
    whole |= {"start": plan.models.start} if plan.models.start else {}
    if plan.frame:
        whole["frame"] = tables.get("frame", {}) | {"origin": list(map(float, plan.frame))}
    return tomli_w.dumps(whole)


def _check_overlap(logs: list[Log]) -> None:
    for log in logs:
        others = np.concatenate([other.t[[0, -1]] for other in logs if other is not log])
        if log.table.timing.either_way and not all(own.table.timing.either_way for own in logs):
            raise log.table.complaint(log.table.times, log.table.times != "", AMBIGUOUS)
        gap = max(others.min() - log.t[-1], log.t[0] - others.max())
        if gap > np.ptp(others) + np.ptp(log.t):
            raise log.table.error(
                f"its times are {gap:.0f} s away from the other files': do they share a clock?"
            )


def _table(own: Input) -> Table:
    if own.file is None:
        raise ValueError("'file' is missing")
    # A topic may be there for the ROS node alone.
    dialect = own.dialect if has_topics(own.file) else replace(own.dialect, topic=None)
    return Table(own.file, dialect, own.columns)


def _readings(own: Input) -> Log:
    """At the times when they were taken, which are earlier by the sensor's delay."""
    with at(own.place):
        log = read_log(_table(own), own.kind)
        delay = timestamp("delay", own.settings.get("delay", 0.0))
    return log.but(t=log.t - delay, delay=delay) if delay else log


def _controls(own: Input, motion: Motion) -> Log:
    with at(own.name):
        table = _table(own)
        log = as_one_run(rows_of(own, table, table.timing.seconds))
    if not motion.imu:
        return log
    if len(log.t) > 1 and (period := np.median(np.diff(log.t))) >= 1:
        raise table.error(f"its samples are {period:g} s apart: give the unit, as times = 'ms'")
    bad = np.zeros(len(table.cells), bool)
    bad[log.order] = motion.imu.is_wild(log.z) | ~np.isfinite(log.z).all(axis=1)
    problem = "is in a sample that lacks a value, or exceeds 200 g or 100 rad/s in the given units"
    table.refuse(own.controls[0], bad, problem)
    return log

"""A plan from a config, whose inputs are files; and from a plan, a config with what it found."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from kalmansac._arrays import timestamp
from kalmansac.cli.plan import Plan, Source, choose_frame, complete, first_q, make_source
from kalmansac.io.formats import has_topics
from kalmansac.io.heights import on_one_datum
from kalmansac.io.log import Log, within
from kalmansac.io.objects import as_one_run, read_log
from kalmansac.io.settings import at
from kalmansac.io.table import Table
from kalmansac.io.times import AMBIGUOUS
from kalmansac.motion import Motion
from kalmansac.sensors import Position, Pseudorange, Velocity
from kalmansac.setup.config import Config, Input
from kalmansac.setup.models import table_of
from kalmansac.setup.readings import rows_of
from kalmansac.setup.rig import first_noises

_DERIVATIVE = {
    "RandomWalk": 1,
    "ConstantVelocity": 2,
    "ConstantAcceleration": 3,
    "CoordinatedTurn": 2,
}
_PLANAR = {Position: ("x", "y"), Velocity: ("vx", "vy")}


def plan_from_config(config: Config) -> Plan:
    sources, frame = _sources(config)
    parts, guessed = _motion_parts(config, sources)
    motion = complete(parts, sources)
    config.check_controls(motion)
    controls = next((_controls(own, motion) for own in config.inputs if own.controls), None)
    plan = Plan(motion, guessed, sources, frame, controls, config.prior(motion))
    _check_overlap(plan.logs)
    return plan


def saved(plan: Plan, tables: dict[str, Any], folder: Path, path: Path) -> str:
    """The text of a config at `path`: these tables of one in `folder`, with the plan's models."""

    def moved(table: dict[str, Any]) -> dict[str, Any]:
        return table | {
            "file": os.path.relpath((folder / table["file"]).resolve(), path.resolve().parent)
        }

    sensors, given = [], tables["sensors"]
    for (sensor, log, *_), table in zip(
        plan.sources, given if isinstance(given, list) else [given], strict=True
    ):
        own = {key: value for key, value in table_of(sensor).items() if key != "origin"}
        if log.std is not None:  # the rows state their own
            own["usual_std"] = own.pop("std")
        sensors.append(moved(table) | own)
    whole: dict[str, Any] = {"motion": list(map(table_of, plan.motion.parts)), "sensors": sensors}
    whole = (
        tables | whole | {key: moved(tables[key]) for key in tables.keys() & {"odometry", "imu"}}
    )
    if plan.frame:
        whole["frame"] = tables.get("frame", {}) | {"origin": list(map(float, plan.frame))}
    return tomli_w.dumps(whole)


def _check_overlap(logs: list[Log]) -> None:
    for log in logs if len(logs) > 1 else ():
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


def _sources(config: Config) -> tuple[list[Source], Any]:
    logs, spatial = [], any(own.name == "imu" and own.controls for own in config.inputs)
    for number, own in enumerate(config.sensors, start=1):
        with at(f"sensor {number}"):
            logs.append(read_log(_table(own), own.kind))
    logs = on_one_datum(logs)
    frame, sources = choose_frame(logs, config.frame), list[Source]()
    for number, (own, log) in enumerate(zip(config.sensors, logs, strict=True), start=1):
        with at(f"sensor {number}"):
            settings: dict[str, Any] = {"name": own.name} | own.settings
            if spatial and own.kind in _PLANAR and log.z.shape[1] == 2:
                settings.setdefault("states", _PLANAR[own.kind])
            if delay := timestamp("delay", settings.pop("delay", 0.0)):
                log = log.but(t=log.t - delay, delay=delay)
            log = within([log], [frame])[0]
            sources.append(make_source(own.kind, log, frame, settings, own.usual_std))
    return sources, frame


def _motion_parts(config: Config, sources: list[Source]) -> tuple[list[Motion], tuple[str, ...]]:
    """The models to add up, and which noises of the first are to be estimated."""
    first, *rest = config.motions
    with at("motion"):
        order, dims = _DERIVATIVE.get(first.kind.__name__), first.settings.get("dims", 2)
        guesses = first_noises(first, first_q(sources, order, dims) if order else None)
        parts = [first.make(**guesses), *(model.make() for model in rest)]
    # Likelihood would rather follow lasting reflections than odometry.
    fixed = order is None and any(isinstance(source.sensor, Pseudorange) for source in sources)
    return parts, () if fixed else tuple(guesses)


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

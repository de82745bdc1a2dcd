"""A plan from a TOML file: any built-in motion, with sensors and odometry from their own files."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from kalmansac import motion as motions
from kalmansac._arrays import timestamp
from kalmansac.cli.plan import Plan, Source, choose_frame, complete, first_q, make_source
from kalmansac.io import accuracy
from kalmansac.io.heights import on_one_datum
from kalmansac.io.kinds import COLUMNS, CONTROLS, column_names, read_controls
from kalmansac.io.log import Log, within
from kalmansac.io.objects import as_one_run, read_log
from kalmansac.io.settings import at, check_keys, load, unknown
from kalmansac.io.table import Dialect, Table
from kalmansac.io.times import AMBIGUOUS
from kalmansac.motion import Motion
from kalmansac.sensors import Position, Pseudorange, Velocity

_MOTIONS = {
    name: getattr(motions, name)
    for name in set(motions.__all__) - {"Combined", "Control", "Motion", "Nonlinear"}
}
_SENSORS = {kind.__name__: kind for kind in COLUMNS}
_DERIVATIVE = {
    "RandomWalk": 1,
    "ConstantVelocity": 2,
    "ConstantAcceleration": 3,
    "CoordinatedTurn": 2,
}
# First guesses, in metres, seconds and radians.
_WHEELED_Q, _Q_TURN = 1e-2, 1e-4
_PLANAR = {Position: ("x", "y"), Velocity: ("vx", "vy")}
_FILE_KEYS = ("file", "columns", "times", "decimal", "topic")


def plan_from_config(path: Path) -> Plan:
    with at(str(path)):
        config = load(path)
        check_keys(
            config,
            ("motion", "sensors", "odometry", "imu", "start"),
            required=("motion", "sensors"),
        )
        sources, frame = _sources(_tables(config, "sensors"), path.parent, "imu" in config)
        parts, guessed = _motion_parts(_tables(config, "motion"), sources)
        motion = complete(parts, sources)
        with at("odometry"):
            odometry = _odometry(config.get("odometry"), motion, path.parent)
        with at("imu"):
            odometry = _samples(config.get("imu"), motion, path.parent) or odometry
        with at("start"):
            prior = _prior(config.get("start", {}), motion)
        plan = Plan(motion, guessed, sources, frame, odometry, prior)
        _check_overlap(plan.logs)
        return plan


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


def _tables(config: dict[str, Any], key: str) -> list[Any]:
    tables = config[key] if isinstance(config[key], list) else [config[key]]
    if not tables:
        raise ValueError(f"{key!r} is empty")
    return tables


def _model(
    table: Any, kinds: dict[str, Any], more: tuple[str, ...] = ()
) -> tuple[Any, dict[str, Any]]:
    """The class that a table names, and the table's arguments for it."""
    name = table.get("model") if isinstance(table, dict) else None
    if name is not None and (not isinstance(name, str) or name not in kinds):
        raise unknown("model", name, kinds)
    options = kinds.values() if name is None else [kinds[name]]
    own = {field.name for kind in options for field in dataclasses.fields(kind)} - {"origin"}
    check_keys(table, {"model", *own, *more}, required=("model", *more[:1]))
    return kinds[table["model"]], {key: value for key, value in table.items() if key in own}


def _table(settings: dict[str, Any], folder: Path, columns: Collection[str]) -> Table:
    if not isinstance(settings["file"], str):
        raise ValueError(f"file must be a path in quotes, got {settings['file']!r}")
    names = settings.get("columns", {})
    with at("columns"):
        check_keys(names, {"time", *columns, *accuracy.NAMES})
    renamed = {key: str(name) for key, name in names.items()}
    dialect = Dialect(renamed, *map(settings.get, ("times", "decimal", "topic")))
    return Table(folder / settings["file"], dialect, columns)


def _sources(tables: list[Any], folder: Path, spatial: bool) -> tuple[list[Source], Any]:
    read = []
    for number, table in enumerate(tables, start=1):
        with at(f"sensor {number}"):
            kind, settings = _model(table, _SENSORS, _FILE_KEYS)
            settings.setdefault("name", f"sensor {number}")
            read.append((kind, settings, read_log(_table(table, folder, column_names(kind)), kind)))
    logs = on_one_datum([log for *_, log in read])
    frame, sources = choose_frame(logs), list[Source]()
    for number, ((kind, settings, _), log) in enumerate(zip(read, logs, strict=True), start=1):
        with at(f"sensor {number}"):
            if any(source.sensor.name == settings["name"] for source in sources):
                raise ValueError(f"another sensor is named {settings['name']!r}")
            if spatial and kind in _PLANAR and log.z.shape[1] == 2:
                settings.setdefault("states", _PLANAR[kind])
            if delay := timestamp("delay", settings.pop("delay", 0.0)):
                log = log.but(t=log.t - delay, delay=delay)
            sources.append(make_source(kind, within([log], [frame])[0], frame, settings))
    return sources, frame


def _motion_parts(tables: list[Any], sources: list[Source]) -> tuple[list[Motion], tuple[str, ...]]:
    """The models to add up, and which noises of the first are to be estimated."""
    parts, guesses = list[Motion](), {}
    for table in tables:
        with at("motion"):
            kind, settings = _model(table, _MOTIONS)
            needed = [f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING]
            if not parts:
                order, dims = _DERIVATIVE.get(table["model"]), settings.get("dims", 2)
                first = {
                    "q": first_q(sources, order, dims) if order else _WHEELED_Q,
                    "q_turn": _Q_TURN,
                }
                guesses = {
                    key: first[key] for key in needed if key in first and key not in settings
                }
                settings |= guesses
                if order is None and any(isinstance(s.sensor, Pseudorange) for s in sources):
                    guesses = {}  # likelihood would rather follow lasting reflections than odometry
            check_keys(settings, settings, required=needed)
            parts.append(kind(**settings))
    return parts, tuple(guesses)


def _odometry(table: Any, motion: motions.Combined, folder: Path) -> Log | None:
    if table is None:
        if any(isinstance(part, motions.Wheeled) for part in motion.parts):
            raise ValueError("a Wheeled motion needs this table, with the file of its odometry")
        return None
    check_keys(table, (*_FILE_KEYS, "controls", "wheel_base"), required=("file",))
    if not motion.inputs or motion.imu:
        raise ValueError(
            "this motion takes no odometry; Wheeled does, and with an IMU it is a Speed sensor"
        )
    base = table.get("wheel_base")
    names = table.get("controls", ["speed", "yaw_rate"] if base is None else ["left", "right"])
    if not isinstance(names, list) or len(names) != motion.inputs:
        raise ValueError(f"controls must list {motion.inputs} columns, got {names!r}")
    log = as_one_run(read_controls(_table(table, folder, names), names))
    if base is None:
        return log
    if not (isinstance(base, int | float) and base > 0):
        raise ValueError(f"wheel_base must be a positive number, got {base!r}")
    return log.but(z=log.z @ [[0.5, -1 / base], [0.5, 1 / base]])


def _samples(table: Any, motion: Motion, folder: Path) -> Log | None:
    if (table is None) != (motion.imu is None):
        raise ValueError("this table, with the file of the samples, goes with an Inertial motion")
    if not motion.imu:
        return None
    check_keys(table, _FILE_KEYS, required=("file",))
    names = CONTROLS[motions.Inertial]
    log = as_one_run(read_controls(_table(table, folder, names), names))
    if len(log.t) > 1 and (period := np.median(np.diff(log.t))) >= 1:
        raise log.table.error(f"its samples are {period:g} s apart: give the unit, as times = 'ms'")
    bad = np.zeros(len(log.table.cells), bool)
    bad[log.order] = motion.imu.is_wild(log.z) | ~np.isfinite(log.z).all(axis=1)
    problem = "is in a sample that lacks a value, or exceeds 200 g or 100 rad/s in the given units"
    log.table.skip(log.table.text(names[0]), bad, problem)
    return log


def _prior(table: Any, motion: Motion) -> dict[str, Any]:
    """States that the table leaves out start unknown."""
    check_keys(table, motion.states)
    x0, std = np.zeros(len(motion.states)), np.full(len(motion.states), np.inf)
    for name, pair in table.items():
        if np.shape(pair) != (2,) or not isinstance(pair[1], int | float) or pair[1] < 0:
            raise ValueError(f"{name} must be [value, deviation], got {pair!r}")
        x0[motion.states.index(name)], std[motion.states.index(name)] = pair
    return {"x0": x0, "P0": std**2} if table else {}

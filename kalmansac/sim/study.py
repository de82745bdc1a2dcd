"""A study file: scenes, the values to sweep, and the estimators to compare."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib
import itertools
import json
import re
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kalmansac import motion, sensors
from kalmansac.io.reading import read
from kalmansac.io.settings import at, check_keys, load, unknown
from kalmansac.setup.models import models_of, read_model
from kalmansac.sim import faults
from kalmansac.sim.crowds import Crowd, crowd
from kalmansac.sim.estimators import ABLATIONS, ESTIMATORS, Estimator
from kalmansac.sim.scene import Scene
from kalmansac.sim.trackers import TRACKERS
from kalmansac.sim.world import Rig, inject, simulate

MOST_RUNS = 1_000_000
_SIMULATION = ("steps", "dt", "x0", "P0", "control")
_SCENE = ("motion", "sensors", "faults", "log", "lateness", "crowd", *_SIMULATION)
_STUDY = ("title", "seeds", "tuning_seeds", "estimators", "sweep", "cases")
_RIG = ("rows", "every", "noise")
_CONTEXT = ("anchors", "landmarks", "directions", "satellites", "velocities", "systems", "cn0")

Table = dict[str, Any]


class Point(NamedTuple):
    """One scene of a study."""

    case: str
    values: Table  # those swept, by their dotted names
    scene: Table
    folder: Path

    def build(self, seed: int) -> Scene | Crowd:
        spec = self.scene
        check_keys(spec, _SCENE, required=("motion", "sensors"))
        with at("motion"):
            tables = spec["motion"] if isinstance(spec["motion"], list) else [spec["motion"]]
            first, *rest = (self._construct(motion, table) for table in tables)
            model = sum(rest, first)
        rigs = [self._rig(name, table) for name, table in _named(spec, "sensors")]
        if "crowd" in spec:
            return self._crowd(model, rigs, seed)
        found = []
        for name, table in _named(spec, "faults"):
            with at(f"faults.{name}"):
                found.append(self._construct(faults, table))
        if "log" not in spec:
            given = {key: spec[key] for key in _SIMULATION if key in spec}
            return simulate(model, rigs, found, seed=seed, **given)
        if len(rigs) != 1:
            raise ValueError("a log takes one sensor")
        log = read(self.folder / spec["log"], type(rigs[0].sensor))
        return inject(model, log.readings(rigs[0].sensor), found, seed=seed)

    def _crowd(self, model: Any, rigs: list[Rig], seed: int) -> Crowd:
        spec, (first, *others) = self.scene, self.scene["sensors"].values() or [{}]
        unused = {*spec, *first} & {"faults", "log", "lateness", "x0", "P0", "control", *_RIG}
        if others or unused or not rigs:
            raise ValueError(f"a crowd takes one sensor{''.join(f', and no {k}' for k in unused)}")
        with at("crowd"):
            check_keys(spec["crowd"], {*crowd.__kwdefaults__} - {"steps", "dt", "seed"})  # type: ignore[misc]
            given = spec["crowd"] | {key: spec[key] for key in ("steps", "dt") if key in spec}
            return crowd(model, rigs[0].sensor, seed=seed, **given)  # type: ignore[arg-type]

    def estimator(self, name: str) -> Estimator:
        return estimator(name, self.folder, "crowd" in self.scene)

    def _rig(self, name: str, table: Any) -> Rig:
        with at(f"sensors.{name}"):
            sensor = self._construct(sensors, table, (*_RIG, *_CONTEXT), name=name)
            return Rig(sensor, **{key: table[key] for key in (*_RIG, *_CONTEXT) if key in table})

    def _construct(self, package: Any, table: Any, more: tuple[str, ...] = (), **given: Any) -> Any:
        """The package's class that a table names, or the result of a user's module:function."""
        if isinstance(table, dict) and ":" in (name := str(table.get("model"))):
            made = users(name, self.folder)(
                **{k: table[k] for k in table.keys() - {"model", *more}}
            )
            return dataclasses.replace(made, **given) if given else made
        return read_model(table, models_of(package), more).make(**given)


class Study(NamedTuple):
    title: str
    seeds: int
    tuning_seeds: int
    estimators: list[str]
    points: list[Point]
    folder: Path
    version: str  # of all that a result depends on beyond the file

    @property
    def swept(self) -> list[str]:
        return list(dict.fromkeys(name for point in self.points for name in point.values))


def read_study(path: Path, quick: bool = False) -> Study:
    """Every scene is built once, so that a mistake shows before any run."""
    with at(str(path)):
        file, folder = load(path), path.resolve().parent
        check_keys(file, (*_STUDY, *_SCENE))
        seeds, tuning = file.get("seeds", 20), file.get("tuning_seeds", 4)
        if not all(isinstance(count, int) and count >= 1 for count in (seeds, tuning)):
            raise ValueError("seeds and tuning_seeds must be positive integers")
        names = file.get("estimators", list(TRACKERS if "crowd" in file else ESTIMATORS))
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("estimators must be a list of names")
        names = [name for name in dict.fromkeys(names) if name != "oracle"]
        for name in names:
            estimator(name, folder, "crowd" in file)
        most = MOST_RUNS // seeds // (len(names) + 1)
        points = list(itertools.islice(_points(file, folder, quick), most + 1))
        if len(points) > most:
            raise ValueError(f"a study has at most {MOST_RUNS:,} runs")
        for point in points:
            with at(", ".join([point.case, *(f"{k} = {v}" for k, v in point.values.items())])):
                if ("crowd" in point.scene) != ("crowd" in file):
                    raise ValueError("a study of crowds needs the table [crowd] for all its cases")
                if isinstance(scene := point.build(0), Scene):
                    scene.delivered(lateness(point))
    if quick:
        seeds, tuning, points = 2, 1, [_shortened(point) for point in points]
    return Study(
        str(file.get("title", path.stem)),
        seeds,
        tuning,
        names,
        points,
        folder,
        _version(names, points, folder),
    )


def _shortened(point: Point) -> Point:
    """To 40 steps, with the shocks that lie within those."""
    scene: Table = point.scene | {"steps": min(point.scene.get("steps", 200), 40)}
    end = (scene["steps"] - 1) * scene.get("dt", 1.0)
    for name, table in scene.get("faults", {}).items():
        if "at" in table:
            kept = [t for t in np.ravel(table["at"]).tolist() if t <= end]
            scene = _merged(scene, {"faults": {name: {"at": kept}}})
    return point._replace(scene=scene)


def lateness(point: Point) -> float:
    return float(point.scene.get("lateness", 0.0))


def estimator(name: str, folder: Path, many: bool) -> Estimator:
    if ":" in name:
        choices = getattr(function := users(name, folder), "choices", {})
        with at(f"{name}.choices"):  # they go into tables, as plain values
            return Estimator(function, json.loads(json.dumps(choices, default=_plain)))
    if name not in (known := TRACKERS if many else ESTIMATORS | ABLATIONS):
        raise unknown("estimator", name, known)
    return known[name]


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def users(name: str, folder: Path) -> Any:
    """From module:function, where the module may lie beside the study."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"cannot load {name!r}: {error}") from None


def _named(spec: Table, key: str) -> Any:
    if not isinstance(tables := spec.get(key, {}), dict):
        raise ValueError(f"{key} must be tables with names, such as [{key}.first]")
    return tables.items()


def _points(file: Table, folder: Path, quick: bool) -> Iterator[Point]:
    base = {key: file[key] for key in (*_SCENE, "sweep") if key in file}
    for case, changes in _named(file, "cases") or [("scene", {})]:
        with at(f"cases.{case}"):
            check_keys(changes, (*_SCENE, "sweep"))
        spec = _merged(base, changes)
        sweep = dict(_leaves(spec.pop("sweep", {})))
        if bad := [
            name for name, values in sweep.items() if not (isinstance(values, list) and values)
        ]:
            raise ValueError(f"sweep: {bad[0]} must be a list of values")
        for name, values in sweep.items():
            if name in _STUDY:
                raise ValueError(f"sweep: {name} is the same for the whole study")
            sweep[name] = list({repr(value): value for value in values}.values())
        if quick:
            sweep = {name: [values[0], *values[1:][-1:]] for name, values in sweep.items()}
        for values in itertools.product(*sweep.values()):
            scene, chosen = spec, dict(zip(sweep, values, strict=True))
            for name, value in chosen.items():
                for key in reversed(name.split(".")):
                    value = {key: value}
                scene = _merged(scene, value)
            yield Point(case, chosen, scene, folder)


def _merged(base: Any, changes: Any) -> Any:
    """A table that names another model replaces the old one whole."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if len(changes) > 1 and changes.get("model", base.get("model")) != base.get("model"):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _leaves(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(table, dict):
        yield prefix[:-1] or "sweep", table if prefix else None
    else:
        for key, value in table.items():
            yield from _leaves(value, f"{prefix}{key}.")


def _version(names: list[str], points: list[Point], folder: Path) -> str:
    """So that an edit to a user's code, a log or this package is never met with old results."""
    files = set(Path(__file__).parents[1].rglob("*.py"))
    specs = json.dumps([names, [point.scene for point in points]], default=str)
    for module in set(re.findall(r'"([\w.]+):\w+"', specs)):
        if file := getattr(sys.modules.get(module), "__file__", None):
            # With all that it may import.
            files.update(Path(file).parent.glob("*.py"), folder.glob("*.py"))
    files |= {folder / point.scene["log"] for point in points if "log" in point.scene}
    digests = sorted(
        hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()
    )
    return hashlib.sha256(json.dumps([version("numpy"), digests]).encode()).hexdigest()

"""The estimators that a study file names, with the settings that it gives them."""

from __future__ import annotations

import importlib
import inspect
import json
import math
import sys
from pathlib import Path
from typing import Any

from kalmansac.io.settings import at, check_keys, unknown
from kalmansac.setup.models import Table
from kalmansac.sim.estimators import ABLATIONS, ESTIMATORS, Q_FACTORS, Estimator, scalable
from kalmansac.sim.trackers import TRACKERS

_PROBABILITIES = ("size", "stay")


def read_entrants(file: Table, folder: Path) -> dict[str, Table]:
    """By name, each one's `model` and settings. The oracle always runs, and is not among them."""
    many = "crowd" in file
    given = file.get("estimators", list(TRACKERS if many else ESTIMATORS))
    if isinstance(given, list) and all(isinstance(name, str) for name in given):
        given = {name: {} for name in given}
    if not (isinstance(given, dict) and all(isinstance(table, dict) for table in given.values())):
        raise ValueError("estimators must be a list of names, or tables such as [estimators.gate]")
    if given.pop("oracle", None):
        raise ValueError("estimators.oracle takes no settings")
    tables = {name: {"model": name} | table for name, table in given.items()}
    for name, table in tables.items():
        with at(f"estimators.{name}" if given[name] else "estimators"):
            estimator(table, folder, many)
    return tables


def estimator(table: Table, folder: Path, many: bool) -> Estimator:
    """A list in the table is a setting's range, and any other value fixes it."""
    model = str(table["model"])
    given = {k: v if isinstance(v, list) else [v] for k, v in table.items() if k != "model"}
    run, usual = _own(model, given, folder, many) if ":" in model else _built_in(model, given, many)
    choices = json.loads(json.dumps(usual | given, default=_plain))  # they go into tables
    if empty := [key for key, values in choices.items() if not values]:
        raise ValueError(f"{empty[0]} needs at least one value")
    return Estimator(run, choices)


def users(name: str, folder: Path) -> Any:
    """From module:function, where the module may lie beside the study."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"cannot load {name!r}: {error}") from None


def _built_in(model: str, given: Table, many: bool) -> Estimator:
    if model not in (known := TRACKERS if many else ESTIMATORS | ABLATIONS):
        raise unknown("estimator", model, known)
    check_keys(given, {*known[model].choices, "q_factor"})
    for key, values in given.items():
        _check_numbers(key, values)
    return known[model]


def _own(model: str, given: Table, folder: Path, many: bool) -> Estimator:
    """It gets the rivals' range of process noise, unless its `choices` show that it scales that."""
    function = users(model, folder)
    with at(f"{model}.choices"):
        choices = dict(getattr(function, "choices", {}))
    taken = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        check_keys(given, {*taken, "q_factor"})
    if "q_factor" in choices:
        return Estimator(function, choices)
    _check_numbers("q_factor", given.get("q_factor", []))
    return Estimator(scalable(function), choices if many else choices | {"q_factor": Q_FACTORS})


def _check_numbers(key: str, values: list[Any]) -> None:
    most = 1 if key in _PROBABILITIES else math.inf
    for value in values:
        if type(value) not in (int, float) or not 0 < value < most:
            kind = "a probability between 0 and 1" if most == 1 else "a positive number"
            raise ValueError(f"{key} must be {kind}, got {value!r}")


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else list(values)

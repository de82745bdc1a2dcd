"""Models from the tables of a TOML file, and back."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from kalmansac.io.settings import check_keys, unknown

Table = dict[str, Any]
_NOT_MODELS = {"Combined", "Control", "Motion", "Nonlinear", "Reading", "Sensor", "Transition"}


class Model(NamedTuple):
    """A class, with those of its arguments that have been given."""

    kind: Any
    settings: Table

    @property
    def missing(self) -> list[str]:
        own = inspect.signature(self.kind).parameters
        return [k for k, p in own.items() if p.default is p.empty and k not in self.settings]

    def make(self, **defaults: Any) -> Any:
        whole = Model(self.kind, defaults | self.settings)
        check_keys(whole.settings, whole.settings, required=whole.missing)
        return self.kind(**whole.settings)


def models_of(package: Any) -> dict[str, Any]:
    return {name: getattr(package, name) for name in package.__all__ if name not in _NOT_MODELS}


def read_model(table: Any, kinds: Mapping[str, Any], more: Collection[str] = ()) -> Model:
    """The one that a table names. The table may have `more` keys, which are not the model's."""
    name = table.get("model") if isinstance(table, dict) else None
    if name is not None and (not isinstance(name, str) or name not in kinds):
        raise unknown("model", name, kinds)
    options = kinds.values() if name is None else [kinds[name]]
    own = {key for kind in options for key in inspect.signature(kind).parameters}
    check_keys(table, {"model", *own, *more}, required=["model"])
    return Model(kinds[table["model"]], {k: v for k, v in table.items() if k in own - {*more}})


def table_of(model: Any) -> Table:
    """With the settings that are not its defaults."""
    values = {field: getattr(model, field.name) for field in dataclasses.fields(model)}
    changed = {field.name: value for field, value in values.items() if value != field.default}
    return {"model": type(model).__name__, **changed}

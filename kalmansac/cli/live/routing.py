"""Which of a config's inputs a message is for."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence

from kalmansac.io.messages import Fields
from kalmansac.io.record import Record
from kalmansac.setup.config import Input
from kalmansac.setup.readings import is_for

_PATIENCE = 2000  # messages, by which every input should have had one
_log = logging.getLogger("kalmansac")


class Router:
    """For all the sources of a run, so that it knows which `inputs` have had nothing."""

    def __init__(self, inputs: Sequence[Input], by: str | None) -> None:
        self._unheard, self._count, self._by = list(inputs), 0, by

    def route(self, fields: Fields, inputs: Sequence[Input]) -> Sequence[Input]:
        """Among its source's: the one that it names, or those whose fields it has."""
        if self._count == _PATIENCE:
            self.warn_of_unheard()
        self._count += 1
        name = None if self._by == "sensor" else fields.get("sensor")
        found = _named(name, inputs) if name else _fitting(fields, inputs)
        self._unheard = [own for own in self._unheard if own not in found]
        return found

    def warn_of_unheard(self) -> None:
        while self._count and self._unheard:
            own = self._unheard.pop(0)
            needs = ", ".join(own.dialect.columns.get(name, name) for name in own.needs)
            _log.warning(
                "none of %d messages was for %r, which needs %s", self._count, own.name, needs
            )


def _named(name: object, inputs: Sequence[Input]) -> list[Input]:
    if not (found := [own for own in inputs if own.name == name]):
        names = [own.name for own in inputs]
        raise ValueError(f"field 'sensor' is {name!r:.40}, and the inputs are named {names}")
    return found


def _fitting(fields: Fields, inputs: Sequence[Input]) -> Sequence[Input]:
    if len(inputs) == 1:  # which will say what the message lacks
        return inputs
    if not (found := [own for own in inputs if is_for(own, Record([fields], own.renamed))]):
        raise ValueError(f"no input has the fields {[*fields]}")
    for a, b in itertools.combinations(found, 2):
        if a.reads & b.reads:
            raise ValueError(
                f"it may be for {a.name!r} or {b.name!r}: say which in a field 'sensor'"
            )
    return found

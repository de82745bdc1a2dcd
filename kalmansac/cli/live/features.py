"""A camera's frames, from messages that each hold one feature or lists of them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kalmansac.io.messages import Fields
from kalmansac.io.record import Record
from kalmansac.sensors import Camera, Reading
from kalmansac.setup.config import Input

_MANY = 10  # features, of which some should have a distance
_log = logging.getLogger("kalmansac")


class Frames:
    """Of the `cameras` that one source feeds."""

    def __init__(self, cameras: Sequence[Input]) -> None:
        self._cameras, self._warned = cameras, False

    def rows(self, fields: Fields) -> list[Fields]:
        """One for each feature, if its pixels are lists. Its other fields are then shared."""
        lists = {name: value for name, value in fields.items() if isinstance(value, list)}
        for own in self._cameras if lists else ():
            if "u" in (record := Record([fields], own.renamed)) and record.name_of("u") in lists:
                if len({*map(len, lists.values())}) > 1:
                    lengths = {name: len(values) for name, values in lists.items()}
                    raise ValueError(f"{own.name}: its lists differ in length: {lengths}")
                rows = zip(*lists.values(), strict=True)
                return [fields | dict(zip(lists, row, strict=True)) for row in rows]
        return [fields]

    def joined(self, items: Iterable[Any]) -> Iterator[Any]:
        """With one reading for each frame among these, so that a late one is rewound for once."""
        parts: list[Any] = []
        for item in items:
            if parts and isinstance(item, tuple) and _frame_of(item) != _frame_of(parts[0]):
                yield self._whole(parts)
                parts = []
            if isinstance(item, tuple) and _frame_of(item):
                parts.append(item)
            else:
                yield item
        if parts:
            yield self._whole(parts)

    def _whole(self, parts: list[Any]) -> Any:
        run, frame = parts[0]
        z = np.concatenate([reading.z for _, reading in parts])
        if len(z) >= _MANY and not self._warned and np.isnan(z[:, 2]).all():
            self._warned = True
            _log.warning("no feature at time %s has a u_right or a depth", frame.t)
        return run, frame._replace(z=z, ids=np.concatenate([reading.ids for _, reading in parts]))


def _frame_of(item: tuple[Any, Any]) -> Any:
    """What the parts of one frame share; or None for any other message."""
    run, message = item
    if isinstance(message, Reading) and isinstance(message.sensor, Camera):
        return run, message.sensor.name, message.t
    return None

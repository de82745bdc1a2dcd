"""A table's rows as unlabelled detections: points, fixes or boxes, with scores and classes."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.io.cells import typed
from kalmansac.io.kinds import in_order, read_rows
from kalmansac.io.log import Log, within
from kalmansac.io.names import plain
from kalmansac.io.table import Table
from kalmansac.motion.boxes import BOX
from kalmansac.sensors import Box, Position, Sensor

FPS = 30.0
_SIZES = (BOX, tuple(f"bb_{name}" for name in BOX), ("left", "top", "w", "h"))
_CORNERS = ("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), (*BOX[:2], "right", "bottom")
#: A header has one of these.
TELLING = ("x", "latitude", "left", "bb_left", "x1", "xmin")
_SCORES, _CLASSES = ("score", "confidence", "conf"), ("class", "class_id", "category", "label")
_log = logging.getLogger("kalmansac")


def kind_of(table: Table) -> type[Sensor]:
    if any(all(name in table for name in names) for names in _SIZES + _CORNERS):
        return Box
    if "x" in table and any(w in table and h in table for w, h in (BOX[2:], "wh")):
        raise table.error(
            "x and y may be a box's corner or its centre: for a corner pass --column left=x "
            "--column top=y, and for points leave out the sizes"
        )
    return Position


def by_frame(table: Table) -> bool:
    """Whether its times are numbers of frames."""
    return plain(table.name_of("time")) == "frame"


def read_detections(table: Table, fps: float | None) -> Log:
    """Rows that hold nothing are kept, since they mark a scan that found nothing."""
    if fps and not by_frame(table):
        raise table.error("--fps is for a log whose times are in a column 'frame'")
    t = table.written("time") / (fps or FPS) if by_frame(table) else table.timing.seconds
    if kind_of(table) is Box:
        log = in_order(Log(table, np.arange(len(t)), t, _boxes(table)))
    else:
        log = read_rows(table, Position, t)
    arguments: dict[str, Any] = {}
    if name := next((name for name in _SCORES if name in table), None):
        arguments["scores"] = _probabilities(table, name)[log.order]
    if name := next((name for name in _CLASSES if name in table), None):
        labels = typed(table.text(name), exact=True)
        arguments["classes"] = labels.to_numpy(object, na_value=None)[log.order]
    log.z[table.spoiled[log.order]] = np.nan
    log = log.but(arguments=arguments, fps=(fps or FPS) if by_frame(table) else None)
    return within([log], [log.map() if log.geodetic else None])[0]


def _boxes(table: Table) -> Floats:
    names = next(own for own in _SIZES + _CORNERS if all(name in table for name in own))
    z = np.column_stack([table.written(name) for name in names])
    z[:, 2:] -= z[:, :2] * (names in _CORNERS)
    table.refuse(names[2], (z[:, 2:] <= 0).any(axis=1), "is in a box that has no area")
    return z


def _probabilities(table: Table, name: str) -> Floats:
    """MOTChallenge writes -1 for no score, and some detectors give per cent or margins."""
    scores = table.written(name)
    scores[scores == -1] = np.nan
    known = scores[np.isfinite(scores)]
    if np.count_nonzero((known < 0) | (known > 1)) > max(len(known) / 20, 1):
        percent = np.median(known) > 5 and known.min() >= 0 and known.max() <= 100
        _log.info("%s: took the scores as %s", table.path, "per cent" if percent else "log odds")
        return scores / 100 if percent else (1 + np.tanh(scores / 2)) / 2
    table.refuse(name, wild := (scores < 0) | (scores > 1), "is not from 0 to 1")
    return np.where(wild, np.nan, scores)

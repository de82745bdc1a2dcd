"""Heights above the sea and above the ellipsoid differ by up to 100 m, so they are never mixed."""

from __future__ import annotations

import logging

import numpy as np

from kalmansac.io.log import Log

_log = logging.getLogger("kalmansac")


def on_one_datum(logs: list[Log]) -> list[Log]:
    """If any heights are above the ellipsoid, the others become so too, or else are left out."""
    datums = [_datum(log) for log in logs]
    if "ellipsoid" not in datums:
        return logs
    return [
        _lifted(log) if datum == "sea" else log for log, datum in zip(logs, datums, strict=True)
    ]


def _datum(log: Log) -> str:
    if "systems" in log.arguments:
        return "ellipsoid"
    return log.table.cells.attrs.get("datum", "") if log.geodetic and log.z.shape[1] > 2 else ""


def _lifted(log: Log) -> Log:
    geoid, z = log.table.figures("geoid"), log.z.copy()
    z[:, 2] += np.nan if geoid is None else geoid[log.order]
    if lost := int((np.isfinite(log.z[:, 2]) & np.isnan(z[:, 2])).sum()):
        why = "they are above the sea, and another file's are above the ellipsoid"
        _log.warning("%s: left out %d heights, since %s", log.table.path, lost, why)
    return log.but(z=z)

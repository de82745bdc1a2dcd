"""Features that a sensor follows by their ids: each row is paired with its own last one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.sensors import Reading
from kalmansac.sensors.base import with_context

# Flows in pixels: the one that doubles a still feature's variance, and one at which `std` holds.
_STILL, _USUAL = 2.0, 20.0


class KeyFrame(NamedTuple):
    """The rows that go with a sensor's clone of the pose."""

    ids: NDArray[Any]  # in rising order
    z: Floats
    spin: Floats  # the body's rate of turn


def key_frame(readings: Sequence[Reading], spin: Floats) -> KeyFrame:
    """Of one sensor's readings at one time. A row that lacks a component is of no later use."""
    ids = np.concatenate([_ids(reading) for reading in readings])
    z = np.concatenate([reading.z for reading in readings])
    whole = np.flatnonzero(np.isfinite(z.sum(axis=1)))
    order = whole[ids[whole].argsort(kind="stable")]
    return KeyFrame(ids[order], z[order], spin)


def paired(reading: Reading, last: KeyFrame | None, spin: Floats) -> Reading:
    """With the context of each row: its values in the last frame, or NaN if it is new; its present
    ones; and by how much the body's rate of turn has changed.

    A tracker's error is a random walk along a feature's way, so its variance grows with the flow.
    """
    (rows, d), ids = reading.z.shape, _ids(reading)
    context = np.full((rows, 2 * d + 3), np.nan)
    if last is not None and rows and (ids.dtype.kind == "U") == (last.ids.dtype.kind == "U"):
        places = np.minimum(last.ids.searchsorted(ids), len(last.ids) - 1)
        known = last.ids[places] == ids
        context[known, :d] = last.z[places[known]]
        context[:, 2 * d :] = spin - last.spin
    context[:, d : 2 * d] = reading.z
    if reading.std is None and reading.R is None:
        flow = np.hypot(*(reading.z[:, :2] - context[:, :2]).T)
        growth = (_STILL + np.where(flow < np.inf, flow, 0.0)) / (_STILL + _USUAL)
        reading = reading._replace(std=np.multiply(np.sqrt(growth[:, None]), reading.sensor.std))
    return with_context(reading, context)


def last_values(measurement: Measurement) -> Floats:
    """Of each row, in the last frame."""
    assert measurement.context is not None
    return measurement.context[:, : measurement.z.shape[1]].copy()


def is_repeated(measurement: Measurement) -> bool:
    """Whether many paired rows are exactly as they were, as when a frame is stale."""
    changes = np.abs(measurement.z - last_values(measurement)).sum(axis=1)
    return bool(4 * np.count_nonzero(changes == 0.0) > np.count_nonzero(np.isfinite(changes)))


def _ids(reading: Reading) -> NDArray[Any]:
    assert reading.ids is not None
    return reading.ids if reading.ids.dtype.kind in "iuf" else reading.ids.astype(str)

"""Checkpoints of earlier formats, as the header and arrays of the next one.

Records are converted by the order of their fields, so the formats before 4 need not have had
today's names for them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kalmansac.filter.layout.mixture import BELIEF, COMPONENT, TARGET
from kalmansac.filter.layout.posterior import PERSISTENCE, SENSOR, SOURCE, LastingErrors
from kalmansac.filter.model.priors import Priors
from kalmansac.filter.model.process_noise import SCALES, STATED
from kalmansac.filter.state.enrolling import new_sensor
from kalmansac.filter.status import STATUSES, Status
from kalmansac.filter.storage import archive
from kalmansac.motion.preintegration import ATTITUDE, ERRORS

Saved = dict[str, Any]


def migrated(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """In the present format."""
    steps = _from_format_1, _from_format_2, _from_format_3, _from_format_4
    for step in steps[header["format"] - 1 :]:
        header, arrays = step(header, arrays)
    return header, arrays


def _from_format_1(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """Its hypotheses had roles: 0 to 2 were the track, 3 and 5 other places, and 4 known ghosts."""
    marks, old = arrays["marks"], arrays["sensors"]
    count, n = arrays["means"].shape
    ghost, elsewhere = marks["role"] == 4, marks["role"] >= 3
    components = np.zeros(count, COMPONENT)
    total = np.logaddexp.reduce(marks["weight"][~ghost])
    components["log_weight"] = np.where(ghost, np.log(0.99), marks["weight"] - total)
    components["seen_by"] = np.where(ghost, marks["sensor"], TARGET)
    components["object"] = np.arange(count) * elsewhere
    components["twin"] = components["group"] = -1
    modes = np.zeros(arrays["scales"].shape, BELIEF)
    modes["variance"] = modes["recent"] = arrays["scales"]["variance"]
    modes["dof"] = arrays["scales"]["dof"]

    sensors, tally = np.full(len(old), new_sensor(Priors()._asdict()), SENSOR), old["sure"]
    for name in "trusted", "exclusive", "misses":
        sensors[name] = old[name]
    share, first = (tally["inliers"] + 1.8) / (tally["chances"] + 2), Priors().share_count
    modes["chances"] = tally["chances"]
    modes["inliers"] = share * (tally["chances"] + first) - Priors().share * first
    sensors["outliers"] = outliers = tally["above"] + tally["below"]
    sensors["high_less_low"] = tally["above"] - tally["below"]
    # It summed distance^-1/2 over the outliers, whose mean is about width^-1/2.
    nearness = tally["nearness_above"] + tally["nearness_below"] + Priors().width ** -0.5
    sensors["width"] = np.maximum(((outliers + 1) / nearness) ** 2, Priors().least_width)

    arrays = arrays | {f"latest{slot}": np.zeros((1, 0, 0)) for slot in range(len(old))}
    arrays |= {"components": components, "modes": modes, "sensors": sensors, "objects": count}
    arrays |= {"pending": np.zeros((count, n, n)), "levels": np.zeros((count, 0))}
    arrays["roles"] = np.zeros((len(old), n), np.int64)  # each sensor's next reading brings its own
    return header | {"reacquire": not header["without"] & 4}, arrays


def _from_format_2(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """Its outliers had no learned tail: it was always the heaviest. Failures had no values."""
    old = arrays["sensors"]
    sensors, names = (
        np.zeros(len(old), SENSOR),
        {"discord": "disagreements", "lead": "high_less_low"},
    )
    for name in old.dtype.names:
        sensors[names.get(name, name)] = old[name]
    sensors["log_excess"] = old["outliers"]
    return header, arrays | {"sensors": sensors}


def _from_format_3(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """No sensor had brought a variable, and only a filter with an IMU kept its estimate.

    No hypothesis took a channel for blocked. Each learns that again at the channel's next row.
    """
    L = arrays["roots"][0]
    new = {
        "status": STATUSES.index(Status(header["status"])),
        "resets": header["resets"],
        "count": len(arrays["means"]),
        "x": arrays.get("summary_x", arrays["means"][0]),
        "P": arrays.get("summary_P", L @ L.T),
        "last_jump": arrays["shift"],
        "periods": np.array(header["periods"] or np.zeros(len(L)), float),
        "factors": arrays["roots"],
        "deferred": arrays["pending"],
        "sensors": _renamed(arrays["sensors"], SENSOR),
        "components": arrays["components"].astype(COMPONENT),
        "beliefs": arrays["modes"].astype(BELIEF),
        "since": header.get("steered", header["t"] or 0.0),
        "charts": np.zeros((0, 3, 3)),
        "blocked": np.zeros((len(arrays["means"]), 0), bool),
    }
    for slot in range(len(header["sensors"])):
        (new[f"previous{slot}"],) = arrays[f"latest{slot}"]
    if "lasting_sizes" in arrays:
        new["lasting_count"] = arrays["lasting_sizes"][3]
        new["lasting_persistence"] = _widened(arrays["lasting_histories"], PERSISTENCE)
        new["lasting_sources"] = _widened(arrays["lasting_sources"], SOURCE)
    else:
        new |= archive.stored(LastingErrors.blank(), "lasting_")
    if "sums" in arrays:
        new["preintegration"] = {name: arrays["sums"][name] for name in arrays["sums"].dtype.names}
        new["preintegration"]["expires"] = [arrays["summary_expires"]]
        new["preintegration"] |= {"step": [0.0], "vibration": [0.0]}
    return header | {"variables": []}, arrays | new


def _from_format_4(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """An IMU's accelerometer and gyroscope shared a ladder, and a shift had no age.

    The gyroscope's new ladder starts at the stated level, so its noise so far takes the old one.
    """
    header = header | {"shifted": {}, "pinned": [], "frames": []}
    if "preintegration" not in arrays:
        return header, arrays
    old, levels = arrays["preintegration"], arrays["levels"]
    pre = {name: old[name] for name in (old if isinstance(old, dict) else old.dtype.names)}
    scales, table, deferred = SCALES[levels[:, 0]], pre["table"].copy(), arrays["deferred"].copy()
    table[0, ATTITUDE, :ERRORS] *= scales[0]
    table[0, :, ATTITUDE] *= scales[0]
    deferred[:, ATTITUDE] *= scales[:, None, None]
    pre |= {"table": table, "grade": [2 * np.log(scales[0])], "curvature": [0.0]}
    return header, arrays | {
        "preintegration": pre | {"boost": [[pre["boost"][0], 1.0]]},
        "deferred": deferred,
        "levels": np.insert(levels, 1, STATED, axis=1),
        "usage": np.insert(arrays["usage"], 1, 0.0, axis=1),
    }


def _renamed(old: Any, record: np.dtype) -> Any:
    """Records whose first fields are these, in their order, with zeros in the others."""
    new = np.zeros(len(old), record)
    new[list(record.names or ())[: len(old.dtype)]] = old
    return new


def _widened(old: Any, record: np.dtype) -> Any:
    """Records with the fields that they already had, and zeros in the others."""
    new = np.zeros(len(old), record)
    for name in set(old.dtype.names) & set(record.names or ()):
        new[name] = old[name]
    return new

"""Checkpoints of earlier formats, as the header and arrays of the next one."""

from __future__ import annotations

from typing import Any

import numpy as np

from kalmansac.filter.kernel.memory import SENSOR
from kalmansac.filter.kernel.mixture import COMPONENT, MODE, TARGET
from kalmansac.filter.kernel.priors import Priors
from kalmansac.filter.state import newcomer

Saved = dict[str, Any]


def from_format_1(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """Its hypotheses had roles: 0 to 2 were the track, 3 and 5 other places, and 4 known ghosts."""
    marks, old = arrays["marks"], arrays["sensors"]
    count, n = arrays["means"].shape
    ghost, elsewhere = marks["role"] == 4, marks["role"] >= 3
    components = np.zeros(count, COMPONENT)
    total = np.logaddexp.reduce(marks["weight"][~ghost])
    components["weight"] = np.where(ghost, np.log(0.99), marks["weight"] - total)
    components["seen_by"] = np.where(ghost, marks["sensor"], TARGET)
    components["object"] = np.arange(count) * elsewhere
    components["twin"] = components["group"] = -1
    modes = np.zeros(arrays["scales"].shape, MODE)
    modes["variance"] = modes["recent"] = arrays["scales"]["variance"]
    modes["dof"] = arrays["scales"]["dof"]

    sensors, tally = np.full(len(old), newcomer(Priors()._asdict()), SENSOR), old["sure"]
    for name in "trusted", "exclusive", "misses":
        sensors[name] = old[name]
    share, first = (tally["inliers"] + 1.8) / (tally["chances"] + 2), Priors().share_count
    modes["chances"] = tally["chances"]
    modes["inliers"] = share * (tally["chances"] + first) - Priors().share * first
    sensors["outliers"] = outliers = tally["above"] + tally["below"]
    sensors["lead"] = tally["above"] - tally["below"]
    # It summed distance^-1/2 over the outliers, whose mean is about width^-1/2.
    nearness = tally["nearness_above"] + tally["nearness_below"] + Priors().width ** -0.5
    sensors["width"] = np.maximum(((outliers + 1) / nearness) ** 2, Priors().least_width)

    arrays = arrays | {f"latest{slot}": np.zeros((1, 0, 0)) for slot in range(len(old))}
    arrays |= {"components": components, "modes": modes, "sensors": sensors, "objects": count}
    arrays |= {"pending": np.zeros((count, n, n)), "levels": np.zeros((count, 0))}
    arrays["roles"] = np.zeros((len(old), n), np.int64)  # each sensor's next reading brings its own
    return header | {"reacquire": not header["without"] & 4}, arrays


def from_format_2(header: Saved, arrays: Saved) -> tuple[Saved, Saved]:
    """Its outliers had no learned tail: it was always the heaviest. Failures had no values."""
    old = arrays["sensors"]
    sensors = np.zeros(len(old), SENSOR)
    for name in old.dtype.names:
        sensors[name] = old[name]
    sensors["excess"] = old["outliers"]
    return header, arrays | {"sensors": sensors}

"""Rough noise from a log's differences, as a start for the search by likelihood."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.io.log import Log


def guess_std(log: Log, alike: bool) -> Floats:
    """The deviations that explain second differences. If `alike`, only height has its own."""
    rows = pd.DataFrame(np.where(np.abs(log.z) < 1e30, log.z, np.nan))
    if places := [log.arguments[key] for key in ("anchors", "landmarks") if key in log.arguments]:
        keys = list(places[0].T)
        bends = rows.groupby(keys).diff().groupby(keys).diff()
    elif rows.notna().any(axis=1).sum() > 2 * len(log.starts):
        bends = rows.groupby(log.t).diff()
    else:
        bends = rows.dropna(how="all").diff().diff()
    sizes = rows.abs().median().fillna(0.0).to_numpy()
    # Smaller ones are rounding error. The lower quartile, since most may involve an outlier.
    typical = bends.abs().where(bends.abs() > 1e-12 * sizes).quantile(0.25).to_numpy() / 0.78
    typical = np.where(np.isnan(typical), np.fmax.reduce(typical, initial=1e-3), typical)
    if not alike:
        return typical.squeeze()
    level = typical[:2].mean()
    return np.array(
        [level, level, typical[2]] if len(typical) == 3 and typical[2] > 1.5 * level else level
    )


def guess_q(log: Log, std: float, order: int) -> float:
    """Noise in the `order`th derivative that moves the target by less than `std` in a step."""
    gaps = np.diff(log.t[log.starts])
    return float(std**2 / (np.median(gaps) if len(gaps) else 1.0) ** (2 * order - 1) / 10)

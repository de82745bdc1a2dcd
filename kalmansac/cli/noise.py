"""The noise of a log: a rough guess from its differences, refined by likelihood."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.filter.tuning import tune
from kalmansac.io.log import Log
from kalmansac.motion import ConstantVelocity

Values = tuple[float, ...]  # one, or one for each axis


def estimate_noise(
    log: Log, std: Values | None, q: Values | None, progress: Callable[[], None]
) -> tuple[Values, Values]:
    """`std` and `q`, with any that is missing estimated and rounded as it will be printed."""
    first_std = _roughness(log) if std is None else np.array(std)
    gaps = np.diff(log.t[log.starts])
    period = np.median(gaps) if len(gaps) else 1.0
    first_q = first_std[:1] ** 2 / period**3 / 10 if q is None else np.array(q)
    motion = ConstantVelocity(log.dims, first_q.squeeze())
    readings = log.readings(first_std.squeeze())
    tuned = tune(motion, readings, q=q is None, std=std is None, progress=progress)
    (factor,) = tuned.std_factors.values()
    return std or _rounded(first_std * factor), q or _rounded(first_q * tuned.q_factor)


def _rounded(values: Floats) -> Values:
    return tuple(float(f"{value:.3g}") for value in values)


def _roughness(log: Log) -> Floats:
    """The deviation that would explain the readings' second differences. Height has its own."""
    rows = pd.DataFrame(np.where(np.abs(log.z) < 1e100, log.z, np.nan))
    if log.anchors is not None:
        anchors = list(log.anchors.T)
        bends = rows.groupby(anchors).diff().groupby(anchors).diff()
    elif len(log.t) > 2 * len(log.starts):
        bends = rows.groupby(log.t).diff()
    else:
        bends = rows.diff().diff()
    # The lower quartile, since most differences may involve an outlier.
    typical = bends.abs().replace(0.0, np.nan).quantile(0.25).to_numpy() / 0.78
    level = float(pd.Series(typical[:2]).mean())
    floor = 1e-9 * float(rows.abs().median().max())  # smaller differences are rounding error
    level = max(level, floor) if level > 0 else max(1e3 * floor, 1e-6)
    if len(typical) == 3 and typical[2] > 1.5 * level:
        return np.array([level, level, typical[2]])
    return np.array([level])

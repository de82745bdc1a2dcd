"""First guesses of noise: from a log's differences, and from what kind of log it is."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.io.log import Log
from kalmansac.sensors import Position, Pseudorange, Range, Sensor

FEW = 5  # rows, below which a log shows nothing of its noise
SHORT = 30  # and below which objects share one estimate of it
_SAMPLE = 60_000  # rows that are enough for a guess
# Lasting errors, in metres and seconds: of a satellite fix on each level axis, and of a range.
_FIX, _FIX_LASTS = 1.5, 100.0
_RANGE, _RANGE_LASTS = 0.075, 30.0
_REFLECTIONS, _REFLECTIONS_LAST = 1.0, 60.0  # of a pseudorange, as a multiple of its jitter


def guess_std(log: Log, alike: bool) -> Floats:
    """The deviations that explain second differences. If `alike`, only height has its own."""
    grid, thirds = log.grid, np.arange(len(log.t)) % max(len(log.t) // 3, 1)
    log = log.take(np.flatnonzero(thirds < _SAMPLE / 3))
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
    typical = np.maximum(typical, grid / 12**0.5)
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


def usual_lasting(sensor: Sensor, log: Log, jitter: Any) -> tuple[Any, float] | None:
    """The lasting error of this kind of log, which no log can show: deviations, and seconds."""
    if isinstance(sensor, Position) and log.frame is not None:
        return (_FIX * np.array([1, 1, 2])[: len(jitter)] if np.ndim(jitter) else _FIX), _FIX_LASTS
    if isinstance(sensor, Pseudorange):
        return _REFLECTIONS * jitter, _REFLECTIONS_LAST
    return (_RANGE, _RANGE_LASTS) if isinstance(sensor, Range) else None


def with_lasting(sensor: Sensor, jitter: Any, lasting: tuple[Any, float] | None) -> Sensor:
    """The sensor with both errors, whose sum has the digits to tell them apart when printed."""
    whole = np.hypot(jitter, lasting[0] if lasting else 0.0)
    digits = 3 + int(min(2 * np.log10(np.max(whole / jitter)), 12))
    return replace(sensor, std=rounded(whole, digits), lasting=lasting)  # type: ignore[call-arg]


def rounded(values: Any, digits: int = 3) -> Floats:
    """To significant digits, so that the values that are printed are those that are used."""
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)

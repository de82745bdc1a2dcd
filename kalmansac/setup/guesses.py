"""First guesses of noise: from a log's differences, or else the usual ones for its kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kalmansac import motion, sensors
from kalmansac._arrays import Floats
from kalmansac.io.log import Log
from kalmansac.sensors import Position, Pseudorange, Range, RangeRate, Sensor
from kalmansac.setup.models import Model

# In metres, seconds and radians. The filter learns what differs.
_Q, _WHEELED_Q, _Q_TURN = 1.0, 1e-2, 1e-4
GNSS_Q = (1.0, 1.0, 0.01)  # what moves on the ground changes its height slowly
GNSS_STD: dict[type, float] = {Pseudorange: 2.0, RangeRate: 0.1}  # much the same everywhere
#: These are never estimated. Wheels slip by far more than they jitter, and one frame has
#: enough features for the filter to learn their noise.
USUAL_STD: dict[type, Any] = GNSS_STD | {sensors.Speed: 0.1, sensors.Camera: sensors.Camera.std}
#: For a run with no log.
DEFAULT_STD: dict[type, Any] = {Position: 1.0, Range: 1.0, sensors.Velocity: 0.3, **USUAL_STD}
DEFAULT_STD |= {sensors.Heading: 0.1, sensors.Attitude: 0.1, sensors.Pose: [1.0] * 3 + [0.1] * 3}
FIX_STD = 3.0
#: The derivative of the position that each motion's `q` drives.
DERIVATIVE = {motion.RandomWalk: 1, motion.ConstantVelocity: 2, motion.CoordinatedTurn: 2}
DERIVATIVE |= {motion.ConstantAcceleration: 3}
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


def typical_std(kind: type[Sensor], log: Log) -> Floats | float:
    """For the rows that state none: what they show, if there are enough; else the others'."""
    assert log.std is not None
    stated = np.where(np.isfinite(log.std), log.std, np.nan)
    if kind in (sensors.Pose, sensors.RangeBearing):  # whose components have units of their own
        usual = pd.DataFrame(stated).median()
        return np.where(usual.isna(), guess_std(log, alike=False), usual)
    silent = np.flatnonzero(np.isnan(log.std).all(axis=1) & np.isfinite(log.z).any(axis=1))
    if len(silent) < FEW or kind in GNSS_STD:
        return float(np.nanmedian(stated))
    jitter = float(np.max(guess_std(log.take(silent), alike=kind is Position)))
    lasting = usual_lasting(kind, log, jitter)
    return float(np.hypot(jitter, lasting[0] if lasting else 0.0))


def process_noise(model: Model, seen: tuple[Sensor, Log] | None = None) -> dict[str, Any]:
    """The noises that a motion's table leaves out.

    If a sensor has `seen` the target, `q` is such as moves it by less than that sensor's deviation
    in a step: std² / (10 dt^(2n - 1)), for white noise in the nth derivative.
    """
    q: Any = _WHEELED_Q if model.kind is motion.Wheeled else _Q
    if seen and model.kind in DERIVATIVE:
        sensor, log = seen
        if isinstance(sensor, Pseudorange):
            q = np.array(GNSS_Q) if model.settings.get("dims") == 3 else GNSS_Q[0]
        else:
            gaps = np.diff(log.t[log.starts])
            dt = np.median(gaps) if len(gaps) else 1.0
            q = float(np.ravel(sensor.std)[0] ** 2 / dt ** (2 * DERIVATIVE[model.kind] - 1) / 10)
    usual = {"q": q, "q_turn": _Q_TURN}
    return {key: usual[key] for key in model.missing if key in usual}


def usual_lasting(kind: type[Sensor], log: Log, jitter: Any) -> tuple[Any, float] | None:
    """The lasting error of this kind of log, which no log can show: deviations, and seconds."""
    if kind is Position and log.frame is not None:
        return (_FIX * np.array([1, 1, 2])[: len(jitter)] if np.ndim(jitter) else _FIX), _FIX_LASTS
    if kind is Pseudorange:
        return _REFLECTIONS * jitter, _REFLECTIONS_LAST
    return (_RANGE, _RANGE_LASTS) if kind is Range else None


def with_lasting(sensor: Sensor, jitter: Any, lasting: tuple[Any, float] | None) -> Sensor:
    """The sensor with both errors, whose sum has the digits to tell them apart when printed."""
    whole = np.hypot(jitter, lasting[0] if lasting else 0.0)
    digits = 3 + int(min(2 * np.log10(np.max(whole / jitter)), 12))
    return replace(sensor, std=rounded(whole, digits), lasting=lasting)  # type: ignore[call-arg]


def rounded(values: Any, digits: int = 3) -> Floats:
    """To significant digits, so that the values that are printed are those that are used."""
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)

"""The delay and the lever arm of fixes beside an IMU, and the way it faces, without a filter.

A filter's likelihood is a poor guide to a delay, since the filter adapts to the wrong one. Here the
IMU's own path is laid over the fixes in each of many short windows, which share the unknowns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.tuning.windows import (
    MARGIN,
    Fixes,
    Points,
    Windows,
    at,
    cut,
    fixes_in,
    misfit,
    reckon,
    robust_fit,
)
from kalmansac.motion import Inertial
from kalmansac.motion.preintegration import fields

SURE = 4.0  # deviations by which a value must differ from zero
_CLEAR = 2.5  # and by which the windows must favour one rough delay over another
NEAR, _FAR, _GRID = 3.0, 40.0, 0.25  # seconds: a latency; an offset of clocks; the search's step
_PEAK = 1.5  # seconds: within this, zero lies on the same peak, and the fine fit judges it
_LEAST_DELAY, _LEAST_ARM = 0.03, 0.1  # seconds and metres; smaller ones do not matter
_LEAST_WINDOWS = 4  # distinct ones
_CHANCE = 0.35  # the least deviation that is assumed of a window's gain at a wrong delay
_AGREED = 0.8  # the mean cosine from which the windows agree on the way that a vehicle goes
_ITERATIONS, _NUDGE = 5, 1e-4
_ARM = 1.0  # metres: the deviation of an arm before any fix
_DELAY, _OFFSET, _BIASES = 0, slice(1, 4), slice(4, 10)  # among the unknowns

Found = tuple[float, float]  # a value and its deviation


class Alignment(NamedTuple):
    """What is surely not zero."""

    delay: Found | None = None  # of the fixes after the samples
    arm: tuple[Found | None, ...] = (None, None)  # forward and left of the IMU
    quarters: int = 0  # of a turn to the left, from the IMU's forward to the way its vehicle goes


class _Unknown(NamedTuple):
    value: float
    deviation: float
    doubt: float  # the size up to which the value may be chance


def align(
    imu: Inertial, times: Floats, samples: Floats, fixes: Floats, offset: Sequence[float] | None
) -> Alignment:
    """From raw samples, and `fixes` with rows of time, x and y; both in order of time.

    The arm is estimated unless it is given as `offset`. Its height is left out of the result,
    since horizontal fixes show that only through tilts, and confuse it with other errors.
    """
    fixes = fixes[(np.abs(fixes) < 1e15).all(axis=1)]
    sound = np.isfinite(samples).all(axis=1) & ~imu.is_wild(samples)
    if not (len(fixes) and sound.any()):
        return Alignment()
    settings = fields(imu.blank(0.0))
    samples = samples[sound][:, settings.order.astype(int)] * settings.gains
    stamps, places = fixes[:, 0].copy(), fixes[:, 1] + 1j * fixes[:, 2]
    windows = cut(times[sound], samples, (stamps[0], stamps[-1]))
    if len(windows.starts) < 2:
        return Alignment()
    start = np.zeros(10)
    start[_OFFSET][: len(offset or ())] = offset or ()
    start[_BIASES] = _first_biases(windows, imu)
    path = reckon(windows, start[_BIASES], start[_OFFSET])
    delay, is_clear = _rough_delay(windows, stamps, places, path)
    seen = fixes_in(windows, stamps, places, delay)
    quarters = _quarters(windows, seen, path, start) if imu.vehicle else 0
    if not is_clear:
        return Alignment(quarters=quarters)
    widths = [MARGIN, _ARM if offset is None else 0.0, imu.accel_bias, imu.gyro_bias]
    prior = np.repeat(widths, [1, 3, 3, 3]).clip(min=_NUDGE)
    shift, forward, left = _refined(windows, seen, start, prior)
    arm = (_if_sure(own, _LEAST_ARM) if offset is None else None for own in (forward, left))
    found = _if_sure(shift._replace(value=delay + shift.value), _LEAST_DELAY)
    return Alignment(found, tuple(arm), quarters)


def _if_sure(own: _Unknown, least: float) -> Found | None:
    return (
        (float(own.value), float(own.deviation)) if abs(own.value) > max(own.doubt, least) else None
    )


def _first_biases(windows: Windows, imu: Inertial) -> Floats:
    """Most bodies mostly do not turn, so the median rate is a bias if it is small enough."""
    rates = np.median(windows.samples[..., 3:], axis=(0, 1))
    return np.append(np.zeros(3), np.where(np.abs(rates) < 2 * imu.gyro_bias, rates, 0.0))


def _rough_delay(
    windows: Windows, stamps: Floats, places: Points, path: Points
) -> tuple[float, bool]:
    """The one on a grid at which the path explains most of the fixes; and if it is beyond chance.

    A window's gain is its log likelihood ratio for each degree of freedom. Errors that last leave
    the number of those unknown, so the gains are judged by their scatter among the windows.
    A route that repeats also fits a lap later, so a far one must be clearly better than the near.
    """

    def gains_at(delay: float) -> Floats:
        """The gyroscope's bias is only guessed so far, so a window may need the cubic."""
        fixes = fixes_in(windows, stamps, places, delay)
        return np.maximum(*(robust_fit(fixes, at(path, fixes.t), n).gains for n in (2, 3)))

    delays = np.arange(-_FAR, _FAR + _GRID, _GRID)
    gains = np.array([gains_at(delay) for delay in delays])
    gains -= np.median(gains, axis=0)  # what a wrong delay explains
    totals = gains.sum(axis=1)

    def beats(one: np.intp, other: np.intp) -> bool:
        return totals[one] > 2 * totals[other] or _is_positive(gains[one] - gains[other], windows)

    near, far = np.where(np.abs(delays) <= NEAR, totals, -np.inf).argmax(), totals.argmax()
    best = far if beats(far, near) else near
    shows = windows.distinct >= _LEAST_WINDOWS and _is_positive(gains[best], windows, _CHANCE)
    is_clear = shows and (abs(delays[best]) <= _PEAK or beats(best, np.abs(delays).argmin()))
    return float(delays[best]), is_clear


def _is_positive(values: Floats, windows: Windows, least_std: float = 0.0) -> bool:
    """Whether the mean of a value for each window clearly is, by Student's t."""
    std = max(values.std(ddof=1), least_std)
    return bool(values.mean() > _CLEAR * std / np.sqrt(windows.distinct))


def _quarters(windows: Windows, fixes: Fixes, path: Points, x: Floats) -> int:
    """The way that the fixes go in the body's axes, if the windows agree on one of the four.

    A window counts by how far it goes, and by its gain, without which its heading is chance.
    """
    errors, _, gains, turns = robust_fit(fixes, at(path, fixes.t))
    nose = reckon(windows, x[_BIASES], x[_OFFSET] + [1, 0, 0]) - path
    steps = np.diff(fixes.z - errors) * fixes.present[:, 1:]
    ways = np.sum(steps * (turns * at(nose, fixes.t[:, 1:])).conj(), axis=1)
    ways *= (gains - _CHANCE).clip(min=0)
    quarters = round(np.angle(ways.sum()) / (np.pi / 2)) % 4
    return quarters if (ways.sum() / 1j**quarters).real > _AGREED * np.abs(ways).sum() else 0


def _refined(windows: Windows, fixes: Fixes, start: Floats, prior: Floats) -> list[_Unknown]:
    """The rest of the delay, and the arm forward and left, by Gauss-Newton with the biases.

    On a bend at a steady speed a delay looks like an arm, so they are found together. Errors that
    last make the normal equations too sure. So the variance is at least the jackknife's,
    (n - 1) / n ∑ (xᵢ - mean)², where xᵢ is the solution without window i (Efron and Stein, 1981).
    From few windows that is itself unsure, which Student's t allows for. Windows that overlap count
    each fix several times, and both variances are multiplied by that number. They give the
    jackknife half as many degrees of freedom again as the distinct windows would.
    """
    from scipy.special import ndtr, stdtrit  # slow to import

    def path(x: Floats) -> Points:
        return at(reckon(windows, x[_BIASES], x[_OFFSET]), fixes.t - x[_DELAY])

    x = start.copy()
    for _ in range(_ITERATIONS):
        errors, weights, gains, _ = robust_fit(fixes, path(x))
        nudged = [misfit(fixes, path(x + step), weights)[0] for step in _NUDGE * np.eye(len(x))]
        slopes = (errors[..., None] - np.dstack(nudged)) / _NUDGE
        weighted = (slopes.conj() * weights[..., None]).swapaxes(1, 2)
        normals, pulls = (weighted @ slopes).real, (weighted @ errors[..., None]).real
        normal = normals.sum(axis=0) + np.diag(prior**-2.0)
        pull = pulls.sum(axis=0) + ((start - x) / prior**2)[:, None]
        x = x + np.linalg.solve(normal, pull)[:, 0]
    n, without = len(normals), np.linalg.solve(normal - normals, pull - pulls)[..., 0]
    overlap, freedom = n / windows.distinct, min(n - 1, 1.5 * (windows.distinct - 1))
    variances = np.maximum(np.linalg.inv(normal).diagonal(), (n - 1) * without.var(axis=0))
    deviations = np.sqrt(overlap * variances)
    doubts = stdtrit(freedom, ndtr(SURE)) * deviations
    if not _is_positive(gains, windows, _CHANCE) or abs(x[_DELAY]) > 2 * MARGIN:
        doubts[:] = np.inf
    return list(map(_Unknown, x, deviations, doubts))[:3]

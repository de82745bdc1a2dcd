"""Short windows of an IMU's log: the path that its samples alone give, laid over the fixes.

Points of the horizontal plane are complex numbers, so that a change of heading is a product.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Mask

Points = NDArray[np.complex128]

LENGTH, MARGIN = 15.0, 0.5  # seconds: a window, and each end of it that is left without fixes
_LEAST_HOP = 3.0  # seconds between the starts of windows, which overlap in a short log
_STEP = 0.05  # seconds over which samples are averaged
_GAP = 0.3  # seconds without a sample, which no window spans
_MOST_WINDOWS, _MOST_FIXES, _LEAST_FIXES = 40, 48, 8  # the last two in each window
_REWEIGHTINGS, _WILD = 4, 2.5  # a fix this many median errors away has half the weight
_FINEST = 0.01  # metres: no fit counts as better than this


class Windows(NamedTuple):
    starts: Floats
    samples: Floats  # (windows, steps, 6), each the mean over its step

    @property
    def distinct(self) -> float:
        """The time that they cover, in windows: what they are worth if they overlap."""
        hops = np.diff(np.sort(self.starts), append=np.inf)
        return float(hops.clip(max=LENGTH).sum() / LENGTH)


class Fixes(NamedTuple):
    """Each array is (windows, fixes). Places that are not `present` only fill up the rows."""

    t: Floats  # since the window's start
    z: Points
    present: Mask


class Fit(NamedTuple):
    errors: Points  # (windows, fixes)
    weights: Floats  # of each error: its inverse variance, which is small for a wild fix
    gains: Floats  # for each window, the log of the factor by which the path shrinks the errors
    turns: Points  # for each window, as a column: exp(i heading), which lays the path on the fixes


def cut(times: Floats, samples: Floats, span: tuple[float, float]) -> Windows:
    """The windows in this span that have no gap. Of a long log, those that turn most unevenly."""
    gaps = np.flatnonzero(np.diff(times) > _GAP)
    firsts, lasts = times[np.append(0, gaps + 1)], times[np.append(gaps, -1)]
    runs = np.clip(np.column_stack([firsts, lasts]), *span)
    hop = np.clip(np.diff(runs).sum() / _MOST_WINDOWS, _LEAST_HOP, LENGTH)
    starts = np.concatenate([np.arange(a, b - LENGTH, hop) for a, b in runs])
    areas = np.diff(times)[:, None] * (samples[1:] + samples[:-1]) / 2
    sums = np.vstack([np.zeros(6), areas.cumsum(axis=0)])

    def means(starts: Floats, step: float) -> Floats:
        edges = starts[:, None] + np.linspace(0, LENGTH, round(LENGTH / step) + 1)
        return np.diff(np.dstack([np.interp(edges, times, own) for own in sums.T]), axis=1) / step

    unevenness = means(starts, 1.0)[..., 3:].var(axis=1).sum(axis=1)
    starts = starts[np.argsort(-unevenness)[:_MOST_WINDOWS]]
    return Windows(starts, means(starts, _STEP))


def fixes_in(windows: Windows, times: Floats, places: Points, delay: float) -> Fixes:
    """Those that were taken in each window if they have this delay, thinned evenly."""
    starts = windows.starts[:, None] + delay
    first, end = times.searchsorted(starts + MARGIN), times.searchsorted(starts + LENGTH - MARGIN)
    count = end - first
    slots = np.arange(np.clip(count.max(), 1, _MOST_FIXES))
    rows = first + (slots * np.maximum(count / len(slots), 1)).astype(int)
    present = (rows < end) & (count >= _LEAST_FIXES)
    rows = np.where(present, rows, first.clip(max=len(times) - 1))
    return Fixes(np.where(present, times[rows] - starts, 0.0), places[rows], present)


def reckon(windows: Windows, biases: Floats, arm: Floats) -> Points:
    """The horizontal path of a point at this `arm` from the IMU, at the ends of the steps.

    With the rate w and the specific force f, less their biases, in the window's first frame:

        dR(t) = ∏ exp(w dt),    path(t) = ∬ dR f dt² + dR(t) arm

    These are the preintegrated terms of Lupton and Sukkarieh (2012). Gravity is most of the mean
    force, so the horizontal plane is taken to be the one at right angles to that.
    """
    from scipy.spatial.transform import Rotation  # slow to import

    force, rate = np.split(windows.samples - biases, 2, axis=2)
    turns = Rotation.from_rotvec(rate.reshape(-1, 3) * _STEP).as_matrix().reshape(*rate.shape, 3)
    attitudes = np.tile(np.eye(3), (len(rate), rate.shape[1] + 1, 1, 1))
    for k in range(rate.shape[1]):
        attitudes[:, k + 1] = attitudes[:, k] @ turns[:, k]
    force = np.einsum("wkij,wkj->wki", attitudes[:, 1:] + attitudes[:, :-1], force) / 2
    velocity = force.cumsum(axis=1) * _STEP
    path = attitudes @ arm
    path[:, 1:] += (velocity - force * _STEP / 2).cumsum(axis=1) * _STEP
    _, first, second = np.linalg.svd(force.mean(axis=1, keepdims=True))[2].swapaxes(0, 1)
    handedness = np.sign(np.sum(np.cross(first, second) * force.mean(axis=1), axis=1))
    return np.einsum("wki,wi->wk", path, first + 1j * handedness[:, None] * second)


def at(path: Points, t: Floats) -> Points:
    """Each window's path at its own times, between the steps."""
    before = np.clip(t // _STEP, 0, path.shape[1] - 2).astype(int)
    a, b = (np.take_along_axis(path, before + k, axis=1) for k in (0, 1))
    return a + (b - a) * (t / _STEP - before)


def misfit(
    fixes: Fixes, path: Points, weights: Floats, degree: int = 2
) -> tuple[Points, Points, Points]:
    """The errors of each window's best fit of a path; those without the path; and exp(i heading).

        z(t) = a polynomial in t + exp(i heading) path(t)

    A parabola holds the start, the velocity, and what is left of gravity. A cubic also holds a
    steady drift of the tilt. With it projected out of both sides, exp(i heading) is the direction
    of ∑ w z conj(path), as in the orthogonal Procrustes problem.
    """
    powers = np.polynomial.legendre.legvander(2 * fixes.t / LENGTH - 1, degree)
    weighted = (powers * weights[..., None]).swapaxes(1, 2)
    both = np.dstack([fixes.z - fixes.z[:, :1], path])
    normal = weighted @ powers + 1e-12 * np.eye(degree + 1)  # a window may have no fixes
    z, path = np.moveaxis(both - powers @ np.linalg.solve(normal, weighted @ both), 2, 0)
    turns = np.exp(1j * np.angle(np.sum(weights * z * path.conj(), axis=1, keepdims=True)))
    return z - turns * path, z, turns


def robust_fit(fixes: Fixes, path: Points, degree: int = 2) -> Fit:
    """`misfit` with Cauchy's weights, by iteratively reweighted least squares."""
    errors = fixes.z - (_median(fixes.z.real, fixes) + 1j * _median(fixes.z.imag, fixes))
    for _ in range(_REWEIGHTINGS):
        scale = _median(np.abs(errors), fixes) + _FINEST
        weights = fixes.present / (1 + np.abs(errors / (_WILD * scale)) ** 2) ** 2
        errors, without, turns = misfit(fixes, path, weights, degree)
    total = weights.sum(axis=1).clip(min=1.0)
    left, whole = (
        np.sum(weights * np.abs(own) ** 2, axis=1) / total + _FINEST**2 for own in (errors, without)
    )
    # Each fix has two components, and each window's fit has used up some of them.
    variance = left * total / (2 * total - 2 * degree - 3).clip(min=1.0)
    return Fit(errors, weights / variance[:, None], np.log(whole / left) / 2, turns)


def _median(values: Floats, fixes: Fixes) -> Floats:
    """Of those that are present in each window, as a column. `np.nanmedian` is far slower."""
    ordered = np.sort(np.where(fixes.present, values, values.max()), axis=1)
    return np.take_along_axis(ordered, fixes.present.sum(axis=1, keepdims=True) // 2, axis=1)

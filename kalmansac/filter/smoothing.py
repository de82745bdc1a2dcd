"""The Rauch-Tung-Striebel smoother, along the ancestors of the hypothesis that won in the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._calculus import wrap
from kalmansac.filter.estimate import Estimate
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.stacking import stack
from kalmansac.filter.status import Status


class Smoothed(NamedTuple):
    x: Floats
    P: Floats
    status: NDArray[Any]
    resets: Ints
    inliers: Mask
    distances: Floats


class _Lineage(NamedTuple):
    """For each step, the winner's ancestor, and the move from the step before."""

    means: Floats
    roots: Floats
    inliers: list[Mask]
    linked: Mask  # whether it continues the step before
    F: Floats
    drift: Floats
    noise: Floats


def smooth(estimates: Sequence[Estimate]) -> Smoothed:
    line, periods = _trace(estimates), estimates[-1]._state.periods
    periods = np.zeros(line.means.shape[1]) if periods is None else periods
    gains, leftover = _gains(line)
    predicted = (line.F[1:] @ line.means[:-1, :, None])[:, :, 0] + line.drift[1:]
    x, P = line.means.copy(), line.roots @ line.roots.mT
    for k in np.flatnonzero(line.linked[1:])[::-1]:
        x[k] += gains[k] @ wrap(x[k + 1] - predicted[k], periods)
        P[k] = leftover[k] + gains[k] @ P[k + 1] @ gains[k].T
    x, P = wrap(x, periods), (P + P.mT) / 2
    distances = [_distances(estimate, state) for estimate, state in zip(estimates, x, strict=True)]
    moved = np.array([estimate._move is not None for estimate in estimates])
    jumps = moved[1:] & ~line.linked[1:] & _apart(line, predicted, x, P, periods)
    status = list(map(_status, estimates, line.inliers, distances))
    return Smoothed(
        x,
        P,
        np.array(status, dtype=object),
        estimates[0].resets + np.cumsum([0, *jumps], dtype=np.int64),
        np.concatenate(line.inliers),
        np.concatenate(distances),
    )


def _trace(estimates: Sequence[Estimate]) -> _Lineage:
    steps, n = len(estimates), len(estimates[0].x)
    width = max((e._move.noise.shape[2] for e in estimates if e._move), default=0)
    means, drift, linked = np.empty((steps, n)), np.zeros((steps, n)), np.zeros(steps, bool)
    roots, F, noise = np.empty((steps, n, n)), np.zeros((steps, n, n)), np.zeros((steps, n, width))
    inliers, ancestor = [], 0
    for k in reversed(range(steps)):
        memory, move = unpack(estimates[k]._state.memory), estimates[k]._move
        means[k], roots[k] = memory["means"][ancestor], memory["roots"][ancestor]
        inliers.append(memory["shares"][ancestor] > 0.5)
        origin = memory["marks"]["origin"][ancestor]
        linked[k] = origin >= 0 and move is not None
        # Before a jump, the leader of that time is the best account.
        ancestor = origin if linked[k] else 0
        if move is None:  # there was no prior before
            continue
        view = min(ancestor, len(move.F) - 1)
        F[k], drift[k] = move.F[view], move.drift[view]
        noise[k, :, : move.noise.shape[2]] = move.noise[view]
    return _Lineage(means, roots, inliers[::-1], linked, F, drift, noise)


def _gains(line: _Lineage) -> tuple[Floats, Floats]:
    """For each step but the last, the gain on the next state, and the covariance given that state.

    They come from the root of the two states' joint covariance, so a vast prior costs no precision.
    """
    roots, noise, n = line.roots[:-1], line.noise[1:], line.means.shape[1]
    spare = np.zeros((len(roots), n, n))
    joint = np.block([[line.F[1:] @ roots, noise, spare], [roots, 0 * noise, spare]])
    root = np.linalg.qr(joint.mT, mode="r").mT  # type: ignore[attr-defined]
    ahead, cross, rest = root[:, :n, :n], root[:, n:, :n], root[:, n:, n:]
    widths = np.linalg.norm(ahead, axis=2, keepdims=True)
    widths[widths == 0] = 1.0
    gains = cross @ np.linalg.pinv(ahead / widths, rcond=1e-14) / widths.mT
    # A state that is known exactly tells nothing, and leaves its share of the doubt.
    unexplained = cross - gains @ ahead
    unexplained[np.abs(unexplained) < 1e-6 * np.abs(cross).max(axis=2, keepdims=True)] = 0.0
    return gains, rest @ rest.mT + unexplained @ unexplained.mT


def _apart(line: _Lineage, predicted: Floats, x: Floats, P: Floats, periods: Floats) -> Mask:
    """Whether each state is too far from the last one's prediction to be a mere correction."""
    spread = (line.F[1:] @ line.roots[:-1]) ** 2
    variance = spread.sum(axis=2) + (line.noise[1:] ** 2).sum(axis=2) + P[1:].diagonal(0, 1, 2)
    return (wrap(x[1:] - predicted, periods) ** 2 > 16 * variance).any(axis=1)


def _distances(estimate: Estimate, x: Floats) -> Floats:
    skipped = np.isnan(estimate.distances)
    if skipped.all():
        return estimate.distances
    channels = estimate._state.channels
    parts = [channels[reading.sensor.name].check(reading) for reading in estimate.readings]
    z, H, std, *_ = stack(parts, x[None])
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(np.isfinite(z[0]), (z[0] - H[0] @ x) / std, 0.0).clip(-1e100, 1e100)
    return np.where(skipped, np.nan, np.linalg.norm(np.nan_to_num(errors), axis=1))


def _status(estimate: Estimate, inliers: Mask, distances: Floats) -> Status:
    if inliers.any():
        return Status.TRACKING
    rejected = estimate.status is Status.TRACKING and not np.isnan(distances).all()
    return Status.REJECTING if rejected else estimate.status

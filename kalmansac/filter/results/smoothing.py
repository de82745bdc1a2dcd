"""The Rauch-Tung-Striebel smoother, along the ancestors of the hypothesis that won in the end."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._calculus import wrap
from kalmansac.filter.inertial.branching import SHIFT
from kalmansac.filter.inertial.navigating import turned_covariance
from kalmansac.filter.kernel.ladder import SCALES
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.kernel.mixture import SHIFTED
from kalmansac.filter.results.bridging import Span, bridge
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.reckoning import Reckoning
from kalmansac.filter.state import chart_of
from kalmansac.filter.status import Status
from kalmansac.motion.strapdown import TURNS, fields, retract

_ANY_SHIFT = 1e4  # metres


class Smoothed(NamedTuple):
    x: Floats
    P: Floats
    status: NDArray[Any]
    resets: Ints
    inliers: list[Mask]  # for each step
    distances: list[Floats]


class _Lineage(NamedTuple):
    """For each step, the winner's ancestor, and the move from the step before."""

    means: Floats
    roots: Floats
    inliers: list[Mask]
    linked: Mask  # whether it continues the step before
    F: Floats
    drift: Floats
    noise: Floats
    scales: Floats  # that its rows have been given


def smooth(estimates: Sequence[Estimate]) -> Smoothed:
    # An IMU's samples are no steps of the kernel, and a car's own rows are more of them.
    nodes = [own for e in estimates for own in (*e._earlier, e) if not isinstance(own, Reckoning)]
    smoothed, spans = _smooth(nodes) if nodes else (None, [])
    if smoothed and estimates[0]._state.sums is None:
        return smoothed
    return _with_samples(estimates, smoothed, spans)


def _smooth(estimates: Sequence[Estimate]) -> tuple[Smoothed, Sequence[Span]]:
    line, periods = _trace(estimates), estimates[-1]._state.periods
    periods = np.zeros(line.means.shape[1]) if periods is None else periods
    gains, leftover = _gains(line)
    predicted = (line.F[1:] @ line.means[:-1, :, None])[:, :, 0] + line.drift[1:]
    x, P = line.means.copy(), line.roots @ line.roots.mT
    for k in np.flatnonzero(line.linked[1:])[::-1]:
        x[k] += gains[k] @ wrap(x[k + 1] - predicted[k], periods)
        P[k] = leftover[k] + gains[k] @ P[k + 1] @ gains[k].T
    P, lasting = (P + P.mT) / 2, np.array([estimate._lasting() for estimate in estimates])
    moved = np.array([estimate._move is not None for estimate in estimates])
    jumps = moved[1:] & ~line.linked[1:] & _apart(line, predicted, x, P, periods)
    spans, charted = [], estimates[-1]._state.sums is not None
    for k in range(len(x) if charted else 0):
        none = 0 * P[k]
        link = none, P[k], none, lasting[k], none, none, 0 * x[k], line.scales[k]
        if k + 1 < len(x) and line.linked[k + 1]:
            shock = wrap(x[k + 1] - line.F[k + 1] @ x[k] - line.drift[k + 1], periods)
            move = line.F[k + 1], line.noise[k + 1], shock, line.scales[k + 1]
            link = gains[k], leftover[k], P[k + 1], lasting[k], *move
        spans.append(Span(line.means[k], x[k], *link))
    # An error that outlasts the smoothing does to it what it does to the filter.
    x, P = wrap(x, periods), P + lasting
    for k, estimate in enumerate(estimates if charted else ()):
        (x[k],), (slopes,) = retract(chart_of(estimate._state), x[k][None])  # type: ignore[arg-type]
        P[k] = turned_covariance(P[k], slopes)
    distances = list(map(Estimate._distances_from, estimates, x))
    status = np.array(list(map(_status, estimates, line.inliers, distances)), object)
    resets = estimates[0].resets + np.cumsum([0, *jumps], dtype=np.int64)
    return Smoothed(x, P, status, resets, line.inliers, distances), spans


def _with_samples(
    estimates: Sequence[Estimate], nodes: Smoothed | None, spans: Sequence[Span]
) -> Smoothed:
    """From the kernel's steps, every one that was asked for. Those before the first stay."""
    sampled = np.array([isinstance(estimate, Reckoning) for estimate in estimates])
    last = np.cumsum(~sampled + np.array([len(estimate._earlier) for estimate in estimates])) - 1
    n, own = len(estimates[0].x), last[~sampled].tolist()
    x, P = np.empty((len(last), n)), np.empty((len(last), n, n))
    status, resets = np.array([e.status for e in estimates], object), 0 * last + estimates[0].resets
    for node, group in itertools.groupby(np.flatnonzero(sampled).tolist(), last.__getitem__):
        steps = list(group)
        samples = [estimates[k] for k in steps]
        found = bridge(samples, spans[node]) if node >= 0 else None
        x[steps], P[steps] = found or ([s.x for s in samples], [s.P for s in samples])
    if nodes is None:
        return Smoothed(x, P, status, resets, [], [])
    x[~sampled], P[~sampled], status[~sampled] = nodes.x[own], nodes.P[own], nodes.status[own]
    for k, estimate in enumerate(estimates):
        if estimate._state.sums is None or fields(estimate._state.sums).sampled > -np.inf:
            break
        # Nothing tells how it turned before the first sample.
        P[k, TURNS] = P[k, :, TURNS] = 0.0
        x[k, TURNS], P[k, TURNS, TURNS] = estimate.x[TURNS], estimate.P[TURNS, TURNS]
    rows = [nodes.inliers[k] for k in own], [nodes.distances[k] for k in own]
    return Smoothed(x, P, status, nodes.resets[last.clip(0)], *rows)


def _trace(estimates: Sequence[Estimate]) -> _Lineage:
    steps, n = len(estimates), len(estimates[0].x)
    width = max((e._move.noise.shape[2] for e in estimates if e._move), default=0)
    width += 3 * (estimates[0]._state.sums is not None)
    means, drift, linked = np.empty((steps, n)), np.zeros((steps, n)), np.zeros(steps, bool)
    roots, F, noise = np.empty((steps, n, n)), np.zeros((steps, n, n)), np.zeros((steps, n, width))
    ladders = unpack(estimates[-1]._state.memory)["ladders"]
    pending, scales = np.empty((steps, n, n)), np.empty((steps, n, 1))
    inliers, ancestor, scale = [], 0, None
    for k in reversed(range(steps)):
        memory, move = unpack(estimates[k]._result.memory), estimates[k]._move
        means[k], roots[k] = memory["means"][ancestor], memory["roots"][ancestor]
        pending[k], own = memory["pending"][ancestor], SCALES[memory["levels"][ancestor, ladders]]
        # Noise that was still pending got its level from a later reading.
        scales[k, :, 0] = scale = own if scale is None else np.where(pending[k].any(1), scale, own)
        verdicts, origin = estimates[k]._taken_turns().trace(ancestor)
        inliers.append(verdicts)
        if origin == SHIFTED:
            origin, noise[k, SHIFT, -3:] = 0, _ANY_SHIFT * np.eye(3)
        view, parents = max(origin, 0), estimates[k]._parents
        origin = origin if parents is None or origin < 0 else parents[origin]
        linked[k] = origin >= 0 and move is not None
        # Before a jump, the leader of that time is the best account.
        ancestor, scale = (origin, scale) if linked[k] else (0, None)
        if move is None:  # there was no prior before
            continue
        view = min(view, len(move.F) - 1)
        F[k], drift[k] = move.F[view], move.drift[view]
        noise[k, :, : move.noise.shape[2]] = move.noise[view]
    roots, noise = np.concatenate([roots, scales * pending], axis=2), scales * noise
    return _Lineage(means, roots, inliers[::-1], linked, F, drift, noise, scales)


def _gains(line: _Lineage) -> tuple[Floats, Floats]:
    """For each step but the last, the gain on the next state, and the covariance given that state.

    They come from the root of the two states' joint covariance, so a vast prior costs no precision.
    """
    roots, noise, n = line.roots[:-1], line.noise[1:], line.means.shape[1]
    joint = np.block([[line.F[1:] @ roots, noise], [roots, 0 * noise]])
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


def _status(estimate: Estimate, inliers: Mask, distances: Floats) -> Status:
    if inliers.any():
        return Status.TRACKING
    rejected = estimate.status is Status.TRACKING and not np.isnan(distances).all()
    return Status.REJECTING if rejected else estimate.status

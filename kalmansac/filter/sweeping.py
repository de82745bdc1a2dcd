"""A long log of one linear sensor, stepped in compiled code. It gives what `run` gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._jit import uncounted_entry
from kalmansac.filter.channels import Rows, most_rows
from kalmansac.filter.fusing import overflow
from kalmansac.filter.kernel.memory import open_memory
from kalmansac.filter.kernel.step import next_seed, step
from kalmansac.filter.status import STATUSES, Status, standing
from kalmansac.filter.track import Track
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion.base import Transition
from kalmansac.sensors import Sensor

LONG = 20_000  # rows: a shorter log is not worth compiling the loop for
_CHUNK = 8192  # steps


class _Course(NamedTuple):
    """One entry for each step."""

    moves: Ints  # which of the distinct transitions leads to it
    ends: Ints  # of its rows
    x: Floats
    P: Floats
    status: Ints
    resets: Ints


def sweep(
    kf: KalmanSAC, sensor: Sensor, t: Floats, z: Floats, progress: Callable[[int], Any]
) -> Track:
    """`t` is sorted, with a time for each row of `z`. The sensor must need nothing but z."""
    edges = np.append(np.flatnonzero(np.diff(t, prepend=-np.inf)), len(t))
    times, most = t[edges[:-1]], most_rows(z.size // len(z), len(kf.motion.states))
    plain = kf.motion.linear and np.diff(edges).max() <= most
    early, rows = [], None
    for k, time in enumerate(times):  # until the filter has started
        reading = sensor.reading(time, z[edges[k] : edges[k + 1]])
        early.append(kf.step(reading))
        progress(1)
        if plain and early[-1].status is not Status.STARTING and (rows := kf._plain_rows(reading)):
            break
    pieces = [Track.gather(kf.motion, iter(early))]
    for first in range(len(early), len(times), _CHUNK):
        assert rows is not None
        own = edges[first : first + _CHUNK + 1]
        rows = rows._replace(z=z[None, own[0] : own[-1]].copy())
        piece = _chunk(kf, rows, times[first : first + _CHUNK], own[1:] - own[0])
        pieces.append(replace(piece, steps=piece.steps + first))
        progress(len(piece))
    arrays = [name for name, value in vars(pieces[0]).items() if isinstance(value, np.ndarray)]
    joined: Any = {name: np.concatenate([vars(piece)[name] for piece in pieces]) for name in arrays}
    return replace(pieces[0], **joined)


def _chunk(kf: KalmanSAC, rows: Rows, times: Floats, ends: Ints) -> Track:
    state, n, count = kf._state, len(kf.motion.states), len(times)
    gaps, kinds = np.unique(np.diff(times, prepend=state.t or 0.0), return_inverse=True)
    each = [kf._move(state, gap) for gap in gaps.tolist()]
    moves = Transition(*map(np.concatenate, zip(*each, strict=True)))
    counts = np.empty((2, count), np.int64)
    course = _Course(kinds, ends, np.empty((count, n)), np.empty((count, n, n)), *counts)
    inliers, distances = np.empty(ends[-1], bool), np.empty(ends[-1])
    counters, size = (state.seed, state.rejections, state.resets), 2**15 + 2 * len(state.memory)
    while True:
        block, rules = np.append(state.memory, np.zeros(size)), (state.without, state.max_trials)
        try:
            done, length, (seed, rejections, resets) = _steps(
                np.empty(size), block, moves, rows, rules, counters, course, inliers, distances
            )
            break
        except MemoryError:
            size *= 4
    if done < count:
        raise overflow(times[done])
    status = np.array(STATUSES, object)[course.status]
    kf._state = state._replace(
        t=float(times[-1]),
        memory=block[:length].copy(),
        status=status[-1],
        seed=seed,
        steps=state.steps + count,
        resets=resets,
        rejections=rejections,
    )
    steps = np.repeat(np.arange(count), np.diff(ends, prepend=0))
    return Track(
        kf.motion.states,
        times,
        course.x,
        course.P,
        status,
        course.resets,
        inliers,
        distances,
        steps,
    )


@uncounted_entry
def _steps(
    words: Floats, block: Floats, moves: Transition, rows: Rows, rules: tuple[int, int],
    counters: tuple[int, int, int], course: _Course, inliers: Mask, distances: Floats,
) -> tuple[int, int, tuple[int, int, int]]:  # fmt: skip
    """The steps done before any overflow, the length of the memory in `block`, and the counters."""
    (seed, rejections, resets), (z, H, std, favour, slots) = counters, rows
    first, length, spare = 0, 0, Arena(words[1:2], words[:1].view(np.int64))
    for k, last in enumerate(course.ends):
        m, own = course.moves[k], z[0][first:last].reshape((1, last - first, z.shape[2]))
        usable, accepted, _, _, jumped, _, finite, _, start, end = step(
            words, block, moves.F[m : m + 1], moves.drift[m : m + 1], moves.noise[m : m + 1],
            own, H, std, favour, slots, course.x[:0], seed, rules[0], rules[1],
            course.x[k], course.P[k], inliers[first:last],
        )  # fmt: skip
        if not finite:
            return k, length, counters
        length = end - start
        for i in range(length):
            block[i] = words[start + i]
        rewind(spare, 0)
        for i, distance in enumerate(open_memory(spare, block).distances):
            distances[first + i] = distance
        first, seed, resets = last, next_seed(seed), resets + jumped
        rejections, course.status[k] = standing(rejections, usable, accepted)
        course.resets[k] = resets
    return len(course.ends), length, (seed, rejections, resets)

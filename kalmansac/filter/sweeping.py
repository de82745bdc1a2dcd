"""A long log of one linear sensor, stepped in compiled code. It gives what `run` gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._jit import uncounted_entry
from kalmansac.filter.cycle.fusing import overflow
from kalmansac.filter.kernel.bounding import mixture_bound
from kalmansac.filter.kernel.lasting import consider, open_table, with_room
from kalmansac.filter.kernel.memory import open_memory
from kalmansac.filter.kernel.step import step
from kalmansac.filter.measurement.channels import Channel, Rows, most_rows
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.track import Track
from kalmansac.filter.state import horizontal
from kalmansac.filter.status import STATUSES, Status
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion.base import Transition
from kalmansac.sensors import Reading, Sensor

LONG = 20_000  # rows: a shorter log is not worth compiling the loop for
_CHUNK = 4096  # steps


class _Course(NamedTuple):
    """One entry for each step."""

    t: Floats
    gaps: Floats
    moves: Ints  # which of the distinct transitions leads to it
    ends: Ints  # of its rows
    x: Floats
    P: Floats
    bound: Floats
    status: Ints
    jumps: Ints


def sweep(
    kf: KalmanSAC,
    sensor: Sensor,
    t: Floats,
    z: Floats,
    progress: Callable[[int], Any],
    std: Floats | None = None,
) -> Iterator[Track]:
    """The track in pieces. `t` is sorted, with a time for each row of `z` and `std`."""
    edges = np.flatnonzero(np.r_[True, t[1:] != t[:-1], True])
    steps, most = len(edges) - 1, most_rows(z.size // len(z), len(kf.motion.states))
    plain = kf.motion.linear and not (t[most:] == t[: max(len(t) - most, 0)]).any()

    def reading(time: float, rows: slice) -> Reading:
        return sensor.reading(time, z[rows], std=None if std is None else std[rows])

    done, ready, early = 0, False, list[Estimate]()
    while done < steps and not ready:  # until the filter has started
        early.append(kf.step(reading(t[edges[done]], slice(*edges[done : done + 2]))))
        channel, started = kf._state.channels[sensor.name], early[-1].status is not Status.STARTING
        ready = plain and started and kf._takes_plain_rows(channel) and channel.H is not None
        if (done := done + 1) == steps or ready or len(early) == _CHUNK:
            progress(len(early))
            yield Track.gather(kf.motion, iter(early))
            early = []
    for first in range(done, steps, _CHUNK):
        own = edges[first : first + _CHUNK + 1]
        rows = channel.rows(channel.check(reading(0.0, slice(own[0], own[-1]))))
        progress(len(own) - 1)
        yield _chunk(kf, channel, rows, t[own[:-1]], own[1:] - own[0])


def _chunk(kf: KalmanSAC, channel: Channel, rows: Rows, times: Floats, ends: Ints) -> Track:
    state, n, count = kf._state, len(kf.motion.states), len(times)
    gaps = np.diff(times, prepend=state.t or 0.0)
    distinct, kinds = np.unique(gaps, return_inverse=True)
    each = [kf._move(state, gap) for gap in distinct.tolist()]
    moves = Transition(*map(np.concatenate, zip(*each, strict=True)))
    x, P, counts = np.empty((count, n)), np.empty((count, n, n)), np.empty((2, count), np.int64)
    course = _Course(times, gaps, kinds, ends, x, P, np.full(count, np.nan), *counts)
    inliers, distances = np.empty(ends[-1], bool), np.empty(ends[-1])
    size, previous = 2**16 + 2 * len(state.memory), state.latest[rows.slot]
    while True:
        block = np.append(state.memory, np.zeros(size))
        table = with_room(state.lasting, n, len(state.sensors), rows.z.shape[2])
        try:
            done, length, first, last, lasts = _steps(
                np.empty(size), block, table, state.lasting is not None, channel.lasting, moves,
                rows, previous, state.seed, state.plane, course, inliers,
                distances,
            )  # fmt: skip
            break
        except MemoryError:
            size *= 4
    if done < count:
        raise overflow(times[done])
    status, resets = np.array(STATUSES, object)[course.status], state.resets + course.jumps.cumsum()
    latest = list(state.latest)
    latest[rows.slot] = rows.z[:, first:last].copy() if last else previous
    kf._state = state._replace(
        t=float(times[-1]),
        memory=block[:length].copy(),
        status=status[-1],
        resets=int(resets[-1]),
        latest=tuple(latest),
        lasting=table if lasts else None,
    )
    steps = np.repeat(np.arange(count), np.diff(ends, prepend=0))
    arrays = times, x, P, status, resets, inliers, distances, steps, course.bound
    return Track(kf.motion.states, *arrays, tuple(horizontal(kf.motion)))


@uncounted_entry
def _steps(
    words: Floats, block: Floats, table: Floats, lasts: bool, stated: Floats, moves: Transition,
    rows: Rows, previous: Floats, seed: int, plane: Floats, course: _Course, inliers: Mask,
    distances: Floats,
) -> tuple[int, int, int, int, bool]:  # fmt: skip
    """The steps done before any overflow, the memory's length, the last rows used, and `lasts`."""
    z, H, stds, favour, _, slot = rows
    first, length, used, spare = 0, 0, (0, 0), Arena(words[1:2], words[:1].view(np.int64))
    for k, last in enumerate(course.ends):
        m, own = course.moves[k], z[0][first:last].reshape((1, last - first, z.shape[2]))
        F, std = moves.F[m : m + 1], stds[first:last] if len(stds) > 1 else stds
        t, x, P, verdicts = course.t[k], course.x[k], course.P[k], inliers[first:last]
        usable, _, course.status[k], _, _, course.jumps[k], now, finite, _, start, end = step(
            words, block, F, moves.drift[m : m + 1], moves.noise[m : m + 1], own, H, std, favour,
            own, previous, course.x[:0], slot, t, seed, x, P, verdicts,
        )  # fmt: skip
        if not finite:
            return k, length, 0, 0, lasts
        length, lasts = end - start, lasts or now
        for i in range(length):
            block[i] = words[start + i]
        if lasts:
            dt = course.gaps[k]
            consider(words, table, block, F, dt, t, own, H, std, x[:0], stated, slot, verdicts, P)
        rewind(spare, 0)
        for i, distance in enumerate(open_memory(spare, block).distances):
            distances[first + i] = distance
        rewind(spare, 0)
        if len(plane):
            extra = open_table(Arena(table, spare.used)).covariance
            course.bound[k] = mixture_bound(words, block, x, extra, plane)
        if usable:
            previous, used = own, (first, last)
        first = last
    return len(course.ends), length, used[0], used[1], lasts

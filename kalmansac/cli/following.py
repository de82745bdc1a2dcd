"""A plan's track, a piece at a time, so that a long log's estimates are never all held."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac._garbage import few_collections
from kalmansac.cli.plan import Plan
from kalmansac.filter.results.track import Track
from kalmansac.filter.state.enrolling import enrol_all
from kalmansac.filter.status import Condition
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.setup.rig import UNOBSERVED
from kalmansac.setup.trouble import faults_of

PIECE = 4096  # steps
_ROUNDING = 1e-4  # of a period


class Piece(NamedTuple):
    key: str
    plan: Plan
    track: Track
    unobserved: Mask  # for each step and state
    looks: list[set[Condition]]  # at some of the steps, what was wrong with any sensor
    kept: Mask | None = None  # the steps that are written, if not all


def follow(
    plans: dict[str, Plan], smooth: bool, rate: float | None, progress: Callable[[int], Any]
) -> Iterator[Piece]:
    blanks: dict[int, KalmanSAC] = {}  # objects that share a motion start from copies of one filter
    for key, plan in plans.items():
        if id(plan.motion) not in blanks:
            blanks = {id(plan.motion): (kf := KalmanSAC(plan.motion, **plan.models.prior))}
            sensor, log = plan.sources[0]
            if len(plans) > 1:  # so that each need not meet the sensor anew
                kf._snapshot, _ = enrol_all(kf._snapshot, log.take(slice(1)).readings(sensor), [])
            stds = np.hstack([sensor.std for sensor in plan.models.sensors])
            early, late = max(UNOBSERVED * stds.min(), 100 * stds.max()), UNOBSERVED * stds.max()
        unheard, last = True, -np.inf
        for track in _tracks(copy.copy(blanks[id(plan.motion)]), plan, smooth, rate, progress):
            # The first width of an unknown state comes from the first sensor, perhaps the finest.
            std = track.std
            first = np.logical_and.accumulate(std > early) & unheard
            unheard = first[-1]
            kept, last = ticks(track.t, rate, last) if rate else None, track.t[-1]
            looks = [faults_of(sample) for piece in track._pieces for sample in piece.samples]
            unobserved = first | (std > late) | plan.adrift(track.t)
            yield Piece(key, plan, track._bare(), unobserved, looks, kept)


def period_of(t: Any, rate: float) -> Any:
    return np.floor(t * rate + _ROUNDING)


def ticks(t: Floats, rate: float, last: float = -np.inf) -> Mask:
    """Which times are the first in their period, after the `last` one before them."""
    return np.diff(period_of(np.append(last, t), rate)) > 0


def _tracks(
    kf: KalmanSAC, plan: Plan, smooth: bool, rate: float | None, progress: Callable[[int], Any]
) -> Iterator[Track]:
    times, pieces = plan.times(), []
    ends = times[ticks(times, rate)] if rate else None
    for first in range(0, len(times), PIECE):
        end = times[first + PIECE] if first + PIECE < len(times) else np.inf
        with few_collections(10 * PIECE):  # a piece's many small tuples hold no cycles
            track = kf.run(plan.messages(times[first], end, False, ends))
            track = track if smooth or plan.motion.imu else track._bare()
        progress(min(PIECE, len(times) - first))
        if smooth:
            pieces.append(track)
        elif len(track):
            yield track
    if pieces and len(track := Track._join(pieces).smooth()):
        yield track

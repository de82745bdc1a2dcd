"""The call from Python into the compiled step, and the state that follows from it."""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac.filter.kernel import lasting
from kalmansac.filter.kernel.health import TRACKING
from kalmansac.filter.kernel.step import Findings, step
from kalmansac.filter.measurement.channels import Rows
from kalmansac.filter.state import NOTHING, State
from kalmansac.filter.status import STATUSES, Status
from kalmansac.motion.base import Transition

NO_HINT, NO_KEYS = np.empty((0, 0)), np.empty(0)
_STARTING = Status.STARTING  # an enum's members are slow to look up


class Result(NamedTuple):
    memory: Floats
    x: Floats
    P: Floats
    inliers: Mask
    findings: Findings


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.words = np.empty(2**16)


scratch = _Scratch()


def fuse(state: State, t: float, move: Transition, rows: Rows, hint: Floats = NO_HINT) -> Result:
    """One sensor's step from the state's memory. The same arguments give the same result."""
    (z, H, std, favour, values, slot), (F, drift, noise) = rows, move
    n, previous = F.shape[1], state.latest[slot] if slot >= 0 else NOTHING
    x, P, inliers = np.empty(n), np.empty((n, n)), np.empty(z.shape[1], np.bool_)
    while True:
        words = scratch.words
        try:
            found = step(
                words, state.memory, F, drift, noise, z, H, std, favour, values, previous,
                hint, slot, t, state.seed, x, P, inliers,
            )  # fmt: skip
        except MemoryError:
            scratch.words = np.empty(4 * len(words))
        else:
            # A NamedTuple's own constructor is slow.
            memory, findings = words[found[-2] : found[-1]].copy(), tuple.__new__(Findings, found)
            return tuple.__new__(Result, (memory, x, P, inliers, findings))


def recall(state: State, slot: int, keys: Floats) -> Floats:
    """The log odds that each channel's last verdict adds to its being true now."""
    odds = np.zeros(len(keys))
    if state.lasting is not None:
        lasting.recall(scratch.words, state.lasting, state.memory, slot, keys, odds)
    return odds


def follow(
    state: State, t: float, move: Transition, rows: Rows, result: Result, keys: Floats = NO_KEYS
) -> State:
    """The state after `result`, whose P gains what lasting errors add. `keys` name any channels."""
    found, status, latest, slot = result.findings, state.status, state.latest, rows.slot
    resets, table = state.resets + (found.jumped and status is not _STARTING), state.lasting
    if status is not _STARTING or (found.status == TRACKING and found.certainty > 0.5):
        status = STATUSES[found.status]
    if found.usable:
        values = (rows.values,)
        latest = values if len(latest) == 1 else latest[:slot] + values + latest[slot + 1 :]
    if table is not None or found.lasts or len(keys):
        more, dt = (len(keys) + 1) * rows.z.shape[2], 0.0 if state.t is None else t - state.t
        table = lasting.with_room(table, len(result.x), len(latest), more)
        stated = state.channels[state.sensors[slot]].lasting if slot >= 0 else NO_KEYS
        # It needs less room than the step that has just been taken, but for its table.
        if len(scratch.words) < 4 * len(table):
            scratch.words = np.empty(4 * len(table))
        lasting.consider(
            scratch.words, table, result.memory, move.F, dt, t, *rows[:3], keys, stated, slot,
            result.inliers, result.P,
        )  # fmt: skip
    changed = t, state.sums, result.memory, status, state.control, resets, latest, table
    return tuple.__new__(State, changed + state[len(changed) :])


def overflow(t: float) -> ValueError:
    return ValueError(f"the state overflows at time {t}: check the units of time and noise")

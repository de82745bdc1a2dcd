"""The call from Python into the compiled step."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac.filter.channels import Rows
from kalmansac.filter.kernel.step import Findings, step
from kalmansac.motion.base import Transition

if TYPE_CHECKING:
    from kalmansac.filter.state import State

NO_HINT = np.empty((0, 0))


class Result(NamedTuple):
    memory: Floats
    x: Floats
    P: Floats
    inliers: Mask
    findings: Findings


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.words = np.empty(2**15)


_scratch = _Scratch()


def fuse(state: State, move: Transition, rows: Rows, hint: Floats = NO_HINT) -> Result:
    """One step from the state's memory. The same arguments always give the same result."""
    (z, H, std, favour, slots), (F, drift, noise) = rows, move
    n = F.shape[1]
    x, P, inliers = np.empty(n), np.empty((n, n)), np.empty(z.shape[1], np.bool_)
    while True:
        words = _scratch.words
        try:
            found = step(
                words, state.memory, F, drift, noise, z, H, std, favour, slots, hint,
                state.seed, state.without, state.max_trials, x, P, inliers,
            )  # fmt: skip
        except MemoryError:
            _scratch.words = np.empty(4 * len(words))
        else:
            # A NamedTuple's own constructor is slow.
            memory, findings = words[found[-2] : found[-1]].copy(), tuple.__new__(Findings, found)
            return tuple.__new__(Result, (memory, x, P, inliers, findings))


def overflow(t: float) -> ValueError:
    return ValueError(f"the state overflows at time {t}: check the units of time and noise")

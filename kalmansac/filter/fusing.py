"""The call from Python into the compiled step."""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac.filter.channels import Rows
from kalmansac.filter.kernel.step import Findings, step
from kalmansac.motion.base import Transition

_NO_HINT = np.empty((0, 0))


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


def fuse(
    memory: Floats,
    move: Transition,
    rows: Rows,
    seed: int,
    without: int,
    hint: Floats = _NO_HINT,
) -> Result:
    """One step from `memory`. The same arguments always give the same result."""
    z, H, std, favour, slots = rows
    n = move.F.shape[1]
    x, P, inliers = np.empty(n), np.empty((n, n)), np.empty(z.shape[1], np.bool_)
    while True:
        words = _scratch.words
        try:
            found = step(
                words, memory, *move, z, H, std, favour, slots, hint, seed, without, x, P, inliers
            )
        except MemoryError:
            _scratch.words = np.empty(4 * len(words))
        else:
            findings = tuple.__new__(Findings, found)  # a NamedTuple's own constructor is slow
            memory = words[findings.start : findings.end].copy()
            return tuple.__new__(Result, (memory, x, P, inliers, findings))

"""A step with nonlinear sensors: the linear kernel, run until its linearisation holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter import starting
from kalmansac.filter.channels import Part, stack
from kalmansac.filter.fusing import Result, fuse
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.state import State
from kalmansac.motion.base import Motion, Transition

_PASSES = 4
# A linearisation holds if it predicts every row to within this many deviations.
_TOLERANCE = 0.2


def fuse_nonlinear(
    state: State, motion: Motion, move: Transition, parts: Sequence[Part]
) -> tuple[State, Result]:
    """The step's result, and the state with its scouting brought up to date."""
    predicted = (move.F @ unpack(state.memory)["means"][:, :, None])[:, :, 0] + move.drift
    result = _iterate(state, move, parts, predicted)
    due = result.findings.weak or state.steps >= state.scouting.due
    if not (state.reacquire and result.findings.accepted < result.findings.usable and due):
        return state, result
    # Rows linearised about the track cannot show a target far from it, so ask the sensor.
    hint = starting.locate(state, motion, result.x)
    elsewhere = hint is not None and bool((np.abs(hint[0] - result.x) > hint[1])[hint[1] > 0].any())
    if hint is not None and elsewhere:
        there = np.where(hint[1] > 0, hint[0], result.x)  # for the jump and the swerve
        result = _iterate(state, move, parts, np.vstack([predicted, there, there]), hint)
    return state._replace(
        scouting=starting.postpone(state.scouting, state.steps, elsewhere)
    ), result


def _iterate(
    state: State, move: Transition, parts: Sequence[Part], points: Floats, *hint: Floats
) -> Result:
    """Fuse, and linearise again where each hypothesis went, until that changes nothing."""
    rows = stack(parts, points)
    for _ in range(_PASSES):
        result = fuse(state.memory, move, rows, state.seed, state.reacquire, *hint)
        points = unpack(result.memory)["points"]
        before, rows = rows, stack(parts, points)
        views = np.arange(len(points))
        views[len(before.z) :] = 0
        with np.errstate(invalid="ignore", over="ignore"):  # in rows that are skipped
            turn = (rows.H - before.H[views]) @ points[:, None, :, None]
            bend = np.abs(rows.z - before.z[views] - turn[..., 0])
        if not (bend > _TOLERANCE * rows.std).any():
            break
    return result

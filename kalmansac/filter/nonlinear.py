"""A step with nonlinear sensors: the linear kernel, run until its linearisation holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._calculus import wrap
from kalmansac.filter.channels import Part, stack
from kalmansac.filter.fusing import Result, fuse
from kalmansac.filter.kernel.mechanisms import JUMPS
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.locating import Hint, locate
from kalmansac.filter.state import State
from kalmansac.motion.base import Motion, Transition

_PASSES = 4
# A linearisation holds if it predicts every row to within this many deviations.
_TOLERANCE = 0.2
_LONGEST_PAUSE = 64
# Within this many deviations, the rows of a sensor that is not `curved` stay linear.
_REMOTE = 300.0


def fuse_nonlinear(
    state: State, motion: Motion, move: Transition, parts: Sequence[Part]
) -> tuple[State, Result]:
    """The step's result, and the state with its lookout brought up to date."""
    predicted = move.apply(unpack(state.memory)["means"])
    result = _iterate(state, move, parts, predicted)
    lookout, found = state.lookout, result.findings
    due = found.weak or state.steps >= lookout.due
    if state.without & JUMPS or not (found.accepted < found.usable and due):
        return state, result
    hint = _look_elsewhere(state, motion, parts, result)
    if hint is not None:
        points = np.vstack([predicted, hint.mean, hint.mean])  # for the jump and the swerve
        result = _iterate(state, move, parts, points, np.array(hint))
    # Ask less and less often while the sensors only confirm the track.
    pause = 1 if hint else min(2 * lookout.pause, _LONGEST_PAUSE)
    return state._replace(lookout=lookout._replace(due=state.steps + pause, pause=pause)), result


def _look_elsewhere(
    state: State, motion: Motion, parts: Sequence[Part], result: Result
) -> Hint | None:
    """Rows linearised about the track cannot show a target far from it, so ask their sensor."""
    distances, end = unpack(result.memory)["distances"], 0
    for part in parts:
        channel, rows = part.channel, slice(end, end := end + len(part.z))
        near = not channel.sensor.curved and 2 * np.sum(distances[rows] > _REMOTE) < len(part.z)
        if channel.linear or result.inliers[rows].all() or near:
            continue
        if (hint := locate(state, motion, channel, result.x)) is not None:
            offset = wrap(hint.mean - result.x, 0.0 if state.periods is None else state.periods)
            if (np.abs(offset) > hint.std)[hint.std > 0].any():
                return hint._replace(mean=result.x + offset)
    return None


def _iterate(
    state: State, move: Transition, parts: Sequence[Part], points: Floats, *hint: Floats
) -> Result:
    """Fuse, and linearise again where each hypothesis went, until that changes nothing."""
    rows = stack(parts, points)
    for _ in range(_PASSES):
        result = fuse(state, move, rows, *hint)
        points = unpack(result.memory)["points"]
        before, rows = rows, stack(parts, points)
        views = np.arange(len(rows.z))
        views[len(before.z) :] = 0
        with np.errstate(invalid="ignore", over="ignore"):  # in rows that are skipped
            turn = (rows.H - before.H[views]) @ points[: len(views), None, :, None]
            bend = np.abs(rows.z - before.z[views] - turn[..., 0])
        if not (bend > _TOLERANCE * rows.std).any():
            break
    return result

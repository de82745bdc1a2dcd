"""A step with nonlinear sensors: the linear kernel, run until its linearisation holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._calculus import wrap
from kalmansac.filter.channels import Part
from kalmansac.filter.fusing import NO_HINT, Result, fuse
from kalmansac.filter.kernel.mechanisms import JUMPS
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.locating import Hint, is_mirrored, locate
from kalmansac.filter.stacking import holds, stack
from kalmansac.filter.state import State
from kalmansac.motion.base import Motion, Transition

_PASSES = 4
_FAINT = -15.0  # log odds
_LONGEST_PAUSE = 64
# Within this many deviations, the rows of a sensor that is not `curved` stay linear.
_REMOTE = 300.0


def fuse_nonlinear(
    state: State, motion: Motion, move: Transition, parts: Sequence[Part]
) -> tuple[State, Result]:
    """The step's result, and the state with its lookout brought up to date."""
    memory = unpack(state.memory)
    predicted, weights = move.apply(memory["means"]), memory["marks"]["weight"].tolist()
    result = _iterate(state, move, parts, predicted, 1 + sum(w > _FAINT for w in weights[1:]))
    lookout, found = state.lookout, result.findings
    due = found.weak or state.steps >= lookout.due
    if state.without & JUMPS or not (found.accepted < found.usable and due):
        return state, result
    hint = _look_elsewhere(state, motion, parts, result)
    if hint is not None:
        points = np.vstack([predicted, hint.mean, hint.mean])  # for the jump and the swerve
        result = _iterate(state, move, parts, points, len(points), np.vstack([hint.mean, hint.std]))
    # Ask less and less often while the sensors only confirm the track.
    pause = 1 if hint else min(2 * lookout.pause, _LONGEST_PAUSE)
    return state._replace(lookout=lookout._replace(due=state.steps + pause, pause=pause)), result


def _look_elsewhere(
    state: State, motion: Motion, parts: Sequence[Part], result: Result
) -> Hint | None:
    """Rows linearised about the track cannot show a target far from it, so ask their sensor."""
    memory, end = unpack(result.memory), 0
    for part in parts:
        channel, rows = part.channel, slice(end, end := end + len(part.z))
        inliers, distances = result.inliers[rows], memory["distances"][rows]
        if channel.linear or (accepted := np.count_nonzero(inliers)) == len(part.z):
            continue
        if memory["sensors"]["benched"][channel.slot]:
            continue
        if not channel.sensor.curved and 2 * np.sum(distances > _REMOTE) < len(part.z):
            continue
        size = channel.sensor.sample_size(channel.names, part.z.shape[1])
        if (witnesses := _witnesses(parts, result, part)) and accepted + witnesses > size + 1:
            continue
        # Rows to spare confirm the track, and among many rows one poor step is chance.
        lucky = len(part.z) > 3 * size and memory["sensors"]["faint"][channel.slot] < 2
        confirmed = accepted > size + 1 or (accepted >= size and lucky)
        if confirmed and not is_mirrored(part, inliers, distances, result.x):
            continue
        if (hint := locate(state, motion, channel, result.x)) is not None:
            offset = wrap(hint.mean - result.x, 0.0 if state.periods is None else state.periods)
            if (np.abs(offset) > hint.std)[hint.std > 0].any():
                return hint._replace(mean=result.x + offset)
    return None


def _witnesses(parts: Sequence[Part], result: Result, doubtful: Part) -> int:
    """The accepted rows of other sensors that observe all that this part's does."""
    count, end, names = 0, 0, set(doubtful.channel.names)
    for part in parts:
        rows = slice(end, end := end + len(part.z))
        if part is not doubtful and names.issubset(part.channel.names):
            count += int(np.count_nonzero(result.inliers[rows])) * part.z.shape[1]
    return count


def _iterate(
    state: State,
    move: Transition,
    parts: Sequence[Part],
    points: Floats,
    likely: int,
    hint: Floats = NO_HINT,
) -> Result:
    """Fuse, and linearise again where each hypothesis went, until that changes nothing.

    Beside a supported track, only the first so many are `likely` enough to need that.
    """
    for _ in range(_PASSES):
        result = fuse(state, move, rows := stack(parts, points), hint)
        points = unpack(result.memory)["points"]
        supported = not result.findings.weak or result.findings.accepted > points.shape[1]
        if holds(rows, parts, points[:likely] if supported else points):
            break
    return result

"""A step with a nonlinear sensor: the linear kernel, run until its linearisation holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._calculus import MOST_TURNS, wrap
from kalmansac.filter.acquisition.locating import Hint, is_mirrored, locate
from kalmansac.filter.cycle.fusing import NO_HINT, Result, fuse
from kalmansac.filter.cycle.stacking import holds, stack
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.measurement.channels import Part, Rows
from kalmansac.filter.state import State, chart_of, in_own_angles
from kalmansac.motion.base import Motion, Transition

_PASSES = 4
_LONGEST_PAUSE = 64  # readings between looks elsewhere
# Within this many deviations, the rows of a sensor that is not `curved` stay linear.
_REMOTE = 300.0


def fuse_nonlinear(
    state: State, motion: Motion, t: float, move: Transition, parts: Sequence[Part]
) -> tuple[Rows, Result]:
    """The parts are of one sensor."""
    predicted = move.apply(unpack(state.memory)["means"])
    rows, result = _iterate(state, t, move, parts, predicted)
    rejected = result.findings.accepted < result.findings.usable
    if rejected and (hint := _look_elsewhere(state, motion, parts, result)):
        place = np.vstack(np.broadcast_arrays(hint.mean, hint.std, hint.weight))
        return _iterate(state, t, move, parts, np.vstack([predicted, hint.mean]), place)
    return rows, result


def _look_elsewhere(
    state: State, motion: Motion, parts: Sequence[Part], result: Result
) -> Hint | None:
    """Rows linearised about the track cannot show a target far from it, so ask their sensor."""
    memory, part = unpack(result.memory), parts[0]
    channel, rows = part.channel, slice(len(part.z))
    sensor, size = memory["sensors"][channel.slot], channel.sample_size(part)
    inliers, distances = result.inliers[rows], memory["distances"][rows]
    accepted = int(np.count_nonzero(inliers))
    # One surprise may be chance. Ask less and less often while they last, and seldom without any.
    chance = len(part.z) <= size or (accepted >= size and len(part.z) > 3 * size)
    surprises = int(sensor["surprises"]) - chance
    if channel.shifted or memory["priors"]["jumps"] == 0:
        return None
    if not (_is_due(surprises) or _is_due(sensor["readings"])):
        return None
    if not channel.sensor.curved and 2 * np.sum(distances > _REMOTE) < len(part.z):
        return None
    spare = accepted > size + 1  # rows to spare confirm the track
    if spare and not is_mirrored(part, inliers, distances, in_own_angles(state, result.x)):
        return None
    periods = np.zeros(len(result.x)) if state.periods is None else state.periods
    near = wrap(result.x, MOST_TURNS * periods)
    if (hint := locate(state, motion, channel, near)) is None:
        return None
    offset = wrap(hint.mean - near, periods)
    elsewhere = (np.abs(offset) > hint.std)[hint.std > 0].any()
    return hint._replace(mean=near + offset) if elsewhere or not inliers.any() else None


def _is_due(count: int) -> bool:
    """At 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    return count > 0 and count % min(2 ** max(int(count).bit_length() - 2, 0), _LONGEST_PAUSE) == 0


def _iterate(
    state: State,
    t: float,
    move: Transition,
    parts: Sequence[Part],
    points: Floats,
    hint: Floats = NO_HINT,
) -> tuple[Rows, Result]:
    """Fuse, and linearise again where each likely hypothesis went, until that changes nothing."""
    chart = chart_of(state)
    for _ in range(_PASSES):
        result = fuse(state, t, move, rows := stack(parts, points, chart), hint)
        went = unpack(result.memory)["points"]
        moved = np.flatnonzero(np.isfinite(went[:, 0]))
        if not len(moved) or holds(rows, parts, went[moved], moved, chart):
            break
        points = np.vstack([points, points[:1]])[: max(len(points), moved[-1] + 1)]
        points[moved] = went[moved]
    return rows, result

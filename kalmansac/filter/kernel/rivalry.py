"""The contest between the track and all other hypotheses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arena import take
from kalmansac._arrays import Floats
from kalmansac._jit import kernel
from kalmansac.filter.kernel import mechanisms
from kalmansac.filter.kernel.bank import (
    DISPLACED,
    DROPPED,
    JUMP,
    NOISE,
    RIVAL,
    SWERVE,
    TRACK,
    Bank,
    belief,
    heaviest,
)
from kalmansac.filter.kernel.branching import MOST_CHILDREN
from kalmansac.filter.kernel.challengers import CHANCE, JUMP_PRIOR, least_group
from kalmansac.filter.kernel.claims import STALE
from kalmansac.filter.kernel.evidence import Scene
from kalmansac.filter.kernel.gaussian import apart, distance, log_add
from kalmansac.filter.kernel.learning import ONE_SIDED, is_alive
from kalmansac.filter.kernel.mechanisms import uses
from kalmansac.filter.kernel.rows import fixes_state, many_short_rows

# The most that a challenger, and a known rival, can gain on the track in one step. From
# JUMP_PRIOR, a new group needs three steps to take over, and a known one twenty.
_MOST_GAIN, _RIVAL_GAIN = 8.0, 1.0
# Evidence that a group and the leader must each have had for the group to be a known rival.
_KNOWN, _WELL_KNOWN = 6.0, 18.0
_TRACE = 1e-3  # the least support that rows of one's own give
_VETOED_WEIGHT = -5.0
_HOPELESS = -12.0
_DISPLACED_WEIGHT, _DISPLACED_STEPS = -7.0, 20
# A challenger needs these log odds to take over, since consumers pay for a wrong jump.
_LEAD = 1.0
# Beyond this squared distance, a change of leader is a jump and not a correction.
FAR = 25.0


@kernel
def track_evidence(children: Bank) -> float:
    """Add each TRACK child's evidence to its weight, normalise, and return their joint evidence."""
    total = -np.inf
    for c in range(children.size[0]):
        mark = children.marks[c]
        if mark.role == TRACK:
            total = log_add(total, mark.weight + mark.evidence)
    for c in range(children.size[0]):
        mark = children.marks[c]
        if mark.role == TRACK:
            mark.weight += mark.evidence - total
    return total


@kernel
def contest(scene: Scene, children: Bank, leader: int, evidence: float) -> None:
    """Weigh every other child against the track, whose evidence this step was `evidence`."""
    marks = children.marks
    for c in range(children.size[0]):
        mark, best = marks[c], marks[c].evidence
        for sibling in range(max(c - MOST_CHILDREN, 0), min(c + MOST_CHILDREN, children.size[0])):
            if marks[sibling].parent == mark.parent:
                best = max(best, marks[sibling].evidence)
        behind = mark.evidence - best
        # Groups are followed greedily: only the track can afford to keep every labelling.
        greedy = mark.role >= JUMP and mark.age > 0
        if (mark.weight if mark.role == TRACK else behind) < (0.0 if greedy else -scene.negligible):
            mark.role = DROPPED
        elif c != leader:
            gain = best - evidence
            if mark.role == JUMP and mark.age == 0:  # its width is arbitrary, so costs nothing
                gain = mark.support - behind
            _judge(scene, children, c, leader, gain, behind)
        mark.age += 1
        mark.unproven = max(mark.unproven - mark.inliers, 0)


@kernel
def _judge(scene: Scene, children: Bank, c: int, leader: int, gain: float, behind: float) -> None:
    """Give child `c` its new weight and role.

    The best of its siblings gained `gain` on the track, and it is `behind` that one.
    """
    mark = children.marks[c]
    own, held = _disputed_support(scene, children, c, leader)
    chance = _chance(scene, mark, children.marks[leader])
    if own > (chance if mark.role == RIVAL else 0.0):
        mark.misses = 0
    elif scene.batch.usable[mark.sensor]:
        mark.misses += 1
    together = own > chance and held > CHANCE  # they cannot both be the target
    if mark.role == TRACK and not together:
        mark.own = mark.held = 0.0
        return
    mark.own = min(mark.own + (1 + together) * max(own - chance, 0.0), _WELL_KNOWN)
    if mark.misses < STALE:
        mark.held = min(mark.held + (1 + together) * max(held - CHANCE, 0.0), _WELL_KNOWN)
    elif scene.batch.usable[mark.sensor]:
        mark.held = max(mark.held - 1, 0.0)  # what it finds next may be the target
    # Rows that take turns may be one noisy stream, so they must show more.
    known = min(mark.own, mark.held) >= (_KNOWN if together else 1.5 * _KNOWN)
    scales = children.scales[c, mark.sensor], children.scales[leader, mark.sensor]
    tight = scales[0].variance < 4 * max(scales[1].variance, 1.0)
    if mark.role < RIVAL and known and tight and uses(scene.without, mechanisms.RIVALS):
        mark.role, mark.weight = RIVAL, JUMP_PRIOR
    elif mark.role == RIVAL and not tight:
        mark.role = JUMP
    if mark.role == TRACK:
        return

    if mark.role == DISPLACED and together:
        gain = own  # its support is back, whatever the leader has
    elif held > CHANCE and uses(scene.without, mechanisms.SATURATION):
        gain = min(gain, CHANCE - held)  # a track with support is never outvoted
    elif mark.inliers == 0:
        gain = min(gain, 0.0)
    elif mark.role == RIVAL:
        gain = min(gain, _RIVAL_GAIN + (_WELL_KNOWN - mark.held) / 4)
    if mark.role != NOISE and _reflects(scene, mark.sensor):
        # Reflections last, and agree on false places. What refutes a track is a row too short.
        gain = min(gain, _RIVAL_GAIN / 2 + children.marks[leader].misplacement / 2)
    mark.weight += min(gain, _MOST_GAIN) + behind
    if mark.role != NOISE and uses(scene.without, mechanisms.WITNESSES) and _vetoed(scene, mark):
        mark.weight = min(mark.weight, _VETOED_WEIGHT)

    if mark.role == DISPLACED:
        mark.weight = max(mark.weight, _DISPLACED_WEIGHT)
        expired = mark.age > _DISPLACED_STEPS * uses(scene.without, mechanisms.WINNING_BACK)
    elif mark.role >= JUMP:
        mark.weight = max(mark.weight, JUMP_PRIOR + behind)
        crowd = held > CHANCE and least_group(scene, mark.sensor) > 1
        unfounded = mark.age == 0 and own <= (chance if crowd else _TRACE)
        expired = unfounded or mark.misses > 2 + mark.own
    else:
        expired = mark.weight < _HOPELESS or (mark.role == SWERVE and mark.misses > 3)
    if expired:
        mark.role = DROPPED


@kernel
def _chance(scene: Scene, mark: Any, lead: Any) -> float:
    """The support that the best cluster in the clutter may have.

    Taken for a rival, such a cluster would keep the target's rows from the track.
    """
    clutter = scene.batch.usable[mark.sensor] - mark.inliers - lead.inliers
    if clutter < 8 or scene.sensors[mark.sensor].exclusive:
        return CHANCE
    return 1.5 * math.log(clutter)


@kernel
def _disputed_support(scene: Scene, children: Bank, c: int, leader: int) -> tuple[float, float]:
    """The support of child `c`, and of the leader, from sensors on which they disagree.

    It notes on the child's mark which sensors those are.
    """
    batch, mark, lead = scene.batch, children.marks[c], children.marks[leader]
    own, held, choices = 0, 0, 0.0
    for s in range(len(scene.sensors)):
        if batch.usable[s] == 0 or scene.sensors[s].trusted:
            continue
        mine = theirs = shared = 0
        for i in range(len(batch.sensor)):
            if batch.sensor[i] == s:
                first, second = children.shares[c, i] > 0.5, children.shares[leader, i] > 0.5
                mine, theirs, shared = mine + first, theirs + second, shared + (first and second)
        whole = fixes_state(batch, s)
        if whole:
            own += mine - shared if 2 * shared < mine else 0
        else:  # anywhere, a few of another sensor's short rows fit by chance
            own += max(mine - shared - (s != mark.sensor) * (batch.span[s] + 1), 0)
        if mark.role == TRACK and mine and not shared:
            mark.sensor = s
        # Even a lost track finds a false alarm in most scans, or a few ranges that meet.
        telling = not scene.sensors[s].exclusive and (whole or theirs > 2 * batch.span[s])
        mark.cleared |= 1 << s
        if theirs and not shared and telling:
            mark.cleared ^= 1 << s
            held, choices = held + theirs, choices + _log_choices(batch.usable[s] - mine, theirs)
    # The child's rows are no clutter from which the leader's could have come by chance.
    share = min(held / max(lead.inliers, 1), 1.0)
    return (
        max(mark.support, _TRACE) * min(own / max(mark.inliers, 1), 1.0),
        max(lead.support * share, lead.fit * share - choices, 0.0),
    )


@kernel
def _reflects(scene: Scene, s: int) -> bool:
    one_sided = abs(scene.odds[s].side) >= ONE_SIDED
    # A track that takes no row at all, time after time, has no direct signal to defend.
    return one_sided and many_short_rows(scene.batch, s) and scene.sensors[s].misses < 2


@kernel
def _log_choices(rows: int, chosen: int) -> float:
    return math.lgamma(rows + 1) - math.lgamma(chosen + 1) - math.lgamma(rows - chosen + 1)


@kernel
def _vetoed(scene: Scene, mark: Any) -> bool:
    """Whether another sensor that is alive and supports the track has yet to clear this rival."""
    vetoed = False
    for s in range(len(scene.sensors)):
        sensor = scene.sensors[s]
        alive = scene.batch.usable[s] > 0 or is_alive(sensor)
        witness = s != mark.sensor and alive and sensor.faint == 0 and not sensor.trusted
        vetoed |= witness and not scene.odds[s].benched and not mark.cleared >> s & 1
    return vetoed


@kernel
def succeed(scene: Scene, children: Bank, leader: int) -> tuple[int, bool]:
    """Promote a confirmed challenger that outweighs the track: the leader, and if it jumped."""
    marks, heir = children.marks, -1
    for c in range(children.size[0]):
        confirmed = NOISE <= marks[c].role < DROPPED and marks[c].age > 1 and marks[c].inliers > 0
        confirmed &= marks[c].unproven == 0
        if confirmed and marks[c].weight > (marks[heir].weight if heir >= 0 else _LEAD):
            heir = c
    if heir < 0:
        return leader, False
    old_belief, new_belief = belief(children, leader), belief(children, heir)
    if marks[heir].role >= JUMP:
        scratch = take(scene.arena, new_belief.mean.shape, np.float64)
        jumped = distance(new_belief, old_belief.mean, scratch) > FAR
    else:
        jumped = apart(scene.arena, old_belief, new_belief) > FAR
    if jumped:
        # A leader that loses while it has support was following a ghost.
        ghost = marks[heir].role == DISPLACED and marks[leader].support > CHANCE
        for c in range(children.size[0]):
            if marks[c].role == TRACK or marks[c].role == DISPLACED:
                marks[c].role = DROPPED
        old = marks[leader]
        old.role, old.age, old.misses = RIVAL if ghost else DISPLACED, 1, 0
        old.sensor, old.own, old.held = marks[heir].sensor, _KNOWN, _WELL_KNOWN
        old.weight = marks[heir].weight + JUMP_PRIOR
        if not ghost:
            old.weight = max(0.0, marks[heir].weight + _DISPLACED_WEIGHT)
    marks[heir].role = TRACK
    return heaviest(children, TRACK), jumped


@kernel
def dismiss_twins(scene: Scene, bank: Bank, distances: Floats) -> None:
    """A rival whose rows lie on the supported track is the target itself, seen twice."""
    for k in range(1, len(bank.marks) if bank.marks[0].inliers else 0):
        mark, rows, near = bank.marks[k], 0, 0
        for i in range(len(distances) if mark.role == RIVAL else 0):
            if bank.shares[k, i] > 0.5 and scene.batch.sensor[i] == mark.sensor:
                rows += 1
                near += distances[i] ** 2 < FAR / 2 * bank.scales[0, mark.sensor].variance
        if 4 * near > 3 * rows:
            mark.role, mark.own, mark.held = JUMP, 0.0, 0.0

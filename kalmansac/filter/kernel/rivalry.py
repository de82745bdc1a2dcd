"""The contest between the track and all other hypotheses."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac._jit import kernel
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
from kalmansac.filter.kernel.branching import NEGLIGIBLE
from kalmansac.filter.kernel.challengers import JUMP_PRIOR
from kalmansac.filter.kernel.evidence import Scene, terms_for
from kalmansac.filter.kernel.gaussian import Belief, distance, log_add, widen
from kalmansac.filter.kernel.rows import project

# The most that a challenger, and a known rival, can gain on the track in one step. From
# JUMP_PRIOR, a new group needs three steps to take over, and a known one twenty.
_MOST_GAIN, _RIVAL_GAIN = 8.0, 1.0
# Evidence that a group and the leader must each have had for the group to be a known rival.
_KNOWN = 6.0
# Chance alone can earn about this much in a step.
CHANCE = 3.0
_DISPLACED_WEIGHT, _DISPLACED_STEPS = -7.0, 20
# Beyond this squared distance, a change of leader is a jump and not a correction.
FAR = 25.0


@kernel
def claims(scene: Scene, parents: Bank, p: int, view: int) -> Floats:
    """Each row's cost as parent `p` predicts it."""
    terms = terms_for(scene, parents.scales[p], view)
    seen = project(scene.batch, view, terms.gain, belief(parents, p))
    costs = np.empty(len(terms.gate))
    for i in range(len(costs)):
        costs[i] = -terms.gate[i]
        for a in range(len(seen.residual)):
            spread = 1 + seen.variance[a, i]
            costs[i] += seen.residual[a, i] ** 2 / spread + math.log(spread)
    return costs


@kernel
def allowed_rows(scene: Scene, parents: Bank, p: int) -> Mask:
    """The rows that parent `p` may take: not those that the other camp predicts much better.

    This keeps a hidden target's widening prediction off a ghost, and a ghost's off the target.
    """
    batch, last_view = scene.batch, len(scene.batch.target) - 1
    allowed = np.empty(len(batch.dims), np.bool_)
    for i in range(len(allowed)):
        allowed[i] = batch.dims[i] > 0 and not scene.sensors[batch.sensor[i]].trusted
    outsider = parents.marks[p].role >= RIVAL
    for q in range(parents.size[0]):
        mark = parents.marks[q]
        if q == 0 if outsider else mark.role == RIVAL and mark.misses < 3:
            mine = claims(scene, parents, p, p if p <= last_view else 0)
            theirs = claims(scene, parents, q, q if q <= last_view else 0)
            for i in range(len(allowed)):
                allowed[i] &= mine[i] < theirs[i] + 3.0
    return allowed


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
        for sibling in range(max(c - 8, 0), min(c + 8, children.size[0])):
            if marks[sibling].parent == mark.parent:
                best = max(best, marks[sibling].evidence)
        behind = mark.evidence - best
        # Groups are followed greedily: only the track can afford to keep every labelling.
        greedy = mark.role >= JUMP and mark.age > 0
        if (mark.weight if mark.role == TRACK else behind) < (0.0 if greedy else -NEGLIGIBLE):
            mark.role = DROPPED
        elif c != leader:
            gain = best - evidence
            if mark.role == JUMP and mark.age == 0:  # its width is arbitrary, so costs nothing
                gain = mark.support - behind
            _judge(scene, children, c, leader, gain, behind)
        mark.age += 1


@kernel
def _judge(scene: Scene, children: Bank, c: int, leader: int, gain: float, behind: float) -> None:
    mark = children.marks[c]
    own, held = _disputed_support(scene, children, c, leader)
    together = 2.0 if own > CHANCE and held > CHANCE else 1.0  # they cannot both be the target
    mark.own = min(mark.own + together * max(own - CHANCE, 0.0), 3 * _KNOWN)
    mark.held = min(mark.held + together * held, 3 * _KNOWN)
    if own > 0.0:
        mark.misses = 0
    elif scene.batch.count[mark.sensor]:
        mark.misses += 1
    if mark.role == TRACK and together == 1.0:
        mark.own = mark.held = 0.0
    if mark.role < RIVAL and min(mark.own, mark.held) >= _KNOWN:
        mark.role, mark.weight = RIVAL, JUMP_PRIOR
    if mark.role == TRACK:
        return
    gain = min(gain, _RIVAL_GAIN if mark.role == RIVAL else _MOST_GAIN)
    if mark.role == DISPLACED and own > _MOST_GAIN:
        gain = _MOST_GAIN  # its support is back, whatever the leader has
    elif held > CHANCE or mark.inliers == 0:
        gain = min(gain, 0.0)  # a track with support is never outvoted
    mark.weight += gain + behind
    if mark.role == RIVAL and held > CHANCE:
        mark.weight = JUMP_PRIOR
    if mark.role == DISPLACED:
        mark.weight = max(mark.weight, _DISPLACED_WEIGHT)
        expired = mark.age > _DISPLACED_STEPS
    elif mark.role >= JUMP:
        mark.weight = max(mark.weight, JUMP_PRIOR + behind)
        expired = mark.misses > 2 + mark.own / 2 or (
            mark.age == 0 and own <= CHANCE * together - CHANCE
        )
        expired |= mark.age == 0 and held > CHANCE and own <= CHANCE
    else:
        expired = mark.weight < -12.0 or (mark.role == SWERVE and mark.misses > 3)
    if expired:
        mark.role = DROPPED


@kernel
def _disputed_support(scene: Scene, children: Bank, c: int, leader: int) -> tuple[float, float]:
    """The support of child `c`, and of the leader, from sensors on which they disagree."""
    own = held = 0
    for s in range(len(scene.sensors)):
        if scene.batch.count[s] == 0 or scene.sensors[s].trusted:
            continue
        mine = theirs = shared = 0
        for i in range(len(scene.batch.sensor)):
            if scene.batch.sensor[i] == s:
                first, second = children.shares[c, i] > 0.5, children.shares[leader, i] > 0.5
                mine, theirs, shared = mine + first, theirs + second, shared + (first and second)
        own += mine if 2 * shared < mine else 0
        # A lost track finds something in most scans, so those prove nothing.
        held += theirs if shared == 0 and not scene.sensors[s].exclusive else 0
    first_mark, second_mark = children.marks[c], children.marks[leader]
    return (
        max(first_mark.support, 1e-3) * min(own / max(first_mark.inliers, 1), 1.0),
        max(second_mark.support, 0.0) * min(held / max(second_mark.inliers, 1), 1.0),
    )


@kernel
def apart(first: Belief, second: Belief) -> float:
    """The squared distance between two beliefs, given the doubt in both."""
    root = first.root.copy()
    widen(root, second.root, 1.0)
    return distance(Belief(first.mean, root), second.mean, np.empty(len(root)))


@kernel
def succeed(children: Bank, leader: int) -> tuple[int, bool]:
    """Promote a confirmed challenger that outweighs the track: the leader, and if it jumped."""
    marks, heir = children.marks, -1
    for c in range(children.size[0]):
        confirmed = NOISE <= marks[c].role < DROPPED and marks[c].age > 1 and marks[c].inliers > 0
        if confirmed and marks[c].weight > (marks[heir].weight if heir >= 0 else 0.0):
            heir = c
    if heir < 0:
        return leader, False
    jumped = (
        marks[heir].role != NOISE and apart(belief(children, leader), belief(children, heir)) > FAR
    )
    if jumped:
        for c in range(children.size[0]):
            if marks[c].role == TRACK or marks[c].role == DISPLACED:
                marks[c].role = DROPPED
        old = marks[leader]
        # A leader that loses while it has support was following a ghost.
        ghost = marks[heir].role == DISPLACED and old.support > CHANCE
        old.role, old.age, old.misses = RIVAL if ghost else DISPLACED, 1, 0
        old.sensor, old.own, old.held = marks[heir].sensor, _KNOWN, _KNOWN
        old.weight = marks[heir].weight + (JUMP_PRIOR if ghost else _DISPLACED_WEIGHT)
    marks[heir].role = TRACK
    return heaviest(children, TRACK), jumped

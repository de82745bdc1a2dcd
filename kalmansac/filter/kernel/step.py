"""One whole step: predict, branch, challenge, weigh, reduce, learn."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask, Records
from kalmansac._jit import entry, kernel
from kalmansac.filter.kernel import challengers
from kalmansac.filter.kernel.bank import (
    DISPLACED,
    JUMP,
    RIVAL,
    SWERVE,
    TRACK,
    Bank,
    append,
    belief,
    empty_bank,
    heaviest,
)
from kalmansac.filter.kernel.branching import MOST_CHILDREN, branch
from kalmansac.filter.kernel.evidence import Scene, tail, terms_for
from kalmansac.filter.kernel.gaussian import Belief, absorb, covariance, log_add, propagate
from kalmansac.filter.kernel.learning import assess, learn_outliers
from kalmansac.filter.kernel.reduction import reduce, summarise
from kalmansac.filter.kernel.rivalry import allowed_rows, contest, succeed, track_evidence
from kalmansac.filter.kernel.rows import project, whiten
from kalmansac.ransac.sampling import random_state

_TRIALS = 256
# A rival group lasts, so a few trials in each step will find it.
_SCOUTING_TRIALS = 4
_NEWCOMERS = 4


@entry
def step(
    means: Floats,
    roots: Floats,
    marks: Records,
    scales: Records,
    sensors: Records,
    F: Floats,
    drift: Floats,
    noise: Floats,
    z: Floats,
    H: Floats,
    std: Floats,
    sensor: Ints,
    hint: Floats,
    seed: int,
    reacquire: bool,
) -> tuple[Any, ...]:
    """From the bank and the sensors' records, the next ones and what was found.

    The motion is x -> F x + drift, with process noise of root `noise`: one for each hypothesis,
    or one for all. `whiten` describes the rows. `hint` is empty, or the mean and the deviations
    of where a nonlinear sensor alone puts the target. The arguments and results are flat,
    because Numba is slow to take and to return named tuples.
    """
    old = Bank(means, roots, marks, scales, np.empty((len(means), 0)), np.zeros(1, np.int64))
    parents = _predict(old, F, drift, noise)
    batch = whiten(z, H, std, sensor, len(sensors))
    scene = Scene(batch, sensors.copy(), assess(sensors, scales[0], batch), random_state(seed))
    rows, usable = len(batch.dims), 0
    for s in range(len(sensors)):
        usable += batch.count[s]

    places = (len(means) + _NEWCOMERS) * MOST_CHILDREN
    children = empty_bank(places, means.shape[1], len(sensors), rows)
    leader, weak, evidence = 0, False, 0.0
    for p in range(len(parents.marks)):
        allowed, trials = np.empty(0, np.bool_), _TRIALS
        if p == len(means):
            evidence = track_evidence(children)
            leader = heaviest(children, TRACK)
        if p >= len(means):
            allowed, trials = _challenge(
                scene, parents, children, leader, p - len(means), F[0], noise[0], hint, reacquire
            )
            weak |= trials == _TRIALS
        elif usable:
            allowed = allowed_rows(scene, parents, p)
        else:
            allowed = np.zeros(rows, np.bool_)
        if trials:
            k = min(p, parents.size[0] - 1)
            branch(scene, parents, k, _view(scene, k), allowed, trials, children)
    likelihood = _likelihood(scene, children)
    points = _points(parents, children)

    if usable:
        contest(scene, children, leader, evidence)
    heir, jumped = succeed(children, leader) if usable else (leader, False)
    shift = np.empty(means.shape[1])
    for j in range(len(shift)):
        shift[j] = children.means[heir, j] - children.means[leader, j]
    bank = reduce(children, heir)
    distances, thinning = _learn(scene, bank, jumped)
    estimate, certainty = summarise(bank)
    accepted, inliers = 0, np.empty(rows, np.bool_)
    for i in range(rows):
        inliers[i] = bank.shares[0, i] > 0.5
        accepted += inliers[i]
    P, health = covariance(estimate.root), 0.0
    for j in range(len(P)):
        health += P[j, j] * 0.0 + estimate.mean[j] * 0.0
    return (
        (bank.means, bank.roots, bank.marks, bank.scales, scene.sensors),
        (estimate.mean, P, bank.shares, inliers, distances),
        (usable, accepted, certainty, likelihood - thinning, jumped, weak, health == 0.0),
        (shift, points),
    )


@kernel
def _predict(old: Bank, F: Floats, drift: Floats, noise: Floats) -> Bank:
    count, n = old.means.shape
    parents = empty_bank(count + _NEWCOMERS, n, old.scales.shape[1], np.int64(0))
    for p in range(count):
        append(parents, old, p)
        m = min(p, len(F) - 1)
        for i in range(n):
            total = drift[m, i]
            for j in range(n):
                total += F[m, i, j] * old.means[p, j]
            parents.means[p, i] = total
        propagate(old.roots[p], F[m], noise[m], parents.roots[p])
    return parents


@kernel
def _view(scene: Scene, p: int) -> int:
    """A newcomer with no view of its own yet borrows the leader's."""
    return p if p < len(scene.batch.target) else 0


@kernel
def _challenge(
    scene: Scene,
    parents: Bank,
    children: Bank,
    leader: int,
    turn: int,
    F: Floats,
    noise: Floats,
    hint: Floats,
    reacquire: bool,
) -> tuple[Mask, int]:
    """Append this turn's challenger to `parents`: the rows it may take, and its trials or 0."""
    batch, origin = scene.batch, children.marks[leader].parent
    trouble = challengers.diagnose(scene, children.shares[leader])
    s, view, trials = trouble.sensor, _view(scene, origin), _TRIALS
    hinted = len(hint) > 0 and s >= 0
    if turn == 0 and reacquire and s >= 0:
        p = challengers.recruit(parents, origin, JUMP, s, challengers.JUMP_PRIOR)
        terms = terms_for(scene, parents.scales[p], view)
        seen = project(batch, view, terms.gain, belief(parents, p))
        if hinted:
            for j in range(hint.shape[1]):
                if hint[1, j] > 0.0:
                    column = np.zeros(hint.shape[1])
                    column[j], parents.means[p, j] = hint[1, j], hint[0, j]
                    absorb(parents.roots[p], column)
        else:
            challengers.forget_place(parents.roots[p], batch, view, seen, trouble.suspects)
        allowed = allowed_rows(scene, parents, p)
        followed = _followed_rows(children)
        overlap = trouble.weak or hinted
        for i in range(len(allowed)):
            if batch.sensor[i] == s:
                free = trouble.suspects[i] or (overlap and batch.dims[i] < batch.rank[s])
                allowed[i] &= free and not followed[i]
            else:
                allowed[i] &= overlap
        return allowed, trials if overlap else _SCOUTING_TRIALS
    if turn == 1 and reacquire and trouble.weak:
        best = -1
        for c in range(children.size[0]):
            mark = children.marks[c]
            if (
                mark.role == JUMP
                and mark.inliers
                and (best < 0 or mark.support > children.marks[best].support)
            ):
                best = c
        if best >= 0:
            group = np.empty(len(batch.dims), np.bool_)
            for i in range(len(group)):
                group[i] = children.shares[best, i] > 0.5 and trouble.suspects[i]
            p = challengers.recruit(parents, origin, SWERVE, s, challengers.SWERVE_PRIOR)
            terms = terms_for(scene, parents.scales[p], view)
            shape = challengers.manoeuvre(F, noise, min(scene.sensors[s].misses + 1, 8))
            seen = project(batch, view, terms.gain, belief(parents, p))
            along = project(batch, view, terms.gain, Belief(parents.means[p], shape))
            surprise = challengers.stretch(parents.roots[p], shape, seen, along, group)
            parents.marks[p].weight -= math.log(max(surprise / 100, 1.0))
            return allowed_rows(scene, parents, p), trials
    if turn == 2 and trouble.weak:
        p = challengers.rescale(parents, origin, s, challengers.NOISE_STEP)
        return allowed_rows(scene, parents, p), trials
    if turn == 3:
        for s in range(len(scene.sensors)):
            if 0 < batch.count[s] <= 2 * batch.rank[s] and parents.scales[origin, s].variance > 4:
                p = challengers.rescale(parents, origin, s, 1 / challengers.NOISE_STEP)
                return allowed_rows(scene, parents, p), trials - 1
    return trouble.suspects, 0


@kernel
def _followed_rows(children: Bank) -> Mask:
    """The rows that belong to a group which is already followed."""
    followed = np.zeros(children.shares.shape[1], np.bool_)
    for c in range(children.size[0]):
        mark = children.marks[c]
        if JUMP <= mark.role <= DISPLACED and mark.support > 3.0:
            for i in range(len(followed)):
                followed[i] |= children.shares[c, i] > 0.5
    return followed


@kernel
def _points(parents: Bank, children: Bank) -> Floats:
    """For each parent, where its best consensus lies: the point to linearise about."""
    points = parents.means[: parents.size[0]].copy()
    best = np.full(len(points), -np.inf)
    for c in range(children.size[0]):
        mark = children.marks[c]
        score = mark.evidence if mark.inliers else -1e300
        if score > best[mark.parent]:
            best[mark.parent] = score
            for j in range(points.shape[1]):
                points[mark.parent, j] = children.means[c, j]
    return points


@kernel
def _likelihood(scene: Scene, children: Bank) -> float:
    """The batch's log density, were outliers uniform without end."""
    batch, total = scene.batch, -np.inf
    for c in range(children.size[0]):
        if children.marks[c].role < RIVAL:
            total = log_add(total, children.marks[c].likelihood)
    for s in range(len(scene.sensors)):
        total += scene.odds[s].none
    for i in range(len(batch.dims)):
        total -= batch.dims[i] * (scene.odds[batch.sensor[i]].room + math.log(2 * math.pi) / 2)
    return total - batch.log_std


@kernel
def _learn(scene: Scene, bank: Bank, jumped: bool) -> tuple[Floats, float]:
    """Learn from the leader. Returns each row's distance from it, and the outliers' thinning."""
    batch, shares = scene.batch, bank.shares[0]
    distances = np.ones(len(shares))
    seen = project(batch, _view(scene, bank.marks[0].parent), distances, belief(bank, 0))
    thinning = 0.0
    for i in range(len(shares)):
        error = 0.0
        for a in range(len(seen.residual)):
            error += seen.residual[a, i] ** 2
        distances[i] = math.sqrt(error) if batch.dims[i] else np.nan
        if shares[i] <= 0.5 and batch.dims[i]:
            thinning += 1.0
            if bank.marks[0].inliers:
                thinning += tail(error / scene.odds[batch.sensor[i]].reach ** 2, batch.dims[i])
    for s in range(len(scene.sensors) if jumped else 0):
        scene.sensors[s].draft = scene.sensors[s].sure
    learn_outliers(scene.sensors, batch, shares, seen.residual, distances)
    return distances, thinning

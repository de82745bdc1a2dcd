"""One whole step: predict, branch, challenge, weigh, reduce, learn."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._jit import kernel, uncounted_entry
from kalmansac.filter.kernel import challengers, mechanisms
from kalmansac.filter.kernel.bank import RIVAL, TRACK, Bank, append, belief, heaviest, take_bank
from kalmansac.filter.kernel.branching import MOST_CHILDREN, THOROUGH, branch
from kalmansac.filter.kernel.claims import share_out
from kalmansac.filter.kernel.evidence import Scene, set_scene, tail, vantage
from kalmansac.filter.kernel.gaussian import log_add, propagate, square
from kalmansac.filter.kernel.learning import learn_outliers
from kalmansac.filter.kernel.mechanisms import uses
from kalmansac.filter.kernel.memory import Memory, open_memory, take_memory
from kalmansac.filter.kernel.reduction import reduce, summarise
from kalmansac.filter.kernel.rivalry import contest, dismiss_twins, succeed, track_evidence
from kalmansac.filter.kernel.rows import fixes_state, project, whiten

_NEWCOMERS = 4


class Findings(NamedTuple):
    usable: int  # rows
    accepted: int
    certainty: float  # that the target is near the estimate
    likelihood: float  # the log density of the rows
    jumped: bool
    weak: bool  # some sensor has under half its usual inliers
    finite: bool
    cut_short: bool  # a search stopped because the step's trials had run out
    start: int  # where the new memory lies in the arena
    end: int


@uncounted_entry
def step(
    words: Floats,
    block: Floats,
    F: Floats,
    drift: Floats,
    noise: Floats,
    z: Floats,
    H: Floats,
    std: Floats,
    favour: Floats,
    sensor: Ints,
    hint: Floats,
    seed: int,
    without: int,
    trials: int,
    x: Floats,
    P: Floats,
    inliers: Mask,
) -> tuple[Any, ...]:
    """From the last step's memory in `block`, fill x, P and inliers, and return the `Findings`.

    It works in `words`, and raises MemoryError if they are too few. The motion is a
    `Transition`, and `whiten` describes the rows. `hint` is empty, or the mean and deviations of
    where a nonlinear sensor alone puts the target. Numba is slow to take and to return named
    tuples, so these are flat.
    """
    arena = Arena(words[1:], words[:1].view(np.int64))
    rewind(arena, 0)
    old = open_memory(arena, block)
    batch = whiten(arena, z, H, std, favour, sensor, len(old.sensors))
    scene = set_scene(arena, batch, old.sensors, old.bank.scales[0], seed, without, trials)
    count, rows, usable = len(old.bank.means), len(inliers), 0
    for s in range(len(scene.sensors)):
        usable += scene.batch.usable[s]
    parents = _predict(arena, old.bank, F, drift, noise, rows)
    children = take_bank(arena, len(parents.means) * MOST_CHILDREN, len(x), len(old.sensors), rows)
    children.size[0] = 0
    unclaimed = take(arena, (rows,), np.float64)
    share_out(scene, parents, unclaimed)

    used = arena.used[0]
    for p in range(count):
        branch(scene, parents, p, THOROUGH, children)
        rewind(arena, used)
    evidence = track_evidence(children)
    leader = heir = heaviest(children, TRACK)
    trouble = challengers.diagnose(scene, children, leader, unclaimed, len(hint) > 0)
    used, m = arena.used[0], min(trouble.origin, len(F) - 1)
    for turn in range(_NEWCOMERS):
        p, effort = parents.size[0], THOROUGH
        if turn == 0 and uses(without, mechanisms.JUMPS) and trouble.sensor >= 0:
            effort = challengers.jump(scene, trouble, hint, F[m], parents, children)
        elif turn == 1 and uses(without, mechanisms.SWERVES) and trouble.weak:
            challengers.swerve(scene, trouble, F[m], noise[m], parents, children)
        elif turn == 2 and uses(without, mechanisms.NOISE_CHANGES) and trouble.weak:
            challengers.noisier(scene, trouble, parents, children)
        elif turn == 3 and uses(without, mechanisms.NOISE_CHANGES):
            challengers.calmer(scene, trouble, parents)
        rewind(arena, used)
        if parents.size[0] > p:
            branch(scene, parents, p, effort, children)
            rewind(arena, used)
    likelihood, jumped = _likelihood(scene, parents, children), False
    _move_to_best_children(arena, parents, children)
    if usable:
        contest(scene, children, leader, evidence)
        heir, jumped = succeed(scene, children, leader)

    order = take(arena, children.marks.shape, np.int64)
    kept = reduce(arena, children, heir, not uses(without, mechanisms.HYPOTHESES), order)
    start = arena.used[0]
    new = _remember(scene, parents, children, order[:kept])
    end = arena.used[0]
    for j in range(len(x)):
        new.shift[j] = (
            children.means[heir, j] - children.means[leader, j] if jumped else old.shift[j]
        )
    likelihood -= _learn(scene, new, jumped)
    dismiss_twins(scene, new.bank, new.distances)
    estimate, certainty = summarise(arena, new.bank)
    square(estimate.root, P)
    finite, accepted = True, 0
    for j in range(len(x)):
        x[j] = estimate.mean[j]
        finite &= math.isfinite(x[j]) and math.isfinite(P[j, j])
    for i in range(rows):
        inliers[i] = new.bank.shares[0, i] > 0.5
        accepted += inliers[i]
    weak, cut = trouble.weak, scene.budget[1] != 0
    return usable, accepted, certainty, likelihood, jumped, weak, finite, cut, start + 1, end + 1


@kernel
def _predict(arena: Arena, old: Bank, F: Floats, drift: Floats, noise: Floats, rows: int) -> Bank:
    count, n = old.means.shape
    parents = take_bank(arena, count + _NEWCOMERS, n, old.scales.shape[1], rows)
    parents.size[0] = 0
    for p in range(count):
        parents.marks[append(parents, old, p)].origin = p
        m = min(p, len(F) - 1)
        for i in range(n):
            total = drift[m, i]
            for j in range(n):
                total += F[m, i, j] * old.means[p, j]
            parents.means[p, i] = total
        propagate(arena, old.roots[p], F[m], noise[m], parents.roots[p])
    return parents


@kernel
def _move_to_best_children(arena: Arena, parents: Bank, children: Bank) -> None:
    """Put each parent's mean at its best consensus: the point to linearise about next."""
    best = zeros(arena, parents.marks.shape, np.float64)
    for c in range(children.size[0]):
        mark = children.marks[c]
        first = c == 0 or children.marks[c - 1].parent != mark.parent
        if first or mark.support > best[mark.parent]:
            best[mark.parent] = -np.inf if first else mark.support
            for j in range(parents.means.shape[1]):
                parents.means[mark.parent, j] = children.means[c, j]


@kernel
def _remember(scene: Scene, parents: Bank, children: Bank, kept: Ints) -> Memory:
    n, rows = parents.means.shape[1], parents.shares.shape[1]
    sizes = (len(kept), n, len(scene.sensors), rows, parents.size[0])
    new = take_memory(scene.arena, *sizes)
    for k in range(len(sizes)):
        new.header[k] = sizes[k]
    new.bank.size[0] = 0
    for c in kept:
        k = append(new.bank, children, c)
        for i in range(rows):
            new.bank.shares[k, i] = children.shares[c, i]
    for s in range(len(scene.sensors)):
        new.sensors[s] = scene.sensors[s]
    for p in range(len(new.points)):
        for j in range(n):
            new.points[p, j] = parents.means[p, j]
    return new


@kernel
def _likelihood(scene: Scene, parents: Bank, children: Bank) -> float:
    """The batch's log density, were outliers uniform without end."""
    batch, total, mass = scene.batch, -np.inf, -np.inf
    for p in range(parents.size[0]):
        if parents.marks[p].role < RIVAL:
            mass = log_add(mass, parents.marks[p].weight)
    for c in range(children.size[0]):
        if children.marks[c].role < RIVAL:
            total = log_add(total, children.marks[c].likelihood)
    for s in range(len(scene.sensors)):
        total += scene.odds[s].none
    for i in range(len(batch.dims)):
        total -= batch.dims[i] * (scene.odds[batch.sensor[i]].room + math.log(2 * math.pi) / 2)
    return total - mass - batch.log_std


@kernel
def _learn(scene: Scene, new: Memory, jumped: bool) -> float:
    """Learn from the leader's verdicts. Returns how much the outliers' thinning costs."""
    batch, mark, shares = scene.batch, new.bank.marks[0], new.bank.shares[0]
    distances, thinning = new.distances, 0.0
    for i in range(len(shares)):
        distances[i] = 1.0
    seen = project(scene.arena, batch, vantage(scene, mark.parent), distances, belief(new.bank, 0))
    for i in range(len(shares)):
        error = 0.0
        for a in range(len(seen.residual)):
            error += seen.residual[a, i] ** 2
        distances[i] = math.sqrt(error) if batch.dims[i] else np.nan
        if shares[i] <= 0.5 and batch.dims[i]:
            thinning += math.log(batch.dims[i] + 1)  # the tail holds d times the mass of the core
            if mark.inliers and fixes_state(batch, batch.sensor[i]):  # else `weigh` has it
                thinning += tail(error / scene.odds[batch.sensor[i]].reach ** 2, batch.dims[i])
    for s in range(len(new.sensors) if jumped else 0):
        new.sensors[s].draft = new.sensors[s].sure
    learn_outliers(
        new.sensors,
        new.bank.scales[0],
        scene.odds,
        batch,
        shares,
        seen,
        distances,
        uses(scene.without, mechanisms.LEARNED_OUTLIERS),
    )
    return thinning


@kernel
def next_seed(seed: int) -> int:
    """Of the step after the one that used `seed`."""
    return (seed + 0x2545F4914F6CDD1D) % 2**62

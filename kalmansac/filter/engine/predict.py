"""The time update: mean ← F mean + drift, P ← F P F', and the new noise G G' is deferred."""

from __future__ import annotations

from typing import Any

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import Arena, new_arena, rewind, take, zeros
from kalmansac._compile.blocks import opened
from kalmansac._compile.formulas import Query
from kalmansac._compile.jit import entry_with, kernel
from kalmansac._compile.views import borrow, copy_all, fill
from kalmansac._math.gaussian import add_covariance, add_propagated
from kalmansac.filter.layout.mixture import Mixture, append, empty_like
from kalmansac.filter.layout.posterior import Propagation
from kalmansac.filter.layout.rows import dot
from kalmansac.filter.measurement.asking import MOVE, Asker, ask, new_query
from kalmansac.filter.measurement.workspace import run
from kalmansac.filter.model.declared import FilterModel, SensorModel
from kalmansac.filter.state.drive import Move, with_columns
from kalmansac.filter.state.snapshot import Setup
from kalmansac.motion.base import Motion, parts_of


@kernel
def propagation_of(asker: Asker, model: FilterModel, means: Floats, move: Any) -> Propagation:
    """The transition about each of these means. It has a diagonal block for each part."""
    moves, dt, inputs, unseen = move[0], move[1], borrow(move[2]), borrow(move[3])
    arena, n, noises = asker.arena, means.shape[1], len(unseen)
    for part in model.parts:
        noises += part.noises
    points = 0 if not moves else 1 if model.linear else len(means)
    out = Propagation(arena, points=points, n=n, n_before=n, noises=noises, components=0)
    if not moves:
        return out

    used, first, first_input, first_noise, first_constant = arena.used[0], 0, 0, 0, 0
    for k, part in enumerate(model.parts):
        given = take(arena, (1, 1 + part.inputs))
        given[0, 0] = dt
        copy_all(inputs[first_input : first_input + part.inputs], given[0, 1:])
        constants = model.constants[first_constant : first_constant + part.constants]
        query = new_query(asker, constants, given, points, part.states, part.states, part.noises)
        query.part = k
        for point in range(points):
            copy_all(means[point, first : first + part.states], query.x[point])
        if dt or part.inputs:
            ask(asker, query, MOVE, part.formula)
        else:  # it stays where it is, while another part changes its chart
            for point in range(points):
                for i in range(part.states):
                    query.jacobian[point, i, i] = 1.0
        for point in range(points):
            copy_all(query.values[point], out.drift[point, first:])
            for i in range(part.states):
                copy_all(query.jacobian[point, i], out.F[point, first + i, first:])
                copy_all(query.noise[point, i], out.noise[point, first + i, first_noise:])
        first += part.states
        first_input += part.inputs
        first_noise += part.noises
        first_constant += part.constants
        rewind(arena, used)
    for point in range(points):
        for j in range(len(unseen)):
            out.noise[point, j, first_noise + j] = unseen[j]
    return out


@kernel
def predict(
    arena: Arena, old: Mixture, propagation: Propagation, channels: int, sensor: SensorModel
) -> Mixture:
    """The *parents* of the next update, with one place left free for the newborn.

    The ghosts of a sensor that follows features end here. Each was one frame's move relative to a
    body whose own motion is unknown.
    """
    n, points = old.means.shape[1], len(propagation.F)
    parents, work = empty_like(arena, old, old.count + 1, channels), take(arena, (n,))
    noise = zeros(arena, (points, n, n))  # as triangular factors
    for point in range(points):
        add_covariance(noise[point], propagation.noise[point], 1.0, work)
    for p in range(old.count):
        if sensor.follows and old.components[p].seen_by == sensor.slot:
            continue
        k = append(parents, old, p)
        parents.components[k].origin = p
        if not points:
            continue
        point, has_deferred = min(p, points - 1), False
        F, drift = propagation.F[point], propagation.drift[point]
        for i in range(n):
            parents.means[k, i] = drift[i] + dot(F[i], old.means[p])
            has_deferred |= old.deferred[p, i, i] != 0.0
        fill(parents.factors[k], 0.0)
        add_propagated(arena, parents.factors[k], F, old.factors[p])
        copy_all(noise[point], parents.deferred[k])
        if has_deferred:
            add_propagated(arena, parents.deferred[k], F, old.deferred[p])
    return parents


def answer_move(query: Query, motion: Motion) -> None:
    """Python's answer, for a part that has no formula."""
    given, x = query.given[0], query.x.copy()
    F, drift, noise = parts_of(motion)[query.part]._move(float(given[0]), given[1:].copy(), x)
    query.jacobian[:], query.values[:], query.noise[:] = F, drift, with_columns(noise, x.shape[1])


def propagation_about(setup: Setup, x: Floats, move: Move) -> Propagation:
    """The transition about one state."""
    arguments = setup.model.buffer, x[None].copy(), move
    return opened(Propagation, run(_about, arguments, (answer_move, setup.space.motion))[0])


@entry_with(allocates=False)
def _about(words: Floats, addresses: Ints, model: bytes, x: Floats, move: Any) -> tuple[int, ...]:
    arena = new_arena(words)
    start = arena.used[0]
    propagation_of(Asker(arena, borrow(addresses)), opened(FilterModel, model), borrow(x), move)
    return start, arena.used[0], 0

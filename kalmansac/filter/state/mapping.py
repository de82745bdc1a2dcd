"""A whole posterior through one linear map, x → A x + b + G w, which may change its size."""

from __future__ import annotations

from kalmansac._arrays import Floats, Ints
from kalmansac._compile.arena import Arena, new_arena, rewind, take, zeros
from kalmansac._compile.blocks import address_of, copied, opened
from kalmansac._compile.jit import entry_with, kernel
from kalmansac._compile.views import borrow, copy_all, fill
from kalmansac._math.gaussian import add_covariance, add_propagated
from kalmansac.filter.layout.mixture import Mixture
from kalmansac.filter.layout.posterior import LastingErrors, Posterior, Propagation
from kalmansac.filter.layout.rows import add_multiple, dot
from kalmansac.filter.model.process_noise import SCALES, STATED


@entry_with(allocates=False, subject="a state that changes size")
def map_posterior(
    words: Floats, _: Ints, posterior: bytes, had_prior: bool, matrix: Floats, b: Floats, G: Floats,
    kept: Ints, kept_ladders: Ints, ladders: Ints,
) -> tuple[int, int, int]:  # fmt: skip
    """Returns where the new posterior starts and ends among the `words`.

    Each new state was the `kept` one before, or -1; and likewise each ladder.
    """
    arena, old, A, n = new_arena(words), opened(Posterior, posterior), borrow(matrix), len(b)
    count, noise = old.mixture.count, borrow(G)
    new = Posterior(arena, n=n, sensors=len(old.sensors), rows=0, components=count)
    new.status, new.resets, new.objects, new.had_prior = (
        old.status,
        old.resets,
        old.objects,
        had_prior,
    )
    copy_all(old.sensors, new.sensors)
    copy_all(borrow(ladders), new.ladders)
    _sandwich(arena, A, old.P, new.P)
    for i, j in enumerate(kept):
        new.x[i], new.periods[i] = dot(A[i], old.x) + b[i], dot(A[i], old.periods)
        new.last_jump[i] = old.last_jump[j] if j >= 0 else 0.0
        for slot in range(len(old.roles)):
            new.roles[slot, i] = old.roles[slot, j] if j >= 0 else 0
        for m in range(n):
            new.P[i, m] += dot(noise[i], noise[m])

    new.mixture = _mapped_mixture(
        arena, old, A, borrow(b), noise, borrow(kept), borrow(kept_ladders)
    )
    new.lasting = _mapped_errors(arena, old.lasting, A)
    edit = Propagation(
        arena, points=1, n=n, n_before=A.shape[1], noises=G.shape[1], components=count
    )
    copy_all(A, edit.F[0])
    copy_all(borrow(b), edit.drift[0])
    copy_all(noise, edit.noise[0])
    fill(edit.edits, 0)
    new.propagation = edit
    start = (address_of(new) - words.ctypes.data) // 8
    return int(start), int(start) + new.length // 8, 0


@kernel
def _mapped_mixture(
    arena: Arena, posterior: Posterior, A: Floats, b: Floats, G: Floats, kept: Ints, ladders: Ints
) -> Mixture:
    """Noise stays deferred if no states mix. Otherwise it keeps its present level."""
    old, n, mixes = posterior.mixture, len(A), False
    for i in range(n):
        for j in range(A.shape[1]):
            mixes |= A[i, j] != (j == kept[i])
    new = Mixture(
        arena, capacity=old.count, n=n, ladders=len(ladders), sensors=old.beliefs.shape[1],
        channels=old.blocked.shape[1],
    )  # fmt: skip
    used, new.count = arena.used[0], old.count
    work, scaled = take(arena, (n,)), take(arena, old.deferred[0].shape)
    fill(new.factors, 0.0)
    fill(new.deferred, 0.0)
    fill(new.usage, 0.0)
    for k in range(old.count):
        new.components[k] = old.components[k]
        new.components[k].origin = k
        copy_all(old.beliefs[k], new.beliefs[k])
        copy_all(old.blocked[k], new.blocked[k])
        for ladder, before in enumerate(ladders):
            new.levels[k, ladder] = old.levels[k, before] if before >= 0 else STATED
            if before >= 0:
                copy_all(old.usage[k, before], new.usage[k, ladder])
        for i in range(n):
            new.means[k, i] = dot(A[i], old.means[k]) + b[i]
        add_propagated(arena, new.factors[k], A, old.factors[k])
        add_covariance(new.factors[k], G, 1.0, work)
        fill(scaled, 0.0)
        for i, ladder in enumerate(posterior.ladders):
            scale = SCALES[old.levels[k, ladder]] if mixes else 1.0
            add_multiple(scaled[i], old.deferred[k, i], scale)
        add_propagated(arena, new.factors[k] if mixes else new.deferred[k], A, scaled)
    rewind(arena, used)
    return new


@kernel
def _mapped_errors(arena: Arena, old: LastingErrors, A: Floats) -> LastingErrors:
    if not len(old.past):
        return copied(arena, old)
    new = LastingErrors(arena, n=len(A), sensors=len(old.persistence), capacity=len(old.sources))
    new.count = old.count
    copy_all(old.persistence, new.persistence)
    copy_all(old.sources, new.sources)
    _sandwich(arena, A, old.covariance, new.covariance)
    add_propagated(arena, new.past, A, old.past)
    for c in range(old.count):
        for i in range(len(A)):
            new.cross[c, i] = dot(A[i], old.cross[c])
    return new


@kernel
def _sandwich(arena: Arena, A: Floats, P: Floats, out: Floats) -> None:
    """out = A P A'."""
    used, half = arena.used[0], zeros(arena, A.shape)
    for i in range(len(A)):
        for j in range(len(P)):
            if A[i, j]:
                add_multiple(half[i], P[j], A[i, j])
        for m in range(len(A)):
            out[i, m] = dot(half[i], A[m])
    rewind(arena, used)

"""New hypotheses, each a log probability and a linear edit of an old one: x → F x + drift + G w.

The measurement update makes its own: labellings, levels, jumps and the start of a shift. All others
are made here. An edit joins the history as a transition, so the smoother can go back through it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints, finite, shaped, triangular
from kalmansac._compile.blocks import opened
from kalmansac._compile.jit import entry_with
from kalmansac.extending import Branch, Mode, Shift
from kalmansac.filter.layout.mixture import JUMPED, NO_TWIN, Mixture, target_probabilities
from kalmansac.filter.layout.posterior import Posterior, Propagation, carried_on
from kalmansac.filter.layout.rows import dot
from kalmansac.filter.model.process_noise import SCALES, STATED
from kalmansac.filter.state.snapshot import History, Snapshot, scaled_deferred, with_setup

UNCHANGED = Branch(0.0)
_MOST_BRANCHING = 3  # hypotheses that get a mode's unusual branches
_OVERDUE = 10.0  # how much sooner a shift ends, once it is
_BECAME = 2**32  # is added to an object's number, to name the one that it proves to have become


class Meaning(Enum):
    """Of an edit."""

    EVENT = "it happened to the target"
    GUESS = "it only describes anew what was not known, so the smoother passes it by"
    RESTART = "the track was wrong, and so was what it learned of the noise"


def branch(
    snapshot: Snapshot, states: Sequence[str], branches: Sequence[tuple[int, Branch]],
    meaning: Meaning, history: History,
) -> Snapshot:  # fmt: skip
    """The snapshot whose components are these branches, each of the parent that it is paired with.

    Their edits are of the `states` named. An edited component's deferred noise keeps its level,
    unless the edit is a guess that mixes no states: then the next reading still decides that.
    """
    old, columns = snapshot.posterior, snapshot.setup.space.columns(states)
    parents = np.array([parent for parent, _ in branches])
    new = {name: values[parents] for name, values in per_component(old.mixture).items()}
    components = new["components"]
    components["log_weight"] += [own.log_probability for _, own in branches]
    components["object"] += [_BECAME if own.jumps else 0 for _, own in branches]
    components["origin"] = parents

    edited = [
        k for k, (_, own) in enumerate(branches) if not own.F is own.drift is own.noise is None
    ]
    F, drift, noise = _transitions([branches[k][1] for k in edited], columns, len(old.x))
    jumps = np.flatnonzero([branches[k][1].jumps or meaning is not Meaning.EVENT for k in edited])
    for i, j in snapshot.setup.space.originals.items():
        if i not in columns:  # a clone goes along with a jump or a guess, which no odometer feels
            for part in F, drift, noise:
                part[jumps, i] += part[jumps, j]
            F[jumps, i, j] -= 1.0
    if edited:
        new["means"][edited] = (F @ new["means"][edited, :, None])[..., 0] + drift
        factors = [F @ new["factors"][edited], noise]
        if meaning is Meaning.GUESS and not (F * (1 - np.eye(len(old.x)))).any():
            new["deferred"][edited] = triangular(F @ new["deferred"][edited])
        else:
            factors.insert(1, F @ scaled_deferred(old)[parents[edited]])
            new["deferred"][edited] = 0.0
        new["factors"][edited] = triangular(np.dstack(factors))
    edits = np.full(len(parents), -1)
    if meaning is not Meaning.GUESS:
        edits[edited] = range(len(edited))
        components["twin"][[k for k in edited if not branches[k][1].jumps]] = NO_TWIN
    if meaning is Meaning.RESTART:
        beliefs = new["beliefs"]
        components["origin"][edited], new["levels"][edited, 0] = JUMPED, STATED
        variance = np.minimum(beliefs["variance"][edited], 1.0)
        beliefs["variance"][edited] = beliefs["recent"][edited] = variance
        beliefs["blind"][edited] = 0.0
    propagation = Propagation.of(F=F, drift=drift, noise=noise, edits=edits)
    return with_edit(snapshot, history, propagation, mixture=Mixture.of(count=len(parents), **new))


def _transitions(branches: Sequence[Branch], columns: list[int], n: int) -> tuple[Floats, ...]:
    """The branches' edits of some columns, as F, drift and noise for all n states."""
    m, noises = len(columns), []
    F, drift = np.tile(np.eye(n), (len(branches), 1, 1)), np.zeros((len(branches), n))
    block = np.ix_(columns, columns)
    for k, own in enumerate(branches):
        if own.F is not None:
            F[k][block] = shaped("a branch's F", finite("a branch's F", own.F), (m, m))
        if own.drift is not None:
            drift[k, columns] = shaped("a branch's drift", finite("a drift", own.drift), (m,))
        noise = np.zeros((m, 0)) if own.noise is None else finite("a branch's noise", own.noise)
        noises.append(
            noise if noise.shape[:-1] == (m,) else shaped("a branch's noise", noise, (m, 1))
        )
    G = np.zeros((len(branches), n, max([noise.shape[1] for noise in noises], default=0)))
    for k, noise in enumerate(noises):
        G[k, columns, : noise.shape[1]] = noise
    return F, drift, G


def per_component(mixture: Mixture) -> dict[str, Any]:
    """Its arrays, which all have an entry for each component."""
    return {name: value for name, value in mixture.as_dict().items() if name != "count"}


def with_edit(
    snapshot: Snapshot, history: History, propagation: Propagation, **changes: Any
) -> Snapshot:
    """With these fields of its posterior changed by this edit, which joins the history."""
    posterior = carried_on(
        snapshot.posterior,
        propagation=propagation,
        had_prior=snapshot.setup.placed,
        inliers=np.zeros((changes["mixture"].count, 0), bool),
        **changes,
    )
    history.append(snapshot := snapshot._replace(posterior=posterior, measurement=None))
    return snapshot


def moments_of(posterior: Posterior, columns: list[int]) -> tuple[Floats, Floats]:
    """Each component's mean and covariance of some states."""
    shape = posterior.mixture.count, len(columns)
    means, covariances = np.empty(shape), np.empty((*shape, len(columns)))
    _moments(posterior.buffer, np.array(columns), means, covariances)
    return means, covariances


@entry_with(allocates=False)
def _moments(posterior_bytes: bytes, columns: Ints, means: Floats, covariances: Floats) -> None:
    posterior = opened(Posterior, posterior_bytes)
    mixture = posterior.mixture
    for k in range(mixture.count):
        L, D, levels = mixture.factors[k], mixture.deferred[k], mixture.levels[k]
        for a, i in enumerate(columns):
            means[k, a] = mixture.means[k, i]
            for b, j in enumerate(columns):
                level = SCALES[levels[posterior.ladders[i]]] * SCALES[levels[posterior.ladders[j]]]
                covariances[k, a, b] = dot(L[i], L[j]) + level * dot(D[i], D[j])


def consider_mode(snapshot: Snapshot, mode: Mode, dt: float, history: History) -> Snapshot:
    """With the branches that a sensor's mode gives, so long after its last reading."""
    means, covariances = moments_of(snapshot.posterior, snapshot.setup.space.columns(mode.states))
    if not np.count_nonzero(applies := mode.applies(means, covariances)):
        return snapshot
    probabilities = target_probabilities(snapshot.posterior.mixture) * applies
    likely = np.flatnonzero(probabilities > snapshot.setup.model.budget.least_existence).tolist()
    if not likely:
        return snapshot
    if isinstance(mode, Shift):
        snapshot, mode = _aged(snapshot, mode, probabilities.sum() > 0.5, dt)
    each = [
        mode.branches(x, P, dt) if probability else ()
        for probability, x, P in zip(probabilities, means, covariances, strict=True)
    ]
    branches = [(k, own[0] if own else UNCHANGED) for k, own in enumerate(each)]
    for k in sorted(likely, key=probabilities.__getitem__, reverse=True)[:_MOST_BRANCHING]:
        branches += [(k, own) for own in each[k][1:]]
    for own in filter(None, each):
        total = np.exp([one.log_probability for one in own]).sum()
        if not abs(total - 1) < 1e-6:
            raise ValueError(f"the probabilities of the branches of {mode} sum to {total}, not 1")
    return branch(snapshot, mode.states, branches, Meaning.EVENT, history)


def _aged(snapshot: Snapshot, shift: Shift, is_on: bool, dt: float) -> tuple[Snapshot, Shift]:
    """A shift is not without memory: past twice its usual time, it soon ends one way or the other.

    Returns the snapshot with the shift's age, and the mode that holds at that age.
    """
    ages = snapshot.setup.shifted
    age = ages.get(shift.offsets[0], 0.0) + dt if is_on else 0.0
    snapshot = with_setup(snapshot, shifted=ages | {shift.offsets[0]: age})
    overdue = age > 2 * shift.seconds
    return snapshot, replace(shift, seconds=shift.seconds / _OVERDUE) if overdue else shift

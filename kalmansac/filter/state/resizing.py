"""A state that changes size: `augment`, `clone` and `marginalise`.

Each is one linear map of all components, x → A x + b + G w, and joins the history as a transition.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints, new_tuple
from kalmansac._compile.blocks import opened
from kalmansac.extending import Clone, Variable
from kalmansac.filter.layout.posterior import Posterior
from kalmansac.filter.measurement.workspace import run
from kalmansac.filter.space import Brought, StateSpace
from kalmansac.filter.state.drive import filter_model
from kalmansac.filter.state.mapping import map_posterior
from kalmansac.filter.state.snapshot import (
    History,
    Snapshot,
    charts_of,
    with_setup,
)


def augment(
    snapshot: Snapshot, new: Sequence[Brought], history: History, scale: float = 1.0
) -> Snapshot:
    """With more variables, independent of the rest: mean = [mean, m], and P = diag(P, std²).

    Their deviations are multiplied by `scale`. A clone among them is zero until it is made.
    """
    old = snapshot.setup.space
    space = StateSpace(old.motion, (*old.brought, *new))
    if repeated := [name for name in space.names if space.names.count(name) > 1]:
        raise ValueError(f"two different variables have a state {repeated[0]!r}")
    columns = space.columns([name for own in new for name in own.variable.names])
    b, G = np.zeros(len(space.names)), np.zeros((len(space.names), len(columns)))
    b[columns] = np.concatenate([own.variable.mean for own in new])
    G[columns] = scale * np.diag(np.concatenate([own.variable.std for own in new]))
    return _mapped(snapshot, space, _selection(old, space), b, G, history)


def marginalise(snapshot: Snapshot, gone: Sequence[Variable], history: History) -> Snapshot:
    """Without these variables, whose rows and columns are dropped from each mean and covariance."""
    setup = snapshot.setup
    names = {variable.names for variable in gone}
    kept = [own for own in setup.space.brought if own.variable.names not in names]
    space = StateSpace(setup.space.motion, kept)
    A = _selection(setup.space, space)
    snapshot = with_setup(
        snapshot,
        asked={key: t for key, t in setup.asked.items() if key not in names},
        charts={key: chart for key, chart in setup.charts.items() if key not in names},
        frames={key: frame for key, frame in setup.frames.items() if key not in names},
    )
    return _mapped(snapshot, space, A, np.zeros(len(A)), np.zeros((len(A), 0)), history)


def clone(snapshot: Snapshot, variable: Clone, history: History) -> Snapshot:
    """With a variable of the state set to the present value of what it is a clone of.

    What it was before is marginalised. Any deferred noise keeps its present level.
    """
    setup, space = snapshot.setup, snapshot.setup.space
    A = np.eye(len(space.names))
    A[space.columns(variable.names)] = A[space.columns(variable.of)]
    if space.rotation_in(variable):
        snapshot = with_setup(
            snapshot, charts=setup.charts | {variable.names: charts_of(snapshot)[0]}
        )
    return _mapped(snapshot, space, A, np.zeros(len(A)), np.zeros((len(A), 0)), history)


def _selection(old: StateSpace, new: StateSpace) -> Floats:
    """The matrix that picks each new state from the old ones of the same name, if there is one."""
    return np.equal.outer(new.names, old.names).astype(float)


def _mapped(
    snapshot: Snapshot, space: StateSpace, A: Floats, b: Floats, G: Floats, history: History
) -> Snapshot:
    setup, old = snapshot.setup, snapshot.setup.space
    if space is old:
        kept, ladders = np.arange(len(A)), np.arange(len(old.ladder_names))
    else:  # each sensor is bound again at its next reading
        kept, ladders = (
            _places(space.names, old.names),
            _places(space.ladder_names, old.ladder_names),
        )
        model = filter_model(setup.drive, space, **setup.model.as_dict())
        setup = setup._replace(space=space, model=model, bound={})
    arguments = snapshot.posterior.buffer, setup.placed, A, b, G, kept, ladders, space.ladders
    posterior = opened(Posterior, run(map_posterior, arguments, ())[0])
    history.append(snapshot := new_tuple(Snapshot, (posterior, *snapshot[1:5], setup, None)))
    return snapshot


def _places(new: Sequence[Any], old: Sequence[Any]) -> Ints:
    """Where each new name was among the old ones, or -1."""
    return np.array([old.index(name) if name in old else -1 for name in new])

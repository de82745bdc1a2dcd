"""A filter's first snapshot, and a user's prior in it."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, covariance_root, floats
from kalmansac._math.calculus import turns
from kalmansac.filter.inference.status import COASTING, STARTING
from kalmansac.filter.layout.mixture import (
    COMPONENT,
    NO_GROUP,
    NO_TWIN,
    TARGET,
    Mixture,
)
from kalmansac.filter.layout.posterior import LastingErrors, Posterior, carried_on
from kalmansac.filter.model.process_noise import STATED
from kalmansac.filter.space import StateSpace
from kalmansac.filter.start.angles import split_unknown
from kalmansac.filter.state.branching import per_component
from kalmansac.filter.state.drive import Drive, filter_model
from kalmansac.filter.state.resizing import marginalise
from kalmansac.filter.state.snapshot import UNKNOWN, Setup, Snapshot, with_setup


def factor_of(name: str, P: ArrayLike, n: int) -> Floats:
    """Of a user's covariance, in which any variance may be infinite."""
    return covariance_root(name, np.minimum(floats(name, P), UNKNOWN**2), n)


def first_snapshot(
    drive: Drive, t: float | None, seed: int, reacquire: bool, max_trials: int | None
) -> Snapshot:
    """With one hypothesis of zeros, no sensors and no inputs. The options are the filter's."""
    (priors, budget), motion = drive.priors(), drive.motion
    space, n, ladders = StateSpace(motion), len(motion.states), len(motion.ladders)
    priors = priors if reacquire else priors.steadfast()
    budget = budget._replace(trials=min(max_trials or budget.trials, budget.trials))
    model = filter_model(drive, space, seed=seed, priors=tuple(priors), budget=tuple(budget))
    mixture = Mixture.of(
        count=1,
        components=np.array([(0.0, TARGET, 0, NO_TWIN, 0, NO_GROUP)], COMPONENT),
        means=np.zeros((1, n)),
        levels=np.full((1, ladders), STATED),
    )
    periods = turns(motion.states, motion.angles)
    posterior = Posterior.of(ladders=space.ladders, periods=periods, mixture=mixture)
    return Snapshot(
        posterior,
        t,
        None,
        (),
        (),
        Setup(space, drive, model, False, {}, (), {}, {}, {}, {}, {}, ()),
    )


def with_prior(snapshot: Snapshot, mean: Floats, L: Floats, was: Floats | None = None) -> Snapshot:
    """With one hypothesis of this prior, which keeps what the leader has learned of the noise.

    If the track `was` somewhere, this is a reset, which drops the variables that sensors brought.
    """
    if brought := [own.variable for own in snapshot.setup.space.brought]:
        snapshot = marginalise(snapshot, brought, [])
    old, drive, jump = (
        snapshot.posterior,
        snapshot.setup.drive,
        0 * mean if was is None else mean - was,
    )
    mean, L, inputs = drive.prior(mean, L, snapshot.inputs)
    vast = np.linalg.norm(L, axis=1) > UNKNOWN / 2
    leader = {name: values[:1].copy() for name, values in per_component(old.mixture).items()}
    leader["components"][0] = 0.0, TARGET, leader["components"][0].object, NO_TWIN, 0, NO_GROUP
    leader["means"][0], leader["factors"][0], leader["deferred"][0] = mean, L, 0.0
    leader["beliefs"]["blind"] = leader["beliefs"]["stuck"] = 0.0
    leader["blocked"] = np.zeros((1, 0), bool)
    sensors = old.sensors.copy()
    sensors["misses"] = 0
    posterior = carried_on(
        old,
        status=STARTING if was is None and vast.any() else COASTING,
        resets=old.resets + (was is not None),
        x=mean,
        P=L @ L.T,
        last_jump=jump,
        sensors=sensors,
        mixture=Mixture.of(count=1, **leader),
        lasting=LastingErrors.blank(),
    )
    snapshot = with_setup(
        snapshot._replace(posterior=posterior, inputs=inputs),
        placed=was is not None or not vast.all(),
        unknown=dict.fromkeys(itertools.compress(drive.motion.states, vast), UNKNOWN),
        pinned=(),
    )
    if (
        was is not None or not vast.any() or drive.lacks_heading(inputs)
    ):  # or else when it is placed
        snapshot = split_unknown(snapshot, [])
    return drive.after_update(snapshot)

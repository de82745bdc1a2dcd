"""All that a filter remembers, as one immutable value.

So a call that raises changes nothing, a forecast is a step whose result is not kept, and going back
in time is taking up an earlier snapshot.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, triangular
from kalmansac.filter.layout.posterior import Posterior
from kalmansac.filter.measurement.binding import BoundSensor
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.measurement.features import KeyFrame
from kalmansac.filter.model.declared import FilterModel
from kalmansac.filter.model.process_noise import SCALES
from kalmansac.filter.space import StateSpace

if TYPE_CHECKING:
    from kalmansac.filter.state.drive import Drive

UNKNOWN = 1e30  # the deviation of a state before there is any data to scale it by


class Sighting(NamedTuple):
    """One reading of a nonlinear sensor, checked."""

    t: float
    name: str
    z: Floats
    context: Floats | None
    std: Floats


Backlog = tuple[Sighting, ...]


class Setup(NamedTuple):
    """What a step seldom changes."""

    space: StateSpace
    drive: Drive
    model: FilterModel
    placed: bool  # whether the posterior holds a prior, and not just a placeholder for one
    unknown: dict[str, float]  # the states that have had no prior, with their vast deviations
    sensors: tuple[str, ...]  # their names, in the order of their slots
    bound: dict[str, BoundSensor]  # of those that have been heard in this state space
    asked: dict[Any, float]  # when each variable was last asked for, by its names
    charts: dict[Any, Floats]  # of each clone that has a rotation, by its names
    shifted: dict[str, float]  # the seconds that each shift has lasted, by its first offset
    frames: dict[Any, KeyFrame]  # the features that go with a clone, by its names
    pinned: tuple[str, ...]  # the states that odometry has started at zero, and no sensor has read


class Snapshot(NamedTuple):
    posterior: Posterior
    t: float | None
    inputs: Any  # what the drive holds of the controls
    previous: tuple[Floats, ...]  # each sensor's last values, of shape (rows, d)
    backlog: Backlog  # from which a nonlinear sensor can find the target
    setup: Setup
    measurement: Measurement | None = None  # that gave the posterior, if one of the user's did


# The snapshots that one step has made, each with a new posterior. The smoother goes back over them.
History = list[Snapshot]


def with_setup(snapshot: Snapshot, **changes: Any) -> Snapshot:
    return snapshot._replace(setup=snapshot.setup._replace(**changes))


def with_settings(snapshot: Snapshot, **changes: float) -> Snapshot:
    """With these fields of the `Priors` or the `Budget` changed, for an experiment."""
    model = snapshot.setup.model.writable()
    for name, value in changes.items():
        (model.priors if name in model.priors.dtype.names else model.budget)[name] = value
    return with_setup(snapshot, model=model.frozen())


def charts_of(snapshot: Snapshot) -> list[Floats]:
    """One for each of the space's rotations."""
    return [*snapshot.setup.drive.charts(snapshot.inputs), *snapshot.setup.charts.values()]


def retracted(snapshot: Snapshot, x: Floats) -> Floats:
    """One of the kernel's states as users see it."""
    return snapshot.setup.space.retract(charts_of(snapshot), x[None])[0][0]


def scaled_deferred(posterior: Posterior) -> Floats:
    """Each component's factor of its deferred noise, at its present levels."""
    mixture = posterior.mixture
    return SCALES[mixture.levels[:, posterior.ladders], None] * mixture.deferred


def leader_of(posterior: Posterior) -> tuple[Floats, Floats]:
    """The mean of the likeliest component, and a factor of its whole covariance."""
    mixture = posterior.mixture
    mean, L = mixture.means[0].copy(), mixture.factors[0].copy()
    if mixture.deferred[0].any():
        L = triangular(np.hstack([L, scaled_deferred(posterior)[0]]))
    return mean, L


def on_another_clock(snapshot: Snapshot, t: float) -> Snapshot:
    """For a clock that reads `t` where the last one read the snapshot's time."""
    setup, posterior, seconds = (
        snapshot.setup,
        snapshot.posterior.writable(),
        t - (snapshot.t or 0.0),
    )
    posterior.sensors["heard"] += seconds
    posterior.sensors["fused"] += seconds
    posterior.lasting.sources["heard"] += seconds
    return snapshot._replace(
        posterior=posterior.frozen(),
        t=t,
        inputs=setup.drive.on_another_clock(snapshot, seconds),
        backlog=(),
        setup=setup._replace(asked={names: at + seconds for names, at in setup.asked.items()}),
    )

"""Lasting errors as states: when they come and go, and how much of each is estimated.

`model.lasting` has the model. A sensor that states a lasting error gets its states at once, and any
other once its residuals persist, so that white noise pays nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kalmansac.extending import Variable
from kalmansac.filter.layout.posterior import LOCATES
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.measurement.linearise import linearised
from kalmansac.filter.model.lasting import MOST_ESTIMATED, SHARED
from kalmansac.filter.model.process_noise import mean_level
from kalmansac.filter.space import Brought, StateSpace
from kalmansac.filter.state.drive import filter_model
from kalmansac.filter.state.resizing import augment, marginalise
from kalmansac.filter.state.snapshot import History, Snapshot, retracted, with_setup


def bring_errors(
    snapshot: Snapshot, measurements: Sequence[Measurement], history: History
) -> Snapshot:
    """With states for the channels of these measurements that lack them, if there is room."""
    for measurement in measurements:
        if measurement.new_channels:
            snapshot = _bring(snapshot, measurement, _pattern(snapshot, measurement), history)
    return snapshot


def review_errors(
    snapshot: Snapshot, measurements: Sequence[Measurement], history: History
) -> Snapshot:
    """After the updates by these measurements, whose sensors have or show lasting errors.

    A lone sensor of position gets no states, since nothing could tell them from the motion.
    """
    for measurement in measurements:
        bound, setup = measurement.bound, snapshot.setup
        can_show = not bound.detects or setup.space.motion.inputs or len(setup.sensors) > 1
        if can_show and bound.sensor.wanders and bound.sensor.name not in setup.space.errors:
            shared = measurement._replace(new_channels={SHARED: ""})
            snapshot = _bring(snapshot, shared, _first_guess(snapshot, measurement), history)
        if bound.sensor.name in snapshot.setup.space.errors:
            snapshot = _retimed(snapshot, measurement)
    return _without_silent(snapshot, history)


def _variable(measurement: Measurement, std: np.ndarray, seconds: float) -> Variable:
    d = measurement.z.shape[1]
    return Variable([str(a) for a in range(d)], np.broadcast_to(std, d), seconds=seconds)


def _faster_part(error: Variable, seconds: float) -> Variable:
    """Of a Gauss-Markov error: it has a shorter time τ, and the same rate 2σ² / τ."""
    std = np.multiply(error.std, math.sqrt(seconds / error.seconds))
    return replace(error, std=std, seconds=seconds)


def _first_guess(snapshot: Snapshot, measurement: Measurement) -> Variable:
    """The stated error, or else a generous one, whose size its ladder then learns."""
    bound, ratios = measurement.bound, measurement.bound.lasting
    if not ratios.any():
        white = math.sqrt(snapshot.posterior.mixture.beliefs[0, bound.slot].variance)
        ratios = np.maximum(snapshot.setup.model.priors.estimated_size * white, 1.0)
    return _variable(measurement, ratios * bound.white, _whole_seconds(snapshot, measurement))


def _pattern(snapshot: Snapshot, measurement: Measurement) -> Variable:
    """The deviation and the correlation time of each of a sensor's estimated errors."""
    bound = measurement.bound
    if known := snapshot.setup.space.error_of(bound.sensor.name):
        return known
    return _variable(measurement, bound.lasting * bound.white, bound.model.lasting_seconds)


def _whole_seconds(snapshot: Snapshot, measurement: Measurement) -> float:
    """The correlation time of the whole error, of which a faster part may be estimated."""
    gap = snapshot.posterior.lasting.persistence[measurement.bound.slot].gap
    usual = snapshot.setup.model.priors.estimated_lasts * gap
    return measurement.bound.model.lasting_seconds or usual or math.inf


def _bring(
    snapshot: Snapshot, measurement: Measurement, pattern: Variable, history: History
) -> Snapshot:
    space, name, d = snapshot.setup.space, measurement.bound.sensor.name, len(pattern.names)
    room = (MOST_ESTIMATED - space.estimated) // d
    new, longest = [], snapshot.setup.model.budget.longest
    if longest < pattern.seconds < math.inf:
        pattern = _faster_part(pattern, longest)
    for key, label in list(measurement.new_channels.items())[:room]:
        names = [f"{name}: error{label}" + f"[{a}]" * (d > 1) for a in range(d)]
        new.append(Brought(name, replace(pattern, names=names), key))
    if not new:
        return snapshot
    level = excess_level(snapshot, name) if name in space.errors else 1.0
    return augment(snapshot, new, history, math.sqrt(level))


def excess_level(snapshot: Snapshot, sensor: str) -> float:
    """The mean level of a sensor's estimated errors in the recent past, if that is over one."""
    ladder = snapshot.setup.space.ladder_names.index(sensor)
    return max(mean_level(snapshot.posterior.mixture.usage[0, ladder]), 1.0)


def _retimed(snapshot: Snapshot, measurement: Measurement) -> Snapshot:
    """With as much of the error estimated as the geometry and its size allow.

    An error that has proved to change faster is no larger for that, so τ falls as its level rises.
    A change by less than a factor of two is not worth binding the sensors again.
    """
    space, name = snapshot.setup.space, measurement.bound.sensor.name
    old = _pattern(snapshot, measurement)
    seconds = _whole_seconds(snapshot, measurement) / _dilution(snapshot, measurement)
    seconds = min(seconds, snapshot.setup.model.budget.longest) / excess_level(snapshot, name)
    if not 0 < seconds < math.inf or old.seconds == math.inf or 0.5 < seconds / old.seconds < 2:
        return snapshot
    brought = [
        own._replace(variable=_faster_part(own.variable, seconds))
        if own.sensor == name and own.channel is not None
        else own
        for own in space.brought
    ]
    space = StateSpace(space.motion, brought)
    model = filter_model(snapshot.setup.drive, space, **snapshot.setup.model.as_dict())
    return with_setup(snapshot, space=space, model=model, bound={})


def _dilution(snapshot: Snapshot, measurement: Measurement) -> float:
    """The square of the horizontal dilution of precision, over that of a geometry that will do.

    It compares the position's widest variance with what the rows' whole error is worth as a length.
    """
    posterior, bound = snapshot.posterior, measurement.bound
    columns = np.flatnonzero(posterior.roles[bound.slot] & LOCATES)[:2]
    if bound.detects or not len(columns):
        return 1.0
    _, H = linearised([measurement], retracted(snapshot, posterior.x)[: len(bound.roles)])
    variance = posterior.mixture.beliefs[0, bound.slot].variance
    whole = max(variance, 1.0) + bound.lasting**2
    information = np.nanmean((H[..., columns] ** 2).sum(axis=2), axis=0) / whole
    widest = np.linalg.eigvalsh(posterior.P[np.ix_(columns, columns)])[-1]
    return max(widest * information.min() / snapshot.setup.model.budget.dilution**2, 1.0)


def _without_silent(snapshot: Snapshot, history: History) -> Snapshot:
    """Without the errors of channels that have been silent for their correlation time."""
    posterior, setup = snapshot.posterior, snapshot.setup
    sources = posterior.lasting.sources[: posterior.lasting.count]
    recent = posterior.sensors["readings"][sources["slot"]] - setup.model.budget.review
    heard = np.where(sources["reading"] > recent, math.inf, sources["heard"])
    each = zip(sources["slot"].tolist(), sources["key"].tolist(), heard, strict=True)
    last = {(setup.sensors[slot], key): t for slot, key, t in each if slot >= 0}
    gone = [
        own.variable
        for own in setup.space.brought
        if own.channel is not None
        and not last.get((own.sensor, own.channel), -math.inf) + own.variable.seconds > snapshot.t
    ]
    return marginalise(snapshot, gone, history) if gone else snapshot

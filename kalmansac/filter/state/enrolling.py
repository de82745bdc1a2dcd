"""Sensors as they join a filter: their slots, and the variables that they bring."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kalmansac._math.calculus import turns
from kalmansac.extending import Clone, Mode, Shift, Variable
from kalmansac.extending.modes import UNSHIFTED
from kalmansac.filter.layout.mixture import BELIEF
from kalmansac.filter.layout.posterior import SENSOR, SHIFTS, carried_on
from kalmansac.filter.measurement.binding import BoundSensor
from kalmansac.filter.measurement.checking import NO_ROWS
from kalmansac.filter.messages import names_in_use
from kalmansac.filter.space import Brought
from kalmansac.filter.state.resizing import augment, clone, marginalise
from kalmansac.filter.state.snapshot import History, Snapshot, retracted, with_setup
from kalmansac.sensors import Heading, Reading, Sensor

MOST_SENSORS = 32


class _Near(Mapping[str, float]):
    """The estimate of each state, by name. It is worked out only if a sensor looks at it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._names = snapshot, snapshot.setup.space.names

    @cached_property
    def _values(self) -> dict[str, float]:
        x = retracted(self._snapshot, self._snapshot.posterior.x)
        return dict(zip(self._names, x.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def asks_anew(snapshot: Snapshot, bound: BoundSensor, reading: Reading) -> bool:
    """Whether the variables may change: it asks for others than before, or some can time out."""
    if snapshot.setup.space.times_out:
        return True
    return tuple(reading.sensor.brings(reading, _Near(snapshot))) != bound.variables


def changes_variables(snapshot: Snapshot, reading: Reading) -> bool:
    """Whether it asks for one that the state lacks; or asks for any, while some can time out."""
    space = snapshot.setup.space
    reading.sensor.observed(space.motion)  # a sensor that does not suit the motion says so first
    asked = reading.sensor.brings(reading, _Near(snapshot))
    known = [isinstance(own, Variable) and own.names[0] in space.names for own in asked]
    return not all(known) or (bool(asked) and space.times_out)


def enrol_all(
    snapshot: Snapshot, readings: Sequence[Reading], history: History
) -> tuple[Snapshot, set[str]]:
    """The snapshot with the variables that the readings need, and with each one's sensor bound.

    With it come the names of the sensors whose clones have only now been made.
    """
    busy, sensors = names_in_use(readings), {r.sensor.name: r.sensor for r in readings}
    channelled = {r.sensor.name for r in readings if not r.sensor.detects(r)}
    modes = _modes(sensors, snapshot)
    snapshot, asked, cloned = _bring(snapshot, readings, modes, history)
    for name, sensor in sensors.items():
        bound, detects = snapshot.setup.bound.get(name), name not in channelled
        brought = tuple(state for variable in asked[name] for state in variable.names)
        same = bound and (bound.given is sensor or bound.given == sensor)
        if not (bound and same and (bound.detects, bound.brought) == (detects, brought)):
            snapshot = _enrol(snapshot, sensor, detects, modes[name], asked[name], busy)
    return snapshot, cloned


def _bring(
    snapshot: Snapshot, readings: Sequence[Reading], modes: dict[str, list[Mode]], history: History
) -> tuple[Snapshot, dict[str, list[Variable]], set[str]]:
    """With the variables that the readings ask for, and without those that have timed out."""
    space, t = snapshot.setup.space, readings[0].t
    near = _Near(snapshot)
    asked: dict[str, dict[Any, Variable]] = {}
    wanted: dict[Any, Brought] = {}
    for reading in readings:
        sensor, own = reading.sensor, asked.setdefault(reading.sensor.name, {})
        for variable in sensor.brings(reading, near):
            if not isinstance(variable, Variable):
                raise TypeError(f"{sensor.name} brings {variable!r}, and not a Variable")
            if not set(variable.names) <= set(space.motion.states):
                own.setdefault(variable.names, variable)
        shifts = [mode for mode in modes[sensor.name] if isinstance(mode, Shift)]
        for variable in *own.values(), *(Variable(mode.offsets, UNSHIFTED) for mode in shifts):
            if not set(variable.names) <= set(space.motion.states):
                wanted.setdefault(variable.names, Brought(sensor.name, variable))
    if wanted or space.brought:
        times = snapshot.setup.asked
        if gone := [v for _, v, _ in space.brought if t - times.get(v.names, t) > v.timeout]:
            snapshot = marginalise(snapshot, gone, history)
        snapshot = with_setup(snapshot, asked=snapshot.setup.asked | dict.fromkeys(wanted, t))
    known, cloned = {own.variable.names for own in snapshot.setup.space.brought}, set()
    if new := [own for names, own in wanted.items() if names not in known]:
        snapshot = augment(snapshot, new, history)
    for name, variable, _ in new:
        if isinstance(variable, Clone):
            snapshot = clone(snapshot, variable, history)
            cloned.add(name)
    return snapshot, {name: list(own.values()) for name, own in asked.items()}, cloned


def _modes(sensors: dict[str, Sensor], snapshot: Snapshot) -> dict[str, list[Mode]]:
    """Those that each declares. A shift whose states are another sensor's gets its own."""
    setup, shifted = snapshot.setup, np.nonzero(snapshot.posterior.roles & SHIFTS)
    owners = {setup.space.names[j]: setup.sensors[slot] for slot, j in zip(*shifted, strict=True)}
    modes = {name: list(sensor.modes(setup.space.motion)) for name, sensor in sensors.items()}
    for name, own in modes.items():
        for k, mode in enumerate(own):
            if not isinstance(mode, Shift):
                continue
            if all(owners.get(offset, name) == name for offset in mode.offsets):
                owners |= dict.fromkeys(mode.offsets, name)
            else:
                own[k] = replace(mode, offsets=[f"{name}: {offset}" for offset in mode.offsets])
    return modes


def _enrol(
    snapshot: Snapshot, sensor: Sensor, detects: bool, modes: list[Mode], variables: list[Variable],
    busy: set[str],
) -> Snapshot:  # fmt: skip
    """With the sensor bound in the slot of its name, where it inherits what was learned."""
    is_new = sensor.name not in snapshot.setup.sensors
    if is_new:
        snapshot = _with_slot(snapshot, sensor.name, busy)
    setup, posterior = snapshot.setup, snapshot.posterior.writable()
    slot = setup.sensors.index(sensor.name)
    bound = BoundSensor(sensor, setup.space, slot, detects, modes, variables)
    priors, own = setup.model.priors, posterior.sensors[slot]
    rows = priors.reflected_count if sensor.reads_long else 0.0  # as if it had given these
    if is_new:
        posterior.sensors[slot] = new_sensor(priors, rows * priors.reflected)
        own.width *= np.hypot(1.0, bound.lasting.max())
    if is_new or sensor.trusted:
        belief = np.zeros((), BELIEF)
        belief["variance"] = belief["recent"] = 1.0
        belief["chances"], belief["inliers"] = rows, rows - rows * priors.reflected
        posterior.mixture.beliefs[:, slot] = belief
    own.trusted, own.detects, own.lasting = sensor.trusted, detects, bound.lasting.max() ** 2
    own.exclusive, posterior.roles[slot] = getattr(sensor, "exclusive", False), bound.roles
    if isinstance(sensor, Heading):  # what it reads is an angle, whatever the motion says
        posterior.periods[:] = np.maximum(turns(setup.space.names, bound.names), posterior.periods)
    setup = setup._replace(bound=setup.bound | {sensor.name: bound})
    return snapshot._replace(posterior=posterior.frozen(), setup=setup)


def _with_slot(snapshot: Snapshot, name: str, busy: set[str]) -> Snapshot:
    """With a slot for a new name: past the limit, that of the longest unheard and not `busy`."""
    old, setup = snapshot.posterior, snapshot.setup
    names, previous, bound = list(setup.sensors), list(snapshot.previous), dict(setup.bound)
    if (slot := len(names)) < MOST_SENSORS:
        mixture = old.mixture
        beliefs = np.concatenate([mixture.beliefs, np.zeros((mixture.count, 1), BELIEF)], axis=1)
        posterior = carried_on(
            old,
            sensors=np.concatenate([old.sensors, np.zeros(1, SENSOR)]),
            roles=np.vstack([old.roles, np.zeros(len(old.x), int)]),
            mixture=mixture.replace(beliefs=beliefs),
        )
    else:
        if not (idle := [slot for slot, name in enumerate(names) if name not in busy]):
            raise ValueError(f"a step takes at most {MOST_SENSORS} different sensors")
        slot = min(idle, key=old.sensors["heard"].__getitem__)
        bound.pop(names[slot], None)
        posterior = old.writable()
        components, errors = posterior.mixture.components, posterior.lasting
        components["log_weight"][components["seen_by"] == slot] = -np.inf  # its ghosts
        errors.sources["slot"][errors.sources["slot"] == slot] = -1  # which fade as before
        errors.persistence[slot : slot + 1] = posterior.roles[slot] = 0
    names[slot : slot + 1], previous[slot : slot + 1] = [name], [NO_ROWS]
    setup = setup._replace(sensors=tuple(names), bound=bound)
    return snapshot._replace(posterior=posterior.frozen(), previous=tuple(previous), setup=setup)


def new_sensor(priors: Any, long: float = 0.0) -> Any:
    """The record of a sensor that has given so many outliers that read `long`."""
    sensor = np.zeros((), SENSOR)
    sensor["width"], sensor["resolution"] = priors["width"], np.inf
    sensor["heard"] = sensor["fused"] = -np.inf
    sensor["outliers"] = sensor["high_less_low"] = sensor["log_excess"] = long
    return sensor

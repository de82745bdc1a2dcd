"""All that a filter remembers, as one immutable value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._calculus import turns
from kalmansac.filter.channels import Channel
from kalmansac.filter.fusing import Result
from kalmansac.filter.kernel.bank import SCALE
from kalmansac.filter.kernel.learning import FIRST_DOF, SENSOR, reading_long
from kalmansac.filter.kernel.memory import pack, unpack
from kalmansac.filter.kernel.step import next_seed
from kalmansac.filter.status import STATUSES, Status, standing
from kalmansac.motion.base import Motion
from kalmansac.sensors import Heading, Sensor

MOST_SENSORS = 32
_STARTING = Status.STARTING  # an enum's members are slow to look up


class Sighting(NamedTuple):
    """One reading of a nonlinear sensor, checked."""

    t: float
    name: str
    z: Floats
    context: Floats | None
    std: Floats


class Lookout(NamedTuple):
    """When to ask a nonlinear sensor where it alone puts the target, and from what rows."""

    backlog: tuple[Sighting, ...] = ()
    due: int = 0  # the step number
    pause: int = 1


class State(NamedTuple):
    t: float | None
    memory: Floats  # the kernel's block
    status: Status
    control: Floats
    seed: int  # of the next step's random numbers
    steps: int
    resets: int
    rejections: int  # steps with data since a row was last accepted
    # A step changes the above, and usually none of these:
    placed: bool  # whether `memory` holds a prior, and not just a placeholder for one
    unknown: dict[str, float]  # the states that have had no prior, with their vast deviations
    without: int  # the kernel's mechanisms that are left out
    max_trials: int  # of all of a step's searches together
    sensors: tuple[str, ...]  # their names, in the order of their slots
    channels: dict[str, Channel]  # for those heard since this filter was made or loaded
    periods: Floats | None  # after which each state wraps around, if any does
    lookout: Lookout


def follow(state: State, t: float, control: Floats, result: Result, listened: bool) -> State:
    """The state after a step. Without `listened`, it brought only controls."""
    found, status = result.findings, state.status
    rejections, code = standing(state.rejections, found.usable, found.accepted)
    resets = state.resets + (found.jumped and status is not _STARTING)
    if (found.accepted and found.certainty > 0.5) if status is _STARTING else listened:
        status = STATUSES[code]
    seed = next_seed(state.seed)
    changed = t, result.memory, status, control, seed, state.steps + 1, resets, rejections
    return tuple.__new__(State, changed + state[len(changed) :])


def blank(mean: Floats, root: Floats) -> Floats:
    """A memory with one hypothesis and no sensors."""
    nothing = {"scales": np.zeros((1, 0), SCALE), "sensors": np.zeros(0, SENSOR)}
    return pack(means=mean[None], roots=root[None], **nothing)


def restart(block: Floats, mean: Floats, root: Floats, shift: Floats) -> Floats:
    """A memory with one hypothesis, and all that `block` has learned of the sensors."""
    old = unpack(block)
    learned = {"scales": old["scales"][:1], "sensors": old["sensors"]}
    return pack(means=mean[None], roots=root[None], shift=shift, **learned)


def enrol(state: State, sensor: Sensor, motion: Motion, busy: set[str]) -> State:
    """The state with a channel for `sensor`, which inherits what was learned under its name.

    Past MOST_SENSORS names, a new one replaces the longest unheard that is not `busy`.
    """
    names, channels, old = list(state.sensors), dict(state.channels), unpack(state.memory)
    count = min(len(names) + (sensor.name not in names), MOST_SENSORS)
    scales, sensors = np.zeros((len(old["means"]), count), SCALE), np.zeros(count, SENSOR)
    scales[:, : len(names)], sensors[: len(names)] = old["scales"], old["sensors"]
    if sensor.name in names:
        slot = names.index(sensor.name)
    elif (slot := len(names)) < MOST_SENSORS:
        names.append(sensor.name)
    else:
        if not (idle := [slot for slot, name in enumerate(names) if name not in busy]):
            raise ValueError(f"a step takes at most {MOST_SENSORS} different sensors")
        slot = max(idle, key=lambda slot: sensors["silence"][slot])
        channels.pop(names[slot], None)
        names[slot], sensors[slot] = sensor.name, np.zeros((), SENSOR)
    if sensor.name not in state.sensors or sensor.trusted:
        scales[:, slot] = (1.0, FIRST_DOF)
    if sensor.name not in state.sensors and sensor.reads_long:
        sensors["sure"][slot] = sensors["draft"][slot] = reading_long()
    sensors["trusted"][slot] = sensor.trusted
    sensors["exclusive"][slot] = getattr(sensor, "exclusive", False)
    channel = channels[sensor.name] = Channel(sensor, slot, motion)
    periods = state.periods
    if isinstance(sensor, Heading):  # what it reads is an angle, whatever the motion says
        periods = np.maximum(turns(motion.states, channel.names), 0 if periods is None else periods)
    kept = {name: old[name] for name in ("means", "roots", "marks", "shift")}
    memory = pack(scales=scales, sensors=sensors, **kept)
    return state._replace(memory=memory, sensors=tuple(names), channels=channels, periods=periods)

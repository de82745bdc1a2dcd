"""All that a filter remembers, as one immutable value."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.channels import Channel, Part
from kalmansac.filter.fusing import Result
from kalmansac.filter.kernel.bank import SCALE
from kalmansac.filter.kernel.learning import FIRST_DOF, SENSOR
from kalmansac.filter.kernel.memory import pack, unpack
from kalmansac.motion.base import Motion
from kalmansac.sensors import Sensor

MOST_SENSORS = 32
LOST_AFTER = 10


class Status(StrEnum):
    """Whether the track can be trusted."""

    STARTING = "starting"  #: no prior and no fix yet
    TRACKING = "tracking"  #: rows were accepted
    COASTING = "coasting"  #: there was no data
    REJECTING = "rejecting"  #: there was data, and none was accepted
    LOST = "lost"  #: none was accepted in the last ten steps with data


class Scouting(NamedTuple):
    """When to ask a nonlinear sensor where it alone puts the target, and from what rows."""

    backlog: tuple[tuple[float, Part], ...] = ()  # the latest readings, with their times
    due: int = 0  # the step number
    pause: int = 1


class State(NamedTuple):
    t: float | None
    memory: Floats  # the kernel's block
    channels: dict[str, Channel]  # by name, in the order of their slots
    control: Floats
    placed: bool  # whether `memory` holds a prior, and not just a placeholder for one
    status: Status
    seed: int  # of the next step's random numbers
    reacquire: bool
    resets: int = 0
    steps: int = 0
    rejections: int = 0  # steps with data since a row was last accepted
    scouting: Scouting = Scouting()


def follow(state: State, t: float, control: Floats, result: Result, listened: bool) -> State:
    """The state after a step. Without `listened`, it brought only controls."""
    found = result.findings
    status, jumped = state.status, found.jumped
    rejections = 0 if found.accepted else state.rejections + (found.usable > 0)
    if status is Status.STARTING:
        jumped = False
        if found.accepted and found.certainty > 0.5:
            status = Status.TRACKING
    elif found.accepted:
        status = Status.TRACKING
    elif listened and rejections >= LOST_AFTER:
        status = Status.LOST
    elif listened:
        status = Status.REJECTING if found.usable else Status.COASTING
    fixed = (state.placed, status, (state.seed + 0x2545F4914F6CDD1D) % 2**62, state.reacquire)
    counts = (state.resets + jumped, state.steps + 1, rejections, state.scouting)
    return State(t, result.memory, state.channels, control, *fixed, *counts)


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
    channels, old = dict(state.channels), unpack(state.memory)
    scales, sensors = old["scales"].copy(), old["sensors"].copy()
    if sensor.name in channels:
        slot = channels[sensor.name].slot
    elif (slot := len(channels)) < MOST_SENSORS:
        scales = np.hstack([scales, np.zeros((len(scales), 1), SCALE)])
        sensors = np.hstack([sensors, np.zeros(1, SENSOR)])
    else:
        idle = [channel for name, channel in channels.items() if name not in busy]
        if not idle:
            raise ValueError(f"a step takes at most {MOST_SENSORS} different sensors")
        oldest = max(idle, key=lambda channel: sensors["silence"][channel.slot])
        slot = channels.pop(oldest.sensor.name).slot
        sensors[slot] = np.zeros((), SENSOR)
    if sensor.name not in channels or sensor.trusted:
        scales[:, slot] = (1.0, FIRST_DOF)
    sensors["trusted"][slot] = sensor.trusted
    sensors["exclusive"][slot] = getattr(sensor, "exclusive", False)
    channels[sensor.name] = Channel(sensor, slot, motion)
    kept = {name: old[name] for name in ("means", "roots", "marks", "shift")}
    return state._replace(channels=channels, memory=pack(scales=scales, sensors=sensors, **kept))

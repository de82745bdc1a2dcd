"""All that a filter remembers, as one immutable value."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Records
from kalmansac.filter.channels import Channel, Part
from kalmansac.filter.kernel.bank import MARK, SCALE
from kalmansac.filter.kernel.learning import FIRST_DOF, SENSOR
from kalmansac.motion import Motion
from kalmansac.sensors import Sensor

MOST_SENSORS = 32


class Status(StrEnum):
    """Whether the track can be trusted."""

    STARTING = "starting"  #: no prior and no fix yet
    TRACKING = "tracking"  #: rows were accepted
    COASTING = "coasting"  #: there was no data
    REJECTING = "rejecting"  #: there was data, and none was accepted
    LOST = "lost"  #: none was accepted in the last ten steps with data


class Memory(NamedTuple):
    """The arrays that the kernel carries from step to step. The leader comes first."""

    means: Floats
    roots: Floats
    marks: Records
    scales: Records
    sensors: Records


class Scouting(NamedTuple):
    """When to ask a nonlinear sensor where it alone puts the target, and from what rows."""

    backlog: tuple[tuple[int, Part], ...] = ()  # the latest readings, with their step numbers
    due: int = 0  # the step number
    pause: int = 1


class State(NamedTuple):
    t: float | None
    memory: Memory
    channels: dict[str, Channel]  # by name, in the order of their slots
    control: Floats
    placed: bool  # whether `memory` holds a prior, and not just a placeholder for one
    status: Status
    shift: Floats
    resets: int = 0
    steps: int = 0
    rejections: int = 0  # steps with data since a row was last accepted
    scouting: Scouting = Scouting()


def single(mean: Floats, root: Floats, scales: Records, sensors: Records) -> Memory:
    """A memory with one hypothesis."""
    return Memory(np.array([mean]), np.array([root]), np.zeros(1, MARK), scales[:1], sensors)


def blank(mean: Floats, root: Floats) -> Memory:
    return single(mean, root, np.zeros((1, 0), SCALE), np.zeros(0, SENSOR))


def enrol(state: State, sensor: Sensor, motion: Motion, busy: set[str]) -> State:
    """The state with a channel for `sensor`, which inherits what was learned under its name.

    Past MOST_SENSORS names, a new one replaces the longest unheard that is not `busy`.
    """
    channels, scales, sensors = dict(state.channels), state.memory.scales, state.memory.sensors
    if sensor.name in channels:
        slot, sensors = channels[sensor.name].slot, sensors.copy()
    else:
        slot = len(channels)
        if slot == MOST_SENSORS:
            idle = [name for name in channels if name not in busy]
            if not idle:
                raise ValueError(f"a step takes at most {MOST_SENSORS} different sensors")
            slot = channels.pop(
                max(idle, key=lambda name: sensors["silence"][channels[name].slot])
            ).slot
        scales = np.pad(scales, ((0, 0), (0, max(slot + 1 - len(sensors), 0))), "empty")
        sensors = np.pad(sensors, (0, max(slot + 1 - len(sensors), 0)), "empty")
        scales[:, slot], sensors[slot] = (1.0, FIRST_DOF), np.zeros((), SENSOR)
    if sensor.trusted:
        scales = scales.copy()
        scales[:, slot] = (1.0, FIRST_DOF)
    sensors["trusted"][slot] = sensor.trusted
    sensors["exclusive"][slot] = getattr(sensor, "exclusive", False)
    channels[sensor.name] = Channel(sensor, slot, motion)
    return state._replace(
        channels=channels, memory=state.memory._replace(scales=scales, sensors=sensors)
    )

"""From a config, with or without data, every model that a command runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kalmansac.io.frames import Tangent
from kalmansac.io.log import Log
from kalmansac.io.settings import at, check_keys
from kalmansac.motion import Clock, Combined, Inertial, Motion, RandomWalk, RigidBody
from kalmansac.sensors import Camera, Position, Pseudorange, Range, RangeRate, Sensor, Velocity
from kalmansac.setup import guesses
from kalmansac.setup.config import Config, Input, prior_of
from kalmansac.setup.models import Model

_HEIGHT_Q = 0.02  # for a planar motion under sensors that see height
_PLANAR = {Position: ("x", "y"), Velocity: ("vx", "vy")}


@dataclass(frozen=True, eq=False)
class Models:
    """What a filter is made of, and which of its noises are first guesses that data can improve."""

    parts: tuple[Motion, ...]  # the config's motions, and then those that its sensors need
    sensors: list[Sensor]  # in the config's order
    start: dict[str, Any]  # the value and the deviation of each state that has a prior
    guessed: tuple[str, ...]  # among the noises of the first motion
    #: By name, the sensors whose `std` is a guess of the white noise alone; each with the
    #: lasting error that the config states, if any, which is to be added to the estimate.
    rough: dict[str, Any]

    @cached_property
    def motion(self) -> Motion:
        return Combined(self.parts) if len(self.parts) > 1 else self.parts[0]

    @cached_property
    def prior(self) -> dict[str, Any]:
        """x0 and P0, if there is a start."""
        return prior_of(self.start, self.motion)


def build(config: Config, logs: Sequence[Log] = (), systems: Sequence[str] = ()) -> Models:
    """The config's models, with what it leaves out taken from `logs`, or else from defaults.

    There is a log for each sensor, in the config's frame and with any delay subtracted from its
    times; or there are none, as in a live run. `systems` then names the constellations seen so far.
    """
    sensors, rough = [], {}
    for k, own in enumerate(config.sensors):
        with at(own.place):
            sensor, guessed = _sensor(config, own, logs[k] if logs else None)
        sensors.append(sensor)
        if guessed:
            rough[sensor.name] = own.settings.get("lasting")
    first = config.motions[0]
    with at("motion"):
        noises = guesses.process_noise(first, (sensors[0], logs[0]) if logs else None)
        parts = [first.make(**noises)]
        # Only the first one's noise is estimated, so with data the others must state theirs.
        for model in config.motions[1:]:
            parts.append(model.make() if logs else model.make(**guesses.process_noise(model)))
    seen = [*systems, *(name for log in logs for name in log.arguments.get("systems", ()))]
    parts += _needed(Combined(tuple(parts)).states, sensors, logs, tuple(dict.fromkeys(seen)))
    config.check_controls(motion := Combined(tuple(parts)))
    for own, sensor in zip(config.sensors, sensors, strict=True):
        if own.kind is Camera:
            with at(own.place):
                sensor.observed(motion)  # to check that it is in space
    # Likelihood would rather follow lasting reflections than odometry.
    fixed = config.has(Pseudorange) and first.kind not in guesses.DERIVATIVE
    guessed_noises = () if fixed else tuple(noises)
    prior_of(config.start, motion)  # to check it
    return Models(motion.parts, sensors, config.start, guessed_noises, rough)


def _sensor(config: Config, own: Input, log: Log | None) -> tuple[Sensor, bool]:
    """The sensor, and whether its `std` is a guess of the white noise, yet to be estimated.

    Its deviation is the first that there is of: `std`; `usual_std`; the one that is typical of
    those the rows state; the usual one for its kind; a guess from the log.
    """
    settings: dict[str, Any] = {"name": own.name} | own.settings
    kind = own.kind
    check_keys(settings, settings, required=Model(kind, settings | {"std": None}).missing)
    if kind in guesses.GNSS_STD:
        if isinstance(config.frame, Tangent):
            settings["origin"] = config.frame
        elif not config.has(Pseudorange):  # whose first fix gives one
            raise ValueError("satellites need [frame] origin = [latitude, longitude, height]")
    if log is not None:
        settings.pop("delay", None)
        in_space = config.has(Inertial) or config.has(RigidBody)
        if in_space and kind in _PLANAR and log.z.shape[1] == 2:
            settings.setdefault("states", _PLANAR[kind])
    if (std := settings.pop("std", own.usual_std)) is not None:
        return kind(std=std, **settings), False
    if log is None:
        if kind not in guesses.DEFAULT_STD:
            raise ValueError("'std' is missing: give it, or let track --save-config write it")
        return kind(std=guesses.DEFAULT_STD[kind], **settings), False
    if log.std is not None and np.isfinite(log.std).any():
        std = guesses.rounded(guesses.typical_std(kind, log)).tolist()
        if np.any(np.greater(settings.get("lasting", [0.0])[0], std)):
            raise log.table.error(
                f"the lasting error exceeds the log's own accuracy of {std}: give the std too"
            )
        return kind(std=std, **settings), False
    lasting = settings.pop("lasting", None)
    if kind not in guesses.USUAL_STD:
        return kind(std=guesses.guess_std(log, alike=kind is Position), **settings), True
    std = guesses.USUAL_STD[kind]
    lasting = lasting or guesses.usual_lasting(kind, log, std)
    return guesses.with_lasting(kind(std=std, **settings), std, lasting), False


def _needed(
    states: Sequence[str], sensors: Sequence[Sensor], logs: Sequence[Log], systems: Sequence[str]
) -> list[Motion]:
    """Motions for what the sensors read and `states` lack: height, clocks, velocity and scales."""
    satellites, added = any(isinstance(sensor, Pseudorange) for sensor in sensors), list[Motion]()
    spatial = any(
        np.shape(log.arguments.get("anchors", log.z))[1] == 3 and not sensor.states
        for sensor, log in zip(sensors, logs, strict=False)
        if isinstance(sensor, Position | Range)
    )
    if (satellites or spatial) and "y" in states and "z" not in states:
        added.append(RandomWalk(1, _HEIGHT_Q, states=("z",)))
    if satellites and "clock_drift" not in states:
        added.append(Clock(systems) if systems else Clock())
    # The variance that each of the others gains in a second. A velocity that the motion lacks is
    # a random walk of its own: range rates then give it and the clock's drift, but no position.
    walks: dict[str, float] = {}
    for sensor in sensors:
        if isinstance(sensor, RangeRate) and not sensor.states:
            walks |= dict(zip(("vx", "vy", "vz"), guesses.GNSS_Q, strict=True))
        if scale := getattr(sensor, "scale", ""):
            walks[scale] = 0.0
    return added + [RandomWalk(1, q, states=(n,)) for n, q in walks.items() if n not in states]

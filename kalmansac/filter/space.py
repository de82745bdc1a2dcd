"""The declared state: the motion's states, and then the variables that sensors have brought."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._math.rotations import rechart
from kalmansac.extending import Clone, Variable
from kalmansac.motion.base import MOST_STATES, Motion


class Brought(NamedTuple):
    sensor: str  # that first asked for it
    variable: Variable
    channel: float | None = None  # if it is a lasting error, the key of its channel


class StateSpace:
    """The name of each state, and how the filter's coordinates map to what sensors and users see.

    Those are the same, but for a rotation in space. Its three coordinates turn a *chart*, a nearby
    rotation C that all hypotheses share, so that R = R(roll, pitch, heading) C. They then stay far
    from gimbal lock, and the kernel can treat them as it treats any other states.
    """

    def __init__(self, motion: Motion, brought: Sequence[Brought] = ()) -> None:
        brought = sorted(brought, key=lambda own: own.channel is not None)  # lasting errors last
        self.motion, self.brought = motion, tuple(brought)
        self.names = (*motion.states, *(name for own in brought for name in own.variable.names))
        self.shown = len(motion.states)  # so many are in an estimate
        self.times_out = any(own.variable.timeout < np.inf for own in brought)
        #: For each sensor whose lasting errors are estimated, the columns of each channel's.
        self.errors: dict[str, dict[float, list[int]]] = {}
        ladder: dict[str, Any] = {n: k for k, names in enumerate(motion.ladders) for n in names}
        for sensor, variable, channel in brought:
            if channel is not None:
                self.errors.setdefault(sensor, {})[channel] = self.columns(variable.names)
                ladder |= dict.fromkeys(variable.names, sensor)
        self.estimated = sum(len(own.variable.names) for own in brought if own.channel is not None)
        if (declared := len(self.names) - self.estimated) > MOST_STATES:
            whose = "the motion and its sensors have" if brought else "the motion has"
            raise ValueError(f"{whose} {declared} states, and the limit is {MOST_STATES}")
        # After the motion's ladders, each sensor's lasting errors have one. All other variables
        # share the ladder None, whose level never moves.
        owners = [ladder.get(name) for name in self.names]
        self.ladder_names = list(dict.fromkeys([*range(len(motion.ladders)), *owners]))
        self.ladders = np.array([self.ladder_names.index(owner) for owner in owners])
        self.plane = self.columns(motion.positions[:2] if len(motion.positions) > 1 else ())
        #: The roll, pitch and heading of each rotation: the motion's, and then each clone's of it.
        self.rotations = [self.columns(motion._rotation)] if motion._rotation else []
        #: For the column of each cloned state, that of the motion's state of which it is a copy.
        self.originals: dict[int, int] = {}
        for clone in (own.variable for own in brought if isinstance(own.variable, Clone)):
            if strange := [name for name in clone.of if name not in motion.states]:
                raise ValueError(
                    f"a clone is of {strange[0]!r}, which is not among {motion.states}"
                )
            pairs = zip(self.columns(clone.names), self.columns(clone.of), strict=True)
            self.originals.update(pairs)
            if names := self.rotation_in(clone):
                self.rotations.append(self.columns(names))

    def columns(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def error_of(self, sensor: str) -> Variable | None:
        """One of a sensor's lasting errors, if it has any. They differ only in their names."""
        own = (v for name, v, channel in self.brought if name == sensor and channel is not None)
        return next(own, None)

    def rotation_in(self, clone: Clone) -> list[str]:
        """The clone's names for the motion's rotation, if it has that."""
        copies = dict(zip(clone.of, clone.names, strict=True))
        names = [copies[name] for name in self.motion._rotation if name in copies]
        if 0 < len(names) < 3:
            raise ValueError(f"a clone must be of all of {self.motion._rotation}, or of none")
        return names

    def retract(self, charts: Sequence[Floats], x: Floats) -> tuple[Floats, list[Floats]]:
        """Rows of coordinates as states; and for each rotation, the Jacobians (rows, 3, 3)."""
        x, jacobians = x.copy(), []
        for chart, columns in zip(charts, self.rotations, strict=False):
            x[:, columns], jacobian = rechart(chart, x[:, columns])
            jacobians.append(jacobian)
        return x, jacobians

    def local(self, charts: Sequence[Floats], x: Floats) -> tuple[Floats, list[Floats]]:
        """The inverse of `retract`."""
        return self.retract([chart.mT for chart in charts], x)

    def retract_moments(
        self, charts: Sequence[Floats], x: Floats, P: Floats
    ) -> tuple[Floats, Floats]:
        """Rows of means, and their covariances J P J'."""
        (x, jacobians), P = self.retract(charts, x), P.copy()
        for J, columns in zip(jacobians, self.rotations, strict=False):
            P[:, columns] = J @ P[:, columns]
            P[:, :, columns] = P[:, :, columns] @ J.mT
        return x, (P + P.mT) / 2

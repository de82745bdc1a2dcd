"""Sensors at a place on the body, which may be away from its centre."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, finite, nested
from kalmansac.motion import Motion
from kalmansac.sensors.base import Names, Reading, Sensor, positions


@dataclass(frozen=True)
class Carried(Sensor):
    """`offset` is where the sensor sits: forward, left, and optionally up, from the centre.

    With an IMU, which is the centre, the filter gives the sensor the state at that place.
    """

    _: KW_ONLY
    offset: Sequence[float] = ()

    planar: ClassVar[bool] = False  # whether it allows for its offset on a plane, with no IMU

    def __post_init__(self) -> None:
        offset = finite("offset", self.offset)
        if offset.shape not in ((0,), (2,), (3,)):
            raise ValueError(f"offset has shape {offset.shape}, expected (2,) or (3,)")
        self._settle(offset=nested(offset) if offset.any() else ())
        super().__post_init__()


@dataclass(frozen=True)
class Mounted(Carried):
    """It observes the positions, and with an offset then the state "heading"."""

    planar: ClassVar[bool] = True
    turns: ClassVar[bool] = False  # whether its readings depend on the heading, where there is one

    def observed(self, motion: Motion) -> Names:
        places = positions(self, motion)
        if len(self.offset) > len(places):
            raise ValueError(f"offset has {len(self.offset)} values, and the position is {places}")
        return (
            (*places, "heading")
            if self.offset or (self.turns and "heading" in motion.states)
            else places
        )

    def dims(self, names: Names) -> int:
        return len(names) - (names[-1] == "heading" and bool(self.offset or self.turns))

    @abstractmethod
    def sense(self, place: Floats, heading: Floats, context: Any) -> tuple[Floats, Floats]:
        """As `predict`, from the sensor's own place. The last column of slopes is by heading."""

    def predict(self, x: Floats, context: Any, names: Names) -> tuple[Floats, Floats]:
        dims = self.dims(names)
        if dims == len(names):
            z, slopes = self.sense(x, np.zeros(len(x)), context)
            return z, slopes[..., :dims]
        arm = self._arm(x[:, -1], dims)
        z, slopes = self.sense(x[:, :dims] + arm, x[:, -1], context)
        swing = slopes[..., 1] * arm[:, 0, None, None] - slopes[..., 0] * arm[:, 1, None, None]
        slopes[..., -1] += swing
        return z, slopes

    def centre(self, place: Floats, heading: float, names: Names) -> Floats:
        """The states that put the sensor at `place`."""
        if len(place) == len(names):
            return place
        return np.append(place - self._arm(np.array([heading]), len(place))[0], heading)

    def spread(self, z: Floats, names: Names, widths: Floats) -> Floats:
        if self.offset and not self.turns:  # any heading fits, with the centre on a circle
            return np.append(widths[:-1] + np.linalg.norm(self.offset[:2]), np.inf)
        return widths

    def _arm(self, heading: Floats, dims: int) -> Floats:
        arm = np.zeros((len(heading), dims))
        if self.offset:
            turned = complex(*self.offset[:2]) * np.exp(1j * heading)
            arm[:, 0] = turned.real
            arm[:, 1] = turned.imag
            arm[:, 2 : len(self.offset)] = self.offset[2:]
        return arm


@dataclass(frozen=True)
class Position(Mounted):
    """Reads the position, or the `states` named, directly.

    Every row may be a true reading; with `exclusive=True` at most one is, as in a radar scan.
    `offset` is where it sits: forward, left, and optionally up, from the centre.
    """

    std: ArrayLike
    exclusive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exclusive and self.trusted:
            raise ValueError("a sensor cannot be both exclusive and trusted")

    def components(self, reading: Reading, names: Names) -> int:
        return self.dims(names)

    def is_linear(self, names: Names) -> bool:
        return not self.offset

    def sense(self, place: Floats, heading: Floats, context: Any) -> tuple[Floats, Floats]:
        views, dims = place.shape
        return place[:, None], np.tile(np.eye(dims, dims + 1), (views, 1, 1, 1))

    def sample_size(self, names: Names, d: int) -> int:
        return 1

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        return [self.centre(z.mean(axis=0), near[-1], names)]

"""Sensors whose readings are linear in the state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, finite, frozen
from kalmansac.motion import Motion
from kalmansac.sensors.base import Reading, Sensor


@dataclass(frozen=True)
class Position(Sensor):
    """Reads the position, or the `states` named, directly.

    Every row may be a true reading; with `exclusive=True` at most one is, as in a radar scan.
    """

    std: ArrayLike
    exclusive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exclusive and self.trusted:
            raise ValueError("a sensor cannot be both exclusive and trusted")

    def components(self, reading: Reading, states: int) -> int:
        return states

    def linearise(self, z: Floats, context: Any, about: Floats) -> tuple[Floats, Floats]:
        return z[None], np.eye(z.shape[1])[None, None]


@dataclass(frozen=True)
class Linear(Sensor):
    """Reads H x, where `H` is (d, n): a column for each state, or for each of `states`."""

    H: ArrayLike | None = None
    std: ArrayLike = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.std is None:
            raise TypeError("Linear needs std, the deviation of a true reading")
        if self.H is not None:
            H = np.atleast_2d(finite("H", self.H))
            if H.ndim != 2:
                raise ValueError(f"H has shape {H.shape}, expected (d, n)")
            object.__setattr__(self, "H", tuple(map(tuple, H.tolist())))
        super().__post_init__()

    def reading(
        self, t: float, z: ArrayLike, *, H: ArrayLike | None = None, **rest: Any
    ) -> Reading:
        """As `Sensor.reading`. `H` replaces the sensor's: (d, n), or (rows, d, n) for each row."""
        reading = super().reading(t, z, **rest)
        if H is None:
            if self.H is None:
                raise ValueError("H must be given, to the sensor or with each reading")
            return reading
        matrices = np.array(finite("H", H), ndmin=3)
        if matrices.ndim != 3:
            raise ValueError(f"H has shape {matrices.shape}, expected (rows, d, n)")
        return reading._replace(context=frozen(matrices))

    def observed(self, motion: Motion) -> tuple[str, ...]:
        return motion.states if self.states is None else tuple(self.states)

    def components(self, reading: Reading, states: int) -> int:
        shape = np.shape(self.H if reading.context is None else reading.context)  # type: ignore[arg-type]
        if shape[-1] != states:
            raise ValueError(f"H has shape {shape}, expected {(*shape[:-1], states)}")
        return shape[-2]

    def linearise(self, z: Floats, context: Any, about: Floats) -> tuple[Floats, Floats]:
        H = np.array([self.H]) if context is None else context
        if len(H) not in (1, len(z)):
            raise ValueError(f"H has shape {H.shape}, expected {(len(z), *H.shape[1:])}")
        return z[None], H[None]

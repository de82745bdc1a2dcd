"""What the filter needs from a sensor, and the one message that carries its readings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kalmansac._arrays import Floats, floats, frozen, timestamp
from kalmansac.motion import Motion


class Reading(NamedTuple):
    """The rows that one sensor gave at one time. Make it with `sensor.reading`."""

    t: float
    sensor: Sensor
    z: Floats
    std: Floats | None = None
    R: Floats | None = None
    ids: NDArray[Any] | None = None
    context: Floats | None = None  #: what else the sensor needs for each row, such as its anchor


class Fix(NamedTuple):
    """Where some rows alone put the states that their sensor observes."""

    mean: Floats
    std: Floats
    rows: int  # how many of them agree on it


@dataclass(frozen=True)
class Sensor(ABC):
    """An immutable description of a sensor.

    `std` is the deviation of a true reading: one value, or one for each component. `states`
    names the states observed. The rows of a `trusted` sensor are never rejected or rescaled.
    The filter keeps what it learns of the sensor under `name`, which by default is made from
    its kind and settings; give one to tell two equal sensors apart.
    """

    _: KW_ONLY
    states: Sequence[str] | None = None
    trusted: bool = False
    name: str = ""

    linear: ClassVar[bool] = True

    if TYPE_CHECKING:  # Each kind declares this among its own arguments.

        @property
        def std(self) -> ArrayLike: ...

    def __post_init__(self) -> None:
        std = deviations("std", self.std)
        if std.ndim > 1 or np.isnan(std).any():
            raise ValueError(f"std must be one positive number, or one for each component: {std}")
        object.__setattr__(self, "std", tuple(std.tolist()) if std.ndim else float(std))
        if self.states is not None:
            names = (self.states,) if isinstance(self.states, str) else tuple(self.states)
            object.__setattr__(self, "states", names)
        if not self.name:
            object.__setattr__(self, "name", self._describe())

    def _describe(self) -> str:
        settings = sorted(fields(self), key=lambda field: field.kw_only is True)
        values = ((field.name, getattr(self, field.name)) for field in settings)
        listed = ", ".join(f"{name}={value}" for name, value in values if value and name != "name")
        return f"{type(self).__name__}({listed})"

    def reading(
        self,
        t: float,
        z: ArrayLike,
        *,
        std: ArrayLike | None = None,
        R: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Reading:
        """A copy of the rows `z`, of shape (rows, d), taken at time `t`.

        A flat `z` is one row, or many when d is 1. A component that is NaN, infinite or masked
        is missing. `std` or the covariance `R` replaces the sensor's noise, for all rows or for
        each. `ids` labels the rows for the caller.
        """
        if std is None and R is None and ids is None:
            return Reading(timestamp("t", t), self, frozen(floats("z", z)))
        if std is not None and R is not None:
            raise ValueError("give std or R, not both")
        return Reading(
            timestamp("t", t),
            self,
            frozen(floats("z", z)),
            None if std is None else frozen(deviations("std", std)),
            None if R is None else frozen(floats("R", R)),
            None if ids is None else frozen(np.array(ids, ndmin=1)),
        )

    def scaled(self, factor: float) -> Self:
        """The same sensor with its deviation multiplied by `factor`."""
        name = "" if self.name == self._describe() else self.name
        return replace(self, std=np.multiply(self.std, factor), name=name)  # type: ignore[call-arg]

    def observed(self, motion: Motion) -> tuple[str, ...]:
        """The names of the states that this sensor observes."""
        if self.states is None and not motion.positions:
            raise ValueError(
                f"{self.name} looks for states named x, y or z, and the motion has "
                f"{motion.states}: name them there, or pass states= to the sensor"
            )
        return motion.positions if self.states is None else tuple(self.states)

    @abstractmethod
    def components(self, reading: Reading, states: int) -> int:
        """The length of a row, when the sensor observes this many states."""

    @abstractmethod
    def linearise(self, z: Floats, context: Any, about: Floats) -> tuple[Floats, Floats]:
        """Targets (views, rows, d) and Jacobians (views, rows or 1, d, states).

        Near each row x of `about`, target = Jacobian x + noise. A linear sensor gives one view.
        """

    def locate(self, z: Floats, context: Any, std: Floats, near: Floats | None) -> Fix | None:
        """Where the consensus of these rows puts the target, if they fix it.

        A nonlinear sensor needs this to start without a prior, and to find a lost target.
        """
        return None


def deviations(name: str, value: ArrayLike) -> Floats:
    std = floats(name, value)
    if (std <= 0).any():
        raise ValueError(f"{name} must be positive, got {std[std <= 0][0]}")
    return std

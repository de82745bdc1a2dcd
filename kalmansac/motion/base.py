"""What the filter needs from a motion model, and the message that drives one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, finite, frozen, shaped, timestamp


@dataclass(frozen=True, eq=False, slots=True)
class Control:
    """An input to the motion, which holds from `t` until the next one."""

    t: float
    u: Floats


class Transition(NamedTuple):
    """x -> F x + drift, plus noise whose covariance has the lower-triangular root `noise`.

    Each array has a leading axis: one entry for each state linearised about, or one for all.
    """

    F: Floats
    drift: Floats
    noise: Floats


class Motion(ABC):
    """An immutable description of how the state moves."""

    states: tuple[str, ...]  #: the name of each state, by which sensors find it
    inputs: int = 0  #: the length of a control
    linear: bool = True

    @property
    def positions(self) -> tuple[str, ...]:
        """The states that say where the target is."""
        return tuple(name for name in ("x", "y", "z") if name in self.states)

    @abstractmethod
    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        """The move over `dt` under control `u`, linearised about each row of `about`."""

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """The same model with the covariance of its process noise multiplied by `factor`."""

    def control(self, t: float, u: ArrayLike) -> Control:
        """A message that sets the control input from time `t` on. Before the first it is zero."""
        if not self.inputs:
            raise ValueError(f"this {type(self).__name__} takes no control")
        return Control(timestamp("t", t), frozen(shaped("u", finite("u", u), (self.inputs,))))

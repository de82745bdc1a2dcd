"""What the filter needs from a motion model, the message that drives one, and sums of models."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, finite, floats, frozen, shaped, timestamp
from kalmansac._compile.formulas import Formula, stands_for

if TYPE_CHECKING:
    from kalmansac.motion.inertial import Inertial

MOST_STATES = 100
_LARGEST_CONTROL = 1e25
SCALE_ERROR = 0.1  # the deviation of a state for one, where it has no prior


@dataclass(frozen=True, eq=False, slots=True)
class Control:
    """An input to the motion, which holds from `t` until the next one; or an IMU's samples."""

    t: float
    u: Floats
    times: Floats | None = None  #: of each row of a block of samples, which ends at `t`

    def split(self, ends: Floats) -> list[Control]:
        """A block as several, so that none runs past one of these rising times."""
        if self.times is None:
            return [self]
        ends = ends[slice(*ends.searchsorted([self.times[0], self.t]))]
        cuts = np.unique([0, *self.times.searchsorted(ends, "right"), len(self.times)]).tolist()
        spans = map(slice, cuts, cuts[1:])
        return [Control(float(self.times[s][-1]), self.u[s], self.times[s]) for s in spans]


_set_t, _set_u, _set_times = (vars(Control)[name].__set__ for name in ("t", "u", "times"))


def new_control(t: float, u: Floats) -> Control:
    """In half the time of a frozen dataclass's own constructor."""
    control = object.__new__(Control)
    _set_t(control, t)
    _set_u(control, u)
    _set_times(control, None)
    return control


class Transition(NamedTuple):
    """x -> F x + drift + noise w, where w is standard normal.

    Each array has a leading axis: one entry for each state linearised about, or one for all.
    """

    F: Floats  #: (views, states, states)
    drift: Floats  #: (views, states)
    noise: Floats  #: (views, states, any)

    @classmethod
    def through(cls, about: Floats, moved: Floats, F: Floats, noise: Floats) -> Transition:
        """The transition with Jacobian F that takes each row of `about` to that of `moved`."""
        return cls(F, moved - (F @ about[:, :, None])[:, :, 0], noise)

    def apply(self, states: Floats) -> Floats:
        if len(self.F) == 1:
            return states.dot(self.F[0].T) + self.drift
        return (self.F @ states[:, :, None])[:, :, 0] + self.drift


class Motion(ABC):
    """An immutable description of how the state moves."""

    states: tuple[str, ...]  #: the name of each state, by which sensors find it
    angles: tuple[str, ...] = ()  #: the states that wrap around, in radians
    inputs: int = 0  #: the length of a control
    linear: bool = False  #: whether a transition is the same about every state, and can be kept
    timeout: float | None = None  #: how long a control holds, if not until the next; see `Wheeled`
    _rotation: tuple[str, ...] = ()  # roll, pitch and heading, if they are a rotation in space

    @property
    def positions(self) -> tuple[str, ...]:
        """The states that say where the target is."""
        return tuple(name for name in ("x", "y", "z") if name in self.states)

    @property
    def first_stds(self) -> dict[str, float]:
        """Deviations about zero for states that must not start out vast, as they bend the path."""
        return {}

    @property
    def jumps(self) -> tuple[str, ...]:
        """The states that a jump forgets, as far as the sensor that sees it reads them."""
        return self.positions or self.states

    @property
    def rates(self) -> tuple[str, ...]:
        """The states that may start again from about zero, when the target has been lost."""
        return self.states

    @property
    def imu(self) -> Inertial | None:
        """The part that an IMU drives, if there is one."""
        return None

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        """The states, in groups that move independently and have noise of their own."""
        return (self.states,)

    @property
    def ladders(self) -> tuple[tuple[str, ...], ...]:
        """The states, in groups of whole axes whose process noise rises and falls together."""
        return (self.states,)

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
        if (values := floats("u", u)).shape != (self.inputs,):
            values = shaped("u", values, (self.inputs,))
        if not math.hypot(*values.tolist()) <= _LARGEST_CONTROL:  # it would hold, and overflow all
            finite("u", values)
            raise ValueError(f"u must be at most {_LARGEST_CONTROL:g} in size, got {values}")
        return new_control(timestamp("t", t), frozen(values))

    def __add__(self, other: Motion) -> Combined:
        if not isinstance(other, Motion):
            return NotImplemented
        halves = (part.parts if isinstance(part, Combined) else (part,) for part in (self, other))
        return Combined(sum(halves, ()))

    def _move(self, dt: float, u: Floats, about: Floats) -> Transition:
        """The transition, with the shapes checked that compiled code will trust."""
        F, drift, noise = [floats("a transition", a) for a in self.transition(dt, u, about)]
        views, n = 1 if F.shape[:1] == (1,) else len(about), len(self.states)
        if F.shape != (views, n, n) or drift.shape != (views, n) or noise.shape[:-1] != (views, n):
            raise ValueError(
                f"a transition's F, drift and noise have shapes {F.shape}, {drift.shape} and "
                f"{noise.shape}, expected {(views, n, n)}, {(views, n)} and ({views}, {n}, any)"
            )
        return Transition(F, drift, noise)

    def _unseen(self, u: Floats, x: Floats, seconds: float) -> Floats:
        """How far each of its first states may have gone from x, so long after control u lapsed."""
        driven, idle = (self._move(seconds, v, x[None]).apply(x[None])[0] for v in (u, 0 * u))
        return np.abs(driven - idle)

    def _settle(self, **values: Any) -> None:
        """Set attributes of a frozen model while it is being made."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


class Compiled(Motion):
    """Its formula is given one row, of dt and the control. It writes the drift, F and the noise."""

    formula: ClassVar[Formula]
    noises: int  # columns

    if TYPE_CHECKING:

        @property
        def constants(self) -> Floats: ...

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        about, n = np.asarray(about)[: 1 if self.linear else None], len(self.states)
        if about.shape[1:] != (n,) or len(u) < self.inputs:  # compiled code will trust them
            raise ValueError(f"expected rows of {n} states, and a control of length {self.inputs}")
        query = self.formula(self.constants, np.array([[dt, *u]], float), about, n, self.noises)
        return Transition(query.jacobian, query.values, query.noise)


@dataclass(frozen=True)
class Combined(Motion):
    """Independent models side by side, as made by `+`. States and controls follow in order."""

    parts: tuple[Motion, ...]

    def __post_init__(self) -> None:
        states = tuple(name for part in self.parts for name in part.states)
        if repeated := [name for name in states if states.count(name) > 1]:
            raise ValueError(f"two models have a state {repeated[0]!r}: rename one with states=")
        if any(part.imu for part in self.parts) and any(part.inputs for part in self.parts[1:]):
            raise ValueError("Inertial comes first in a sum, and the rest may take no controls")
        turning = [part for part in self.parts if part._rotation]
        if turning and (turning != [self.parts[0]] or any(part.inputs for part in self.parts[1:])):
            raise ValueError("RigidBody comes first in a sum, and the rest may take no controls")
        if any(part.timeout for part in self.parts[1:]):
            raise ValueError("a motion with a timeout comes first in a sum")
        self._settle(
            parts=tuple(self.parts),
            timeout=self.parts[0].timeout,
            _rotation=self.parts[0]._rotation,
            states=states,
            angles=tuple(name for part in self.parts for name in part.angles),
            inputs=sum(part.inputs for part in self.parts),
            linear=all(part.linear for part in self.parts),
        )

    @property
    def positions(self) -> tuple[str, ...]:
        return super().positions or self.parts[0].positions

    @property
    def first_stds(self) -> dict[str, float]:
        return {name: std for part in self.parts for name, std in part.first_stds.items()}

    @property
    def jumps(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.jumps)

    @property
    def rates(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.rates)

    @property
    def imu(self) -> Inertial | None:
        return self.parts[0].imu

    def control(self, t: Any, u: ArrayLike) -> Control:
        return self.imu.control(t, u) if self.imu else super().control(t, u)

    @property
    def axes(self) -> tuple[tuple[str, ...], ...]:
        return tuple(axis for part in self.parts for axis in part.axes)

    @property
    def ladders(self) -> tuple[tuple[str, ...], ...]:
        return tuple(ladder for part in self.parts for ladder in part.ladders)

    def transition(self, dt: float, u: Floats, about: Floats) -> Transition:
        if len(self.parts) == 1:
            return self.parts[0].transition(dt, u, about)
        views, n = 1 if self.linear else len(about), len(self.states)
        whole = Transition(np.zeros((views, n, n)), np.zeros((views, n)), np.zeros((views, n, 0)))
        noises, first, first_input = [], 0, 0
        for part in self.parts:
            own = slice(first, first + len(part.states))
            move = part.transition(dt, u[first_input : first_input + part.inputs], about[:, own])
            whole.F[:, own, own], whole.drift[:, own] = move.F, move.drift
            noises.append(np.zeros((views, n, move.noise.shape[2])))
            noises[-1][:, own] = move.noise
            first, first_input = own.stop, first_input + part.inputs
        return whole._replace(noise=np.concatenate(noises, axis=2))

    def scaled(self, factor: float) -> Self:
        """Scales the first part alone: what was added to it has noise of its own."""
        return type(self)((self.parts[0].scaled(factor), *self.parts[1:]))


def parts_of(motion: Motion) -> tuple[Motion, ...]:
    whole = type(motion).transition is Combined.transition
    return motion.parts if whole else (motion,)  # type: ignore[attr-defined]


def is_compiled(motion: Motion) -> bool:
    """Whether its formula is its transition, which a subclass may have replaced."""
    return stands_for(motion, "formula", "transition")


def density(name: str, value: ArrayLike) -> float:
    """A spectral density: one finite number that is not negative."""
    number = shaped(name, finite(name, value), ())
    if number < 0:
        raise ValueError(f"{name} must not be negative, got {number}")
    return float(number)

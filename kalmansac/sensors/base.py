"""What the filter needs from a sensor, and the one message that carries its readings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kalmansac._arrays import (
    Floats,
    Mask,
    floats,
    frozen,
    nested,
    new_tuple,
    shaped,
    state_names,
    timestamp,
)
from kalmansac._compile.formulas import MOST_STARTS, SOLVER_ROOM, Formula
from kalmansac.extending import Mode, Shift, Variable
from kalmansac.motion.base import Motion
from kalmansac.motion.inertial import SHIFT_STATES

Names = tuple[str, ...]
_NO_CONTEXT = np.zeros((1, 0))  # one row stands for all
LEAST_STD = 1e-75  # whitening by a smaller one could overflow
_LEAST_SCORE, _EVEN_SCORE = 0.01, 0.7  # at the second, a detection is as likely true as false


class Reading(NamedTuple):
    """The rows that one sensor gave at one time. Make it with `sensor.reading`."""

    t: float
    sensor: Sensor
    z: Floats  #: as it was given
    std: Floats | None = None  #: if it replaces the sensor's
    R: Floats | None = None  #: likewise, as a covariance
    ids: NDArray[Any] | None = None
    context: Floats | None = None  #: what else the sensor needs for each row, such as its anchor
    favour: Floats | None = None  #: extra log odds that each row is true, as from its strength
    classes: NDArray[Any] | None = None  #: of each detection, such as "car"
    pose: Floats | None = None  #: of a sensor that has a field of view
    clock: Callable[[Floats], Any] | None = None  #: gives seconds as its log gives its times

    def with_context(self, context: ArrayLike) -> Reading:
        """With a copy of what else the sensor needs for each row, which `predict` is given."""
        return with_context(self, floats("context", context))


@dataclass(frozen=True)
class Sensor(ABC):
    """An immutable description of a sensor.

    `std` is the deviation of a true reading: one value, or one for each component. `states`
    names the states observed, and `bias` one for each component that is added to its readings.
    `lasting` is the deviation of the part of `std` that persists, for each of a reading's `ids`,
    and its correlation time; left out, it is learned. `delay` is how long before its stated time
    each reading was taken, and is subtracted from that time.
    The rows of a `trusted` sensor are never rejected or rescaled. The filter keeps what it learns
    of the sensor under `name`, which by default is made from its kind and settings; give one to
    tell two equal sensors apart.

    In the methods, `names` is what `observed` returned, and then the states that it `brings` to
    any of its readings in this step, but for biases. x holds those states in that order.
    """

    _: KW_ONLY
    states: Sequence[str] | None = None
    bias: Sequence[str] = ()
    lasting: tuple[ArrayLike, float] | None = None
    delay: float = 0.0
    trusted: bool = False
    name: str = ""

    #: Whether a linearisation can fail within the distance that outliers fall.
    curved: ClassVar[bool] = True

    #: Whether rows of several times may be solved together, as if the target stood still.
    polled: ClassVar[bool] = True

    #: Whether many of its rows are known to read long, so that the filter need not learn it.
    reads_long: ClassVar[bool] = False

    #: Whether its lasting errors change smoothly. If not, they widen `P` but are not estimated.
    wanders: ClassVar[bool] = True

    #: Whether `predict` gets the rows themselves as its context, to compare them in its own way.
    relative: ClassVar[bool] = False

    #: Whether its rows are features that it follows by their ids, from the time of its `Clone`.
    #: A row's context is then its values at that time, itself, and the change in the rate of turn.
    follows: ClassVar[bool] = False

    #: The degrees of freedom of its errors, as Student's t, when it is one of many targets'.
    tails: ClassVar[float] = np.inf

    if TYPE_CHECKING:  # Each kind declares this among its own arguments.

        @property
        def std(self) -> ArrayLike: ...

    def __post_init__(self) -> None:
        std = deviations("std", self.std)
        if std.ndim > 1 or np.isnan(std).any():
            raise ValueError(f"std must be one positive number, or one for each component: {std}")
        for flag in ("trusted", "exclusive"):
            if (value := getattr(self, flag, False)) not in (True, False):
                raise ValueError(f"{flag} must be true or false, got {value!r}")
        if self.lasting is not None:
            self._settle(lasting=_checked_lasting(self.lasting, std))
        self._settle(delay=timestamp("delay", self.delay))
        self._settle(std=nested(std), bias=state_names(self.bias) if self.bias else ())
        if self.states is not None:
            self._settle(states=state_names(self.states))
        self._settle(name=self.name or self._describe())

    def _settle(self, **values: Any) -> None:
        """Set attributes of a frozen sensor while it is being made."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _describe(self) -> str:
        settings = sorted(fields(self), key=lambda field: field.kw_only is True)
        values = {field.name: getattr(self, field.name) for field in settings}
        # A function goes by its name, which is the same in every process.
        shown = {
            key: getattr(value, "__name__", type(value).__name__) if callable(value) else value
            for key, value in values.items()
        }
        listed = ", ".join(
            f"{key}={value}" for key, value in shown.items() if value and key != "name"
        )
        return f"{type(self).__name__}({listed})"

    def reading(
        self,
        t: float,
        z: ArrayLike,
        *,
        std: ArrayLike | None = None,
        R: ArrayLike | None = None,
        ids: ArrayLike | Sequence[object] | None = None,
        scores: ArrayLike | None = None,
        classes: ArrayLike | Sequence[object] | None = None,
    ) -> Reading:
        """A copy of the rows `z`, of shape (rows, d), taken at time `t`.

        A flat `z` is one row, or many when d is 1. A component that is NaN, infinite or masked
        is missing. `std` or the covariance `R` replaces the sensor's noise, for all rows or for
        each. `ids` label the rows. For channels, such as anchors, they tell which are the same
        from reading to reading; without them, a channel is known by its place. A detector's
        `scores`, from 0 to 1, count as evidence for each row. Its `classes` are integers or text,
        which the tracks of a `MultiTracker` keep.
        """
        if std is not None and R is not None:
            raise ValueError("give std or R, not both")
        values = (
            timestamp("t", t) - self.delay,
            self,
            rows := frozen(floats("z", z)),
            None if std is None else frozen(deviations("std", std)),
            None if R is None else frozen(floats("R", R)),
            None if ids is None else frozen(np.array(ids, ndmin=1)),
            None,
            None if scores is None else _favour(scores, rows),
            None if classes is None else frozen(np.array(classes, ndmin=1)),
            None,
            None,
        )
        return new_tuple(Reading, values)

    def scaled(self, factor: float) -> Self:
        """The same sensor with its deviation multiplied by `factor`."""
        name = "" if self.name == self._describe() else self.name
        lasting = self.lasting and (np.multiply(self.lasting[0], factor), self.lasting[1])
        return replace(self, std=np.multiply(self.std, factor), lasting=lasting, name=name)  # type: ignore[call-arg]

    @abstractmethod
    def observed(self, motion: Motion) -> Names:
        """The names of the states that this sensor observes."""

    def brings(self, reading: Reading, near: Mapping[str, float]) -> Sequence[Variable]:
        """The variables of its own that this reading needs. The filter adds those that it lacks.

        `near` has the filter's present value of each state, from which a first guess can be made.
        """
        return ()

    def modes(self, motion: Motion) -> Sequence[Mode]:
        """The events that it is subject to, beyond being blind, stuck or noisy."""
        return ()

    def components(self, reading: Reading, names: Names) -> int:
        """The length of a row. It also checks the reading's context against `names`."""
        return 1

    @abstractmethod
    def predict(self, x: Floats, context: Any, names: Names) -> tuple[Floats, Floats]:
        """For each row of x, the readings (points, rows, d) and Jacobians (points, rows, d, n).

        Where all rows read alike, there may be one for all.
        """

    def expect(self, x: Floats, context: Any, names: Names) -> Floats:
        """The readings alone, for a sensor whose Jacobians are dear."""
        return self.predict(x, context, names)[0]

    def detects(self, reading: Reading) -> bool:
        """Whether the rows are detections, which all read the same thing and can show a ghost.

        Otherwise they are channels, such as anchors or satellites, which share one state.
        """
        return reading.context is None

    def identity(self, context: Floats) -> Floats:
        """For each row that has no id, values by which its channel is known from time to time."""
        return context

    def read(self, names: Names, detects: bool) -> Names:
        """Those of `names` of which its rows tell something."""
        return names

    def jumps(self, motion: Motion, read: Names) -> Names:
        """The states that are forgotten when its rows show that the target has jumped."""
        return tuple(name for name in read if name in motion.jumps)

    def is_linear(self, names: Names) -> bool:
        """Whether the readings are exactly the Jacobian times x."""
        return False

    @property
    def periods(self) -> ArrayLike:
        """After how much each component wraps around; 0 if it does not."""
        return 0.0

    @property
    def first_stds(self) -> dict[str, float]:
        """Deviations about zero for unknown states that it does not observe, if it knows any."""
        return {}

    def sample_size(self, names: Names, d: int) -> int:
        """How many rows `solve` needs."""
        return -(-len(names) // d)

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        """Rough values of x that fit these rows, to be refined; the likeliest given `near` first.

        With the first two, a nonlinear sensor can start without a prior, and find a lost target.
        """
        return []

    def _agreeing(self, z: Floats, context: Any) -> Mask:
        """The rows among which `solve` is tried: all, unless it has a faster search of its own."""
        return np.ones(len(z), bool)

    def spread(self, z: Floats, names: Names, widths: Floats) -> Floats:
        """The deviations of a solution of these rows, from those that its Jacobian suggests.

        They are infinite for states of which the rows say nothing.
        """
        return widths


class Compiled(Sensor):
    """A sensor whose prediction is compiled, so that a step need not stop for Python."""

    #: It is given the constants and the context, and writes each row's components in turn.
    formula: ClassVar[Formula]
    #: What `solve` does, as a formula too.
    solver: ClassVar[Formula | None] = None
    _fewest: ClassVar[int] = 1  # states

    def constants(self, names: Names) -> Floats:
        """The first argument of its formulas."""
        return np.zeros(0)

    def row_length(self, names: Names) -> int:
        """The length of a row."""
        return 1

    def context_length(self, names: Names) -> int:
        """The length of a row of the context."""
        return 0

    def components(self, reading: Reading, names: Names) -> int:
        if reading.z.size:
            self._given(reading.context, len(names), names)
        return self.row_length(names)

    def predict(self, x: Floats, context: Any, names: Names) -> tuple[Floats, Floats]:
        given, d = self._given(context, x.shape[1], names), self.row_length(names)
        query = self.formula(self.constants(names), given, x, d * len(given))
        shape = len(x), len(given), d
        return query.values.reshape(shape), query.jacobian.reshape(*shape, len(names))

    def solve(self, z: Floats, context: Any, near: Floats, names: Names) -> list[Floats]:
        if not (self.solver and len(z)):
            return []
        z = shaped("z", np.asarray(z), (len(z), self.row_length(names)))
        given = np.concatenate([z, self._given(context, len(near), names)], axis=1)
        query = self.solver(self.constants(names), given, near[None], MOST_STARTS, SOLVER_ROOM)
        return list(query.jacobian[0][query.values[0] > 0])

    def _given(self, context: Any, states: int, names: Names) -> Floats:
        """The context, with the shapes checked that a formula will trust."""
        given, columns = (
            _NO_CONTEXT if context is None else np.asarray(context),
            self.context_length(names),
        )
        if given.shape[1:] != (columns,):
            raise ValueError(f"the context has shape {given.shape}, expected (rows, {columns})")
        if not states == len(names) >= self._fewest:
            raise ValueError(f"{self.name} cannot read {states} states named {names}")
        return given


def _checked_lasting(lasting: Any, whole: Floats) -> tuple[ArrayLike, float]:
    if not (isinstance(lasting, tuple | list) and len(lasting) == 2):
        raise ValueError(f"lasting must be (std, seconds), got {lasting!r}")
    std, seconds = floats("lasting", lasting[0]), floats("lasting", lasting[1])
    if std.ndim > 1 or (std.ndim and whole.ndim and std.shape != whole.shape):
        raise ValueError(f"lasting has deviations of shape {std.shape}, and std has {whole.shape}")
    if not ((std >= 0) & (std <= whole) & (std < np.inf)).all():
        raise ValueError(f"lasting is a part of std, so must be from 0 to {whole}, got {std}")
    if seconds.ndim or not seconds > 0:
        raise ValueError(f"lasting needs a positive number of seconds, got {seconds}")
    return nested(std), float(seconds)


def _favour(scores: ArrayLike, rows: Floats) -> Floats:
    """Log odds, raised since detectors are surer than their scores say. NaN says nothing."""
    values = floats("scores", scores).reshape(-1)
    if len(values) not in ((len(rows),) if rows.ndim == 2 else (min(rows.size, 1), rows.size)):
        raise ValueError(f"there are {len(values)} scores, and z has shape {rows.shape}")
    if (bad := (values < 0) | (values > 1)).any():
        raise ValueError(f"scores must be from 0 to 1, got {values[bad][0]}")
    values = values.clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
    odds = values / (1 - values) * (1 - _EVEN_SCORE) / _EVEN_SCORE
    return frozen(1.5 * np.log(np.where(np.isnan(odds), 1.0, odds)))


def deviations(name: str, value: ArrayLike) -> Floats:
    std = floats(name, value)
    if (bad := std < LEAST_STD).any():
        raise ValueError(f"{name} must be positive, got {std[bad][0]}; the least is {LEAST_STD:g}")
    return std


def per_row(name: str, value: ArrayLike, rows: int, widths: Sequence[int]) -> Floats:
    """`value` as (rows, width). A flat one is a single row, or many where the width can be 1."""
    table = floats(name, value)
    if table.ndim == 2 and len(table) == rows and table.shape[1] in widths:
        return table
    if not rows and not table.size:
        return np.zeros((0, widths[-1]))
    if table.ndim < 2:
        table = table.reshape(-1, 1) if 1 in widths and table.size == rows else table.reshape(1, -1)
    if table.ndim != 2 or len(table) != rows or table.shape[1] not in widths:
        expected = " or ".join(map(str, widths))
        raise ValueError(f"{name} has shape {np.shape(value)}, expected ({rows}, {expected})")
    return table


def with_context(reading: Reading, *tables: Floats) -> Reading:
    context = frozen(np.hstack(tables) if len(tables) > 1 else tables[0])
    return new_tuple(Reading, (*reading[:6], context, *reading[7:]))


def positions(sensor: Sensor, motion: Motion) -> Names:
    if sensor.states is None and not motion.positions:
        raise ValueError(
            f"{sensor.name} looks for states named x, y or z, and the motion has "
            f"{motion.states}: name them there, or pass states= to the sensor"
        )
    return tuple(sensor.states or motion.positions)


def shifts_of_fixes(sensor: Sensor, motion: Motion, read: Names) -> tuple[Mode, ...]:
    """The mode of a sensor whose rows start with x, y and perhaps z, if the motion has one."""
    if sensor.trusted or SHIFT_STATES[0] not in motion.states or read[:2] != ("x", "y"):
        return ()
    dims = 3 if read[2:3] == ("z",) else 2
    return (Shift(SHIFT_STATES[:dims], read[:dims]),)


def product(H: Floats, x: Floats) -> tuple[Floats, Floats]:
    """What `predict` gives for a linear sensor."""
    return (H @ x[:, None, :, None])[..., 0], np.tile(H, (len(x), 1, 1, 1))

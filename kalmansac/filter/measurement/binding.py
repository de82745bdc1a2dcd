"""A sensor bound to a filter's states: which it reads, in which roles, and what it predicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, floats
from kalmansac._compile.formulas import stands_for
from kalmansac._math.calculus import turns
from kalmansac.extending import Clone, Mode, Shift, Variable
from kalmansac.filter.layout import posterior
from kalmansac.filter.measurement.mounting import at_lever_arm
from kalmansac.filter.model.declared import LINEAR, PYTHON, SensorModel
from kalmansac.filter.space import StateSpace
from kalmansac.motion import Motion
from kalmansac.sensors import Position, Sensor
from kalmansac.sensors.base import Names

_LEAST_WHITE = 1e-12  # the share of a row's variance that never lasts


class BoundSensor:
    """A sensor in its slot of one filter. It `detects` if its rows are detections.

    It has these `modes`, and the reading at hand has asked for these `variables`.
    """

    def __init__(
        self, sensor: Sensor, space: StateSpace, slot: int = 0, detects: bool = True,
        modes: Sequence[Mode] = (), variables: Sequence[Variable] = (),
    ) -> None:  # fmt: skip
        self.given, self.space, self.slot, self.detects = sensor, space, slot, detects
        self.modes, self.brings = tuple(modes), brings_variables(sensor)
        self.variables = tuple(variables)
        self.clones = [variable for variable in variables if isinstance(variable, Clone)]
        self.sensor, self.arm = _without_lever_arm(sensor, space.motion)
        motion, sensor = space.motion, self.sensor

        # Component a of a row reads (1 + scale) h(names), plus its biases.
        shift = next((mode.offsets for mode in modes if isinstance(mode, Shift)), ())
        biases, self.shifts = [*enumerate(sensor.bias), *enumerate(shift)], bool(shift)
        scale = scale_of(sensor)
        errors = [name for _, name in biases] + ([scale] if scale else [])
        observed = tuple(sensor.observed(motion))
        self.brought = tuple(name for variable in variables for name in variable.names)
        self.names = (*observed, *(n for n in self.brought if n not in (*observed, *errors)))
        turning = motion._rotation if len(self.arm) else ()
        for name in *self.names, *errors, *(name for mode in modes for name in mode.states):
            if name not in space.names:
                raise ValueError(
                    f"{sensor.name} observes {name!r}, which is not among the states {space.names}"
                )
        self.columns = np.array(space.columns(self.names))
        self.needs_spin = bool(turning) and "vx" in self.names  # to carry a velocity along its arm
        self.biases = np.array([(a, space.names.index(n)) for a, n in biases], int).reshape(-1, 2)
        self.scale = space.names.index(scale) if scale else -1
        self.places = {*self.names, *sensor.first_stds}  # it can start these, if they are unknown
        read = tuple(name for name in sensor.read(self.names, detects) if name in motion.states)
        self.roles = _roles(space, sensor, read, (*errors, *turning), self.names, tuple(shift))
        roles = zip(space.names, self.roles, strict=True)
        #: The states that it reads in the world, and not only as a change from their clones.
        self.absolute = {
            n for n, role in roles if role & posterior.READS and not role & posterior.CLONES
        }

        self.periods = np.array(sensor.periods, np.float64, ndmin=1)
        if isinstance(sensor, Position) and not sensor.offset:  # it may be reading angles
            self.periods = turns(self.names, motion.angles)
        own = self.columns.tolist()
        touched = [(k, angles) for k, angles in enumerate(space.rotations) if {*angles} & {*own}]
        #: Whether it depends on a rotation. Python then answers for it, given all the states,
        #: unless it has a formula that reads whole rotations, and no lever arm.
        self.charted = bool(turning or touched)
        in_python = bool(turning) or any({*angles} - {*own} for _, angles in touched)
        self.linear = sensor.is_linear(self.names) and not (
            self.periods.any() or self.charted or scale
        )
        self.formula, constants = LINEAR if self.linear else PYTHON, np.zeros(0)
        rotations: list[tuple[int, ...]] = []
        if stands_for(sensor, "formula", "predict") and not (self.linear or in_python):
            compiled: Any = sensor
            self.formula, constants = compiled.formula._number, compiled.constants(self.names)
            rotations = [(k, *map(own.index, angles)) for k, angles in touched]
        reads_all = self.charted and self.formula == PYTHON
        lasting, seconds = sensor.lasting or (0.0, 0.0)
        #: Each component's stated white deviation, and its lasting one over that.
        self.white = np.ravel(np.multiply(sensor.std, white_share(sensor)))
        self.lasting = np.ravel(lasting) / self.white
        #: The columns of each channel's lasting error, and whether new channels are to get them.
        self.errors = space.errors.get(sensor.name, {})
        shows = not detects or motion.inputs > 0  # against other channels, or dead reckoning
        self.estimates = bool(self.errors or (self.lasting.any() and shows and sensor.wanders))
        error = space.error_of(sensor.name)
        estimated: Any = error.std if error else 0.0
        ladder = space.ladder_names.index(sensor.name) if error else -1
        ratios = np.broadcast_arrays(self.lasting, estimated / self.white, self.white)
        jumps = np.bitwise_and(self.roles, posterior.JUMPS)
        carried = [(i, j) for i, j in space.originals.items() if jumps[j] and i not in self.columns]
        self.model = SensorModel.of(
            slot=slot,
            formula=self.formula,
            scale=self.scale,
            curved=sensor.curved,
            follows=sensor.follows,
            lasting_seconds=seconds,
            lasting_ratios=ratios[0],
            estimated_ratios=ratios[1],
            error_ladder=ladder,
            white=ratios[2],
            columns=np.arange(len(space.names)) if reads_all else self.columns,
            rotations=np.reshape(rotations, (-1, 4)),
            biases=self.biases,
            carried=np.reshape(carried, (-1, 2)),
            periods=self.periods,
            constants=constants,
        )
        self.checked: dict[Any, Any] = {}  # what `checking` has found of its recent readings

    def predict(
        self, x: Floats, context: Any, shape: tuple[int, ...], charts: Sequence[Floats] = (),
        spin: Floats | None = None, jacobians: bool = True,
    ) -> tuple[Floats, Floats | None]:  # fmt: skip
        """h at each row of x, for rows of this shape; and perhaps its Jacobians.

        x holds the states in `columns`; or if it is `charted`, all of them, in these charts.
        """
        if not self.charted:
            return self._ask(x, context, shape, jacobians)
        x, by_coordinates = self.space.retract(charts, x)
        if len(self.arm):
            x, by_attitude = at_lever_arm(x, self.arm, spin)
        z, own = self._ask(x.take(self.columns, 1), context, shape, jacobians)
        if own is None:
            return z, None
        H = np.zeros((*own.shape[:3], x.shape[1]))
        H[..., self.columns] = own
        if len(self.arm):
            H[..., self.space.rotations[0]] += own @ by_attitude[:, None, self.columns]
        for J, columns in zip(by_coordinates, self.space.rotations, strict=False):
            H[..., columns] = H[..., columns] @ J[:, None]
        return z, H

    def _ask(
        self, x: Floats, context: Any, shape: tuple[int, ...], jacobians: bool
    ) -> tuple[Floats, Floats | None]:
        full = len(x), *shape
        if not jacobians:
            return self._checked("readings", self.sensor.expect(x, context, self.names), full), None
        z, H = self.sensor.predict(x, context, self.names)
        z = self._checked("readings", z, full)
        return z, self._checked("Jacobians", H, (*full, len(self.columns)))

    def _checked(self, name: str, given: Any, full: tuple[int, ...]) -> Floats:
        array = floats("a prediction", given)
        if (shape := array.shape) != full and shape != (full[0], 1, *full[2:]):
            raise ValueError(f"{self.sensor.name} predicts {name} of shape {shape}, not {full}")
        return array

    def jacobian(self, context: Any, shape: tuple[int, ...]) -> Floats:
        """(rows or 1, d, states), of a linear sensor with its biases."""
        with np.errstate(all="ignore"):  # wild rows are skipped
            own: Any = self.predict(np.zeros((1, len(self.columns))), context, shape)[1]
        H = np.zeros((*own.shape[1:3], len(self.space.names)))
        H[..., self.columns] = own[0]
        for a, j in self.biases.tolist():
            H[:, a, j] += 1.0
        return H

    def expect(
        self, x: Floats, context: Any, shape: tuple[int, ...], spin: Floats | None = None
    ) -> Floats:
        """The readings that these whole states give, whose angles are the body's own."""
        own = x if self.charted else x[:, self.columns]
        z = self.predict(own, context, shape, spin=spin, jacobians=False)[0]
        gain, offset = self._calibration(x, shape[1])
        return z * gain[:, None] + offset[:, None]

    def whole(self, variance: float) -> Floats:
        """Each component's whole deviation over its stated white one, which has this variance."""
        model = self.model
        return np.sqrt(variance + np.maximum(model.lasting_ratios, model.estimated_ratios) ** 2)

    def unbiased(self, z: Floats, x: Floats) -> Floats:
        """Rows as they would be without the scale and the biases of state x."""
        gain, offset = self._calibration(x[None], z.shape[1])
        return (z - offset) / gain

    def _calibration(self, x: Floats, d: int) -> tuple[Floats, Floats]:
        offset = np.zeros((len(x), d))
        for a, j in self.biases.tolist():
            offset[:, a] += x[:, j]
        return np.ones((len(x), 1)) if self.scale < 0 else 1 + x[:, self.scale, None], offset


def bind(sensor: Sensor, motion: Motion) -> BoundSensor:
    """Outside any filter. Raises ValueError if the sensor cannot read the motion."""
    return BoundSensor(sensor, StateSpace(motion))


def scale_of(sensor: Sensor) -> str:
    """The name of the state by which its readings are scaled, if it has one."""
    scale = getattr(sensor, "scale", "")
    return scale if isinstance(scale, str) else ""


def brings_variables(sensor: Sensor) -> bool:
    return type(sensor).brings is not Sensor.brings


def white_share(sensor: Sensor) -> Floats:
    """The deviation of the error that does not last, over that of the whole."""
    lasting = np.divide(sensor.lasting[0] if sensor.lasting else 0.0, sensor.std)
    return np.asarray(np.sqrt(np.maximum(1 - lasting**2, _LEAST_WHITE)))


def _without_lever_arm(sensor: Any, motion: Motion) -> tuple[Sensor, Floats]:
    """On a body in space, the filter moves the state to the sensor. On a plane, the sensor does."""
    offset = getattr(sensor, "offset", ())
    if offset and motion._rotation:
        return replace(sensor, offset=()), np.array([*offset, 0.0][:3])
    if offset and not getattr(sensor, "planar", True):
        raise ValueError(f"{sensor.name} has an offset, which needs Inertial or RigidBody")
    return sensor, np.zeros(0)


def _roles(
    space: StateSpace, sensor: Sensor, read: Names, errors: Names, names: Names, shift: Names
) -> list[int]:
    """For a sensor that observes these `names`, and has these `errors` and this `shift` too."""
    motion = space.motion
    if motion._rotation:  # what it observes and does not read, such as the attitude, still turns it
        errors = (*errors, *names)
    touched, positions = {*read, *errors}, set(motion.positions or motion.states)
    sensed = {name for axis in motion.axes if touched.intersection(axis) for name in axis}
    jumps = () if shift else sensor.jumps(motion, read)
    cloned = {space.names[j] for i, j in space.originals.items() if space.names[i] in names}
    lasting = {space.names[j] for own in space.errors.get(sensor.name, {}).values() for j in own}
    declared = [n for own in space.brought if own.channel is None for n in own.variable.names]
    members = {
        posterior.LASTS: lasting,
        posterior.CALIBRATES: (*sensor.bias, scale_of(sensor)),
        posterior.READS: read,
        posterior.SENSES: sensed.union(declared),
        posterior.PLACES: shift or jumps or (positions if sensor.follows else read),
        posterior.SHIFTS: shift,
        posterior.JUMPS: jumps,
        posterior.LOCATES: positions.intersection(read) - cloned,
        posterior.CLONES: cloned,
        posterior.INFORMS: positions & sensed,
        posterior.DRIVES: sensed.intersection(motion.rates).difference(
            jumps or read, errors, motion.angles, motion.positions
        ),
    }
    return [sum(bit for bit in members if name in members[bit]) for name in space.names]

"""From a user's reading to a measurement: checked, and in the shapes that compiled code trusts."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints, floats, new_tuple
from kalmansac.filter.measurement.binding import BoundSensor
from kalmansac.filter.measurement.noise import broadcast_std, factorise
from kalmansac.filter.model.declared import PYTHON
from kalmansac.filter.model.lasting import SHARED
from kalmansac.sensors import Reading

MOST_ROWS, _MOST_VALUES = 200_000, 10_000_000  # in a step; the values are its Jacobian's
_MOST_CHANNELS = 128  # in a reading; the rows of a larger one are not told apart
_MOST_FORMS, _LARGEST_FORM = 24, 20_000  # that a sensor remembers; and the values in a Jacobian
_IMPARTIAL, _NO_KEYS = np.zeros(1), np.zeros(0)
_NO_ERRORS = np.zeros((1, 0), np.int64)
_NO_MATRICES, _NOTHING_GIVEN = np.zeros((0, 0, 0)), np.zeros((1, 0))


class Measurement(NamedTuple):
    """One sensor's rows of one time."""

    z: Floats
    bound: BoundSensor
    context: Floats | None  # as the reading has it
    spin: Floats | None  # the body's rate of turn, if it matters to a lever arm
    arrays: tuple[Any, ...]  # all of an `Observation` but z, in its order
    new_channels: dict[float, str]  # the labels of those whose lasting errors lack states, by key

    @property
    def std(self) -> Floats:
        return self.arrays[0]

    @property
    def keys(self) -> Floats:
        return self.arrays[4]

    @property
    def H(self) -> Floats:
        return self.arrays[6]


NO_ROWS = np.zeros((0, 0))
NO_ARRAYS = NO_ROWS, _IMPARTIAL, _NO_MATRICES, _NOTHING_GIVEN, _NO_KEYS, _NO_ERRORS, _NO_MATRICES, 0


def check(bound: BoundSensor, reading: Reading, spin: Floats | None = None) -> Measurement:
    """Raises ValueError with the cause."""
    z, form = floats("z", reading.z), _form(reading)
    if known := bound.checked.get(form):  # most readings differ from an earlier one only in z
        shape, context, arrays, new = known
        z = z if z.shape == shape else z.reshape(shape)
        return new_tuple(Measurement, (z, bound, context, spin, arrays, new))
    measurement = _check(bound, reading, z, spin)
    if form and 0 < z.size * len(bound.roles) <= _LARGEST_FORM and not bound.sensor.relative:
        if len(bound.checked) >= _MOST_FORMS:
            bound.checked.clear()
        bound.checked[form] = measurement.z.shape, measurement.context, *measurement[4:]
    return measurement


def _form(reading: Reading) -> Any:
    """All of a reading but its time and values, as a key; or None if that would seldom recur."""
    _, sensor, z, std, R, ids, context, favour, _, _, _ = reading
    if sensor.follows or not (std is R is favour is None):
        return None
    places = None if context is None else (context.shape, context.dtype, context.tobytes())
    return z.shape, places, None if ids is None else str(ids.tolist())


def _check(bound: BoundSensor, reading: Reading, z: Floats, spin: Floats | None) -> Measurement:
    sensor = bound.sensor
    context = None if reading.context is None else floats("context", reading.context)
    d = sensor.components(reading, bound.names)
    z = _rows(bound, z, d, reading.ids, context)
    context = z if sensor.relative else context
    if not len(z):
        return Measurement(z, bound, context, None, (np.ones((1, d)), *NO_ARRAYS[1:]), {})
    decorrelate = None
    if reading.R is not None:
        std, decorrelate = factorise(reading.R, z)
    elif reading.std is not None:
        std = broadcast_std(np.asarray(reading.std), z, d)
    else:
        std = broadcast_std(np.asarray(sensor.std), z[:1], d)
    if len(bound.lasting) not in (1, d):
        raise ValueError(f"lasting must have one deviation, or one for each of {d}")
    if sensor.lasting:  # the kernel sees only the white noise
        std = std / np.hypot(1.0, bound.lasting)
    log_odds = _IMPARTIAL if reading.favour is None else floats("favour", reading.favour)
    keys = _channel_keys(bound, len(z), reading.ids, context)
    matrices = _NO_MATRICES if decorrelate is None else decorrelate
    new = _new_channels(bound, keys, reading.ids, context) if bound.estimates else {}
    return _measurement(bound, z, context, spin, std, log_odds, matrices, keys, new)


def _rows(bound: BoundSensor, z: Floats, d: int, ids: Any, context: Floats | None) -> Floats:
    """z as (rows, d)."""
    if len(bound.sensor.bias) not in (0, d):
        raise ValueError(f"bias must name a state for each of a row's {d} components")
    if len(bound.biases) and bound.biases[:, 0].max() >= d:
        raise ValueError(f"a Shift has more offsets than a row's {d} components")
    if z.ndim != 2 or z.shape[1] != d:
        if z.size and (z.ndim > 1 or d not in (1, z.size)):
            raise ValueError(f"z has shape {z.shape}, expected (rows, {d})")
        z = z.reshape(-1, d)
    if ids is not None and len(ids) != len(z):
        raise ValueError(f"ids has shape {ids.shape}, expected ({len(z)},)")
    if bound.formula > PYTHON and context is not None and len(context) != len(z):
        raise ValueError(f"z has {len(z)} rows, and its context has {len(context)}")
    check_size([z], len(bound.roles))
    return z


def _measurement(
    bound: BoundSensor, z: Floats, context: Floats | None, spin: Floats | None, std: Floats,
    log_odds: Floats, decorrelate: Floats, keys: Floats, new: dict[float, str],
) -> Measurement:  # fmt: skip
    given = context if bound.formula > PYTHON and context is not None else _NOTHING_GIVEN
    H, sample_size = _NO_MATRICES, 0
    if bound.linear:
        H = bound.jacobian(context, z.shape)
    elif not bound.shifts:  # if it does, rows that are elsewhere have shifted
        sample_size = int(bound.sensor.sample_size(bound.names, z.shape[1]))
    errors = _error_columns(bound, keys, z.shape[1]) if bound.errors else _NO_ERRORS
    arrays = std, log_odds, decorrelate, given, keys, errors, H, sample_size
    return Measurement(z, bound, context, spin, arrays, new)


def _error_columns(bound: BoundSensor, keys: Floats, d: int) -> Ints:
    """For each row, the first state of its own lasting error, and of the one that all share."""
    first = {key: own[0] for key, own in bound.errors.items() if len(own) == d}
    shared = first.get(SHARED, -1)
    return np.array([[first.get(key, -1), shared] for key in keys.tolist()] or [[shared]])


def _new_channels(
    bound: BoundSensor, keys: Floats, ids: Any, context: Floats | None
) -> dict[float, str]:
    """Each is labelled by its id, or else by its place."""
    new = {} if SHARED in bound.errors else {SHARED: ""}
    for i, key in enumerate(keys.tolist()):
        if key not in bound.errors and ids is not None:
            new[key] = f" of {ids.tolist()[i]}"
        elif key not in bound.errors and context is not None:
            places = bound.sensor.identity(context)
            new[key] = f" at {tuple(places[i % len(places)].ravel().tolist())}"
    return new


def _channel_keys(bound: BoundSensor, rows: int, ids: Any, context: Floats | None) -> Floats:
    """A number for the channel of each row, from its id or else its place; none for detections."""
    if bound.detects or rows > _MOST_CHANNELS:
        return _NO_KEYS
    if ids is not None:
        return np.array([zlib.crc32(str(label).encode()) for label in ids.tolist()], float)
    if context is None:
        return np.zeros(rows)
    places = bound.sensor.identity(context)
    text = places.tobytes()
    size = len(text) // len(places)
    keys = [zlib.crc32(text[k * size : (k + 1) * size]) for k in range(len(places))]
    return np.array(keys * (rows // len(keys)), float)


def join(measurements: Sequence[Measurement]) -> Measurement:
    """The rows of one sensor's measurements, whose contexts have one shape, as one."""
    parts = [part for part in measurements if len(part.z)] or measurements[:1]
    if len(parts) == 1:
        return parts[0]
    if not parts[0].bound.sensor.trusted:
        parts = list(_without_copies(parts))

    def joined(arrays: Sequence[Any]) -> Any:
        pairs = zip(arrays, (len(part.z) for part in parts), strict=True)
        return np.concatenate([a if len(a) == rows else a.repeat(rows, 0) for a, rows in pairs])

    z, bounds, contexts, spins, arrays, new = zip(*parts, strict=True)
    std, log_odds, matrices, _, keys, _, _, _ = zip(*arrays, strict=True)
    rows, context = np.concatenate(z), None if contexts[0] is None else joined(contexts)
    decorrelate, unit = _NO_MATRICES, np.eye(rows.shape[1])[None]
    if any(map(len, matrices)):
        decorrelate = joined([own if len(own) else unit for own in matrices])
    all_keys = np.concatenate(keys) if len(rows) <= _MOST_CHANNELS else _NO_KEYS
    noise = joined(std), joined(log_odds), decorrelate
    channels = {key: label for own in new for key, label in own.items()}
    return _measurement(bounds[0], rows, context, spins[0], *noise, all_keys, channels)


def _without_copies(parts: Sequence[Measurement]) -> Iterator[Measurement]:
    """A reading that was delivered again keeps its rows, as missing ones."""
    seen = set()
    for part in parts:
        content = part.z, part.context, part.std, part.keys
        key = tuple(None if own is None else own.tobytes() for own in content)
        yield part._replace(z=np.full_like(part.z, np.nan)) if key in seen else part
        seen.add(key)


def check_size(values: list[Floats], states: int) -> None:
    rows, components = 0, 1
    for z in values:
        rows, components = rows + len(z), max(components, z.shape[1])
    if rows > (most := min(MOST_ROWS, _MOST_VALUES // (components * states))):
        why = f": rows times components times states is at most {_MOST_VALUES:,}"
        raise ValueError(
            f"a step has {rows:,} rows, and the limit is {most:,}{why if most < MOST_ROWS else ''}"
        )

"""The columns of each kind of log, and a table's rows as one of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac import motion, sensors
from kalmansac._arrays import Floats
from kalmansac.io import accuracy
from kalmansac.io.log import Log
from kalmansac.io.names import LENGTH, units_of
from kalmansac.io.record import Record
from kalmansac.io.table import Table
from kalmansac.motion.inertial import ATTITUDE
from kalmansac.sensors import Sensor

Cells = Table | Record

_SATELLITE = ("sat_x", "sat_y", "sat_z")
_LANDMARK = ("landmark_x", "landmark_y")
_PIXEL, _POINT = ("u", "v"), (*_LANDMARK, "landmark_z")
_VIEWS = ("id", "u_right", "depth", *_POINT)
_FEATURES = ("id", "feature_id", "feature", "track_id", "point_id", "landmark_id", "landmark")
_UNMATCHED = -1.0  # what trackers write for a feature that the right image lacks
# For each kind of sensor: the columns of its rows, and those of each argument of its `reading`.
# A name that ends in "?" may be absent.
COLUMNS: dict[type, tuple[tuple[str, ...], dict[str, tuple[str, ...]]]] = {
    sensors.Position: (("x", "y?", "z?"), {}),
    sensors.Velocity: (("vx", "vy?", "vz?"), {}),
    sensors.Heading: (("heading",), {}),
    sensors.Speed: (("speed",), {}),
    sensors.Magnetometer: (("mx", "my", "mz"), {}),
    sensors.Attitude: (ATTITUDE, {}),
    sensors.Pose: ((*"xyz", *ATTITUDE), {}),
    sensors.Linear: (("value", "value2?", "value3?"), {}),
    sensors.Range: (("range",), {"anchors": ("anchor_x", "anchor_y", "anchor_z?")}),
    sensors.Bearing: (("bearing",), {"landmarks": _LANDMARK}),
    sensors.RangeBearing: (("range", "bearing"), {"landmarks": _LANDMARK}),
    sensors.Camera: (_PIXEL, {}),  # and those of `_VIEWS` that the table has
    sensors.Doppler: (("range_rate",), {"directions": ("azimuth",)}),
    sensors.Pseudorange: (("pseudorange",), {"satellites": _SATELLITE, "cn0": ("cn0?",)}),
    sensors.RangeRate: (
        ("range_rate",),
        {"satellites": _SATELLITE, "velocities": ("sat_vx", "sat_vy", "sat_vz"), "cn0": ("cn0?",)},
    ),
}
CONTROLS: dict[type, tuple[str, ...]] = {
    motion.Wheeled: ("speed", "yaw_rate"),
    motion.Inertial: ("ax", "ay", "az", "gx", "gy", "gz"),
}
_FIX = ("latitude", "longitude", "height?")
_CHANNELS = ("anchor", "anchor_id", "landmark", "landmark_id", "sat", "satellite", "prn", "svid")
_HEMISPHERES = ("north_south", "S"), ("east_west", "W")
_ALOFT, _NO_HEIGHT = 30.0, -999.0  # metres from which no step lands on exactly 0; a placeholder


def column_names(kind: type) -> set[str]:
    if kind in CONTROLS:
        return set(CONTROLS[kind])
    if kind not in COLUMNS:
        raise ValueError(
            "kind must be a built-in class of sensor, such as Range, or else Wheeled or Inertial, "
            f"got {kind!r}"
        )
    own, arguments = COLUMNS[kind]
    more = [*_FIX, "value"] if kind is sensors.Position else []
    more += _VIEWS if kind is sensors.Camera else []
    more += ["system"] if "cn0" in arguments else []
    return {name.rstrip("?") for names in (own, more, *arguments.values()) for name in names}


def kinds_in(table: Table) -> list[type[Sensor]]:
    """The sensors whose log this is, by its columns."""
    if "pseudorange" in table:
        rates = "range_rate" in table and "sat_vx" in table
        if rates and np.isfinite(table.numbers("range_rate")).any():
            return [sensors.Pseudorange, sensors.RangeRate]
        return [sensors.Pseudorange]
    placed = "latitude" in table or "x" in table
    ranging = "anchor_x" in table or ("range" in table and not placed)
    return [sensors.Range if ranging else sensors.Position]


def read_controls(table: Cells, names: Sequence[str], t: Floats) -> Log:
    u = _columns(table, names)
    u[table.spoiled] = np.nan
    table.require(np.isfinite(u).all(axis=1).any(), f"no row holds all of {', '.join(names)}")
    return in_order(Log(table, np.arange(len(t)), t, u))


def read_rows(table: Cells, kind: type, t: Floats) -> Log:
    """All of them that have a time in `t`, whatever objects they are of."""
    if kind in CONTROLS:
        return read_controls(table, CONTROLS[kind], t).but(kind=kind)
    if kind is sensors.Camera:
        return _read_features(table, t)
    (names, wanted), position = COLUMNS[kind], kind is sensors.Position
    geodetic = position and "latitude" in table
    names = ("value",) if position and "x" not in table and "value" in table else names
    if not geodetic:
        _check_units(table, [*names, *(name for group in wanted.values() for name in group)])
    z = _fixes(table) if geodetic else _columns(table, names)
    arguments = {key: _columns(table, columns) for key, columns in wanted.items()}
    arguments = {key: values for key, values in arguments.items() if values.shape[1]}
    if kind is sensors.Pseudorange:
        arguments["systems"] = np.array(systems_in(table), dtype=object)
    std = None
    if table.states_accuracy and "cn0" not in arguments:  # which gives the deviations, and more
        std = _stated_std(table, names[: z.shape[1]], position, geodetic)
    z[table.spoiled if std is None else table.spoiled | np.isinf(std).all(axis=1)] = np.nan
    ids = None
    if channel := next((name for name in _CHANNELS if arguments and name in table), None):
        ids = arguments.get("systems", "") + table.labels(channel)
    log = Log(table, np.arange(len(t)), t, z, arguments, geodetic, None, std, ids, kind=kind)
    log = in_order(log)
    whole = np.isfinite(log.z[:, :2]).all(axis=1).any()
    table.require(whole or (not geodetic and np.isfinite(z).any()), "no row holds a reading")
    return log


def _read_features(table: Cells, t: Floats) -> Log:
    """A camera's: against a map if they have landmarks; or else a pair's, or a depth camera's."""
    z, arguments = _columns(table, _PIXEL), {}
    label = next((name for name in _FEATURES if name in table), None)
    if "landmark_x" in table:
        _check_units(table, _POINT)
        arguments["landmarks"] = _columns(table, _POINT)
    elif "u_right" in table:
        right = _columns(table, ["u_right"])
        z = np.hstack([z, np.where(right == _UNMATCHED, np.nan, right)])
    elif "depth" in table:
        arguments["depths"] = _columns(table, ["depth"])
    else:  # a message may leave out what its features lack
        table.require(False, f"a camera needs a column u_right or depth, or {', '.join(_POINT)}")
        arguments["depths"] = np.full((len(t), 1), np.nan)
    # A writer that has met a blank id may spell the others as decimals.
    ids = np.array([s.removesuffix(".0") for s in table.labels(label)], object) if label else None
    if "landmarks" not in arguments:
        table.refuse(label or "id", table.blanks(label or "id"), "names no feature")
    z[table.spoiled] = np.nan
    table.require(np.isfinite(z[:, :2]).all(axis=1).any(), "no row holds a reading")
    rows = np.arange(len(t))
    return in_order(Log(table, rows, t, z, arguments, ids=ids, kind=sensors.Camera))


def systems_in(table: Cells) -> list[str]:
    """Each row's constellation."""
    labels = table.labels("system") if "system" in table else ["GPS"] * len(table.spoiled)
    return [label.upper() for label in labels]


def _stated_std(table: Cells, names: Sequence[str], position: bool, fixes: bool) -> Floats | None:
    names = [name.rstrip("?") for name in names]
    units = accuracy.OF_FIXES if fixes else units_of(names[0])
    own = {f"std_{name}": units_of(name) for name in names if not position}
    return accuracy.stated_std(
        lambda name: table.figures(name, own.get(name, units)), names, position, fixes
    )


def in_order(log: Log) -> Log:
    if (log.t[1:] >= log.t[:-1]).all() and log.t[-1] < np.inf:
        return log
    return log.take(np.argsort(log.t, kind="stable")[: np.isfinite(log.t).sum()])


def _check_units(table: Cells, names: Sequence[str]) -> None:
    """Beside a length in feet, one with no unit may be in feet too."""
    lengths = [n for name in names if (n := name.rstrip("?")) in table and "ft" in units_of(n)]
    sizes = {name: table.unit_of(name) for name in lengths if name not in table.header.renamed}
    odd = [name for name, size in sizes.items() if size not in (None, LENGTH["m"])]
    if odd and (bare := [name for name, size in sizes.items() if size is None]):
        given = table.name_of(odd[0])
        raise table.error(
            f"column {given!r} has a unit, and {table.name_of(bare[0])!r} has none: name one "
            f"for each, or take it as it is with --column '{odd[0]}={given}'"
        )


def _fixes(table: Cells) -> Floats:
    z = _columns(table, _FIX)
    z[(z[:, :2] == 0).all(axis=1)] = np.nan  # what receivers write when they have no fix
    sides = [(a, name, letter) for a, (name, letter) in enumerate(_HEMISPHERES) if name in table]
    known = np.abs(z[np.isfinite(z[:, :2]).all(axis=1), :2])
    mostly_beyond = (known > [90, 360]).any(axis=1).sum() > len(known) / 2
    if sides and mostly_beyond and (known % 100 < 60).all():
        z[:, :2] = z[:, :2] // 100 + z[:, :2] % 100 / 60  # as NMEA has them: ddmm.mmm
    for a, name, letter in sides:
        negative = np.array([label.strip()[:1].upper() == letter for label in table.labels(name)])
        z[negative, a] = -np.abs(z[negative, a])
    absent = (z[:, 0] == 91) | (z[:, 1] == 181) & ~(np.abs(z[:, 0]) <= 90)  # as AIS says it
    table.refuse("latitude", absent, "means that there is no fix", usual=True)
    for name, values, limit in ("latitude", z[:, 0], 90), ("longitude", z[:, 1], 360):
        wild = (np.abs(values) > limit) & ~absent
        hint = f"; if it counts 1e-7 of one, call it {name}_e7" if (abs(values) > 1e5).any() else ""
        table.refuse(name, wild, f"is not between -{limit} and {limit} degrees{hint}")
    return z


def blank_false_heights(log: Log) -> None:
    """A receiver that has lost its height writes 0, or a placeholder."""
    height = log.z[:, 2]
    if not (none := (height == 0) | (height == _NO_HEIGHT) | (height == -9999)).any():
        return
    known = np.flatnonzero(np.isfinite(height) & ~none)
    if len(known):
        last = known[np.maximum(np.searchsorted(known, np.flatnonzero(none)) - 1, 0)]
        height[np.flatnonzero(none)[np.abs(height[last] - height[none]) > _ALOFT]] = np.nan


def _columns(table: Cells, names: Sequence[str]) -> Floats:
    """Optional columns count up to the last that holds a value."""
    needed = [not name.endswith("?") for name in names]
    names = [name.rstrip("?") for name in names]
    columns = np.full((len(table.spoiled), len(names)), np.nan)
    for k, name in enumerate(names):
        if needed[k] or name in table:
            columns[:, k] = table.numbers(name)
    held = np.isfinite(columns).any(axis=0).tolist()
    width = max((k + 1 for k in range(len(names)) if needed[k] or held[k]), default=0)
    if not all(held[:width]):
        name = names[held.index(False)]
        table.require(False, f"no row holds a reading in column {table.name_of(name)!r}")
    return np.ascontiguousarray(columns[:, :width])

"""A table's rows as the readings of one kind of sensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kalmansac import sensors
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._calculus import wrap
from kalmansac.filter.track import Track
from kalmansac.io.accuracy import stated_std
from kalmansac.io.frames import Frame, Map
from kalmansac.io.names import OBJECTS
from kalmansac.io.table import DEGREE, Table
from kalmansac.sensors import Reading, Sensor

_SATELLITE = ("sat_x", "sat_y", "sat_z")
_LANDMARK = ("landmark_x", "landmark_y")
# For each kind of sensor: the columns of its rows, and those of each argument of its `reading`.
# A name that ends in "?" may be absent.
COLUMNS: dict[type[Sensor], tuple[tuple[str, ...], dict[str, tuple[str, ...]]]] = {
    sensors.Position: (("x", "y?", "z?"), {}),
    sensors.Velocity: (("vx", "vy?", "vz?"), {}),
    sensors.Heading: (("heading",), {}),
    sensors.Linear: (("value", "value2?", "value3?"), {}),
    sensors.Range: (("range",), {"anchors": ("anchor_x", "anchor_y", "anchor_z?")}),
    sensors.Bearing: (("bearing",), {"landmarks": _LANDMARK}),
    sensors.RangeBearing: (("range", "bearing"), {"landmarks": _LANDMARK}),
    sensors.Doppler: (("range_rate",), {"directions": ("azimuth",)}),
    sensors.Pseudorange: (("pseudorange",), {"satellites": _SATELLITE, "cn0": ("cn0?",)}),
    sensors.RangeRate: (
        ("range_rate",),
        {"satellites": _SATELLITE, "velocities": ("sat_vx", "sat_vy", "sat_vz"), "cn0": ("cn0?",)},
    ),
}
_FIX = ("latitude", "longitude", "height?")
# The map's origin comes from this many fixes at the start, so later ones cannot change it.
_FIRST_FIXES = 15
_MOST_OBJECTS = 10_000
_CHANNELS = ("anchor", "anchor_id", "landmark", "landmark_id", "sat", "satellite", "prn", "svid")


@dataclass(frozen=True, eq=False)
class Log:
    """A table's rows, in order of time."""

    table: Table
    order: Ints  # of each row in the file
    t: Floats  # in seconds
    z: Floats  # (rows, d)
    arguments: dict[str, NDArray[Any]]  # of `reading`, with an entry for each row
    geodetic: bool = False  # whether z is latitude, longitude and perhaps height
    frame: Frame | None = None  # in which it is metres instead
    std: Floats | None = None  # (rows, d), where rows state their own; NaN for those that do not
    ids: NDArray[Any] | None = None  # of each row's anchor, landmark or satellite
    grid: Floats = field(default_factory=lambda: np.zeros(1))  # to which each component is rounded

    @property
    def starts(self) -> Ints:
        """The first row of each distinct time."""
        return np.flatnonzero(np.diff(self.t, prepend=-np.inf))

    def readings(self, sensor: Sensor) -> list[Reading]:
        """One for each distinct time."""
        if not (starts := self.starts.tolist()):
            return []
        optional = {"std": self.deviations(sensor), "ids": self.ids}
        given = self.arguments | {key: v for key, v in optional.items() if v is not None}
        return [
            sensor.reading(
                self.t[rows.start], self.z[rows], **{k: v[rows] for k, v in given.items()}
            )
            for rows in map(slice, starts, [*starts[1:], None])
        ]

    def deviations(self, sensor: Sensor) -> Floats | None:
        """Each row's own, or else the sensor's; None if no row has its own."""
        return None if self.std is None else np.where(np.isnan(self.std), sensor.std, self.std)

    def describe(self, track: Track) -> pd.DataFrame:
        """A track of these readings as a table, in latitude and longitude if the log was."""
        return self.frame.describe(track.to_frame()) if self.frame else track.to_frame()

    def take(self, rows: Ints | slice) -> Log:
        arguments = {key: values[rows] for key, values in self.arguments.items()}
        by_row = {name: vars(self)[name] for name in ("order", "t", "z", "std", "ids")}
        taken: Any = {name: values[rows] for name, values in by_row.items() if values is not None}
        return replace(self, arguments=arguments, **taken)

    def map(self) -> Map:
        first = self.z[np.isfinite(self.z[:, :2]).all(axis=1), :2][:_FIRST_FIXES]
        return Map(*first[np.argsort(first[:, 0])[len(first) // 2]]) if len(first) else Map(0, 0)

    def within(self, frame: Frame | None) -> Log:
        return (
            replace(self, z=frame.flatten(self.z), geodetic=False, frame=frame)
            if frame and self.geodetic
            else self
        )


def column_names(kind: type[Sensor]) -> set[str]:
    if kind not in COLUMNS:
        raise ValueError(f"kind must be a built-in class of sensor, such as Range, got {kind!r}")
    own, arguments = COLUMNS[kind]
    more = {sensors.Position: _FIX, sensors.Pseudorange: ("system",)}.get(kind, ())
    return {name.rstrip("?") for names in (own, more, *arguments.values()) for name in names}


def kinds_in(table: Table) -> list[type[Sensor]]:
    """The sensors whose log this is, by its columns."""
    if "pseudorange" in table:
        rates = (
            "range_rate" in table
            and "sat_vx" in table
            and np.isfinite(table.numbers("range_rate")).any()
        )
        return [sensors.Pseudorange, sensors.RangeRate] if rates else [sensors.Pseudorange]
    ranging = "anchor_x" in table or (
        "range" in table and "latitude" not in table and "x" not in table
    )
    return [sensors.Range if ranging else sensors.Position]


def read_log(table: Table, kind: type[Sensor]) -> Log:
    return read_objects(table, kind, "")[""]


def read_objects(table: Table, kind: type[Sensor], by: str | None) -> dict[str, Log]:
    """A log for each value of the column `by`, in the order in which they first appear.

    With "" there is one log; so there is with None, unless a column seems to name several objects.
    """
    if by is None:
        _check_one_object(table)
    whole, twice = _read_rows(table, kind), table.cells.duplicated().to_numpy()
    logs = {"": whole}
    if by:
        if (blank := (keys := table.text(by)) == "").any():
            raise table.complaint(keys, blank, "names no object")
        places = pd.Series(whole.t).groupby(keys.to_numpy()[whole.order]).indices
        if len(places) > _MOST_OBJECTS:
            raise table.error(f"column {by!r} has more than the limit of {_MOST_OBJECTS:,} values")
        logs = {key: whole.take(places[key]) for key in keys.unique()}
    for log in logs.values():
        log.z[_copies(log, twice[log.order])] = np.nan
    return {key: replace(log, grid=_grid(log)) for key, log in logs.items()}


def _grid(log: Log) -> Floats:
    """The step to which each component is rounded, in the readings' units; or 0."""
    grid = np.zeros(log.z.shape[1])
    for a, values in enumerate(log.z.T):
        steps = np.diff(np.unique(values[np.abs(values) < 1e30]))
        if len(steps):  # values that recur show a grid, and so do steps that are its multiples
            regular = np.median(np.abs(wrap(steps, steps.min()))) < 0.1 * steps.min()
            grid[a] = steps.min() * (len(steps) < len(values) / 4 or (regular and len(steps) > 20))
    grid[:2] *= DEGREE if log.geodetic else 1.0
    return grid


def _check_one_object(table: Table) -> None:
    for name in OBJECTS:
        if name in table and (count := table.text(name).nunique()) > 1:
            raise table.error(
                f"column {name!r} has {count} values: pass --by {name} to track them apart, "
                'or --by "" if they are one target'
            )


def _read_rows(table: Table, kind: type[Sensor]) -> Log:
    names, wanted = COLUMNS[kind]
    geodetic = kind is sensors.Position and "latitude" in table
    t, z = table.seconds(), _columns(table, _FIX if geodetic else names)
    arguments = {key: _columns(table, columns) for key, columns in wanted.items()}
    arguments = {key: values for key, values in arguments.items() if values.shape[1]}
    if kind is sensors.Pseudorange:
        labels = table.text("system").str.upper() if "system" in table else ["GPS"] * len(t)
        arguments["systems"] = np.array(labels, dtype=object)
    if geodetic:
        for name, values, limit in ("latitude", z[:, 0], 90), ("longitude", z[:, 1], 360):
            if (bad := np.abs(values) > limit).any():
                raise table.complaint(
                    table.text(name), bad, f"is not between -{limit} and {limit} degrees"
                )
        z[(z[:, :2] == 0).all(axis=1)] = np.nan  # what receivers write when they have no fix
    std = None
    if "cn0" not in arguments:  # which gives the deviations, and more
        std = stated_std(table.figures, z.shape[1], kind is sensors.Position, geodetic)
    if std is not None:
        z[np.isinf(std).all(axis=1)] = np.nan
    channel = next((name for name in _CHANNELS if arguments and name in table), None)
    ids = None if channel is None else arguments.get("systems", "") + table.text(channel).to_numpy()
    log = Log(table, np.arange(len(t)), t, z, arguments, geodetic, None, std, ids)
    log = log.take(np.argsort(t, kind="stable"))
    if not np.isfinite(log.z[:, :2]).all(axis=1).any() and (geodetic or not np.isfinite(z).any()):
        raise table.error("no row holds a reading")
    return log


def _columns(table: Table, names: Sequence[str]) -> Floats:
    """Optional columns count up to the last that holds a value."""
    present = [
        not name.endswith("?")
        or (name[:-1] in table and np.isfinite(table.numbers(name[:-1])).any())
        for name in names
    ]
    count = max((k + 1 for k, there in enumerate(present) if there), default=0)
    columns = [table.numbers(name.rstrip("?")) for name in names[:count]]
    for name, values in zip(names, columns, strict=False):
        if not np.isfinite(values).any():
            raise table.error(
                f"no row holds a reading in column {table.text(name.rstrip('?')).name!r}"
            )
    return np.column_stack(columns) if columns else np.zeros((len(table.cells), 0))


def _copies(log: Log, twice: Mask) -> Any:
    """Rows that are no new reading: lines logged twice, and a value held between two fixes."""
    rows = np.flatnonzero(~twice)
    if log.arguments or log.z.shape[1] < 2 or len(rows) > len(log.starts):
        return twice
    if (moved := np.append(True, (log.z[rows[1:]] != log.z[rows[:-1]]).any(axis=1))).all():
        return twice
    t, changed = pd.Series(log.t[rows]), pd.Series(moved)
    # The pace comes from earlier rows alone. A value that outlasts it is a target standing still.
    pace = t[changed].diff().rolling(5, min_periods=1).median()
    # One that comes back is flickering at the edge of its rounding, and every row is a reading.
    values = pd.DataFrame(log.z[rows])[changed]
    back = (values == values.shift(2)).all(axis=1).rolling(5, min_periods=1).max()
    pace = (pace * (1 - back)).reindex(t.index).ffill()
    age = t - t.where(changed).ffill()
    twice[rows] = ~changed & (pace > 1.5 * t.diff()) & (age < 1.5 * pace)
    return twice

"""A log of positions, fixes or ranges as readings, and a track as a table in the log's terms."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kalmansac._arrays import Floats, Ints
from kalmansac.filter.track import Track
from kalmansac.io.geodesy import Map
from kalmansac.io.table import LogError, Table, complaint
from kalmansac.sensors import Position, Range, Reading

# The map's origin comes from this many fixes at the start, so later ones cannot change it.
_FIRST_FIXES = 15
_UNKNOWN_STD = 1e20


@dataclass(frozen=True, eq=False)
class Log:
    """A log's rows, in order of time."""

    table: Table
    order: Ints  # of each row in the file
    t: Floats  # in seconds
    z: Floats  # (rows, d), in metres if the log has latitudes
    anchors: Floats | None = None
    map: Map | None = None

    @property
    def dims(self) -> int:
        return (self.z if self.anchors is None else self.anchors).shape[1]

    @property
    def starts(self) -> Ints:
        """The first row of each distinct time."""
        return np.flatnonzero(np.diff(self.t, prepend=-np.inf))

    def readings(self, std: ArrayLike) -> list[Reading]:
        """One for each distinct time."""
        starts = self.starts.tolist()
        spans = list(map(slice, starts, [*starts[1:], None]))
        if self.anchors is None:
            position = Position(std)
            return [position.reading(self.t[s.start], self.z[s]) for s in spans]
        ranging = Range(std)
        return [ranging.reading(self.t[s.start], self.z[s], anchors=self.anchors[s]) for s in spans]

    def estimates(self, track: Track) -> pd.DataFrame:
        """The track in the log's own frame and times. What is not yet known is left blank."""
        frame = track.to_frame()
        frame["time"] = self.table.text("time").to_numpy()[self.order[self.starts]]
        states = [*track.states, *(f"std_{name}" for name in track.states)]
        if self.map is not None:
            points, velocities = frame[["x", "y"]].to_numpy(), frame[["vx", "vy"]].to_numpy()
            frame["x"], frame["y"] = self.map.lift(points)
            frame[["vx", "vy"]] = self.map.local(points, velocities)
        frame.loc[track.std[:, 0] > _UNKNOWN_STD, states] = np.nan
        return frame if self.map is None else frame.rename(columns=_GEODETIC_NAMES)

    def verdicts(self, track: Track) -> pd.DataFrame:
        """Every row of the file, with its verdict and its distance from the track in deviations."""
        in_file_order = np.argsort(self.order)
        verdict = np.where(track.inliers, "inlier", "outlier")
        verdict = np.where(np.isnan(track.distances), "skipped", verdict)
        added = {
            "verdict": verdict[in_file_order],
            "sigmas": track.distances[in_file_order].round(2),
        }
        rows = self.table.cells.reset_index(drop=True)
        return pd.concat([rows, pd.DataFrame(added)], axis=1)


_GEODETIC_NAMES = {"x": "latitude", "y": "longitude", "z": "height"}
for _axis, _way in zip("xyz", ("east", "north", "up"), strict=True):
    _GEODETIC_NAMES |= {f"v{_axis}": f"v_{_way}", f"std_{_axis}": f"std_{_way}"}
    _GEODETIC_NAMES[f"std_v{_axis}"] = f"std_v_{_way}"


def read_log(path: Path) -> Log:
    """Read a CSV log, and tell its kind from its columns."""
    table = Table(path)
    t = table.seconds()
    order = np.argsort(t, kind="stable")

    def columns(*names: str, optional: str) -> Floats:
        values = np.column_stack([table.numbers(name) for name in names])
        extra = table.numbers(optional) if optional in table else np.array([np.nan])
        return (values if np.isnan(extra).all() else np.column_stack([values, extra]))[order]

    if "anchor_x" in table or not ("latitude" in table or "x" in table):
        anchors = columns("anchor_x", "anchor_y", optional="anchor_z")
        log = Log(table, order, t[order], table.numbers("range")[order, None], anchors)
    elif "latitude" in table:
        for name, limit in (("latitude", 90), ("longitude", 360)):
            if (bad := np.abs(table.numbers(name)) > limit).any():
                raise complaint(
                    table.text(name), bad, f"is not between -{limit} and {limit} degrees"
                )
        z = columns("latitude", "longitude", optional="height")
        origin = _origin(z)
        z[:, :2] = origin.flatten(z[:, 0], z[:, 1])
        log = Log(table, order, t[order], z, map=origin)
    else:
        z = (
            columns("x", "y", optional="z")
            if "y" in table or "z" in table
            else columns("x", optional="y")
        )
        log = Log(table, order, t[order], z)
    if not np.isfinite(log.z).any():
        raise LogError("no row holds a reading")
    return log


def _origin(fixes: Floats) -> Map:
    first = fixes[np.isfinite(fixes[:, :2]).all(axis=1), :2][:_FIRST_FIXES]
    if not len(first):
        raise LogError("no row holds both a latitude and a longitude")
    return Map(*first[np.argsort(first[:, 0])[len(first) // 2]])

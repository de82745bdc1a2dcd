"""Frames in metres for places on the Earth, and tracks back out of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymap3d

from kalmansac._arrays import Floats, Ints

_DIAMETER = 12_742_000.0  # of the Earth, in metres
_EARTH = pymap3d.Ellipsoid.from_name("wgs84")
_STRETCH = _EARTH.semimajor_axis / _EARTH.semiminor_axis
_WAYS = {"x": "east", "y": "north", "z": "up"}
_LOCAL_NAMES = {
    f"{std}{rate}{axis}": f"{std}{rate}{'_' * bool(rate)}{way}"
    for axis, way in _WAYS.items()
    for std in ("", "std_")
    for rate in ("", "v", "a")
}


Columns = dict[str, Any]  # of a track, or of one estimate


class Map(NamedTuple):
    """A stereographic projection about an origin, with height as it is.

    Unlike a tangent plane it covers the globe, so no wild fix can fold back onto the track.
    """

    latitude: float
    longitude: float

    def flatten(self, fixes: Floats) -> Floats:
        """From latitude, longitude and perhaps height, to east, north and the same."""
        east, north, up = pymap3d.geodetic2enu(fixes[:, 0], fixes[:, 1], 0.0, *self, 0.0)
        stretch = _DIAMETER / (_DIAMETER + up)
        return np.column_stack([east * stretch, north * stretch, fixes[:, 2:]])

    def describe(self, track: Columns) -> Columns:
        """With latitude, longitude and height, and velocity as true east and north."""
        table, points = dict(track), np.column_stack([track["x"], track["y"]])
        if "vx" in table:
            points = np.array([points, points + np.column_stack([track["vx"], track["vy"]])])
            here, ahead = np.swapaxes(self._lift(points), 0, 1)
            table["vx"], table["vy"], _ = pymap3d.geodetic2enu(*ahead, 0.0, *here, 0.0)
        table["x"], table["y"] = here if "vx" in table else self._lift(points)
        names = _LOCAL_NAMES | {"x": "latitude", "y": "longitude", "z": "height"}
        return {names.get(name, name): column for name, column in table.items()}

    def _lift(self, points: Floats) -> Floats:
        """Latitude and longitude: where the ray from the far pole to a point meets the ground."""
        pole = pymap3d.enu2ecef(0.0, 0.0, -_DIAMETER, *self, 0.0)
        ray = pymap3d.enu2uvw(points[..., 0], points[..., 1], _DIAMETER, *self)
        # With the Earth's axis stretched, the ground is a sphere.
        (x, y, z), (u, v, w) = ((a, b, c * _STRETCH) for a, b, c in (pole, ray))
        length, ahead = u * u + v * v + w * w, -(x * u + y * v + z * w)
        chord = ahead**2 + length * (_EARTH.semimajor_axis**2 - (x * x + y * y + z * z))
        along = (ahead + np.sqrt(np.maximum(chord, 0.0))) / length
        x, y, z = x + along * u, y + along * v, z + along * w
        return np.degrees([np.arctan2(z * _STRETCH, np.hypot(x, y)), np.arctan2(y, x)])


class Tangent(NamedTuple):
    """East, north and up at an origin: a rigid frame, as ranges to satellites need."""

    latitude: float
    longitude: float
    height: float

    def flatten(self, fixes: Floats) -> Floats:
        height = fixes[:, 2] if fixes.shape[1] > 2 else self.height
        local = pymap3d.geodetic2enu(fixes[:, 0], fixes[:, 1], height, *self)
        return np.column_stack(local[: fixes.shape[1]])

    def describe(self, track: Columns) -> Columns:
        """With the position as ECEF, and as latitude, longitude and height."""
        rest = {_LOCAL_NAMES.get(k, k): v for k, v in track.items() if k not in ("time", *"xyz")}
        ecef = pymap3d.enu2ecef(track["x"], track["y"], track.get("z", 0.0), *self)
        names = ("x", "y", "z", "latitude", "longitude", "height")
        places = dict(zip(names, (*ecef, *pymap3d.ecef2geodetic(*ecef)), strict=True))
        return {"time": track["time"]} | places | rest


Frame = Map | Tangent


def described(frame: Frame | None, table: pd.DataFrame) -> pd.DataFrame:
    if frame is None:
        return table
    columns = {k: v.to_numpy() if v.dtype.kind == "f" else v for k, v in table.items()}
    return pd.DataFrame(frame.describe(columns), table.index)


def stacked(frames: Sequence[Any], owners: Ints) -> Any:
    """One frame with an origin for each row: that of the row's owner among these."""
    return type(frames[0])(*np.array(frames, float)[owners].T)

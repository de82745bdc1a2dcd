"""Frames in metres for places on the Earth, and tracks back out of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymap3d

from kalmansac._arrays import Floats, Ints

_DIAMETER = 12_742_000.0  # of the Earth, in metres
_WAYS = {"x": "east", "y": "north", "z": "up"}
_LOCAL_NAMES = {
    f"{std}{rate}{axis}": f"{std}{rate}{'_' * bool(rate)}{way}"
    for axis, way in _WAYS.items()
    for std in ("", "std_")
    for rate in ("", "v", "a")
}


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

    def describe(self, track: pd.DataFrame) -> pd.DataFrame:
        """The table with latitude, longitude and height, and velocity as true east and north."""
        points, table = track[["x", "y"]].to_numpy(), track.copy()
        here = self._lift(points)
        if "vx" in table:
            ahead = self._lift(points + table[["vx", "vy"]].to_numpy())
            table["vx"], table["vy"], _ = pymap3d.geodetic2enu(*ahead, 0.0, *here, 0.0)
        table["x"], table["y"] = here
        return table.rename(
            columns=_LOCAL_NAMES | {"x": "latitude", "y": "longitude", "z": "height"}
        )

    def _lift(self, points: Floats) -> tuple[Floats, Floats]:
        """Latitude and longitude: where the ray from the far pole to a point meets the ground."""
        east, north = points.T
        along = _DIAMETER**2 / (_DIAMETER**2 + east**2 + north**2)  # exact for a sphere
        for _ in range(5):
            ray = (east * along, north * along, _DIAMETER * (along - 1))
            latitude, longitude, height = pymap3d.enu2geodetic(*ray, *self, 0.0)
            along = along - height / _DIAMETER
        return np.atleast_1d(latitude), np.atleast_1d(longitude)


class Tangent(NamedTuple):
    """East, north and up at an origin: a rigid frame, as ranges to satellites need."""

    latitude: float
    longitude: float
    height: float

    def flatten(self, fixes: Floats) -> Floats:
        height = fixes[:, 2] if fixes.shape[1] > 2 else self.height
        local = pymap3d.geodetic2enu(fixes[:, 0], fixes[:, 1], height, *self)
        return np.column_stack(local[: fixes.shape[1]])

    def describe(self, track: pd.DataFrame) -> pd.DataFrame:
        """The table with its position as ECEF, and as latitude, longitude and height."""
        ecef = pymap3d.enu2ecef(*track[["x", "y", "z"]].to_numpy().T, *self)
        names = ("x", "y", "z", "latitude", "longitude", "height")
        places = pd.DataFrame(dict(zip(names, (*ecef, *pymap3d.ecef2geodetic(*ecef)), strict=True)))
        rest = track.drop(columns=["time", "x", "y", "z"]).rename(columns=_LOCAL_NAMES)
        return pd.concat([track["time"], places, rest], axis=1)


Frame = Map | Tangent


def stacked(frames: Sequence[Any], owners: Ints) -> Any:
    """One frame with an origin for each row: that of the row's owner among these."""
    return type(frames[0])(*np.array(frames, float)[owners].T)

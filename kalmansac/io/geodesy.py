"""A flat map in metres for latitudes and longitudes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pymap3d

from kalmansac._arrays import Floats

_DIAMETER = 12_742_000.0  # of the Earth, in metres


class Map(NamedTuple):
    """A stereographic projection about an origin.

    Unlike a tangent plane it covers the globe, so no wild fix can fold back onto the track.
    """

    latitude: float
    longitude: float

    def flatten(self, latitude: Floats, longitude: Floats) -> Floats:
        """East and north, (rows, 2)."""
        east, north, up = pymap3d.geodetic2enu(latitude, longitude, 0.0, *self, 0.0)
        return np.column_stack([east, north]) * (_DIAMETER / (_DIAMETER + up))[:, None]

    def lift(self, points: Floats) -> tuple[Floats, Floats]:
        """Latitude and longitude: where the ray from the far pole to a point meets the ground."""
        east, north = points.T
        along = _DIAMETER**2 / (_DIAMETER**2 + east**2 + north**2)  # exact for a sphere
        for _ in range(5):
            ray = (east * along, north * along, _DIAMETER * (along - 1))
            latitude, longitude, height = pymap3d.enu2geodetic(*ray, *self, 0.0)
            along = along - height / _DIAMETER
        return np.atleast_1d(latitude), np.atleast_1d(longitude)

    def local(self, points: Floats, vectors: Floats) -> Floats:
        """Short vectors on the map, as true east and north at their own points."""
        start, end = self.lift(points), self.lift(points + vectors)
        return np.column_stack(pymap3d.geodetic2enu(*end, 0.0, *start, 0.0)[:2])

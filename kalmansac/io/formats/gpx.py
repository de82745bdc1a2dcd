"""GPX tracks, in and out."""

from __future__ import annotations

from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path

import gpxpy
import gpxpy.gpx
import numpy as np
import pandas as pd

from kalmansac._arrays import Floats
from kalmansac.io.formats.records import as_text

_PLACE = attrgetter("latitude", "longitude", "elevation")
_DILUTIONS = attrgetter("horizontal_dilution", "vertical_dilution")


def read(text: str) -> pd.DataFrame:
    if "<!ENTITY" in text:
        raise ValueError("GPX with XML entities is refused, since they can expand without limit")
    try:
        tracks = gpxpy.parse(text.strip()).tracks
    except (gpxpy.gpx.GPXException, RecursionError) as error:
        raise ValueError(f"this is not valid GPX: {error}") from None
    rows = [
        (_written(point.time), *_PLACE(point), track.name or k, *_DILUTIONS(point))
        for k, track in enumerate(tracks, start=1)
        for point in track.walk(only_points=True)
    ]
    if not any(time for time, *_ in rows):
        raise ValueError("it holds no track points with times; routes and waypoints are not read")
    columns = ["time", "latitude", "longitude", "height", "track", "hdop", "vdop"]
    return as_text(
        pd.DataFrame(rows, columns=columns).dropna(axis=1, how="all"), unit="point", datum="sea"
    )


def _written(time: datetime | None) -> str:
    return time.isoformat().replace("+00:00", "Z") if time else ""


def write(table: pd.DataFrame, seconds: Floats, by: str | None, path: Path) -> None:
    """A track for each object, and a segment between resets."""
    document = gpxpy.gpx.GPX()
    document.creator = "kalmansac"
    points = table.assign(time=seconds, height=table.get("height", np.nan))
    points = points.dropna(subset="latitude")
    for name, own in points.groupby(by, sort=False) if by else [(None, points)]:
        document.tracks.append(track := gpxpy.gpx.GPXTrack(name))
        for _, part in own.groupby("resets"):
            rows = part[["time", "latitude", "longitude", "height"]].to_numpy().tolist()
            track.segments.append(gpxpy.gpx.GPXTrackSegment([_point(*row) for row in rows]))
    path.write_text(document.to_xml(), encoding="utf-8")


def _point(t: float, latitude: float, longitude: float, height: float) -> gpxpy.gpx.GPXTrackPoint:
    elevation = None if np.isnan(height) else round(height, 3)
    time = datetime.fromtimestamp(t, UTC)
    return gpxpy.gpx.GPXTrackPoint(round(latitude, 9), round(longitude, 9), elevation, time)

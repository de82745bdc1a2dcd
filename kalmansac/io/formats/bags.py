"""Positions in ROS 1 and ROS 2 bags, MCAP included."""

from __future__ import annotations

import math
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from kalmansac._extras import require
from kalmansac.io.formats.records import MOST_RECORDS, as_text

_FIX = "sensor_msgs/msg/NavSatFix"
_POINTS = {
    "geometry_msgs/msg/PointStamped": attrgetter("point"),
    "geometry_msgs/msg/PoseStamped": attrgetter("pose.position"),
    "nav_msgs/msg/Odometry": attrgetter("pose.pose.position"),
}


def read(path: Path, topic: str | None) -> pd.DataFrame:
    if path.is_dir() and not (path / "metadata.yaml").exists():
        raise ValueError("this is a folder, and no ROS 2 bag: it has no metadata.yaml")
    highlevel, types = (require(f"rosbags.{name}", "ros") for name in ("highlevel", "typesys"))
    known = types.get_typestore(types.Stores.LATEST)  # for old bags, which hold no definitions
    try:
        with highlevel.AnyReader([path], default_typestore=known) as bag:
            chosen = _choose(bag.connections, topic)
            rows = [
                _row(bag.deserialize(raw, connection.msgtype), connection.msgtype, recorded)
                for connection, recorded, raw in bag.messages(chosen)
            ]
    except ValueError:
        raise
    except Exception as error:  # each storage format fails in its own ways
        raise ValueError(f"this bag cannot be read: {error}") from error
    return as_text(pd.DataFrame(rows), unit="message", datum="ellipsoid")


def _choose(connections: list[Any], topic: str | None) -> list[Any]:
    usable = [c for c in connections if c.msgtype in (_FIX, *_POINTS) and c.msgcount]
    topics = sorted({connection.topic for connection in usable})
    if not topics:
        raise ValueError("no topic holds NavSatFix, PoseStamped, PointStamped or Odometry")
    chosen = [c for c in usable if not topic or c.topic.lstrip("/") == topic.lstrip("/")]
    if len({connection.topic for connection in chosen}) != 1:
        raise ValueError(f"pass --topic with one of its topics of positions: {', '.join(topics)}")
    if sum(connection.msgcount for connection in chosen) > MOST_RECORDS:
        raise ValueError(f"it has more than the limit of {MOST_RECORDS:,} messages")
    return chosen


def _row(message: Any, kind: str, recorded: int) -> dict[str, Any]:
    stamp = message.header.stamp
    seconds, nanoseconds = divmod(stamp.sec * 10**9 + stamp.nanosec or recorded, 10**9)
    row: dict[str, Any] = {"time": f"{seconds}.{nanoseconds:09}"}
    if kind != _FIX:
        point = _POINTS[kind](message)
        covariance = getattr(getattr(message, "pose", None), "covariance", ())
        return row | {"x": point.x, "y": point.y, "z": point.z} | _deviations(covariance[:15:7])
    row |= _deviations(message.position_covariance[::4]) if message.position_covariance_type else {}
    fix = {"latitude": message.latitude, "longitude": message.longitude, "height": message.altitude}
    return row | (fix if message.status.status >= 0 else dict.fromkeys(fix, math.nan))


def _deviations(variances: Any) -> dict[str, float]:
    """Drivers that do not know a variance write 0 or -1."""
    return {f"std_{axis}": math.sqrt(v) for axis, v in zip("xyz", variances, strict=False) if v > 0}

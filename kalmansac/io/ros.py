"""ROS messages as fields with the usual names."""

from __future__ import annotations

import math
from collections.abc import Collection
from operator import attrgetter
from typing import Any

_FIX = "sensor_msgs/msg/NavSatFix"
_POINTS = {
    "geometry_msgs/msg/PointStamped": attrgetter("point"),
    "geometry_msgs/msg/PoseStamped": attrgetter("pose.position"),
    "geometry_msgs/msg/PoseWithCovarianceStamped": attrgetter("pose.pose.position"),
    "nav_msgs/msg/Odometry": attrgetter("pose.pose.position"),
}
IMU = "sensor_msgs/msg/Imu"
_NO_FIX = -1  # a status; -2, for unknown, is what a driver leaves that never sets it


def kinds_with(columns: Collection[str]) -> tuple[str, ...]:
    """The types of message that give a log of these columns."""
    return (IMU,) if "ax" in columns else (_FIX, *_POINTS)


def stamp_of(message: Any) -> int:
    """In nanoseconds."""
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def fields_of(message: Any, kind: str) -> dict[str, float]:
    """Empty if it says that it has no reading."""
    if kind == IMU:
        if -1 in (
            message.linear_acceleration_covariance[0],
            message.angular_velocity_covariance[0],
        ):
            return {}
        vectors = {"a": message.linear_acceleration, "g": message.angular_velocity}
        return {name + a: getattr(vector, a) for name, vector in vectors.items() for a in "xyz"}
    if kind in _POINTS:
        point = _POINTS[kind](message)
        covariance = getattr(getattr(message, "pose", None), "covariance", ())
        return {"x": point.x, "y": point.y, "z": point.z} | _deviations(covariance[:15:7])
    if message.status.status == _NO_FIX:
        return {}
    fix = {"latitude": message.latitude, "longitude": message.longitude, "height": message.altitude}
    known = message.position_covariance_type
    return fix | (_deviations(message.position_covariance[::4]) if known else {})


def _deviations(variances: Any) -> dict[str, float]:
    """Drivers that do not know a variance write 0 or -1."""
    return {f"std_{axis}": math.sqrt(v) for axis, v in zip("xyz", variances, strict=False) if v > 0}

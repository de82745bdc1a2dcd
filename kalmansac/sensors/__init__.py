"""What a row of readings says about the state."""

from kalmansac.sensors.base import Compiled, Reading, Sensor
from kalmansac.sensors.body import Attitude, Pose, Speed
from kalmansac.sensors.cameras import Camera
from kalmansac.sensors.custom import Nonlinear
from kalmansac.sensors.detectors import Box, Radar
from kalmansac.sensors.direct import Doppler, Heading, Linear, Velocity
from kalmansac.sensors.gnss import Pseudorange, RangeRate
from kalmansac.sensors.landmarks import Bearing, Range, RangeBearing
from kalmansac.sensors.magnetic import Magnetometer
from kalmansac.sensors.mounted import Position

__all__ = [
    "Attitude",
    "Bearing",
    "Box",
    "Camera",
    "Compiled",
    "Doppler",
    "Heading",
    "Linear",
    "Magnetometer",
    "Nonlinear",
    "Pose",
    "Position",
    "Pseudorange",
    "Radar",
    "Range",
    "RangeBearing",
    "RangeRate",
    "Reading",
    "Sensor",
    "Speed",
    "Velocity",
]

"""What a row of readings says about the state."""

from kalmansac.sensors.base import Reading, Sensor
from kalmansac.sensors.linear import Linear, Position
from kalmansac.sensors.ranging import Range

__all__ = ["Linear", "Position", "Range", "Reading", "Sensor"]

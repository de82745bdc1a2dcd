"""How the state moves between readings."""

from kalmansac.motion.base import Control, Motion
from kalmansac.motion.kinematic import ConstantAcceleration, ConstantVelocity, RandomWalk
from kalmansac.motion.linear import Continuous, Discrete

__all__ = [
    "ConstantAcceleration",
    "ConstantVelocity",
    "Continuous",
    "Control",
    "Discrete",
    "Motion",
    "RandomWalk",
]

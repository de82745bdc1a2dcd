"""How the state moves between readings. Add models to join their states: `motion + bias`."""

from kalmansac.motion.base import Combined, Control, Motion, Transition
from kalmansac.motion.boxes import Box
from kalmansac.motion.custom import Nonlinear
from kalmansac.motion.inertial import Inertial
from kalmansac.motion.kinematic import ConstantAcceleration, ConstantVelocity, RandomWalk
from kalmansac.motion.linear import Clock, Continuous, Discrete
from kalmansac.motion.rigid import RigidBody
from kalmansac.motion.turning import CoordinatedTurn, Wheeled

__all__ = [
    "Box",
    "Clock",
    "Combined",
    "ConstantAcceleration",
    "ConstantVelocity",
    "Continuous",
    "Control",
    "CoordinatedTurn",
    "Discrete",
    "Inertial",
    "Motion",
    "Nonlinear",
    "RandomWalk",
    "RigidBody",
    "Transition",
    "Wheeled",
]

"""Simulation studies: scenes with labelled faults, rival filters, and how each did."""

from kalmansac.sim import faults
from kalmansac.sim.crowds import Crowd, crowd
from kalmansac.sim.estimators import ESTIMATORS
from kalmansac.sim.flight import fly
from kalmansac.sim.metrics import evaluate
from kalmansac.sim.running import run_study
from kalmansac.sim.scene import Scene
from kalmansac.sim.world import Rig, inject, simulate

__all__ = [
    "ESTIMATORS",
    "Crowd",
    "Rig",
    "Scene",
    "crowd",
    "evaluate",
    "faults",
    "fly",
    "inject",
    "run_study",
    "simulate",
]

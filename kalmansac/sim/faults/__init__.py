"""What goes wrong. Faults apply in order, and label the rows that they spoil.

Sizes are in the sensor's own units, and times count from the start of the scene.
"""

from kalmansac.sim.faults.base import Fault as Fault
from kalmansac.sim.faults.elsewhere import Decoy, Lag
from kalmansac.sim.faults.errors import Lasting, Scale
from kalmansac.sim.faults.matches import Crossing, Mismatch
from kalmansac.sim.faults.rows import (
    Bias,
    Burst,
    Clutter,
    Delay,
    Drift,
    Dropout,
    Frozen,
    Ghost,
    HeavyTails,
    Shift,
)
from kalmansac.sim.faults.shocks import Kidnap, Manoeuvre

__all__ = [
    "Bias",
    "Burst",
    "Clutter",
    "Crossing",
    "Decoy",
    "Delay",
    "Drift",
    "Dropout",
    "Frozen",
    "Ghost",
    "HeavyTails",
    "Kidnap",
    "Lag",
    "Lasting",
    "Manoeuvre",
    "Mismatch",
    "Scale",
    "Shift",
]

"""Set failed sensors aside while another looks for the target.

A broken sensor's rows fit some place by chance, and would lead every challenger there.
"""

from __future__ import annotations

from kalmansac._arrays import Records
from kalmansac._jit import kernel
from kalmansac.filter.kernel.learning import is_alive

# A sensor has failed if it was faint in this share of its recent steps.
_FAILED = 0.5
# A sensor that has only just lost the target gets so many steps. Then each gets a turn, and all
# together get one, of about the steps that a jump takes.
_FIRST_TURN, _TURN = 8, 5


@kernel
def bench(sensors: Records, odds: Records) -> None:
    """Mark the sensors whose rows no hypothesis may take in this step."""
    seeker = -1
    for s in range(len(sensors)):
        if _has_turn(sensors, s) and (seeker < 0 or sensors[s].slump < sensors[seeker].slump):
            seeker = s
    for s in range(len(sensors) if seeker >= 0 else 0):
        odds[s].benched = s != seeker and sensors[s].slump > _FAILED and not sensors[s].trusted


@kernel
def _has_turn(sensors: Records, s: int) -> bool:
    sensor, worst = sensors[s], 0.0
    if not (sensor.faint and sensor.sufficient and is_alive(sensor)):
        return False
    for other in range(len(sensors)):
        worst = max(worst, sensors[other].slump)
    if sensor.faint <= _FIRST_TURN and sensor.slump < worst - 0.1:
        return True
    return (sensor.faint // _TURN - 1) % (len(sensors) + 1) == s

"""Whether the track can be trusted."""

from __future__ import annotations

from enum import StrEnum

from kalmansac._jit import kernel

_LOST_AFTER = 10


class Status(StrEnum):
    """Whether the track can be trusted."""

    TRACKING = "tracking"  #: rows were accepted
    COASTING = "coasting"  #: there was no data
    REJECTING = "rejecting"  #: there was data, and none was accepted
    LOST = "lost"  #: none was accepted in the last ten steps with data
    STARTING = "starting"  #: no prior and no fix yet


STATUSES = tuple(Status)


@kernel
def standing(rejections: int, usable: int, accepted: int) -> tuple[int, int]:
    """After one more step: the run of steps that rejected all, and the place in STATUSES."""
    if accepted:
        return 0, 0
    rejections += usable > 0
    return rejections, 3 if rejections >= _LOST_AFTER else 2 if usable else 1

"""TUM's trajectories, which evo reads: lines of `time x y z qx qy qz qw`, with no header."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from kalmansac._arrays import Mask
from kalmansac._files import all_or_none
from kalmansac._math.rotations import to_quaternion
from kalmansac.filter.results.track import Track
from kalmansac.filter.status import Status
from kalmansac.motion.inertial import ATTITUDE

_PLACE = ("x", "y", "z")
_VAST = 100.0  # a deviation, over which a track that is still starting has no position


def write_tum(track: Track, path: str | os.PathLike[str]) -> None:
    """Write a track's poses in TUM's format, which evo reads.

    Each line is `time x y z qx qy qz qw`, with the time in seconds. Axes and angles that the motion
    lacks are zero. Steps from before the position was observed are left out.
    """
    from kalmansac.io.output import open_text  # slow to import

    name = Path(path)
    unobserved = (track.status == Status.STARTING)[:, None] & (track.std > _VAST)
    with all_or_none([name]) as drafts, open_text(name, drafts[name]) as file:
        file.write(lines(track, unobserved))


def lines(track: Track, unobserved: Mask) -> str:
    """`unobserved` has an entry for each step and state."""
    if not (axes := [track.states.index(name) for name in _PLACE if name in track.states]):
        raise ValueError(f"TUM's format holds x, y and z, and the states are {track.states}")
    states, zero = dict(zip(track.states, track.x.T, strict=True)), np.zeros(len(track))
    table = np.column_stack([track.t, *(states.get(name, zero) for name in (*_PLACE, *ATTITUDE))])
    return "".join(
        " ".join(map(repr, (t, x, y, z, *to_quaternion((roll, pitch, heading))))) + "\n"
        for t, x, y, z, roll, pitch, heading in table[~unobserved[:, axes[0]]].tolist()
    )

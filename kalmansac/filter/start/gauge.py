"""Odometry alone cannot tell where it began, so its first pose is *pinned* as the origin.

That holds only until a sensor reads those states in the world. They are then unknown again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac.extending import Branch, Clone
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.start.angles import split_unknown
from kalmansac.filter.state.branching import Meaning, branch
from kalmansac.filter.state.resizing import marginalise
from kalmansac.filter.state.snapshot import (
    UNKNOWN,
    History,
    Snapshot,
    charts_of,
    retracted,
    with_setup,
)

_PINNED = 1e-6  # the deviation of such a state, so that P stays invertible


def pin(snapshot: Snapshot, centre: Floats, std: Floats, free: Mask) -> Snapshot:
    """Write the prior of those states of the pose that are `free`, as nothing has placed them.

    The attitude goes with x. Where that is known, its changes will show the attitude.
    """
    setup, space = snapshot.setup, snapshot.setup.space
    names = [name for name in space.motion.positions if free[space.names.index(name)]]
    if "x" in names:
        names += [name for name in space.motion._rotation if free[space.names.index(name)]]
        if setup.drive.lacks_heading(snapshot.inputs):
            names.append("heading")
            snapshot = snapshot._replace(inputs=setup.drive.with_heading(snapshot.inputs, True))
    columns, body = space.columns(names), retracted(snapshot, centre)
    body[columns] = 0.0
    centre[columns] = space.local(charts_of(snapshot), body[None])[0][0, columns]
    std[columns] = _PINNED
    if "heading" in names and "roll" not in names:
        # An error in the tilt turns a heading too, by about its square.
        std[space.names.index("heading")] = space.motion.first_stds["roll"] ** 2
    return with_setup(snapshot, pinned=(*setup.pinned, *names))


def to_release(snapshot: Snapshot, measurements: Sequence[Measurement]) -> list[str]:
    """The pinned states that these rows read. A path on the plane also shows the attitude."""
    pinned, read = snapshot.setup.pinned, set[str]()
    for measurement in measurements:
        if not measurement.bound.absolute.isdisjoint(pinned) and np.isfinite(measurement.z).any():
            read |= measurement.bound.absolute
    if not read.isdisjoint("xy"):
        read |= set(snapshot.setup.space.motion._rotation)
    return [name for name in pinned if name in read]


def release(snapshot: Snapshot, names: list[str], history: History) -> Snapshot:
    """With these states as unknown as at the start, and the velocity too if it turns with them."""
    clones = [v for _, v, _ in snapshot.setup.space.brought if isinstance(v, Clone)]
    snapshot = marginalise(snapshot, clones, history)
    setup, mixture = snapshot.setup, snapshot.posterior.mixture
    motion = setup.space.motion
    turns = not set(names).isdisjoint(motion._rotation)
    states = names + ["vx", "vy", "vz"] * turns
    stds = [motion.first_stds.get(name, UNKNOWN) for name in states]
    mean = mixture.means[0, setup.space.columns(states)]
    mean[len(names) :] = 0.0  # so that it favours no heading
    afresh = Branch(-mixture.components[0].log_weight, np.diag(0 * mean), mean, np.diag(stds))
    snapshot = branch(snapshot, states, [(0, afresh)], Meaning.RESTART, history)
    positions = [name for name in names if name in motion.positions]
    if "heading" in names:
        snapshot = snapshot._replace(inputs=setup.drive.with_heading(snapshot.inputs, False))
    snapshot = with_setup(
        snapshot,
        pinned=tuple(name for name in setup.pinned if name not in names),
        unknown=setup.unknown | dict.fromkeys(positions, UNKNOWN),
    )
    return snapshot if positions else split_unknown(snapshot, history)

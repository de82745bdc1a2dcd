"""Compile all that a step can need, before a loop that cannot wait for it."""

from __future__ import annotations

import numpy as np

from kalmansac._compile.formulas import FORMULAS
from kalmansac.filter.many.tracker import MultiTracker
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion import Inertial, RandomWalk
from kalmansac.sensors import Camera, Position, Range

warmed = set[bool]()  # the values of `many` that are ready


def precompile() -> None:
    """Compile the filters, or load them from the cache, so that no later step has to.

    Only the solver of a camera's pose from landmarks is left until it is needed.
    """
    warm(many=False)
    warm(many=True)


def warm(*, many: bool) -> None:
    """One of the two. Each is compiled by itself."""
    if many in warmed:
        return
    if many:
        scans = [Position(1.0).reading(t, [0, 0], R=1.0) for t in range(5)]
        MultiTracker(RandomWalk(2, 1.0)).run(scans).smooth()
        warmed.add(many)
        return
    for formula in filter(None, FORMULAS):
        formula._load()
    # Starting from ranges runs the search for their place as well as the step.
    anchors = np.array([[0.0, 0.0], [6.0, 0.0], [0.0, 8.0], [6.0, 8.0]])
    log = [Range(0.1).reading(t, [5, 5, 5, 9], anchors=anchors) for t in (0.0, 1.0)]
    (kf := KalmanSAC(RandomWalk(2, 1.0))).run(log).smooth()
    _ = kf.forecast(2.0).bound
    kf, still = KalmanSAC(imu := Inertial()), [0.0, 0.0, 9.8, 0.0, 0.0, 0.0]
    kf.step(imu.control(0.0, still), Position(1.0, offset=[1, 0, 0]).reading(0.0, [0, 0, 0], R=1.0))
    _ = kf.step(imu.control([0.1, 0.2], [still] * 2)).x
    # A later fix looks for shifts and other headings, and a camera changes the state's size.
    camera = Camera(np.eye(3), 1.0)
    for t in 0.3, 0.4:
        kf.step(Position(1.0).reading(t, [0, 0, 0]), camera.reading(t, [1, 0, 0], ids=0))
    warmed.add(many)

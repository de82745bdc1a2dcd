"""Odometry that has stopped coming. The robot is taken to stand, but may have gone on as it was."""

from __future__ import annotations

import math

import numpy as np

from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.state import State
from kalmansac.motion import Motion, Transition

_MOST_TURNED = math.pi / 2  # the deviation of a heading that may be anything


def overdue(motion: Motion, state: State, t: float) -> float:
    """For how long the control will have lapsed at `t`."""
    return max(t - state.steered - motion.timeout, 0.0) if motion.timeout else 0.0


def move(motion: Motion, state: State, start: float, dt: float) -> Transition:
    """Over a time in which the control lapses, or has."""
    spans = np.array([overdue(motion, state, t) for t in (start, start + dt)])
    share = max(1 - (spans[1] - spans[0]) / dt, 0.0)  # a slower pace ends where a stop would
    F, drift, noise = motion._move(dt, share * state.control, unpack(state.memory)["means"].copy())
    missed = np.outer(spans, np.abs(state.control[[0, 0, 1]]))
    missed[:, 2] = np.minimum(missed[:, 2], _MOST_TURNED)
    unseen = np.eye(F.shape[1], 3) * np.sqrt(missed[1] ** 2 - missed[0] ** 2)
    return Transition(F, drift, np.dstack([noise, np.tile(unseen, (len(noise), 1, 1))]))

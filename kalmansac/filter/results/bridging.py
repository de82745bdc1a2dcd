"""Smoothing at an IMU's samples, between two steps of the kernel whose states are smoothed.

A sample's state is the earlier one moved by the sums, plus the part of the whole interval's process
noise that had come by then. That part is a Brownian bridge.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.inertial.navigating import moves, turned_covariance
from kalmansac.motion.strapdown import retract


class Span(NamedTuple):
    """From one step of the kernel to the next, in their charts."""

    about: Floats  # the filtered state at the first
    x: Floats  # and the smoothed one
    gain: Floats  # its error is this times the next one's, plus one of the covariance `leftover`
    leftover: Floats
    P: Floats  # of the next one
    lasting: Floats
    F: Floats
    noise: Floats  # its root; all zero if no step follows
    shock: Floats  # its smoothed value
    scales: Floats


def bridge(samples: Sequence[Any], span: Span) -> tuple[Floats, Floats]:
    """The states and covariances of these `Reckoning`s, in the body's own angles."""
    charts, about = np.empty((len(samples), 3, 3)), span.about[None].copy()
    each = [
        moves(s._motion, s._state.sums, about, chart, True)
        for s, chart in zip(samples, charts, strict=True)
    ]
    F, drift = (np.concatenate([move[k] for move in each]) for k in (0, 1))
    Q = np.array([(root := span.scales[:, None] * move.noise[0]) @ root.T for move in each])
    widths = np.linalg.norm(span.noise, axis=1)
    unit = span.noise / (widths := np.where(widths > 0, widths, np.inf))[:, None]
    precision = np.linalg.pinv(unit @ unit.T, 1e-12, hermitian=True) / widths / widths[:, None]
    shared = Q @ np.linalg.solve(F.mT, span.F.T)  # the covariance of its noise with the whole
    K = shared @ precision
    A = F - K @ span.F
    x, later = F @ span.x + drift + K @ span.shock, A @ span.gain + K
    P = later @ span.P @ later.mT + A @ span.leftover @ A.mT + Q - K @ shared.mT
    P += F @ span.lasting @ F.mT
    own = [retract(chart, state[None]) for chart, state in zip(charts, x, strict=True)]
    states, slopes = (np.concatenate([pair[k] for pair in own]) for k in (0, 1))
    return states, turned_covariance(P, slopes)

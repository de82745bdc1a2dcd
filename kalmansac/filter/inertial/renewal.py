"""After each update, a new preintegration begins, with what the posterior says of the IMU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._compile.blocks import opened
from kalmansac._compile.jit import entry_with, kernel
from kalmansac.filter.layout.posterior import LOCATES, Posterior
from kalmansac.filter.layout.rows import dot
from kalmansac.filter.model.declared import FilterModel
from kalmansac.filter.model.process_noise import LEVELS
from kalmansac.filter.model.sensor_modes import SILENT
from kalmansac.motion.preintegration import ANGLES, FORCE_BIAS, PREINTEGRATION, restart

HEADING = ANGLES + 2
FORCE_LADDER, RATE_LADDER = 0, 1
_LEVELLED = 0.05  # radians: a sensor that gives the tilt as well as this ends the levelling
_GRADING = 20.0  # seconds over which the usual level of the noise is averaged


@entry_with(allocates=False, subject="inertial navigation")
def renew(block: Floats, posterior_bytes: bytes, model: bytes, t: float, measured: bool) -> None:
    """At time t, about the leader's biases. A user's reading may just have been `measured`."""
    pre, posterior = block.view(PREINTEGRATION)[0], opened(Posterior, posterior_bytes)
    mixture, pre.now = posterior.mixture, t
    for ladder in FORCE_LADDER, RATE_LADDER:
        pre.boost[ladder] = 1 / min(LEVELS[mixture.levels[0, ladder]], 1.0)
    if t > pre.start:
        # No reading of position can tell the gyroscope's noise, and a burst of the ladder is seldom
        # its fault. But a good accelerometer comes with a good gyroscope.
        share = -math.expm1((pre.start - t) / _GRADING)
        pre.grade += share * (math.log(LEVELS[mixture.levels[0, FORCE_LADDER]]) - pre.grade)
    _set_curvature(pre, mixture.factors[0], opened(FilterModel, model).priors.curving)
    restart(block, mixture.means[0])

    latest = -np.inf
    for slot, sensor in enumerate(posterior.sensors):
        if posterior.roles[slot, 0] & LOCATES and sensor.readings > 1:
            latest = max(latest, sensor.heard + SILENT * sensor.period)
        if measured and sensor.readings:
            pre.aided = True
    pre.expires = latest if latest > -np.inf else np.inf
    tilt_variance = max(posterior.P[ANGLES, ANGLES], posterior.P[ANGLES + 1, ANGLES + 1])
    if measured and pre.levelling and tilt_variance < _LEVELLED**2:
        pre.levelling = pre.upright = False


@kernel
def _set_curvature(pre: Any, L: Floats, seconds: float) -> None:
    """The noise that stands for the terms of second order in the error δψ of the heading.

    For a level acceleration a, they are a δψ² / 2 and δψ δa, where δa comes of the errors in tilt
    and bias. As in the second-order EKF, their variances are a² σψ⁴ / 2 and σψ² σa². They last for
    so many `seconds`. Without them, a rough heading at the start makes P overconfident.
    """
    heading_variance, level_variance = dot(L[HEADING], L[HEADING]), 0.0
    for j in range(len(L)):
        forward, left = pre.gravity * L[ANGLES + 1, j], -pre.gravity * L[ANGLES, j]
        for a in range(3):
            forward -= pre.chart[0, a] * L[FORCE_BIAS + a, j]
            left -= pre.chart[1, a] * L[FORCE_BIAS + a, j]
        level_variance += (forward**2 + left**2) / 2
    pre.curvature[0] = seconds * heading_variance * level_variance
    pre.curvature[1] = seconds * heading_variance**2 / 2

"""The first prior of a filter that was given none, made from its first rows."""

from __future__ import annotations

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter import angles
from kalmansac.filter.channels import Part, stack
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.locating import locate
from kalmansac.filter.state import State, restart
from kalmansac.motion import Motion

# A state that nothing has observed is this much wider than the noise of the first rows. Any
# wider, and its covariance would round away the states that are known.
_VAST = 1e6


def place(state: State, motion: Motion, parts: list[Part]) -> tuple[State, list[Part]]:
    """The state with its first prior; or, if these rows cannot give one, the rows blanked."""
    mean = unpack(state.memory)["means"][0].copy()
    std = _cover_linear_rows([part for part in parts if part.channel.linear], mean)
    vast = np.fmax.reduce(std, initial=0.0)
    for channel in dict.fromkeys(part.channel for part in parts if not part.channel.linear):
        if (hint := locate(state, motion, channel, mean)) is not None:
            fixed = hint.std > 0
            mean[fixed], std[fixed] = hint.mean[fixed], hint.std[fixed]
            vast = max(vast, _VAST * hint.std[fixed].min())
    if not vast:
        return state, [part._replace(z=part.z * np.nan) for part in parts]
    for name, first in motion.first_stds.items():
        j = motion.states.index(name)
        std[j] = first if np.isnan(std[j]) else std[j]
    memory = restart(state.memory, mean, np.diag(np.nan_to_num(std, nan=vast)), 0 * mean)
    return state._replace(memory=angles.split_unknown(memory, motion), placed=True), parts


def _cover_linear_rows(parts: list[Part], mean: Floats) -> Floats:
    """Move `mean` among the rows, and return deviations that reach them: NaN where unobserved."""
    std = np.full(len(mean), np.nan)
    z, H, noise, _ = stack(parts, mean[None])
    known = np.isfinite(z[0]) & (noise < 1e150)
    if not known.any():
        return std
    noise = np.broadcast_to(noise, known.shape)[known]
    slopes = np.broadcast_to(H[0], (*known.shape, len(mean)))[known] / noise[:, None]
    errors = np.clip(z[0][known], -1e100, 1e100) / noise - slopes @ mean
    alone = np.count_nonzero(slopes, axis=1) == 1
    for j in np.flatnonzero(slopes.any(axis=0)):
        if (direct := alone & (slopes[:, j] != 0)).any():
            shift = np.quantile(errors[direct] / slopes[direct, j], 0.5, method="lower")
            mean[j] += shift
            errors -= slopes[:, j] * shift
        std[j] = 1 / np.abs(slopes[:, j]).max()
    return std * max(_VAST, 100 * np.quantile(np.abs(errors), 0.5, method="lower"))

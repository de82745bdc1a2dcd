"""Where to look when there is no usable prior: at the start, and when the target is lost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.channels import Part, stack
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.state import Scouting, State, restart

# A state that nothing has observed is this much wider than the noise of the first rows. Any
# wider, and its covariance would round away the states that are known.
_VAST = 1e6
_BACKLOG = 12
_LONGEST_PAUSE = 64


def place(state: State, parts: list[Part]) -> tuple[State, list[Part]]:
    """The state with its first prior; or, if these rows cannot give one, the rows blanked."""
    if (prior := _first_prior(state, parts)) is None:
        return state, [part._replace(z=part.z * np.nan) for part in parts]
    mean, std = prior
    memory = restart(state.memory, mean, np.diag(std), np.zeros_like(mean))
    return state._replace(memory=memory, placed=True), parts


def _first_prior(state: State, parts: Sequence[Part]) -> tuple[Floats, Floats] | None:
    """The mean and deviations of a prior that holds all of the first rows, if any can place it."""
    mean = unpack(state.memory)["means"][0].copy()
    std = np.full(len(mean), np.nan)
    z, H, noise, _ = stack([part for part in parts if part.channel.sensor.linear], mean[None])
    known = np.isfinite(z[0]) & (noise < 1e150)
    unit = 0.0
    if known.any():
        noise = np.broadcast_to(noise, known.shape)[known]
        slopes = np.broadcast_to(H[0], (*known.shape, len(mean)))[known] / noise[:, None]
        errors = np.clip(z[0][known], -1e100, 1e100) / noise - slopes @ mean
        alone = np.count_nonzero(slopes, axis=1) == 1
        for j in np.flatnonzero(slopes.any(axis=0)):
            direct = alone & (slopes[:, j] != 0)
            if direct.any():
                shift = np.quantile(errors[direct] / slopes[direct, j], 0.5, method="lower")
                mean[j] += shift
                errors -= slopes[:, j] * shift
            std[j] = 1 / np.abs(slopes[:, j]).max()
        std *= max(_VAST, 100 * np.quantile(np.abs(errors), 0.5, method="lower"))
        unit = np.fmax.reduce(std, initial=0.0)
    if (hint := locate(state, None)) is not None:
        fixed = hint[1] > 0
        mean[fixed], std[fixed] = hint[:, fixed]
        unit = max(unit, _VAST * hint[1][fixed].min())
    return (mean, np.nan_to_num(std, nan=unit)) if unit else None


def remember(scouting: Scouting, parts: Sequence[Part], step: int) -> Scouting:
    """Keep the latest nonlinear rows: anchors that are polled in turn fix nothing one by one."""
    new = tuple((step, part) for part in parts if len(part.z) and not part.channel.sensor.linear)
    return Scouting((scouting.backlog + new)[-max(_BACKLOG, len(new)) :], *scouting[1:])


def locate(state: State, near: Floats | None) -> Floats | None:
    """The mean and deviations, zero where unobserved, of a nonlinear sensor's own fix."""
    backlog = state.scouting.backlog
    for latest in reversed([part for step, part in backlog if step == state.steps]):
        channel, parts, rows = latest.channel, [], 0
        for step, part in reversed(backlog):
            if step < state.steps and rows >= 2 * len(channel.columns) + 1:
                break
            if part.channel.slot == channel.slot:
                parts.append(part)
                rows += len(part.z)
                if step == state.steps and rows > len(channel.columns):
                    break
        z = np.vstack([part.z for part in parts])
        std = np.vstack([np.broadcast_to(part.std, part.z.shape) for part in parts])
        std *= np.sqrt(max(unpack(state.memory)["scales"]["variance"][0, channel.slot], 1.0))
        context = np.concatenate([part.context for part in parts])
        usable = (np.abs(z) < 1e100).all(axis=1) & (std < 1e150).all(axis=1)
        usable &= np.isfinite(context).all(axis=1)
        guess = None if near is None else near[channel.columns]
        if usable.any() and (
            fix := channel.sensor.locate(z[usable], context[usable], std[usable], guess)
        ):
            hint = np.zeros((2, unpack(state.memory)["means"].shape[1]))
            hint[:, channel.columns] = fix
            return hint
    return None


def postpone(scouting: Scouting, step: int, fruitful: bool) -> Scouting:
    """Ask less and less often while the sensor only confirms the track."""
    pause = 1 if fruitful else min(2 * scouting.pause, _LONGEST_PAUSE)
    return Scouting(scouting.backlog, step + pause, pause)

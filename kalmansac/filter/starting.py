"""Where to look when there is no usable prior: at the start, and when the target is lost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.channels import Part, stack
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.state import Scouting, State, restart
from kalmansac.motion import Motion

# A state that nothing has observed is this much wider than the noise of the first rows. Any
# wider, and its covariance would round away the states that are known.
_VAST = 1e6
_BACKLOG = 12
_LONGEST_PAUSE = 64


def place(state: State, motion: Motion, parts: list[Part]) -> tuple[State, list[Part]]:
    """The state with its first prior; or, if these rows cannot give one, the rows blanked."""
    if (prior := _first_prior(state, motion, parts)) is None:
        return state, [part._replace(z=part.z * np.nan) for part in parts]
    mean, std = prior
    memory = restart(state.memory, mean, np.diag(std), np.zeros_like(mean))
    return state._replace(memory=memory, placed=True), parts


def _first_prior(
    state: State, motion: Motion, parts: Sequence[Part]
) -> tuple[Floats, Floats] | None:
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
    if (hint := locate(state, motion, None)) is not None:
        fixed = hint[1] > 0
        mean[fixed], std[fixed] = hint[:, fixed]
        unit = max(unit, _VAST * hint[1][fixed].min())
    return (mean, np.nan_to_num(std, nan=unit)) if unit else None


def remember(scouting: Scouting, parts: Sequence[Part], t: float) -> Scouting:
    """Keep the latest nonlinear rows: anchors that are polled in turn fix nothing one by one."""
    new = tuple((t, part) for part in parts if len(part.z) and not part.channel.sensor.linear)
    return Scouting((scouting.backlog + new)[-max(_BACKLOG, len(new)) :], *scouting[1:])


def locate(state: State, motion: Motion, near: Floats | None) -> Floats | None:
    """The mean and deviations, zero where it says nothing, of a nonlinear sensor's own fix."""
    backlog = state.scouting.backlog
    for slot in dict.fromkeys(part.channel.slot for t, part in backlog if t == backlog[-1][0]):
        recent = [(t, part) for t, part in reversed(backlog) if part.channel.slot == slot]
        if (hint := _locate_from(recent, state, motion, near)) is not None:
            return hint
    return None


def _locate_from(
    recent: list[tuple[float, Part]], state: State, motion: Motion, near: Floats | None
) -> Floats | None:
    """From one sensor's latest time if that has rows to spare, and else from several times."""
    now, channel = recent[0][0], recent[0][1].channel
    columns, chosen = channel.columns, [(t, part) for t, part in recent if t == now]
    if sum(len(part.z) for _, part in chosen) <= len(columns):
        rows = np.cumsum([len(part.z) for _, part in recent])
        chosen = recent[: np.searchsorted(rows, 2 * len(columns) + 1) + 1]
    parts, span = [part for _, part in chosen], now - chosen[-1][0]
    z, context = np.vstack([p.z for p in parts]), np.concatenate([p.context for p in parts])
    std = np.vstack([np.broadcast_to(part.std, part.z.shape) for part in parts])
    memory = unpack(state.memory)
    if not span:
        std *= np.sqrt(max(memory["scales"]["variance"][0, channel.slot], 1.0))
    usable = ((np.abs(z) / 1e12 < std) & (std < 1e50)).all(axis=1) & (np.abs(context) < 1e50).all(
        axis=1
    )
    if not usable.any():
        return None
    z, context, std = z[usable], context[usable], std[usable]
    guess = None if near is None else near[columns]
    # The target's movement over the span looks like more noise.
    for blur in (1, 4, 16) if span else (1,):
        fix = channel.sensor.locate(z, context, blur * std, guess)
        if fix is not None and fix.rows > 0.7 * len(z):
            break
    if fix is None:
        return None
    hint = np.zeros((2, len(motion.states)))
    hint[:, columns] = fix.mean, fix.std
    if span:
        # Rows that agree as if the target stood still also bound the states that would move it.
        F = motion.transition(span, state.control, memory["means"][:1]).F[0]
        leverage = (np.abs(F[columns]) / fix.std[:, None]).max(axis=0)
        rates = (leverage > 0) & (hint[1] == 0)
        hint[1, rates] = 2 / leverage[rates]
    return hint


def postpone(scouting: Scouting, step: int, fruitful: bool) -> Scouting:
    """Ask less and less often while the sensor only confirms the track."""
    pause = 1 if fruitful else min(2 * scouting.pause, _LONGEST_PAUSE)
    return Scouting(scouting.backlog, step + pause, pause)

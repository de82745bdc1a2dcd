"""Where a nonlinear sensor alone puts the target, by RANSAC over its own solver.

The filter needs this to start, and to find a target too far away for its linearisation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kalmansac import ransac
from kalmansac._arrays import Floats, Ints, Mask
from kalmansac._calculus import wrap
from kalmansac.filter.kernel.memory import unpack
from kalmansac.filter.measurement.channels import Channel, Part
from kalmansac.filter.state import Sighting, State, chart_of, in_own_angles
from kalmansac.motion import Motion, strapdown

_BACKLOG, _MOST_ROWS = 16, 2000  # readings kept; and rows that are enough to find a fix in
_THRESHOLD = 4.0  # deviations
# A fix is only a place to look, and its rows are about to be used again, so it claims little.
_LOOSENESS = 4.0


class Hint(NamedTuple):
    mean: Floats
    std: Floats  # 0 for the states of which it says nothing
    weight: float = 0.0  # the log of its share of the prior on where a target jumps
    mirror: Floats | None = None  # the way to another place that the rows fit as well


def remember(
    backlog: tuple[Sighting, ...], parts: Sequence[Part], t: float
) -> tuple[Sighting, ...]:
    """Keep the latest nonlinear rows: anchors that are polled in turn fix nothing one by one."""
    new = [
        tuple.__new__(Sighting, (t, channel.sensor.name, z, context, std))
        for channel, z, context, _, std, *_ in parts
        if len(z) and not channel.linear
    ]
    return (*backlog, *new)[-max(_BACKLOG, len(new)) :]


def is_mirrored(part: Part, inliers: Mask, distances: Floats, near: Floats) -> bool:
    """Whether the accepted rows have another solution, which more rows fit.

    Anchors in a line cannot tell its two sides apart, however many they are.
    """
    channel, own = part.channel, part.channel.own
    rows = inliers & np.isfinite(part.z).all(axis=1)
    if np.count_nonzero(rows) < channel.sample_size(part):
        return True  # to be safe
    z = channel.unbiased(part.z[rows], near)
    context = None if part.context is None else part.context[rows]
    if not (starts := channel.sensor.solve(z, context, near[own], channel.names)):
        return False
    points = np.tile(near, (len(starts), 1))
    points[:, own] = starts
    errors = wrap(part.z - channel.expect(part, points), channel.periods) / part.std
    fits = np.linalg.norm(errors, axis=2) < 2 * _THRESHOLD
    gains = (fits & (distances > 4 * _THRESHOLD)).any(axis=1)
    return bool((gains & (fits.sum(axis=1) > np.count_nonzero(rows))).any())


def locate(state: State, motion: Motion, channel: Channel, near: Floats) -> Hint | None:
    """From the sensor's latest time if that has rows to spare, and else from several times."""
    sensor, own, near = channel.sensor, channel.own, in_own_angles(state, near)
    recent = [entry for entry in reversed(state.backlog) if entry.name == sensor.name]
    recent = [entry for entry in recent if (entry.context is None) == (recent[0].context is None)]
    if not recent:
        return None
    size = sensor.sample_size(channel.names, recent[0].z.shape[1])
    chosen = [entry for entry in recent if entry.t == recent[0].t]
    if sum(len(entry.z) for entry in chosen) <= size and size > 1 and sensor.polled:
        chosen = recent[: np.searchsorted(np.cumsum([len(e.z) for e in recent]), 2 * size + 1) + 1]
    span, memory = chosen[0].t - chosen[-1].t, unpack(state.memory)
    z = channel.unbiased(np.vstack([entry.z for entry in chosen]), near)
    std = np.vstack([np.broadcast_to(entry.std, entry.z.shape) for entry in chosen])
    std *= 1.0 if span else np.sqrt(max(memory["modes"]["variance"][0, channel.slot], 1.0))
    context = None if chosen[0].context is None else np.concatenate([e.context for e in chosen])
    usable = ((np.abs(z) / 1e12 < std) & (std < 1e50)).all(axis=1)
    if context is not None:
        usable &= (np.abs(context) < 1e50).reshape(len(z), -1).all(axis=1)
    if (rows := np.flatnonzero(usable)).size < size:
        return None
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]

    # The target's movement over the span looks like more noise.
    for blur in (1, 4, 16) if span else (1,):
        model = _Resection(channel, size, near[own], z, context, blur * std)
        fit = ransac.fit(model, rows, threshold=_THRESHOLD, max_trials=64)
        if fit.inliers.mean() > 0.7:
            break
    if not fit:
        return None
    hint = Hint(near.copy(), np.zeros(len(near)))
    hint.mean[own], hint.std[own] = fit.params, model.deviations(fit.params, rows[fit.inliers])
    for image in model.fit(numbers := rows[fit.inliers].astype(float)):
        apart = np.abs(image - fit.params) > hint.std[own]
        fits = (model.residuals(image, numbers) < _THRESHOLD).all()
        if fits and apart[hint.std[own] > 0].any():
            way = np.zeros(len(near))
            way[own] = image - fit.params
            hint = hint._replace(mirror=way)
    if sensor.reads_long and not fit.inliers.all():
        # Reflections can win this fit. The step knows that they read long, so give it more room.
        hint.std[own] *= _LOOSENESS
    fixed = hint.std > 0
    if channel.mount:  # it is the sensor that was found
        hint.std[:3] += np.linalg.norm(channel.mount.arm) * fixed[:3]
    if not span:  # else the earlier rows, which the track rejected, have paid for the place
        away = wrap(hint.mean - near, 0.0 if state.periods is None else state.periods)
        hint = hint._replace(weight=-np.log1p((away[fixed] / hint.std[fixed]) ** 2).sum() / 2)
    elif fixed.any():
        # Rows that agree as if the target stood still also bound the states that would move it.
        F = motion.transition(span, state.control, near[None]).F[0] if motion.linear else None
        leverage = (
            np.zeros(len(near))
            if F is None
            else (np.abs(F[fixed]) / hint.std[fixed, None]).max(axis=0)
        )
        rates = (leverage > 0) & ~fixed
        hint.mean[rates], hint.std[rates] = 0.0, 2 / leverage[rates]
    if (chart := chart_of(state)) is not None:
        hint = hint._replace(mean=strapdown.local(chart, hint.mean[None])[0][0])
    return hint if hint.std.any() else None


@dataclass(frozen=True)
class _Resection:
    """The states that a sensor observes, as a model for `ransac.fit`. Its data are row numbers."""

    channel: Channel
    sample_size: int
    near: Floats
    z: Floats
    context: Floats | None
    std: Floats

    def fit(self, numbers: Floats) -> list[Floats]:
        rows, (sensor, names) = numbers.astype(int), (self.channel.sensor, self.channel.names)
        starts = sensor.solve(self.z[rows], self._context(rows), self.near, names)
        return [x for x in (self._descend(start, rows) for start in starts) if x is not None]

    def residuals(self, params: Floats, numbers: Floats) -> Floats:
        return np.linalg.norm(self._linearise(params, numbers.astype(int))[0], axis=1)

    def deviations(self, x: Floats, rows: Ints) -> Floats:
        """Of each state, as these rows fix it; 0 if they do not."""
        slopes = self._linearise(x, rows)[1].reshape(-1, len(x))
        if not np.isfinite(slopes).all():
            return np.zeros(len(x))
        weights = np.linalg.norm(slopes, axis=0)
        seen, widths = weights > 0, np.full(len(x), np.inf)
        spans, axes = np.linalg.svd(slopes[:, seen] / weights[seen], full_matrices=False)[1:]
        spans = np.where(spans > 1e-6, spans, np.inf)
        widths[seen] = _LOOSENESS * np.linalg.norm(axes.T / spans, axis=1) / weights[seen]
        widths = self.channel.sensor.spread(self.z[rows], self.channel.names, widths)
        return np.nan_to_num(widths, posinf=0.0)

    def _descend(self, x: Floats, rows: Ints) -> Floats | None:
        """Gauss-Newton, which halves a step that does not help."""
        best, least, step = None, np.inf, np.zeros(len(x))
        for _ in range(20):
            errors, slopes = self._linearise(x, rows)
            cost = float((errors**2).sum())
            if cost < least and np.isfinite(slopes).all():
                best, gained, least = x, least - cost, cost
                if min(cost, gained) < 0.1:
                    break
                slopes = slopes.reshape(-1, len(x))
                weights = np.linalg.norm(slopes, axis=0) + 1e-300
                step = np.linalg.lstsq(slopes / weights, errors.ravel(), rcond=1e-4)[0] / weights
            elif best is None or cost < least + 0.1:
                break
            else:
                step = step / 2
            x = best + step
        return best

    def _linearise(self, x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        sensor, std = self.channel.sensor, self.std[rows]
        (z,), (slopes,) = sensor.predict(x[None], self._context(rows), self.channel.names)
        return wrap(self.z[rows] - z, self.channel.periods) / std, slopes / std[:, :, None]

    def _context(self, rows: Ints) -> Floats | None:
        return None if self.context is None else self.context[rows]

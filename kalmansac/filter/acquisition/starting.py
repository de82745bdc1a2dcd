"""A prior for states that were given none, made from the first rows that observe them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats, Mask, triangular
from kalmansac.filter.acquisition import angles
from kalmansac.filter.acquisition.locating import locate
from kalmansac.filter.kernel.memory import MIXTURE, repack, unpack
from kalmansac.filter.kernel.mixture import TARGET
from kalmansac.filter.measurement.channels import Part
from kalmansac.filter.state import State, leader
from kalmansac.motion import Motion

UNKNOWN = 1e30  # the deviation of a state before there is any data to scale it by
# Once there is, an unknown state is this much wider than the noise of the first rows. Any wider,
# and its covariance would round away the states that are known.
_VAST = 1e6
# A value of more deviations than this cannot be stored to within its noise: it is a placeholder.
_LARGEST = 1e14
_AGREED = 3.0  # deviations


def place(state: State, motion: Motion, parts: list[Part]) -> tuple[State, list[Part]]:
    """Centre the unknown states on these rows. Rows that cannot be used yet come back blank."""
    (mean, root), mirror = leader(state.memory), None
    widths = np.linalg.norm(root, axis=1)
    first = np.array([state.unknown.get(name, np.inf) for name in motion.states])
    # A velocity becomes known without ever being read.
    unknown = widths > np.minimum(first, UNKNOWN) / 1e3
    centre = mean.copy()
    std = _cover_linear_rows([part for part in parts if part.channel.linear], centre, unknown)
    variances = unpack(state.memory)["modes"]["variance"][0]
    vast, usable = np.fmax.reduce(std, initial=0.0), []
    for part in parts:
        channel, hint = part.channel, None
        own = unknown[channel.own]
        if (
            not channel.linear
            and own.any()
            and (hint := locate(state, motion, channel, centre, variances[channel.slot]))
        ):
            fixed = (hint.std > 0) & unknown & np.isnan(std)  # linear rows need no guess
            centre[fixed], std[fixed] = hint.mean[fixed], hint.std[fixed]
            mirror = mirror if hint.mirror is None else hint.mirror * fixed
            vast = max(vast, _VAST * hint.std[hint.std > 0].min())
        unplaced = np.isnan(std[channel.own]) & own
        where = unplaced[[name in motion.positions for name in channel.names]]
        blind = (where if len(where) and not channel.linear else unplaced).all()
        blind = blind or not (state.placed or vast)
        usable.append(part._replace(z=part.z * np.nan) if blind else part)

    bounds = ChainMap(motion.first_stds, *(part.channel.sensor.first_stds for part in parts))
    for j in np.flatnonzero(unknown & np.isnan(std) & (widths < UNKNOWN / 1e3)):
        std[j] = bounds.get(motion.states[j], np.nan)  # its sensor has come after the start
    placed = ~np.isnan(std)
    if placed.any():
        for j in np.flatnonzero(~placed & (widths > UNKNOWN / 1e3)):
            std[j] = first[j] = bounds.get(motion.states[j], vast)
            unknown[j] = motion.states[j] not in bounds
        changed = ~np.isnan(std)
        memory, fresh = unpack(block := repack(state.memory)), np.diag(np.where(changed, std, 0.0))
        memory["means"][:, changed] = centre[changed]
        memory["roots"][:, changed] = memory["pending"][:, changed] = 0.0
        for root in memory["roots"]:
            root[:] = fresh if changed.all() else triangular(np.hstack([root, fresh]))
        for root in memory["pending"][: len(memory["pending"]) * memory["pending"].any()]:
            root[:] = triangular(root)
        if mirror is not None and mirror.any():
            block = _with_image(block, mirror)
        state = state._replace(memory=angles.split_unknown(block, motion), placed=True)
    left = {
        motion.states[j]: float(min(first[j], UNKNOWN)) for j in np.flatnonzero(unknown & ~placed)
    }
    return state._replace(unknown=left), usable


def is_confirmed(state: State, motion: Motion, rates: Sequence[str]) -> bool:
    """Whether nearly all hypotheses know and agree on those of these `rates` that had no prior.

    Any two fixes give a velocity, however wild one of them is.
    """
    memory = unpack(state.memory)
    first = {name: state.unknown[name] for name in rates if name in state.unknown}
    own, components = list(map(motion.states.index, first)), memory["components"]
    means, widths = memory["means"][:, own], np.linalg.norm(memory["roots"][:, own], axis=2)
    known = widths < np.array([*first.values()]) / 1e3
    near = np.abs(means - means[0]) <= _AGREED * (widths + widths[0])
    seen = known[0] | ~known[0].any()  # an axis may never be observed
    agree = (known & near)[:, seen].all(axis=1)
    return bool(np.exp(components["weight"]) @ (~agree & (components["seen_by"] == TARGET)) < 1e-3)


def _with_image(block: Floats, way: Floats) -> Floats:
    """Each hypothesis, and its equal this far away: level anchors cannot tell up from down."""
    old = unpack(block)
    both = {name: np.repeat(old[name], 2, axis=0) for name in MIXTURE}
    both["means"][1::2] += way
    both["components"]["weight"] += np.log(0.5) * (both["components"]["seen_by"] == TARGET)
    return repack(block, **both)


def _cover_linear_rows(parts: list[Part], mean: Floats, unknown: Mask) -> Floats:
    """Move the unknown states among the rows, and return deviations that reach them, or NaN."""
    std = np.full(len(mean), np.nan)
    lines = [np.zeros((0, len(mean) + 1))]
    for part in (part for part in parts if len(part.z)):
        known = (np.abs(part.z) / _LARGEST < part.std) & (part.std < 1e150)
        H = np.broadcast_to(part.channel.jacobian(part), (*part.z.shape, len(mean)))
        lines.append((np.dstack([H, part.z]) / part.std[..., None])[known])
    if not len(whitened := np.vstack(lines)):
        return std
    slopes, errors = whitened[:, :-1], whitened[:, -1] - whitened[:, :-1] @ mean
    alone = np.count_nonzero(slopes[:, unknown], axis=1) == 1
    for j in np.flatnonzero(slopes.any(axis=0) & unknown):
        if (direct := alone & (slopes[:, j] != 0)).any():
            shift = _median(errors[direct] / slopes[direct, j])
            mean[j] += shift
            errors -= slopes[:, j] * shift
        std[j] = 1 / np.abs(slopes[:, j]).max()
    return std * max(_VAST, 100 * _median(np.abs(errors)))


def _median(values: Floats) -> float:
    """One of the values, which no wild one can move."""
    return float(np.sort(values)[(len(values) - 1) // 2])

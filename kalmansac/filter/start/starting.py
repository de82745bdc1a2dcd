"""A prior for states that were given none, made from the first rows that observe them."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats, Mask
from kalmansac.extending import Branch
from kalmansac.filter.layout.mixture import target_probabilities
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.start.angles import split_unknown
from kalmansac.filter.start.gauge import pin
from kalmansac.filter.start.locating import locate
from kalmansac.filter.state.branching import Meaning, branch
from kalmansac.filter.state.snapshot import UNKNOWN, History, Snapshot, leader_of, with_setup

# Once there is data, an unknown state is this much wider than the first rows' noise. Any wider,
# and its covariance would round away the states that are known.
_VAST = 1e6
# A value of more deviations than this cannot be stored to within its noise: it is a placeholder.
_LARGEST = 1e14
_AGREED = 3.0  # deviations


@np.errstate(all="ignore")  # wild rows are skipped
def place(
    snapshot: Snapshot, measurements: list[Measurement], history: History
) -> tuple[Snapshot, list[Measurement]]:
    """Centre the unknown states on these rows. Rows that cannot be used yet come back blank."""
    setup, motion, names = snapshot.setup, snapshot.setup.space.motion, snapshot.setup.space.names
    (centre, L), mirror = leader_of(snapshot.posterior), None
    widths = np.linalg.norm(L, axis=1)
    first = np.array([setup.unknown.get(name, np.inf) for name in names])
    unknown = widths > np.minimum(first, UNKNOWN) / 1e3  # a velocity is known without being read

    # A deviation is NaN until some row has placed its state.
    std = _cover_linear_rows([own for own in measurements if own.bound.linear], centre, unknown)
    variances = snapshot.posterior.mixture.beliefs["variance"][0]
    vast, usable = np.fmax.reduce(std, initial=0.0), []
    for measurement in measurements:
        bound, hint = measurement.bound, None
        if not bound.linear and unknown[bound.columns].any():
            hint = locate(snapshot, bound, centre, variances[bound.slot])
        if hint:
            fixed = (hint.std > 0) & unknown & np.isnan(std)  # linear rows need no guess
            centre[fixed], std[fixed] = hint.mean[fixed], hint.std[fixed]
            mirror = mirror if hint.mirror is None else hint.mirror * fixed
            vast = max(vast, _VAST * hint.std[hint.std > 0].min())
        unplaced = (np.isnan(std) & unknown)[bound.columns]
        positions = unplaced[[name in motion.positions for name in bound.names]]
        blind = (positions if len(positions) and not bound.linear else unplaced).all()
        if blind or not (setup.placed or vast):
            measurement = measurement._replace(z=measurement.z * np.nan)
        usable.append(measurement)

    if any(own.bound.sensor.follows for own in measurements):
        snapshot, vast = pin(snapshot, centre, std, unknown & np.isnan(std)), vast or _VAST

    usual = ChainMap(motion.first_stds, *(own.bound.sensor.first_stds for own in measurements))
    for j in np.flatnonzero(unknown & np.isnan(std) & (widths < UNKNOWN / 1e3)):
        std[j] = usual.get(names[j], np.nan)  # its sensor has come after the start
    placed = ~np.isnan(std)
    if placed.any():
        for j in np.flatnonzero(~placed & (widths > UNKNOWN / 1e3)):
            std[j] = first[j] = usual.get(names[j], vast)
            unknown[j] = names[j] not in usual
        snapshot = _restarted(snapshot, centre, std, mirror, history)
    left = {names[j]: float(min(first[j], UNKNOWN)) for j in np.flatnonzero(unknown & ~placed)}
    return with_setup(snapshot, unknown=left), usable


def _restarted(
    snapshot: Snapshot, centre: Floats, std: Floats, mirror: Floats | None, history: History
) -> Snapshot:
    """With a new, independent prior for each state whose `std` is not NaN.

    Level anchors cannot tell up from down, so there may be another a `mirror` away.
    """
    columns = np.flatnonzero(~np.isnan(std))
    centres = [centre, centre + mirror] if mirror is not None and mirror.any() else [centre]
    forget, noise = np.zeros((len(columns), len(columns))), np.diag(std[columns])
    priors = [Branch(-math.log(len(centres)), forget, own[columns], noise) for own in centres]
    branches = [(k, prior) for k in range(snapshot.posterior.mixture.count) for prior in priors]
    states = [snapshot.setup.space.names[j] for j in columns]
    snapshot = branch(snapshot, states, branches, Meaning.GUESS, history)
    return split_unknown(with_setup(snapshot, placed=True), history)


def is_confirmed(snapshot: Snapshot, rates: Sequence[str]) -> bool:
    """Whether nearly all hypotheses know and agree on those of these `rates` that had no prior.

    Any two fixes give a velocity, however wild one of them is.
    """
    mixture, unknown = snapshot.posterior.mixture, snapshot.setup.unknown
    first = {name: unknown[name] for name in rates if name in unknown}
    own = snapshot.setup.space.columns(list(first))
    means, widths = mixture.means[:, own], np.linalg.norm(mixture.factors[:, own], axis=2)
    known = widths < np.array([*first.values()]) / 1e3
    near = np.abs(means - means[0]) <= _AGREED * (widths + widths[0])
    seen = known[0] | ~known[0].any()  # an axis may never be observed
    agree = (known & near)[:, seen].all(axis=1)
    return bool(target_probabilities(mixture) @ ~agree < 1e-3)


def _cover_linear_rows(measurements: list[Measurement], mean: Floats, unknown: Mask) -> Floats:
    """Move the unknown states among the rows, and return deviations that reach them, or NaN."""
    std = np.full(len(mean), np.nan)
    tables = [np.zeros((0, len(mean) + 1))]
    for own in measurements:
        if len(own.z):
            known = (np.abs(own.z) / _LARGEST < own.std) & (own.std < 1e150)
            H = np.broadcast_to(own.H, (*own.z.shape, len(mean)))
            tables.append((np.dstack([H, own.z]) / own.std[..., None])[known])
    if not len(whitened := np.vstack(tables)):
        return std
    H, errors = whitened[:, :-1], whitened[:, -1] - whitened[:, :-1] @ mean
    alone = np.count_nonzero(H[:, unknown], axis=1) == 1
    for j in np.flatnonzero(H.any(axis=0) & unknown):
        if (direct := alone & (H[:, j] != 0)).any():
            shift = _median(errors[direct] / H[direct, j])
            mean[j] += shift
            errors -= H[:, j] * shift
        std[j] = 1 / np.abs(H[:, j]).max()
    return std * max(_VAST, 100 * _median(np.abs(errors)))


def _median(values: Floats) -> float:
    """One of the values, which no wild one can move."""
    return float(np.sort(values)[(len(values) - 1) // 2])

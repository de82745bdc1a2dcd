"""Labellings of a reading, each summed up so that any hypothesis can weigh it in constant time.

A doubtful row has a soft label. A labelling's evidence is then the variational bound on that of
all the hard ones that it stands for, which is exact where no row is doubtful.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, rewind, take, zeros
from kalmansac._arrays import Floats, Ints, Records
from kalmansac._jit import kernel
from kalmansac.filter.kernel.gaussian import Belief, clone, condition
from kalmansac.filter.kernel.mixture import record
from kalmansac.filter.kernel.outliers import Outliers, log_labelling, log_odds, thinning, unlearned
from kalmansac.filter.kernel.rows import Projection, compress, project
from kalmansac.filter.kernel.scan import Scan

GROUP = record(
    rows=float,  # the sum of its shares
    dims=float,  # and of their components
    distinct=int,  # whether it is one of the disjoint groups that objects compete for
    variance=float,  # of the noise, if the labelling supposes that this has just changed; else 0
    # Log of the rows' density over a blind sensor's, with no residuals and the stated noise.
    peak=float,
    misplacement=float,  # the part of that which depends on where a channel's outliers lie
    information=float,  # the share of it that doubt about the labels leaves (Louis's identity)
    linearisation=int,  # the view that its lines are from
    rank=int,  # their number
    scatter=float,
    checksum=int,  # of its hard labels
)


class Groups(NamedTuple):
    records: Records
    shares: Floats  # (groups, rows): the probability that each row is an inlier
    lines: Floats  # (groups, states, states + 1), as `compress` gives them
    overlap: Floats  # (groups, groups): how much of each distinct group a group takes
    owners: Ints  # the distinct group of each row, or -1
    size: Ints  # one element


@kernel
def take_groups(arena: Arena, places: int, states: int, rows: int) -> Groups:
    owners = take(arena, (rows,), np.int64)
    for i in range(rows):
        owners[i] = -1
    return Groups(
        take(arena, (places,), GROUP),
        take(arena, (places, rows), np.float64),
        take(arena, (places, states, states + 1), np.float64),
        take(arena, (places, places), np.float64),
        owners,
        zeros(arena, (1,), np.int64),
    )


@kernel
def draft(groups: Groups) -> int:
    """Clear the next group, for the caller to label and `add`, and return its place."""
    g = groups.size[0]
    group = groups.records[g]
    group.information, group.misplacement, group.peak, group.linearisation = 1.0, 0.0, 0.0, -1
    for i in range(groups.shares.shape[1]):
        groups.shares[g, i] = 0.0
    return g


@kernel
def lines_of(scan: Scan, groups: Groups, g: int, view: int) -> tuple[Floats, float]:
    """The group's lines in this view, and its scatter."""
    group, lines = groups.records[g], groups.lines[g]
    if group.linearisation != view:
        group.rank, group.scatter = compress(scan.arena, scan.batch, view, groups.shares[g], lines)
        group.linearisation, kept = view, math.sqrt(group.information)
        for k in range(group.rank if kept < 1.0 else 0):
            for j in range(lines.shape[1]):
                lines[k, j] *= kept
    return lines[: group.rank], group.scatter


@kernel
def refine(
    scan: Scan, model: Outliers, groups: Groups, prior: Belief, view: int, variance: float,
    pool: Ints, doubts: Floats,
) -> None:  # fmt: skip
    """Turn the draft's labels into probabilities, each as the other rows predict it.

    A pivotal row keeps a hard label, and gets its log odds in `doubts`.
    """
    g, budget, gain, used = groups.size[0], scan.budget, variance**-0.5, scan.arena.used[0]
    shares, group, dims = groups.shares[g], groups.records[g], scan.batch.dims
    odds, pivotal = take(scan.arena, pool.shape, np.float64), take(scan.arena, pool.shape, np.bool_)
    # Each turn adds a row that fixes what the others leave open.
    for turn in range(len(prior.mean) + 1):
        posterior, group.linearisation, found = clone(scan.arena, prior), -1, 0.0
        condition(posterior, lines_of(scan, groups, g, view)[0], variance, scan.column)
        seen, joiner = project(scan.arena, scan.batch, view, gain, posterior), -1
        for i in pool:
            found += shares[i]
        base, room = log_odds(model, max(found - 1, 0.0)), edge_at(scan, variance)
        for m, i in enumerate(pool):
            odds[m], leverage = _odds_given_the_rest(scan, seen, gain, i, shares[i] == 1.0)
            odds[m] += base + scan.ahead.outliers.edge[i] + dims[i] * room
            pivotal[m] = leverage > budget.pivotal or shares[i] == found == 1.0
            joins = pivotal[m] and shares[i] == 0.0 and odds[m] > -budget.sure / 2
            if joins and (joiner < 0 or odds[m] > odds[joiner]):
                joiner = m
        if joiner < 0 or turn == len(prior.mean):
            break
        shares[pool[joiner]] = 1.0
    lost = lines = 0.0
    for m, i in enumerate(pool):
        error = 0.0
        for a in range(len(seen.residual)):
            error += seen.residual[a, i] ** 2
        if pivotal[m]:
            doubts[i] = odds[m] if shares[i] and found > 1 else np.inf
        elif (odds[m] if shares[i] else -odds[m]) < budget.sure:
            share = 1 / (1 + math.exp(-min(max(odds[m], -budget.sure), budget.sure)))
            group.peak -= share * math.log(share) + (1 - share) * math.log1p(-share)
            shares[i], group.linearisation, lost = share, -1, lost + share * (1 - share) * error
        lines += shares[i] * dims[i]
        if scan.sensor.detects and shares[i] and error > (scan.ahead.outliers.width * gain) ** 2:
            group.peak -= shares[i] * thinning(scan.ahead.outliers, seen, gain, dims[i], i)
    group.information = lines / (lines + lost)
    if not scan.sensor.detects:
        group.misplacement = misplacement(scan, seen, gain, shares)
    rewind(scan.arena, used)


@kernel
def edge_at(scan: Scan, variance: float) -> float:
    """What each component adds to a row's log odds, for noise of this variance."""
    widest = scan.ahead.outliers.width / scan.priors.least_width  # outliers would widen with more
    return -math.log(min(variance, widest**2)) / 2


@kernel
def _odds_given_the_rest(
    scan: Scan, seen: Projection, gain: float, i: int, inside: bool
) -> tuple[float, float]:
    """What row `i`'s value adds to its log odds, and its leverage."""
    cost, spread, leverage, core = 0.0, 1.0, 0.0, (scan.ahead.outliers.width * gain) ** 2
    for a in range(len(seen.residual)):
        variance = seen.variance[a, i]
        left = max(1 - variance, 1e-12) if inside else 1 + variance
        others = variance / left if inside else variance  # of the row's prediction by the rest
        cost += seen.residual[a, i] ** 2 / left
        spread *= (1 + others) * core / (core + scan.ahead.outliers.scatter * others)
        leverage = max(leverage, others / (1 + others))
    cost += spread - 1 if 1.0 <= spread < 1.2 else math.log(spread)
    side = scan.ahead.outliers.high if seen.residual[0, i] > 0.0 else scan.ahead.outliers.low
    return -cost / 2 - side, leverage


@kernel
def misplacement(scan: Scan, seen: Projection, gain: float, shares: Floats) -> float:
    """The `thinning` of a channel's outliers, which scatter about the state."""
    total = 0.0
    for i in range(len(shares)):
        if shares[i] < 1.0 and scan.batch.dims[i]:
            total += (1 - shares[i]) * thinning(
                scan.ahead.outliers, seen, gain, scan.batch.dims[i], i
            )
    return total


@kernel
def add(scan: Scan, groups: Groups, view: int, variance: float, distinct: bool) -> int:
    """Keep the draft, and return its place; or that of an equal group that there already is."""
    g = groups.size[0]
    group, shares, overlap = groups.records[g], groups.shares[g], groups.overlap
    size = dims = edge = own = blind = 0.0
    group.checksum, group.variance, group.distinct = 0, variance, distinct
    for i in range(len(shares)):
        blind += scan.ahead.thinned[i]
        if shares[i]:
            size, dims = size + shares[i], dims + shares[i] * scan.batch.dims[i]
            edge, own = (
                edge + shares[i] * scan.ahead.outliers.edge[i],
                own + shares[i] * scan.ahead.thinned[i],
            )
            group.checksum += (shares[i] > 0.5) * ((i + 1) * 2654435761 % 2147483647) ** 2 >> 20
    for h in range(g):
        if groups.records[h].checksum == group.checksum and groups.records[h].variance == variance:
            return h
    lines_of(scan, groups, g, view)
    # Clutter is wherever the detections are, so only the group's place is drawn from its density.
    group.peak += edge + (-own / size if scan.sensor.detects else group.misplacement - blind)
    # Noise and outliers can pass for each other, so with a new noise the share is unknown again.
    model = unlearned(scan.ahead.outliers) if variance else scan.ahead.outliers
    group.peak += log_labelling(model, size)
    group.rows, group.dims, groups.size[0] = size, dims, g + 1
    for h in range(g + 1):
        overlap[g, h] = overlap[h, g] = 0.0
    for i in range(len(shares)):
        if shares[i] and distinct:
            groups.owners[i] = g
        h = groups.owners[i]
        if shares[i] and h >= 0:
            overlap[g, h] += min(shares[i], groups.shares[h, i]) / groups.records[h].rows
    return g

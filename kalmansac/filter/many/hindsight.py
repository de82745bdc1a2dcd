"""Whole tracks: each one's detections, along the hypothesis that won, are filtered and smoothed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints, Records
from kalmansac.filter.many.kernel.prediction import switches
from kalmansac.filter.many.state import NO_CONTROL, Outcome, State
from kalmansac.motion import Motion


class Link(NamedTuple):
    """What one scan did. It holds no covariance of a state, which would take most of the memory."""

    t: float
    world: Any
    hypotheses: Records
    ends: Records  # the objects whose track may end here
    means: Floats  # of their leaders
    z: Floats  # of each group
    R: Floats
    members: Ints  # the group of each row, or -1


class Whole(NamedTuple):
    """An entry for each track at each time, in that order."""

    t: Floats
    ends: Records  # its object, as of its last detection
    x: Floats
    P: Floats
    labels: list[Ints]  # for each scan's rows


class _Line(NamedTuple):
    """The tracks that are alive at one scan, in order of id."""

    ids: Ints
    groups: Ints
    agile: Floats  # the probability of a manoeuvre since the scan before, given all scans


def link(t: float, state: State, outcome: Outcome) -> Link:
    (objects, hypotheses, _, beliefs), d = state.population, len(state.columns)
    sure = (objects["existence"] > state.priors["sure"]) & (objects["genuine"] > 0.5)
    ends = objects[sure & (objects["id"] > 0) & (hypotheses["group"][objects["start"]] >= 0)]
    groups = outcome.z.reshape(-1, d).copy(), outcome.R.reshape(-1, d, d).copy()
    means, members = beliefs[ends["start"], 0, -1], outcome.members.view(np.int64).copy()
    return Link(t, state.world[0], hypotheses, ends, means, *groups, members)


def smooth(motion: Motion, links: Sequence[Link], last: State) -> Whole:
    """By Rauch, Tung and Striebel's smoother, for all the tracks of a time at once."""
    lines, ends, means = _trace(links, last.priors[0])
    n, columns, agility = len(motion.states), last.columns, last.priors[0].agility
    level = np.median([now.world.level for now in links[len(links) // 2 :]])
    # A target starts about as fast as others are, or as it is itself in the end.
    usual = last.speeds[:, 1] / max(last.world[0].movers, 1e-9) + 1e-12
    firsts = np.where(last.speeds[:, 0] > 0, last.speeds[:, 0], usual + means**2)
    ids, x, P, t = np.zeros(0, np.int64), np.zeros((0, n)), np.zeros((0, n, n)), -np.inf
    passes, labels = [], []
    for now, line in zip(links, lines, strict=True):
        before, old = np.isin(ids, line.ids), np.isin(line.ids, ids)
        x, P, gains = x[before], P[before], np.eye(n)
        if len(x) and now.t > t:
            move = motion._move(now.t - t, NO_CONTROL, x.copy())
            levels, cross = level * (1 + (agility - 1) * line.agile[old, None, None]), move.F @ P
            x, P = move.apply(x), cross @ move.F.mT + levels * (move.noise @ move.noise.mT)
            gains = np.linalg.solve(P, cross).mT
        kept = old | (line.groups >= 0)
        t, ids, groups, old, ahead = now.t, line.ids[kept], line.groups[kept], old[kept], (x, P)
        x, P = np.zeros((len(ids), n)), firsts[ends["id"].searchsorted(ids), None] * np.eye(n)
        x[old], P[old] = ahead
        new, seen = np.flatnonzero(~old), np.flatnonzero(old & (groups >= 0))
        x[new[:, None], columns] = now.z[groups[new]]
        P[new[:, None, None], columns[:, None], columns] = now.R[groups[new]]
        cross = P[seen][:, columns]
        gain = np.linalg.solve(cross[:, :, columns] + now.R[groups[seen]], cross).mT
        x[seen] += (gain @ (now.z[groups[seen]] - x[seen][:, columns])[:, :, None])[:, :, 0]
        P[seen] -= gain @ cross
        passes.append((ids, x, P, before, old, gains, *ahead))
        owners = np.full(len(now.z) + 1, -1)
        owners[groups[groups >= 0]] = ids[groups >= 0]
        labels.append(owners[now.members])
    for k in reversed(range(1, len(passes))):
        (_, x, P, *_), (_, later, spread, before, old, gains, x_ahead, P_ahead) = passes[
            k - 1 : k + 1
        ]
        x[before] += (gains @ (later[old] - x_ahead)[:, :, None])[:, :, 0]
        P[before] += gains @ (spread[old] - P_ahead) @ gains.mT
    times = np.repeat([now.t for now in links], [len(one[0]) for one in passes])
    ids, x, P = (np.concatenate(parts) for parts in list(zip(*passes, strict=True))[:3])
    once = np.unique(np.column_stack([times, ids]), axis=0, return_index=True)[1]
    own = ends[ends["id"].searchsorted(ids[once])]
    return Whole(times[once], own, x[once], (P + P.mT)[once] / 2, labels)


def _trace(links: Sequence[Link], priors: Any) -> tuple[list[_Line], Records, Floats]:
    """Go back from each track's last sure detection. Also gives its object and mean there."""
    ids, places, later = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    lines, ends, means, met, t = [], list[Records](), [], set[int](), np.inf
    for now in reversed(links):
        # Kim's recursion gives the chance of a manoeuvre in hindsight.
        starts, stops = switches(priors, (t - now.t) / (now.world.period or 1.0))
        agile = now.hypotheses["agile"][places]
        ahead = (agile * (1 - stops) + (1 - agile) * starts).clip(1e-12, 1 - 1e-12)
        agile = agile * ((1 - stops) * later / ahead + stops * (1 - later) / (1 - ahead))
        fresh = [k for k, number in enumerate(now.ends["id"].tolist()) if number not in met]
        if fresh or not ends:
            ends.append(own := now.ends[fresh])
            means.append(now.means[fresh])
            met.update(own["id"].tolist())
            order = np.argsort(ids := np.append(ids, own["id"]))
            agile = np.append(agile, now.hypotheses["agile"][own["start"]])[order]
            ids, places = ids[order], np.append(places, own["start"])[order]
        lines.append(_Line(ids, now.hypotheses["group"][places], agile.clip(0, 1)))
        older = (parents := now.hypotheses["parent"][places]) >= 0
        ids, places, later, t = ids[older], parents[older], lines[-1].agile[older], now.t
    order = np.argsort((objects := np.concatenate(ends))["id"])
    return lines[::-1], objects[order], np.concatenate(means)[order]

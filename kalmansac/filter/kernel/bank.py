"""The hypotheses that the filter carries from step to step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kalmansac._arena import Arena, take
from kalmansac._arrays import Floats, Ints, Records
from kalmansac._jit import kernel
from kalmansac.filter.kernel.gaussian import Belief

# The roles of a hypothesis.
TRACK = 0  # the target moves as modelled; these differ only in which rows were true
NOISE = 1  # challenger: a sensor has become much noisier, or calm again
SWERVE = 2  # challenger: the target manoeuvred far harder than modelled
JUMP = 3  # challenger: the target is somewhere else
RIVAL = 4  # a group that was seen while the track had support, so not the target
DISPLACED = 5  # the track from before the last jump
DROPPED = 6

MARK = np.dtype(
    [
        ("weight", "f8"),  # log odds against all TRACK hypotheses together
        ("role", "i8"),
        ("age", "i8"),  # steps with data since it took this role
        ("sensor", "i8"),  # the sensor whose rejected rows gave rise to it
        ("misses", "i8"),  # that sensor's steps since it last had rows of its own
        ("unproven", "i8"),  # rows that it must still accept before it may lead
        ("cleared", "i8"),  # a bit for each sensor whose last step did not side with the leader
        ("own", "f8"),  # evidence it has had from rows that the leader rejects
        ("held", "f8"),  # evidence the leader has had meanwhile from rows that it rejects
        # Of the latest step alone:
        ("parent", "i8"),
        ("origin", "i8"),  # its ancestor in the last step's bank, or -1 if it broke with that
        ("inliers", "i8"),
        ("evidence", "f8"),  # saturated
        ("support", "f8"),  # `evidence` beyond what rejecting every row would have had
        ("fit", "f8"),  # the evidence of its inliers' values, whatever their number
        ("misplacement", "f8"),  # what its outliers cost for lying where few do
        ("likelihood", "f8"),  # `evidence` before saturation, plus the parent's weight
    ]
)

# What one hypothesis believes of one sensor's noise.
SCALE = np.dtype(
    [
        ("variance", "f8"),  # as a multiple of the stated one
        ("dof", "f8"),  # the degrees of freedom behind that figure
    ]
)


class Bank(NamedTuple):
    means: Floats
    roots: Floats
    marks: Records
    scales: Records  # (hypotheses, sensors)
    # (hypotheses, rows): the probability that each row is an inlier. Before an update: 1 for the
    # rows that the hypothesis may take, else 0.
    shares: Floats
    size: Ints  # one element: how many places are taken


@kernel
def take_bank(arena: Arena, places: int, states: int, sensors: int, rows: int) -> Bank:
    return Bank(
        take(arena, (places, states), np.float64),
        take(arena, (places, states, states), np.float64),
        take(arena, (places,), MARK),
        take(arena, (places, sensors), SCALE),
        take(arena, (places, rows), np.float64),
        take(arena, (1,), np.int64),
    )


@kernel
def belief(bank: Bank, k: int) -> Belief:
    return Belief(bank.means[k], bank.roots[k])


@kernel
def append(bank: Bank, source: Bank, k: int) -> int:
    """Copy hypothesis `k` of `source` to the next free place, and return that place.

    Its shares are left for the caller to write.
    """
    place = bank.size[0]
    bank.size[0] += 1
    bank.marks[place] = source.marks[k]
    for i in range(bank.means.shape[1]):
        bank.means[place, i] = source.means[k, i]
        for j in range(bank.means.shape[1]):
            bank.roots[place, i, j] = source.roots[k, i, j]
    for s in range(bank.scales.shape[1]):
        bank.scales[place, s] = source.scales[k, s]
    return place


@kernel
def heaviest(bank: Bank, role: int) -> int:
    """The most probable hypothesis with this role, or -1."""
    best = -1
    for k in range(bank.size[0]):
        mark = bank.marks[k]
        if mark.role == role and (best < 0 or mark.weight > bank.marks[best].weight):
            best = k
    return best

"""Every number of the model of many targets, and every limit on its work, passed as data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Priors(NamedTuple):
    """Times are in scans, and widths in a row's deviations. Counts are pseudo-counts."""

    # The options
    confirm: float = 0.7  # the probability of existing at which a track gets its id
    manoeuvres: float = 0.04  # a target starts one
    lost_after: float = np.inf  # seconds

    # Motion
    calms: float = 0.15  # a manoeuvre ends
    agility: float = 15.0  # its process noise, over the calm one
    adapts: float = 0.3  # the log of the calm noise moves so fast, when the evidence is plain
    level_count: float = 0.2  # of manoeuvres, in a scan
    persists: float = 0.4  # and this fast when it is slight, but keeps its sign
    least_level: float = 0.01  # of the stated noise
    noise_count: float = 30.0  # detections, with which a sensor's noise stays as it is
    slack: float = 1.2

    # Birth and death
    present: float = 0.03  # a row of the first scan is a target's
    born: float = 0.03  # and a later row that no track explains, at first
    born_count: float = 10.0
    lives: float = 60.0  # scans, at first
    speed: float = 2.0  # of a new target on each axis, at first
    faster: float = 0.16  # it is on each higher rung of speed
    rung: float = 8.0  # the ratio from one to the next
    best_favour: float = 1.5  # the log odds that a detector's best scores are worth, at least
    most_modest: float = 3.5  # unless that would add more than this
    mislabelled: float = 0.02  # a row has another class than its target

    # Detection
    detected: float = 0.8  # a target in sight gives a row, at first
    detected_count: float = 5.0
    hides: float = 0.001  # it goes out of one sensor's sight, at first
    hides_count: float = 100.0
    returns: float = 0.08  # and comes back
    returns_count: float = 10.0
    unseen: float = 0.3  # a target that one sensor has found is hidden from another
    another: float = 0.5  # one more row comes from a target that may give many, at first
    another_count: float = 4.0
    memory: float = 100.0  # of all that is learned

    # Ghosts
    ghost: float = 0.1  # the odds that a new object is one
    fixed: float = 3.0  # staying in one place is so much more usual for it than for a target
    wander: float = 4.0  # how far it then strays
    flicker: float = 0.7  # if it moves, it is detected this share as often as a target
    blind: float = 0.001  # every other sensor overlooks a target
    coincides: float = 0.25  # one gives a row at a ghost
    replaced: float = 0.02  # a target takes its place

    # Clutter
    cell: float = 4.0  # the width of the finest cells of its map
    map_count: float = 100.0  # of the equal weights that its histograms have at first
    map_pace: float = 0.55  # the power of the count by which their steps shrink
    first_strays: float = 6.0  # until it has seen so many, one row in a cell shows no recurrence
    unseen_count: float = 1.0  # of a coarsest cell that has had no row
    hedge: float = 0.05  # the share of weight that stays equal
    recent: float = 5.0  # the memory of its quicker half
    burst: float = 3.0  # deviations of a scan's count, past which the rest is new clutter

    # Budget
    scored: float = 0.0  # whether the likelihood is worked out
    proven: float = 0.9999  # a track that has had this existence is reported out of view too
    sure: float = 0.99  # in hindsight, a track ends at its last detection with this existence
    hypotheses: float = 4  # of one object
    minor: float = 0.015  # one with this share of its object's weight is dropped
    faint: float = 0.11  # and one with this share of a newborn's
    lost: float = 0.003  # and a confirmed track with this existence
    light: float = 0.8  # one with less weight has one model, with the average process noise
    alike: float = 2.0  # hypotheses within this squared distance are merged
    widest: float = 16.0  # the gate of a sure track, in squared deviations on two axes
    gate: float = 14.0  # and rows beyond this one, on two axes, are in different groups
    comparisons: float = 2000.0  # for each row and hypothesis of a scan, on average


PRIORS = np.dtype((np.record, [(name, "f8") for name in Priors._fields]))

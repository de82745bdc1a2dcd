"""The numbers of the model, and the limits on the work spent on it. Both are passed as data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np


class Priors(NamedTuple):
    """Probabilities are for each reading of the sensor concerned, and widths in its deviations."""

    # Objects
    born: float = 1e-2  # a group of rows is a new ghost
    dies: float = 5e-3  # a ghost ends
    jumps: float = 2e-5  # the target moves to a new place
    mistaken: float = 2e-7  # the target moves to a known ghost
    shifts: float = 1e-3  # the rows of a sensor that declares a `Shift` all move to one side
    flow: float = 100.0  # the least width within which a body's features move, if they are followed

    # The ladder of process noise
    neighbour: float = 5e-3  # the level moves by one rung, either way
    neighbour_rate: float = 0.0  # and with this more in each second between readings, up to one
    redrawn: float = 0.1  # it is drawn afresh, from the levels that the target has used
    stated_level: float = 6.0  # the pseudo-count of the stated level, in that draw
    other_level: float = 0.04  # of each other rung, as far up as a guess may well be wrong
    level_span: float = 4  # that is, by so many rungs above the stated level or the present one
    level_decay: float = 0.03  # and the ratio from each higher rung to the next
    odometry_span: float = math.inf  # the rungs above the stated one that features can call for
    level_memory: float = 100.0  # readings
    curving: float = 1.5  # seconds for which the error of linearising an IMU's motion lasts

    # A sensor's modes
    hides: float = 5e-3  # it goes blind: none of its rows is the target's
    stays_blind: float = 0.5
    stays_failed: float = 0.995  # the same, while another sensor carries the track
    sticks: float = 1e-4  # it starts to repeat a stale value
    stays_stuck: float = 0.9
    resumes: float = 1e-3  # a stale value becomes true again
    holds: float = 1e-2  # a healthy sensor repeats itself at rest, however fine its resolution
    noise_changes: float = 5e-3  # its noise changes at once
    usual_rise: float = 4.0  # of its variance then; a greater one is rarer in proportion
    noise_count: float = 20.0  # the pseudo-count of the noise that was stated, or has just changed
    noise_memory: float = 100.0  # readings
    overstated: float = 2.0  # the variance is at most this many times that of the last few readings
    least_noise: float = 1e-4  # the smallest multiple of the stated variance

    # Errors that last
    lasts: float = 300.0  # readings, where the sensor does not say
    estimated_lasts: float = 100.0  # the same, of the part that gets states
    estimated_size: float = 5.0  # and its deviation at first; too large is the safe side
    error_span: float = 1  # the rungs by which its level can rise; a greater error is a fault
    persists: float = 10.0  # the log likelihood by which they must show, to get states
    slack: float = 0.8  # a variance above this share of the stated one leaves nothing to last
    stays_blocked: float = 0.5  # a blocked channel keeps its wrong value, at first
    blocked_count: float = 4.0  # the pseudo-count of that
    blocked_dof: float = 4.0  # of the Student's t by which that value changes

    # Outliers
    share: float = 0.9  # of inliers, at first
    share_count: float = 4.0  # the pseudo-count of that share, and of the width
    side_count: float = 2.0  # and of an even split between outliers that read high and low
    dispersion: float = 20.0  # the share varies between readings as if known from this many rows
    width: float = 30.0  # of the outliers' flat core, at first
    scatter: float = 20.0  # outliers tell nothing, so have this many times the state's variance
    least_width: float = 4.0  # in deviations of the inliers
    steepest: float = 6.0  # the greatest power of their tail, which is 1 at first
    knee: float = 2.0  # the widths beyond which that power is always 1, as wild values must be
    outlier_memory: float = 200.0  # readings
    reflected: float = 0.4  # their share at first, for a sensor whose rows are known to read long
    reflected_count: float = 50.0  # and its pseudo-count

    def steadfast(self) -> Priors:
        """With no jumps, and no noise that changes at once."""
        events = "jumps", "mistaken", "shifts", "neighbour", "neighbour_rate", "redrawn"
        return self._replace(**dict.fromkeys(events, 0.0), noise_changes=0.0)


class Budget(NamedTuple):
    """Which hypotheses are tried and kept. Distances are squared Mahalanobis distances."""

    # Proposing
    groups: float = 24  # of one reading
    trials: float = 2.0**60  # samples, in all of a reading's searches
    search_trials: float = 256  # in one search
    rival_trials: float = 24  # in one for a hypothesis other than the leader
    scouting_trials: float = 6  # in one for new ghosts
    scouting_period: float = 4  # readings between searches for ghosts, while all is well
    variants: float = 2  # of a group, each without one pivotal row
    noise_step: float = 4.0  # the ratio between the variances that are tried
    spare: float = 4  # degrees of freedom from which one reading shows its own noise
    patience: float = 8  # readings without agreement, before any noise at all is tried
    likely: float = 1e-2  # a search allows for a level of process noise with this probability
    surprise: float = 3.0  # deviations of a chi-square, past which more is tried
    reach: float = 18.0  # a row this far past its gate, in squared deviations, starts no group
    sure: float = 4.0  # log odds of a label that needs no soft weight
    pivotal: float = 0.6  # a row with this leverage gets a hypothesis, and not a soft weight

    ghost_spare: float = 2  # values by which a group of channels must exceed a ghost's states
    review: float = 32  # readings between looks at a sensor's lasting errors
    dilution: float = 2.0  # of precision, beyond which their slow part is not estimated
    longest: float = math.inf  # seconds: what changes more slowly than this is not estimated either

    # Pruning
    components: float = 16  # of the target
    ghost_components: float = 8
    crowd: float = 1e9  # past this many, a pruned component's weight goes to another
    negligible: float = 1e-7  # a hypothesis with this probability is dropped
    minor: float = 3e-3  # and one with this, beside a hypothesis that says much the same
    minor_at_same_level: float = 1e-2  # or this, if both have one level of process noise
    share_of_best: float = 0.1  # a minor one is kept with this share of the best of its kind
    least_existence: float = 1e-3  # a rarer ghost is dropped, and a rarer hypothesis not refined
    promise: float = 0.3  # a level whose log likelihood gains this is never minor

    # Merging and reporting
    merge_distance: float = 2.0  # components within it are merged
    minor_merge_distance: float = 20.0  # and within this one, if one is minor beside the other
    same_place: float = 25.0  # beyond this distance they are different places
    convincing: float = 0.6  # the probability at which another object is reported
    notable: float = 0.1  # the probability at which a far hypothesis widens P


PRIORS = np.dtype((np.record, [(name, "f8") for name in Priors._fields]))
BUDGET = np.dtype((np.record, [(name, "f8") for name in Budget._fields]))

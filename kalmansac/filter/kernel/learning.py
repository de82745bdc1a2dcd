"""What the filter learns of each sensor: its share of outliers, where they fall, its noise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Records
from kalmansac._jit import kernel
from kalmansac.filter.kernel.gaussian import log_add
from kalmansac.filter.kernel.rows import Batch, Projection, fixes_state

# Counts of rows, with forgetting. `nearness` sums distance^-1/2 over outliers: it measures their
# density near the track, and wild values cannot spoil it.
_TALLY = np.dtype(
    [
        ("chances", "f8"),  # rows, or scans of an exclusive sensor
        ("inliers", "f8"),
        ("above", "f8"),  # outliers; for rows of several components, all of them
        ("below", "f8"),
        ("nearness_above", "f8"),
        ("nearness_below", "f8"),
    ]
)
SENSOR = np.dtype(
    [
        ("trusted", "i8"),
        ("exclusive", "i8"),
        ("misses", "i8"),  # its steps with data since the track last accepted a row
        ("faint", "i8"),  # its steps in a row with under half the usual inliers
        ("slump", "f8"),  # the share of such steps among its recent ones
        ("sufficient", "i8"),  # whether its last rows alone could fix what it observes
        ("benched", "i8"),  # in the latest step
        ("silence", "i8"),  # steps since it last had data
        ("pace", "i8"),  # steps between its last two with data
        ("sure", _TALLY),  # as of the track's last support
        ("draft", _TALLY),  # with the steps since, which count only if the support returns
    ]
)
# One sensor's model of outliers, for one step.
ODDS = np.dtype(
    [
        ("share", "f8"),  # of inliers
        ("firmness", "f8"),  # of that share, in rows
        ("logit", "f8"),  # log odds that a row is an inlier, before its value is seen
        ("heed", "f8"),  # the weight of a row's own favour
        ("none", "f8"),  # log probability that no row is
        ("reach", "f8"),  # outliers are uniform out to this many stated deviations, then thin out
        ("scatter", "f8"),  # a vague state spreads them over this many times its variance
        ("room", "f8"),  # log of peak inlier density over outlier density, for each component
        ("side", "f8"),  # the cost of an outlier on the rarer side, with that side's sign
        ("benched", "i8"),  # all its rows count as outliers, wherever they lie
    ]
)

FIRST_SHARE, FIRST_FIRMNESS = 0.9, 2.0
FIRST_REACH = 30.0
FIRST_DOF = 10.0
# However long the history, the share varies from batch to batch as if known from this many rows,
# or from as many as hold half this many inliers.
_MOST_FIRMNESS = 20.0
# The chance that the target is hidden from a sensor for a step.
_HIDDEN = 2e-3
# From this cost of an outlier on the rarer side, outliers count as one-sided.
ONE_SIDED = 3.0
# Sides and favour can reject a row that fits. Were rows within this many deviations learned as
# outliers, ever more would be rejected, until the track was lost.
_FITTING = 2.0
# Favour tells which rows the outliers are. Below this share of them it counts for less, or the
# weak rows of a clean sensor would be rejected.
_MANY = 0.4
# Misses in a row beyond this many say more about the track than about the sensor.
_TELLING_MISSES = 5
# Rows that fit only with this multiple of their stated variance are no support.
_USELESS = 1000.0
# Outliers reach at least this many deviations of the inliers.
LEAST_REACH = 6.0


def reading_long() -> tuple[float, ...]:
    """The first tally of a sensor that is known to have many outliers, all long."""
    rows, outliers = 50.0, 20.0
    return rows, rows - outliers, outliers, 0.0, 2 * outliers / math.sqrt(FIRST_REACH), 0.0


@kernel
def assess(sensors: Records, scales: Records, batch: Batch, sided: bool, odds: Records) -> None:
    """Write the odds for this batch. `scales` are the leader's."""
    for s in range(len(sensors)):
        rows, sensor, model = batch.usable[s], sensors[s], odds[s]
        if rows == 0 or sensor.trusted:
            continue
        firmness = sensor.sure.chances + FIRST_FIRMNESS
        # Among false alarms, a track that may never miss would always find something.
        most = 0.92 if sensor.exclusive and rows > 1 else 0.99
        model.share = min((sensor.sure.inliers + FIRST_SHARE * FIRST_FIRMNESS) / firmness, most)
        model.firmness = min(firmness, _MOST_FIRMNESS * max(0.5 / model.share, 1.0))
        model.logit = math.log(model.share / (1 - model.share) / (rows if sensor.exclusive else 1))
        model.heed = min((1 - model.share) / _MANY, 1.0)
        model.none = log_labelling(model, sensor.exclusive, rows, 0)
        _place_outliers(sensor, batch.widest[s], math.sqrt(scales[s].variance), sided, model)


@kernel
def usual_inliers(model: Any, exclusive: int, rows: int) -> float:
    return model.share * (min(rows, 1) if exclusive else rows)


@kernel
def is_alive(sensor: Any) -> bool:
    """Whether its silence is short enough to be its own pace."""
    return sensor.silence <= 2 * sensor.pace


@kernel
def log_labelling(model: Any, exclusive: int, rows: int, inliers: int) -> float:
    """Log probability of one labelling with this many inliers, before the values are seen."""
    if exclusive or rows == 1:
        return math.log(model.share / rows if inliers else 1 - model.share)
    a, b = model.share * model.firmness, (1 - model.share) * model.firmness
    chance = _log_beta(a + inliers, b + rows - inliers) - _log_beta(a, b)
    return chance if inliers else log_add(chance, math.log(_HIDDEN))


@kernel
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@kernel
def _place_outliers(sensor: Any, dims: int, noise: float, sided: bool, model: Any) -> None:
    sure, draft = sensor.sure, sensor.draft
    reach = _reach(sure.above + sure.below, sure.nearness_above + sure.nearness_below, dims)
    # Doubtful steps may widen it, or a first guess that is far too narrow would never be mended.
    wider = _reach(draft.above + draft.below, draft.nearness_above + draft.nearness_below, dims)
    model.reach = max(reach, wider, LEAST_REACH * noise)
    # They scatter about the state, if they are known at all.
    model.scatter = 4 + 46 / (1 + sure.above + sure.below)
    volume = dims * math.log(model.reach * math.sqrt(math.pi)) - math.lgamma(dims / 2 + 1)
    model.room = volume / dims - math.log(2 * math.pi) / 2
    if dims == 1 and sided:
        # Only a lead that chance cannot explain counts.
        outliers, lead = sure.above + sure.below, sure.above - sure.below
        skew = max(lead**2 - 4 * outliers, 0.0) / max(abs(lead) * (outliers + 2), 1.0)
        model.room -= math.log1p(skew)
        model.side = -math.copysign(2 * math.log((1 + skew) / (1 - skew)), lead)


@kernel
def _reach(outliers: float, nearness: float, dims: int) -> float:
    """The radius of the ball in which uniform outliers would be this near."""
    shape = dims / (dims - 0.5)
    return (shape * (outliers + 1) / (nearness + shape / math.sqrt(FIRST_REACH))) ** 2


@kernel
def learn_outliers(
    sensors: Records,
    scales: Records,
    odds: Records,
    batch: Batch,
    shares: Floats,
    seen: Projection,
    distances: Floats,
    tallied: bool,
) -> None:
    """Add the leader's verdicts, and its residuals in stated deviations, to the tallies."""
    for s in range(len(sensors)):
        sensor, rows = sensors[s], batch.usable[s]
        sensor.pace = sensor.silence + 1 if rows else sensor.pace
        sensor.silence = 0 if rows else sensor.silence + 1
        sensor.benched = odds[s].benched
        if rows == 0 or sensor.benched:
            continue
        sensor.sufficient = fixes_state(batch, s) or rows > batch.span[s]
        accepted = inliers = above = below = nearness_above = nearness_below = 0.0
        supported = False
        for i in range(len(shares)):
            if batch.sensor[i] == s and batch.dims[i]:
                accepted += shares[i]
                supported |= shares[i] > 0.5
                share = shares[i]
                if abs(odds[s].side) >= ONE_SIDED or batch.favour[i] != 0.0:
                    deviation = math.sqrt(scales[s].variance + seen.variance[0, i])
                    share = 1.0 if distances[i] < _FITTING * deviation else share
                inliers += share
                nearness = (1 - share) / math.sqrt(max(distances[i], 1.0))
                if batch.dims[i] == 1 and seen.residual[0, i] < 0:
                    below, nearness_below = below + 1 - share, nearness_below + nearness
                else:
                    above, nearness_above = above + 1 - share, nearness_above + nearness
        sensor.misses = 0 if supported else sensor.misses + 1
        usual = usual_inliers(odds[s], sensor.exclusive, rows)
        sensor.faint = sensor.faint + 1 if accepted < usual / 2 else 0
        failing = sensor.faint > 0 or scales[s].variance > _USELESS
        sensor.slump += (failing - sensor.slump) / 4
        if tallied and sensor.misses <= _TELLING_MISSES:
            chances = 1 if sensor.exclusive else rows
            keep, draft = max(0.995 - chances / 1000, 0.9), sensor.draft
            draft.chances = keep * draft.chances + chances
            draft.inliers = keep * draft.inliers + inliers
            draft.above = keep * draft.above + above
            draft.below = keep * draft.below + below
            draft.nearness_above = keep * draft.nearness_above + nearness_above
            draft.nearness_below = keep * draft.nearness_below + nearness_below
        if supported:
            sensor.sure = sensor.draft


@kernel
def learn_scale(
    scale: Any, side: float, batch: Batch, s: int, shares: Floats, seen: Projection
) -> None:
    """Move a hypothesis's noise scale towards its inliers' scatter about its posterior."""
    scatter = dof = 0.0
    for a in range(len(seen.residual)):
        for i in range(len(shares)):
            # Where outliers fall on one side, the nearest pass for inliers there.
            clean = abs(side) < ONE_SIDED or side * seen.residual[a, i] > 0.0
            if shares[i] > 0.0 and batch.sensor[i] == s and clean:
                scatter += shares[i] * seen.residual[a, i] ** 2
                dof += shares[i] * (batch.dims[i] / len(seen.residual) - seen.variance[a, i])
    if dof < 1e-3 or (dof > 2 and scatter < 1e-4 * dof):  # a value repeated shows no noise
        return
    # A batch that contradicts the history by more than 3 sigma shortens the memory.
    surprise = (scatter - dof) ** 2 / (2 * dof) / 9
    redundant = dof >= 4
    memory = scale.dof * 0.98 / (max(surprise, 1.0) ** 2 if redundant else 1.0)
    scale.dof = max(memory, FIRST_DOF) + dof
    # Small innovations may be errors that persist; only rows that agree with each other show
    # that a sensor is better than stated.
    least = 1 / 16 if redundant else min(scale.variance, 1.0)
    scale.variance = min(max(scale.variance * (1 + (scatter - dof) / scale.dof), least), 1e12)

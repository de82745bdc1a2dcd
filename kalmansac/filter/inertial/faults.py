"""Hypotheses of other headings, as branches of the leader before a reading.

At rest no heading can be seen, yet noise would soon pick one, so they are spread out again. And the
IMU may mislead, as when it saturates or a heading was wrongly settled; then all that it gave must
be found again. Either event takes every hypothesis to the same place, for which the leader stands.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._compile.blocks import opened
from kalmansac._compile.jit import entry_with, kernel
from kalmansac.extending import Branch
from kalmansac.extending.modes import UNSHIFTED
from kalmansac.filter.inertial.renewal import FORCE_LADDER, HEADING
from kalmansac.filter.inertial.vehicle import RESTING_RATE, RESTING_SPEED
from kalmansac.filter.inference.status import LOST_AFTER
from kalmansac.filter.layout.posterior import CLONES, LOCATES, READS, SHIFTS, Posterior
from kalmansac.filter.layout.rows import dot
from kalmansac.filter.measurement.checking import Measurement
from kalmansac.filter.model.declared import FilterModel
from kalmansac.filter.model.process_noise import mean_level
from kalmansac.filter.start.angles import SECTOR_STD, SECTOR_TURNS, SECTORS
from kalmansac.filter.state.branching import UNCHANGED, Meaning, branch
from kalmansac.filter.state.snapshot import History, Snapshot, retracted
from kalmansac.motion.preintegration import ERRORS, FORCE_BIAS, PREINTEGRATION, fields

SHIFT, _BIASES = slice(ERRORS, ERRORS + 3), slice(FORCE_BIAS, ERRORS)
_VELOCITY, _CLIMB, _TILT = slice(3, 6), 5, slice(6, HEADING)
# What is tried: other headings at rest; that the IMU has misled; and that the track has strayed.
_NOTHING, _SPREAD, _MISLED, _ASTRAY_TOO = range(4)
_MISLEADS = 1e-3  # the probability that the IMU has, since that was last tried
_MISSED = 2  # frames in a row, from which a camera may show that it has
# The deviations that position, velocity, tilt, heading, the biases and the shift gain when it does.
_RELAPSE = np.repeat([0.0, 0.3, 0.05, SECTOR_STD, 0.05, 0.005, 0.0], [3, 3, 2, 1, 3, 3, 3])
_PACE = 3.0  # m/s: the least deviation of the speed along its way
_ANY_TILT = 0.25  # radians: the deviation that it gains, once the track is lost
_SURPRISED, _CALM = 1.0, 3.0  # seconds between such hypotheses: while readings surprise, and not
_ASTRAY = 1e6  # metres, at most
_FADING = 0.8  # of the speed last seen, at each reading: a lapse takes it before a reading can tell


class _Fix(NamedTuple):
    """Where a track that has gone astray may be, and how it may move."""

    place: Floats  # which may lack a height
    std: float
    course: float  # the leader's, which turns with each heading
    speed: float
    lost: bool  # whether it has missed for so long that the leader's tilt and climb mean little


def doubt_heading(snapshot: Snapshot, measurement: Measurement, history: History) -> Snapshot:
    """With those hypotheses that are due. It makes its notes in the snapshot's own inputs."""
    block, model, slot = snapshot.inputs, snapshot.setup.model, measurement.bound.slot
    due = _review(block, snapshot.posterior.buffer, model.buffer, slot)
    if due == _NOTHING:
        return snapshot
    if due == _SPREAD:
        return _spread_headings(snapshot, history)
    pre = fields(block)
    if measurement.bound.sensor.follows:
        # A larger body in view surprises a camera all the time, and is no sign of a fault.
        is_lost = snapshot.posterior.sensors[slot].misses >= _MISSED
        return _misled_odometer(snapshot, pre.trusted, history) if is_lost else snapshot
    fix = _last_fix(snapshot, measurement, pre) if due == _ASTRAY_TOO else None
    return _misled(snapshot, pre.trusted, fix, history)


@entry_with(allocates=False, subject="inertial navigation")
def _review(block: Floats, posterior_bytes: bytes, model_bytes: bytes, slot: int) -> int:
    """Bring the notes up to date, before a reading in this slot. Returns what is to be tried."""
    pre, model = block.view(PREINTEGRATION)[0], opened(FilterModel, model_bytes)
    if pre.now - pre.doubted < _SURPRISED:
        return _NOTHING
    posterior = opened(Posterior, posterior_bytes)
    mixture, sensor = posterior.mixture, posterior.sensors[slot]
    calm = pre.now - pre.doubted >= _CALM
    mean, L = mixture.means[0], mixture.factors[0]
    speed, speed_std = math.hypot(mean[3], mean[4]), math.sqrt(dot(L[3], L[3]) + dot(L[4], L[4]))
    agreed = not (sensor.surprises or sensor.misses)
    if pre.unseen:
        has_moved = speed >= 3 * speed_std + RESTING_SPEED / 4 and not pre.levelling
        pre.unseen = not (has_moved or _heading_was_read(posterior))
    turned = math.sqrt(max(3 - pre.turn[0, 0] - pre.turn[1, 1] - pre.turn[2, 2], 0.0))
    rests = turned < RESTING_RATE * max(pre.now - pre.start, 1e-9) and speed_std < 4 * RESTING_SPEED
    if pre.unseen and calm and agreed and rests:
        pre.doubted = pre.now
        return _SPREAD

    noisy_aid = mixture.beliefs[0, slot].variance > model.budget.noise_step
    noisy_imu = mean_level(mixture.usage[0, FORCE_LADDER]) > model.budget.noise_step
    # Fixes that the track has left cease to surprise once a ghost explains them.
    astray = sensor.surprises > 1 or sensor.misses >= LOST_AFTER or (calm and noisy_aid)
    if model.priors.jumps and (astray or (calm and noisy_imu)):
        pre.doubted = pre.now
        return _ASTRAY_TOO if astray else _MISLED
    if agreed and not noisy_aid:
        pre.speed = max(speed, _FADING * pre.speed)
        if not noisy_imu:
            for a in range(6):
                pre.trusted[a] = mean[FORCE_BIAS + a]
    return _NOTHING


@kernel
def _heading_was_read(posterior: Posterior) -> bool:
    """By itself, and not only as a change from its clone."""
    for slot, sensor in enumerate(posterior.sensors):
        if posterior.roles[slot, HEADING] & (READS | CLONES) == READS and sensor.fused > -np.inf:
            return True
    return False


def _spread_headings(snapshot: Snapshot, history: History) -> Snapshot:
    """The leader at every heading, with its centre anywhere that a sensor's lever arm allows.

    Its own heading keeps half of the probability, since a new leader disturbs tilt and biases.
    """
    mixture = snapshot.posterior.mixture
    arm = max(np.linalg.norm(bound.arm) for bound in snapshot.setup.bound.values())
    F, noise = np.diag([1.0, 1.0, 0.0]), np.diag([arm, arm, SECTOR_STD])
    shares = 0.5 / SECTORS + 0.5 * (SECTOR_TURNS == 0)
    log_weights = np.log(shares) - mixture.components[0].log_weight
    branches = [
        (0, Branch(log_weight, F, [0.0, 0.0, mixture.means[0, HEADING] + turn], noise))
        for log_weight, turn in zip(log_weights, SECTOR_TURNS, strict=True)
    ]
    return branch(snapshot, ("x", "y", "heading"), branches, Meaning.GUESS, history)


def _misled(snapshot: Snapshot, biases: Floats, fix: _Fix | None, history: History) -> Snapshot:
    """With a hypothesis for each heading that the IMU has misled. They have these `biases`.

    With no `fix`, the other sensors have held the position and the velocity right.
    """
    mixture = snapshot.posterior.mixture
    log_probability = math.log(_MISLEADS / SECTORS) - mixture.components[0].log_weight
    branches, mean = [(k, UNCHANGED) for k in range(mixture.count)], mixture.means[0, : SHIFT.stop]
    for turn in SECTOR_TURNS:
        kept, drift = np.ones(len(mean)), np.zeros(len(mean))
        noise = np.column_stack([np.diag(_RELAPSE), np.zeros(len(mean))])
        kept[HEADING], drift[HEADING] = 0.0, mean[HEADING] + turn
        drift[_BIASES] = biases - mean[_BIASES]
        if fix:
            own, along = (
                len(fix.place),
                np.array([np.cos(fix.course + turn), np.sin(fix.course + turn)]),
            )
            kept[:own] = kept[SHIFT] = 0.0
            drift[:own], drift[3:5] = fix.place, fix.speed * along - mean[3:5]
            noise[:3, :3], noise[SHIFT, SHIFT] = fix.std * np.eye(3), UNSHIFTED * np.eye(3)
            noise[3:5, HEADING] = fix.speed * SECTOR_STD * np.array([-along[1], along[0]])
            noise[3:5, -1] = (_PACE + fix.speed / 2) * along
        if fix and fix.lost:
            kept[_CLIMB], noise[_CLIMB, _CLIMB] = 0.0, _PACE
            noise[_TILT, _TILT] = _ANY_TILT * np.eye(2)
        branches.append((0, Branch(log_probability, np.diag(kept), drift, noise)))
    return branch(
        snapshot, snapshot.setup.space.names[: len(mean)], branches, Meaning.RESTART, history
    )


def _misled_odometer(snapshot: Snapshot, biases: Floats, history: History) -> Snapshot:
    """With one hypothesis that the IMU has misled. Odometry cannot tell headings apart."""
    mixture = snapshot.posterior.mixture
    mean, stds = mixture.means[0, :ERRORS], _RELAPSE[:ERRORS].copy()
    stds[_VELOCITY], stds[HEADING] = _PACE + np.linalg.norm(mean[_VELOCITY]) / 2, 0.0
    drift = np.append(np.zeros(FORCE_BIAS), biases - mean[_BIASES])
    log_probability = math.log(_MISLEADS) - mixture.components[0].log_weight
    branches = [(k, UNCHANGED) for k in range(mixture.count)]
    branches.append((0, Branch(log_probability, None, drift, np.diag(stds))))
    return branch(snapshot, snapshot.setup.space.names[:ERRORS], branches, Meaning.RESTART, history)


def _last_fix(snapshot: Snapshot, measurement: Measurement, pre: Any) -> _Fix:
    """This sensor's last fix if it gave one, and else the leader's place."""
    posterior, slot, imu = (
        snapshot.posterior,
        measurement.bound.slot,
        snapshot.setup.space.motion.imu,
    )
    mixture, sensor, last = posterior.mixture, posterior.sensors[slot], snapshot.previous[slot]
    x = retracted(snapshot, mixture.means[0])
    place, speed, std = x[:3], float(np.linalg.norm(x[3:5])), 0.0
    if (posterior.roles[slot, :3] & LOCATES).any():
        std = 2 * float(measurement.std[:, :3].min())
    dims = len(np.flatnonzero(posterior.roles[slot] & SHIFTS)[:3])  # of its fixes, if it gives any
    if dims and len(last) == 1 and (np.abs(last[0, :dims] - place[:dims]) < _ASTRAY).all():
        age = pre.start - sensor["heard"]
        place, std = last[0, :dims] + x[3 : 3 + dims] * age, std + speed * age
    else:
        std *= math.sqrt(sensor["innovation"] * mixture.beliefs["variance"][0, slot])
    lost = sensor["misses"] >= LOST_AFTER
    return _Fix(
        place[:2] if "z" in snapshot.setup.unknown else place,
        min(std + 2 * float(np.linalg.norm(mixture.factors[0, 3:5])), _ASTRAY),
        x[HEADING] if imu and imu.vehicle else math.atan2(x[4], x[3]),
        pre.speed if lost else max(speed, pre.speed),
        lost,
    )

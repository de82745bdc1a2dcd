"""Scenes of a body in space on a given path, from which any IMU's samples follow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from kalmansac._arrays import Floats, finite
from kalmansac._math.rotations import to_angles
from kalmansac.motion import Inertial, Motion
from kalmansac.motion.preintegration import ERRORS, FORCE_BIAS, fields
from kalmansac.sensors import Linear
from kalmansac.sim.faults import Decoy, Fault, Lag
from kalmansac.sim.scene import Record, Scene
from kalmansac.sim.world import MOST_ROWS, Rig, generator, observe, seeded, spoil

_IMU = Linear(np.eye(6), 1.0, name="IMU")  # the samples as rows, so that faults can spoil them
_NUDGE = 1e-3  # seconds, for differences
_MOVING = ("x", "y", "z", "vx", "vy", "vz", "roll", "pitch", "heading")
_KNOWN = (1.0,) * 3 + (0.5,) * 3 + (0.05,) * 3  # how well every estimator is told the start


def fly(
    motion: Motion,
    path: Callable[[float], Any],
    rigs: Sequence[Rig],
    faults: Iterable[Fault] = (),
    *,
    duration: float = 60.0,
    rate: float = 100.0,
    seed: int = 0,
) -> Scene:
    """A body's states at this `rate` along a path, and the readings of it with faults.

    `path(t)` is a smooth `x, y, z, roll, pitch, heading`, and a rig's `every` counts those steps.
    With `Inertial`, each step has a sample, with the noise, biases, axes and units that the motion
    states. A fault with `sensor="IMU"` spoils those, and no other does. A `RigidBody` has no
    samples. Any other states stay at zero.
    """
    if not motion._rotation:
        raise TypeError("fly needs motion.Inertial or RigidBody; use simulate for the others")
    if not (rigs and 2 <= duration * rate <= MOST_ROWS and rate > 0):
        raise ValueError(f"a flight needs a sensor, and from 2 to {MOST_ROWS:,} samples")
    times, n = np.arange(round(duration * rate)) / rate, len(motion.states)
    before, now, after = (finite("path(t)", [*map(path, times + k * _NUDGE)]) for k in (-1, 0, 1))
    if now.shape[1:] != (6,):
        raise ValueError(
            f"path(t) has shape {now.shape[1:]}, expected x, y, z, roll, pitch, heading"
        )
    earlier, attitude, later = (Rotation.from_euler("xyz", p[:, 3:]) for p in (before, now, after))
    spins = (earlier.inv() * later).as_rotvec() / (2 * _NUDGE)

    truth, rng = np.zeros((len(times), n)), generator(seed, "path")
    moving = [motion.states.index(name) for name in _MOVING]
    angles = list(map(to_angles, attitude.as_matrix()))
    truth[:, moving] = np.hstack([now[:, :3], (after - before)[:, :3] / (2 * _NUDGE), angles])
    rows = []
    if imu := motion.imu:
        force = (before - 2 * now + after)[:, :3] / _NUDGE**2 + [0, 0, imu.gravity]
        felt = np.hstack([attitude.inv().apply(force), spins])
        samples, truth[:, FORCE_BIAS:ERRORS] = _sampled(imu, felt, rate, rng)
        rows = [
            Record(_IMU.reading(t, u), np.ones(1, bool), u)
            for t, u in zip(times.tolist(), samples[:, None], strict=True)
        ]
    else:
        truth[:, [motion.states.index(name) for name in ("wx", "wy", "wz")]] = spins

    x0, std = np.zeros(n), np.array([motion.first_stds.get(name, 1.0) for name in motion.states])
    x0[moving], std[moving] = rng.normal(truth[0, moving], _KNOWN), _KNOWN
    own, others = list[Any](), list[Any]()
    for fault, rng in seeded(faults, seed):
        if not isinstance(fault, Fault):
            raise ValueError(f"{type(fault).__name__} changes the path, which is given")
        if fault.sensor == _IMU.name and isinstance(fault, Decoy | Lag):
            raise ValueError(f"{type(fault).__name__} needs a sensor of the state, not the IMU")
        (own if fault.sensor == _IMU.name else others).append((fault, rng))
    scene = Scene(motion, x0, np.diag(std**2), times, truth, rows, spins=spins)
    spoiled = (record.reading for record in spoil(scene, own).records)
    controls = [motion.control(r.t, r.z[0]) for r in spoiled if len(r.z) and np.isfinite(r.z).all()]
    records = observe(motion, rigs, times, truth, seed, spins)
    return spoil(replace(scene, records=records, controls=controls), others)


def _sampled(
    imu: Inertial, exact: Floats, rate: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The samples of these specific forces and rates of turn, and the biases in them."""
    walks = rng.normal(0, np.repeat([imu.accel_walk, imu.gyro_walk], 3), exact.shape)
    first = rng.normal(0, np.repeat([imu.accel_bias, imu.gyro_bias], 3))
    biases = first + walks.cumsum(axis=0) / rate**0.5
    felt = rng.normal(exact + biases, np.repeat([imu.accel_noise, imu.gyro_noise], 3) * rate**0.5)
    settings, samples = fields(imu.blank(0.0)), np.empty_like(felt)
    samples[:, settings.order.astype(int)] = felt / settings.gains
    return samples, biases

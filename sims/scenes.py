"""Simulated runs of a target on a plane, with every reading's label, and the oracle's track."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from filterpy.kalman import KalmanFilter

import kalmansac as ks

FIELD = 50.0  # clutter falls within this distance of a point near the target, on each axis


@dataclass
class Scene:
    q: float
    truth: np.ndarray  # (steps, 4), a second apart
    frames: list  # of (rows, 2), with a deviation of 1
    labels: list
    sensor: ks.sensors.Position
    shocks: dict = field(default_factory=dict)  # step: change of state, which the oracle expects
    excused: set = field(default_factory=set)  # steps that no filter can get right


def matrices(q):
    return np.kron([[1, 1], [0, 1]], np.eye(2)), q * np.kron([[1 / 3, 0.5], [0.5, 1]], np.eye(2))


def plain_filter(q):
    kf = KalmanFilter(dim_x=4, dim_z=2)
    kf.H, (kf.F, kf.Q) = np.eye(2, 4), matrices(q)
    return kf


def fixes(count):
    """Times and single rows on a slow circle, with a twentieth of the rows wrong."""
    rng, t = np.random.default_rng(0), np.arange(count)
    z = rng.normal(1000 * np.column_stack([np.cos(t / 100), np.sin(t / 100)]))
    return t, z + rng.uniform(-80, 80, z.shape) * (rng.random((count, 1)) < 0.05)


def write_log(path, t, z):
    pd.DataFrame({"time": t, "x": z[:, 0], "y": z[:, 1]}).round(3).to_csv(path, index=False)


def cluttered(rng, rows, share, q=1.0, shocks=None, steps=250, std=1.0):
    """Each row is clutter with probability `share`. The filter is told a deviation of `std`."""
    (F, Q), shocks = matrices(q), shocks or {}
    truth = rng.multivariate_normal(np.zeros(4), Q, steps)
    for k in range(1, steps):
        truth[k] += F @ truth[k - 1] + shocks.get(k, 0.0)
    labels = rng.random((steps, rows)) >= share
    clutter = rng.uniform(-FIELD, FIELD, (steps, rows, 2)) + rng.uniform(-20, 20, (steps, 1, 2))
    offsets = np.where(labels[..., None], rng.normal(size=clutter.shape), clutter)
    frames, excused = list(truth[:, None, :2] + offsets), {k + i for k in shocks for i in range(6)}
    return Scene(q, truth, frames, list(labels), ks.sensors.Position(std), shocks, excused)


def heading(rng):
    direction = rng.normal(size=2)
    return direction / np.linalg.norm(direction)


def ghost(rng, hidden=0):
    """Now and then a cluster 20 away outnumbers the target, which may be hidden meanwhile."""
    scene = cluttered(rng, 10, 0.3)
    for start in range(30, 230, 60):
        offset = 20 * heading(rng)
        for k in range(start, start + 25):
            if 10 <= k - start < 10 + hidden:
                seen = scene.labels[k]
                scene.frames[k], scene.labels[k] = scene.frames[k][~seen], seen[~seen]
                scene.excused |= {k, k + 1}
            cluster = rng.normal(scene.truth[k, :2] + offset, 1.0, (14, 2))
            scene.frames[k] = np.vstack([scene.frames[k], cluster])
            scene.labels[k] = np.append(scene.labels[k], np.zeros(14, bool))
    return scene


def kidnapped(rng):
    return cluttered(rng, 16, 0.5, shocks={k: np.r_[200 * heading(rng), 0, 0] for k in (80, 160)})


def swerving(rng):
    shocks = {k: np.r_[0, 0, 10 * heading(rng)] for k in range(50, 250, 50)}
    return cluttered(rng, 1, 0.15, q=0.05, shocks=shocks)


def radar(rng):
    scene = cluttered(rng, 12, 1.0)
    for k in np.flatnonzero(rng.random(len(scene.truth)) < 0.9):
        row = rng.integers(12)
        scene.frames[k][row], scene.labels[k][row] = rng.normal(scene.truth[k, :2]), True
    scene.sensor = ks.sensors.Position(1.0, exclusive=True)
    return scene


SCENES = {
    "no outliers": lambda rng: cluttered(rng, 10, 0.0),
    "50% of 20 rows": lambda rng: cluttered(rng, 20, 0.5, q=16.0),
    "90% of 100 rows": lambda rng: cluttered(rng, 100, 0.9, q=16.0),
    "25% of single rows": lambda rng: cluttered(rng, 1, 0.25),
    "larger ghost": ghost,
    "ghost, target hidden": lambda rng: ghost(rng, hidden=6),
    "kidnapped": kidnapped,
    "swerves, single rows": swerving,
    "radar, 11 false alarms": radar,
    "noise understated 3 times": lambda rng: cluttered(rng, 20, 0.5, std=1 / 3),
}


def ours(scene):
    kf = ks.KalmanSAC(ks.motion.ConstantVelocity(2, scene.q), scene.truth[0], np.eye(4))
    return kf.run(scene.sensor.reading(t, frame) for t, frame in enumerate(scene.frames))


def filterpy(scene, gate=None):
    """With a chi-square `gate`; or else the oracle, which is told every label and shock."""
    kf, states = plain_filter(scene.q), []
    kf.x = scene.truth[0].copy()
    for k, (frame, chosen) in enumerate(zip(scene.frames, scene.labels, strict=True)):
        if k:
            kf.predict()
        if gate is not None:
            errors = frame - kf.x[:2]
            chosen = (errors @ np.linalg.inv(kf.P[:2, :2] + kf.R) * errors).sum(axis=1) < gate
        elif k in scene.shocks:
            kf.P = kf.P + np.diag(np.repeat((scene.shocks[k].reshape(2, 2) ** 2).sum(axis=1), 2))
        if chosen.any():
            kf.update(frame[chosen].mean(axis=0), R=np.eye(2) / chosen.sum())
        states.append(kf.x.copy())
    return np.array(states)


def errors(scene, states):
    """Position errors at the steps that count."""
    return np.delete((states - scene.truth)[:, :2], list(scene.excused), axis=0)


def error_ratio(scene, states):
    """RMSE as a multiple of the oracle's."""
    return np.linalg.norm(errors(scene, states)) / np.linalg.norm(errors(scene, filterpy(scene)))


def coverage(scene, track):
    """The share of steps at which the truth is inside the 95% ellipse."""
    error, P = errors(scene, track.x), np.delete(track.P[:, :2, :2], list(scene.excused), axis=0)
    return np.mean(np.einsum("ka,kab,kb->k", error, np.linalg.inv(P), error) < 5.991)

"""Navigation with an IMU: its cost, and its speed and accuracy beside other libraries.

usage: python sims/inertial.py [costs|peers|hour] [SIZE]

The peers need: pip install python-ins gtsam
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymap3d
from scipy.spatial.transform import Rotation
from sizes import measure
from speed import timed, unit

import kalmansac as ks
from kalmansac import sim

IMU, STD, RATE, EVERY = ks.motion.Inertial(), 1.0, 100, 20
GPS, SETTLED = ks.sensors.Position(STD), 30.0
ORIGIN = 45.5, 9.0, 0.0  # where the Earth's gravity is the standard one


def path(t):
    place = 40 * np.sin(t / 6), 20 * np.sin(t / 3), 10 + 3 * np.sin(t / 5)
    return *place, 0.2 * np.sin(t / 3), 0.1 * np.sin(t / 6), 1 + t / 7


def flight(seed, faults=(), duration=120):
    return sim.fly(IMU, path, [sim.Rig(GPS, every=EVERY)], faults, duration=duration, seed=seed)


def arrays(scene):
    fixes = np.vstack([record.reading.z for record in scene.records])
    return scene.times, np.array([control.u for control in scene.controls]), fixes


def costs(rounds=5):
    """In FilterPy steps, once the heading is known."""
    found = []
    for seed in range(rounds):
        (t, u, z), kf = arrays(flight(seed)), ks.KalmanSAC(IMU)
        spent = np.zeros(4)
        for k in range(EVERY, len(t), EVERY):
            own, half = slice(k - EVERY + 1, k + 1), EVERY // 2
            samples = list(zip(t[own].tolist(), u[own], strict=True))
            each = (
                timed(lambda t, u, kf=kf: kf.step(IMU.control(t, u)), samples[:half]),
                timed(lambda t, u, kf=kf: kf.step(IMU.control(t, u)).x, samples[half:]),
                timed(lambda t, z, kf=kf: kf.step(GPS.reading(t, z)).x, [(t[k], z[k // EVERY])]),
            )
            spent[:3] += np.multiply(each, t[k] >= SETTLED) / (t[::EVERY] >= SETTLED).sum()
        blocks = [(t[k : k + 100] + 120, u[k : k + 100]) for k in range(0, 3000, 100)]
        spent[3] = timed(lambda t, u, kf=kf: kf.step(IMU.control(t, u)), blocks) / 100
        found.append(spent / unit())
    names = "A sample", "A sample, and reading its `x`", "A fix", "A sample in a block of 100"
    print("| Through `step` | Cost |\n|---|--:|")
    for name, cost in zip(names, np.median(found, axis=0), strict=True):
        print(f"| {name} | {cost:.2g} |")


def ours(scene):
    (t, u, z), kf = arrays(scene), ks.KalmanSAC(IMU)
    for k in range(0, len(t), EVERY):
        own = slice(max(k - EVERY + 1, 0), k + 1)
        yield kf.step(IMU.control(t[own], u[own]), GPS.reading(t[k], z[k // EVERY])).x[:3]


def with_pyins(scene):
    """Its extended Kalman filter, whose axes are north-east-down and forward-right-down."""
    from pyins import filters, inertial_sensor, measurements, strapdown, util

    (t, u, z), x = arrays(scene), scene.x0
    samples = pd.DataFrame(u * ([1, -1, -1] * 2), t, util.ACCEL_COLS + util.GYRO_COLS)
    fixes = pd.DataFrame(
        np.transpose(pymap3d.enu2geodetic(*z.T, *ORIGIN)), t[::EVERY], util.LLA_COLS
    )
    angles = np.degrees([x[6], -x[7], np.pi / 2 - x[8]])
    start = [*pymap3d.enu2geodetic(*x[:3], *ORIGIN), x[4], x[3], -x[5], *angles]
    track = filters.run_feedback_filter(
        pd.Series(start, util.TRAJECTORY_COLS, name=0.0), 1.0, 0.5, 3.0, 3.0,
        strapdown.compute_increments_from_imu(samples, "rate"),
        inertial_sensor.EstimationModel(IMU.gyro_bias, IMU.gyro_noise, IMU.gyro_walk),
        inertial_sensor.EstimationModel(IMU.accel_bias, IMU.accel_noise, IMU.accel_walk),
        [measurements.Position(fixes, STD)], time_step=EVERY / RATE,
    ).trajectory  # fmt: skip
    return np.transpose(pymap3d.geodetic2enu(*track[util.LLA_COLS].to_numpy()[::EVERY].T, *ORIGIN))


def with_gtsam(scene, loss):
    """Its fixed-lag smoother on preintegrated samples, as the newest state at each fix."""
    import gtsam
    from gtsam.symbol_shorthand import B, V, X

    (t, u, z), x, models = arrays(scene), scene.x0, gtsam.noiseModel
    settings = gtsam.PreintegrationCombinedParams.MakeSharedU(IMU.gravity)
    settings.setAccelerometerCovariance(IMU.accel_noise**2 * np.eye(3))
    settings.setGyroscopeCovariance(IMU.gyro_noise**2 * np.eye(3))
    settings.setBiasAccCovariance(IMU.accel_walk**2 * np.eye(3))
    settings.setBiasOmegaCovariance(IMU.gyro_walk**2 * np.eye(3))
    settings.setIntegrationCovariance(1e-8 * np.eye(3))
    noise = models.Isotropic.Sigma(3, STD)
    noise = (
        models.Robust.Create(getattr(models.mEstimator, loss[0])(loss[1]), noise) if loss else noise
    )
    state = gtsam.NavState(
        gtsam.Rot3(Rotation.from_euler("xyz", x[6:9]).as_matrix()), x[:3], x[3:6]
    )
    bias, stds = gtsam.imuBias.ConstantBias(), np.sqrt(scene.P0.diagonal())
    smoother, graph = gtsam.IncrementalFixedLagSmoother(2.0), gtsam.NonlinearFactorGraph()
    graph.addPriorPose3(X(0), state.pose(), models.Diagonal.Sigmas(stds[[6, 7, 8, 0, 1, 2]]))
    graph.addPriorVector(V(0), state.velocity(), models.Diagonal.Sigmas(stds[3:6]))
    graph.addPriorConstantBias(B(0), bias, models.Diagonal.Sigmas(stds[9:15]))
    means = (u[1:] + u[:-1]) / 2
    for k, fix in enumerate(z):
        if k:
            summed = gtsam.PreintegratedCombinedMeasurements(settings, bias)
            for sample in means[(k - 1) * EVERY : k * EVERY]:
                summed.integrateMeasurement(sample[:3], sample[3:], 1 / RATE)
            keys = X(k - 1), V(k - 1), X(k), V(k), B(k - 1), B(k)
            state, graph = summed.predict(state, bias), gtsam.NonlinearFactorGraph()
            graph.add(gtsam.CombinedImuFactor(*keys, summed))
        graph.add(gtsam.GPSFactor(X(k), fix, noise))
        guesses = gtsam.Values()
        for key, value in (X(k), state.pose()), (V(k), state.velocity()), (B(k), bias):
            guesses.insert(key, value)
        smoother.update(graph, guesses, dict.fromkeys((X(k), V(k), B(k)), t[k * EVERY]))
        found = smoother.calculateEstimate()
        state = gtsam.NavState(found.atPose3(X(k)), found.atVector(V(k)))
        bias = found.atConstantBias(B(k))
        yield state.position()


def shifted(seed):
    scene = flight(seed)
    for k, record in enumerate(scene.records):
        if 60 <= record.reading.t < 75:
            scene.records[k] = record.spoiled(record.labels, record.reading.z + np.r_[16, -12, 0])
    return scene


def score(run, scenes):
    """The median RMSE, and the seconds for each scene."""
    start, errors = time.process_time(), []
    for scene in scenes:
        try:
            found = np.array(list(run(scene)))
        except RuntimeError:  # GTSAM's, when a loss leaves too few fixes
            found = np.inf
        misses = (found - scene.truth[::EVERY, :3])[round(SETTLED * RATE / EVERY) :]
        errors.append(np.sqrt((misses**2).sum(axis=1).mean()))
    return np.median(errors), (time.process_time() - start) / len(scenes)


def peers(rounds=3):
    """The peers are told the start and the true noise. GTSAM has its best loss for each scene."""
    wild = [sim.faults.Clutter(0.2, start=3)]
    kinds = [
        [make(s) for s in range(rounds)] for make in (flight, lambda s: flight(s, wild), shifted)
    ]
    losses = None, ("Huber", 1.345), ("Cauchy", 1.0), ("Cauchy", 2.4), ("Tukey", 4.7)
    choices = {
        "kalmansac": [ours],
        "pyins": [with_pyins],
        "GTSAM": [lambda scene, loss=loss: with_gtsam(scene, loss) for loss in losses],
    }
    print("| Library | Clean | 20% wild | 20 m off for 15 s | Time |\n|---|--:|--:|--:|--:|")
    least = None
    for name, runs in choices.items():
        list(runs[0](flight(0, duration=2)))  # so that nothing is left to compile
        errors, times = zip(*(min(score(run, own) for run in runs) for own in kinds), strict=True)
        least = least or times[0]
        print(f"| {name} |", *(f"{error:.2f} |" for error in errors), f"{times[0] / least:.1f} |")


def hour(seconds=3600):
    """The whole command, on samples at 200 Hz and fixes at 5 Hz."""

    def eight(t):
        return 50 * np.cos(t * np.pi / 15), 20 * np.sin(t * np.pi / 7.5), 0, 0, 0, 1

    lap = sim.fly(IMU, eight, [sim.Rig(GPS, every=40)], duration=30, rate=200)
    (_, u, _), t = arrays(lap), np.arange(200 * seconds) / 200
    z = np.random.default_rng(0).normal(np.resize(lap.truth[::40, :3], (5 * seconds, 3)), STD)
    with tempfile.TemporaryDirectory() as name:
        samples = pd.DataFrame(np.resize(u, (len(t), 6)), t, ["ax", "ay", "az", "gx", "gy", "gz"])
        samples.round(5).to_csv(Path(name, "imu.csv"), index_label="time")
        pd.DataFrame(z, t[::40], [*"xyz"]).round(3).to_csv(
            Path(name, "gps.csv"), index_label="time"
        )
        Path(name, "a.toml").write_text(
            '[motion]\nmodel = "Inertial"\n[imu]\nfile = "imu.csv"\n'
            '[[sensors]]\nmodel = "Position"\nfile = "gps.csv"\n'
        )
        for options in (), ("--rate", "10"):
            print(measure(Path(name), "--config", "a.toml", *options, log="imu.csv"), flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1] if len(sys.argv) > 1 else "costs"](*map(int, sys.argv[2:]))

"""The cost of a robust step, in units of FilterPy's plain predict and update of one 2-D row.

usage: python sims/speed.py [steps|peers|growth|tails|log] [ROUNDS]

The peers need: pip install stonesoup opencv-python-headless fast-kalman
"""

import contextlib
import gc
import io
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scenes import cluttered, fixes, matrices, plain_filter, write_log

import kalmansac as ks
from kalmansac.cli import main

CAMERA, RADIO = ks.sensors.Position(1.0), ks.sensors.Range(1.0)
OWN = ks.sensors.Nonlinear(lambda x, marks: np.hypot(*(marks - x).T), 1.0, states=["x", "y"])


def timed(step, items):
    """Seconds for each step."""
    start = time.process_time()
    for item in items:
        step(*item)
    return (time.process_time() - start) / len(items)


def plain(rows):
    kf = plain_filter(1.0)
    return timed(lambda row: (kf.predict(), kf.update(row)), [(row,) for row in rows])


def unit():
    return plain(np.zeros((250, 2)))


def new_filter(scene, **options):
    return ks.KalmanSAC(
        ks.motion.ConstantVelocity(2, scene.q), scene.truth[0], np.eye(4), **options
    )


def robust(scene, jitter=0.0):
    """With building the reading, and fetching the estimate."""
    kf = new_filter(scene)

    def step(t, frame):
        estimate = kf.step(CAMERA.reading(t, frame))
        return estimate.x, estimate.P, estimate.inliers

    times = np.arange(len(scene.frames)) + jitter * np.random.default_rng(0).random(
        len(scene.frames)
    )
    return timed(step, list(zip(times.tolist(), scene.frames, strict=True)))


def ranged(scene, own):
    """Half of the rows, or with a user's `h` all, are ranges; the same rows are outliers."""
    kf, rng, items = new_filter(scene), np.random.default_rng(0), []
    for t, (frame, good) in enumerate(zip(scene.frames, scene.labels, strict=True)):
        anchors = scene.truth[t, :2] + rng.uniform(-100, 100, frame.shape)
        z = rng.normal(np.hypot(*(anchors - scene.truth[t, :2]).T)) + ~good * rng.uniform(
            -50, 50, len(good)
        )
        items.append((float(t), frame, z, anchors))
    if own:
        return timed(lambda t, _, z, a: kf.step(OWN.reading(t, z, context=a)), items)
    return timed(
        lambda t, f, z, a: kf.step(
            CAMERA.reading(t, f[:10]), RADIO.reading(t, z[10:], anchors=a[10:])
        ),
        items,
    )


def cost(run, rounds, rows, share, steps=250):
    scenes = (cluttered(np.random.default_rng(k), rows, share, steps=steps) for k in range(rounds))
    return np.median([run(scene) / unit() for scene in scenes])


def steps(rounds=21):
    print("| Rows | Outliers | Cost |\n|---|--:|--:|")
    for rows, share in (1, 0.0), (1, 0.2), (20, 0.5), (200, 0.5), (2000, 0.5):
        print(f"| {rows} | {share:.0%} | {cost(robust, rounds, rows, share):.2f} |")
    print(f"| 20, at uneven times | 50% | {cost(lambda s: robust(s, 1e-3), rounds, 20, 0.5):.2f} |")
    for name, own in ("10 positions and 10 ranges", False), ("20 through a Python h", True):
        print(f"| {name} | 50% | {cost(lambda s, own=own: ranged(s, own), rounds, 20, 0.5):.2f} |")


def filterpy(scene):
    """Its best way with many rows: their mean."""
    kf = plain_filter(scene.q)
    return timed(
        lambda z: (kf.predict(), kf.update(z.mean(0), 1 / len(z))), [(z,) for z in scene.frames]
    )


def opencv(scene):
    import cv2

    kf = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
    kf.measurementMatrix, (kf.transitionMatrix, kf.processNoiseCov) = (
        np.eye(2, 4),
        matrices(scene.q),
    )
    return timed(
        lambda z: (kf.predict(), kf.correct(z.mean(0)[:, None])), [(z,) for z in scene.frames]
    )


def fast_kalman(scene):
    import kalman

    kf, (F, Q) = kalman.LinearKalmanFilter(4, 2), matrices(scene.q)
    kf.F, kf.Q, kf.H, kf.R = (matrix.ravel().tolist() for matrix in (F, Q, np.eye(2, 4), np.eye(2)))
    return timed(lambda z: (kf.predict(), kf.correct_many(z)), [(z,) for z in scene.frames])


def stone_soup(scene):
    from stonesoup.dataassociator.probability import PDA
    from stonesoup.hypothesiser.probability import PDAHypothesiser
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition import linear
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.types import detection, state, track
    from stonesoup.updater.probability import PDAUpdater

    moves = linear.CombinedLinearGaussianTransitionModel([linear.ConstantVelocity(scene.q)] * 2)
    updater, start = PDAUpdater(LinearGaussian(4, (0, 2), np.eye(2))), datetime(2000, 1, 1)
    pda = PDA(PDAHypothesiser(KalmanPredictor(moves), updater, 1e-3, prob_detect=0.9))
    path = track.Track([state.GaussianState(scene.truth[0, [0, 2, 1, 3]], np.eye(4), start)])

    def step(t, frame):
        seen = {detection.Detection(row, timestamp=t) for row in frame}
        path.append(updater.update(pda.associate({path}, seen, t)[path]))

    return timed(
        step, [(start + timedelta(seconds=t + 1), z) for t, z in enumerate(scene.frames[1:11])]
    )


def peers(rounds=7):
    print("| Filter | 1 row | 20 rows | 200 rows |\n|---|--:|--:|--:|")
    names = "kalmansac", "FilterPy", "OpenCV", "fast-kalman", "Stone Soup's PDA"
    for name, run in zip(names, (robust, filterpy, opencv, fast_kalman, stone_soup), strict=True):
        costs = (
            cost(run, rounds, rows, share) for rows, share in ((1, 0.2), (20, 0.5), (200, 0.5))
        )
        print(f"| {name} | {' | '.join(f'{value:.3g}' for value in costs)} |")


def growth(rounds=3):
    sizes = 10 ** np.arange(6)
    costs = (cost(robust, rounds, rows, 0.5, min(250, 1 + 10**6 // rows)) for rows in sizes)
    print(
        "rows:",
        ", ".join(f"{rows:,}: {value:.3g}" for rows, value in zip(sizes, costs, strict=True)),
    )
    rng, costs = np.random.default_rng(0), {}
    for states in 2, 4, 8, 16, 30:
        z = rng.normal(size=(250, 20, states // 2)) * rng.choice([1, 30], (250, 20, 1))
        kf = ks.KalmanSAC(ks.motion.ConstantVelocity(states // 2, 1.0), np.zeros(states), 1.0)
        costs[states] = (
            timed(lambda t, rows, kf=kf: kf.step(CAMERA.reading(t, rows)), list(enumerate(z)))
            / unit()
        )
    print(
        "states, at 20 rows:",
        ", ".join(f"{states}: {value:.3g}" for states, value in costs.items()),
    )


def tails(rounds=20):
    """Each step's least time in three replays, so that the figures are the filter's own."""
    print("| Scene | Median | 99.9% | Worst | Worst with `max_trials=30` |\n|---|--:|--:|--:|--:|")
    jumps = {k: np.r_[np.random.default_rng(k).normal(0, 500, 2), 0, 0] for k in range(1, 250)}
    for name, share, shocks in (
        ("50% outliers", 0.5, None),
        ("pure clutter", 1, None),
        ("lost", 0.5, jumps),
    ):
        scenes = [
            cluttered(np.random.default_rng(k), 20, share, shocks=shocks) for k in range(rounds)
        ]
        free, capped = (
            np.min([each_step(scenes, cap) for _ in range(3)], axis=0) for cap in (None, 30)
        )
        figures = np.append(np.quantile(free, [0.5, 0.999, 1]), capped.max()) / np.median(
            [unit() for _ in range(9)]
        )
        print(f"| {name} | {' | '.join(f'{value:.2g}' for value in figures)} |")


def each_step(scenes, cap):
    times = []
    for scene in scenes:
        kf = new_filter(scene, max_trials=cap)
        for t, frame in enumerate(scene.frames):
            start = time.perf_counter()
            kf.step(CAMERA.reading(t, frame))
            times.append(time.perf_counter() - start)
    return times


def log(rows=1_000_000):
    t, z = fixes(rows)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        write_log(path := Path(folder, "log.csv"), t, z)
        ours = timed(main, [(["track", str(path), "-o", str(Path(folder, "out.csv"))],)])
    gc.collect()
    print(f"kalmansac track, {rows:,} rows: {ours / (rows * plain(z)):.2f} of a bare FilterPy loop")


if __name__ == "__main__":
    ks.precompile()
    command = {f.__name__: f for f in (steps, peers, growth, tails, log)}[[*sys.argv, "steps"][1]]
    command(*map(int, sys.argv[2:]))

"""Offline RANSAC beside its peers, and its methods beside each other.

usage: python sims/fitting.py peers|methods|many [RUNS]
       python sims/fitting.py matches MATCHES.csv VALIDATION.csv     (scene, x1, y1, x2, y2)
       python sims/fitting.py labelled homography|fundamental FILE.csv   (the same, and label)

The peers need: pip install scikit-image opencv-python-headless poselib
"""

import sys
import time

import numpy as np
import pandas as pd
from problems import PROBLEMS, K, Problem, mislabelled, several

from kalmansac import ransac

CONFIDENCE, TRIALS = 0.99, 100_000


def ours(model, **options):
    limits = {"confidence": CONFIDENCE, "max_trials": TRIALS, "rng": np.random.default_rng(0)}
    return lambda data, limit: ransac.fit(model, *data, threshold=limit, **limits, **options).params


def scikit_image(own_loop):
    from skimage import measure

    rng, borrowed = np.random.default_rng(0), ours(measure.LineModelND)

    def solve(data, limit):
        if own_loop:
            options = {"max_trials": TRIALS, "stop_probability": CONFIDENCE, "rng": rng}
            line = measure.ransac(data[0], measure.LineModelND, 2, limit, **options)[0]
        else:
            line = borrowed(data, limit)
        normal = line.direction[::-1] * [1, -1]
        return np.append(normal, -normal @ line.origin)

    return solve


def peers(name):
    if name == "line":
        return {"scikit-image": scikit_image(True), "its model in our loop": scikit_image(False)}
    import cv2
    import poselib

    cv2.setNumThreads(1)

    def settings(limit):
        limits = {"min_iterations": 0, "max_iterations": TRIALS, "dyn_num_trials_mult": 1.0}
        errors = {"max_reproj_error": limit, "max_epipolar_error": limit}
        return {"success_prob": CONFIDENCE, **limits, **errors}

    if name == "pose":
        camera = {
            "model": "PINHOLE",
            "width": 1000,
            "height": 1000,
            "params": K[[0, 1, 0, 1], [0, 1, 2, 2]],
        }
        return {
            "PoseLib": lambda d, limit: (
                poselib.estimate_absolute_pose(d[1], d[0], camera, settings(limit))[0].Rt
            )
        }
    find = cv2.findHomography if name == "homography" else cv2.findFundamentalMat
    estimate = getattr(poselib, f"estimate_{name}")
    return {
        "OpenCV MAGSAC": lambda d, limit: find(
            *d, cv2.USAC_MAGSAC, limit, confidence=CONFIDENCE, maxIters=TRIALS
        )[0],
        "PoseLib": lambda d, limit: estimate(*d, settings(limit))[0],
    }


def race(solvers, problems):
    """Seconds and errors, with a column for each solver. They take turns on each problem."""
    results = np.empty((len(problems) + 1, len(solvers), 2))
    for i, problem in enumerate([problems[0], *problems]):  # the first round compiles
        for j, solve in enumerate(solvers.values()):
            start = time.perf_counter()
            params = solve(problem.data, problem.threshold)
            results[i, j] = time.perf_counter() - start, problem.error(params)
    return results[1:, :, 0], results[1:, :, 1]


def against_peers(runs=41):
    print("| Problem | Peer | Its time over ours | Its error over ours |\n|---|---|--:|--:|")
    cases = [("line", 1000, 0.5), ("line", 100_000, 0.9), ("homography", 1000, 0.5)]
    cases += [("homography", 1000, 0.8), ("fundamental", 1000, 0.5), ("pose", 1000, 0.5)]
    for name, rows, share in cases:
        solvers = {"ours": ours(PROBLEMS[name][0]), **peers(name)}
        problems = [
            Problem(name, seed, rows, share)
            for seed in range(int(runs) // (1 + 9 * (rows > 1000)) + 1)
        ]
        seconds, errors = np.median(race(solvers, problems), axis=1)
        for j, peer in list(enumerate(solvers))[1:]:
            ratios = f"{seconds[j] / seconds[0]:.1f} | {errors[j] / errors[0]:.2f}"
            print(f"| {name}, {rows:,} rows, {share:.0%} outliers | {peer} | {ratios} |")


def methods(runs=41):
    print("| Method | Time over the default's | Median error | Runs failed |\n|---|--:|--:|--:|")
    problems = [Problem("homography", seed, 1000, 0.75) for seed in range(int(runs))]
    model = ransac.Homography()
    # A matcher's score: better for true matches, on the whole.
    quality = 1 / (1 + np.exp(1.8 - np.random.default_rng(0).normal(1.5 * problems[0].good)))
    default = ours(model)
    solvers = {"default": default, "default, no threshold": lambda d, _: default(d, None)}
    for name, method in ransac.METHODS.items():
        options = {} if method.sampler == "uniform" else {"quality": quality}
        solve = ours(model, method=name, **options)
        if name not in ("mapsac", "lts"):  # they need a prior, and a majority
            solvers[name] = (
                (lambda d, _, solve=solve: solve(d, None)) if method.finds_scale else solve
            )
    seconds, errors = race(solvers, problems)
    for j, name in enumerate(solvers):
        ratio = np.median(seconds[:, j]) / np.median(seconds[:, 0])
        failed = np.mean(errors[:, j] > 3)
        print(f"| {name} | {ratio:.1f} | {np.median(errors[:, j]):.2f} | {failed:.0%} |")


def wrong(way, model, data, truth):
    return mislabelled(truth, ransac.fit_many(model, *data, method=way).labels)


def many(runs=10):
    names = ["pearl", "sequential", "j-linkage", "hough"]
    print(f"| Scene | {' | '.join(names)} |\n|---|--:|--:|--:|--:|")
    for name, count, rows in (
        ("line", 4, 100),
        ("line", 10, 50),
        ("circle", 3, 100),
        ("homography", 3, 100),
    ):
        scenes = [several(name, seed, count, rows, count * rows) for seed in range(int(runs))]
        cells = [
            f"{np.mean([wrong(way, *scene) for scene in scenes]):.1%}"
            for way in names[: 3 if name == "homography" else 4]
        ]
        print(f"| {count} of {name}, {rows} rows each | {' | '.join(cells)} |")


def pairs(table):
    return [table[columns].to_numpy(float).copy() for columns in (["x1", "y1"], ["x2", "y2"])]


class Pair:
    threshold = 3.0

    def __init__(self, matches, validation):
        self.data = pairs(matches)
        self.checks = pairs(validation[validation.get("label", validation.x1 * 0 + 1) > 0])

    def error(self, H):
        return (
            10.0 if H is None else min(ransac.Homography().residuals(H, *self.checks).mean(), 10.0)
        )


def matches(path, validation):
    checks = dict(list(pd.read_csv(validation).groupby("scene")))
    problems = [Pair(table, checks[scene]) for scene, table in pd.read_csv(path).groupby("scene")]
    solvers = {"ours": ours(ransac.Homography()), **peers("homography")}
    for name, error in zip(solvers, race(solvers, problems)[1].mean(axis=0), strict=True):
        print(f"{name}: {error:.2f} pixels")


def labelled(name, path):
    scenes = [table for _, table in pd.read_csv(path).groupby("scene")]
    for way in "pearl", "sequential", "j-linkage":
        found = [ransac.fit_many(PROBLEMS[name][0], *pairs(table), method=way) for table in scenes]
        shares = [
            mislabelled(t.label.to_numpy() - 1, f.labels)
            for t, f in zip(scenes, found, strict=True)
        ]
        print(f"{way}: {np.mean(shares):.1%} mislabelled")


commands = {
    "peers": against_peers,
    "methods": methods,
    "many": many,
    "matches": matches,
    "labelled": labelled,
}
commands[sys.argv[1]](*sys.argv[2:])

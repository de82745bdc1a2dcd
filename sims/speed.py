"""The cost of a robust step, in units of FilterPy's plain predict and update of one row.

usage: python sims/speed.py [ROUNDS]
"""

import sys
import time

import numpy as np
from filterpy.kalman import KalmanFilter
from scenes import cluttered, matrices

import kalmansac as ks


def robust(scene):
    kf = ks.KalmanSAC(ks.motion.ConstantVelocity(2, scene.q), scene.truth[0], np.eye(4))
    start = time.process_time()
    for t, frame in enumerate(scene.frames):
        estimate = kf.step(scene.sensor.reading(t, frame))
        _ = estimate.x, estimate.P, estimate.inliers
    return time.process_time() - start


def plain(scene):
    kf = KalmanFilter(dim_x=4, dim_z=2)
    kf.H, (kf.F, kf.Q) = np.eye(2, 4), matrices(scene.q)
    rows = [frame[0] for frame in scene.frames]
    start = time.process_time()
    for row in rows:
        kf.predict()
        kf.update(row)
    return time.process_time() - start


rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 31
print("| Rows | Outliers | Cost |\n|--:|--:|--:|")
for rows, share in (1, 0.0), (1, 0.2), (20, 0.5), (200, 0.5), (2000, 0.5):
    scenes = (cluttered(np.random.default_rng(seed), rows, share) for seed in range(rounds))
    print(f"| {rows} | {share:.0%} | {np.median([robust(s) / plain(s) for s in scenes]):.2f} |")

"""A robot localises on landmarks, 40% of them misidentified, and is kidnapped midway.

usage: python examples/robot.py [OUT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import kalmansac as ks

DT, STEPS, KIDNAP = 0.1, 600, 300

rng = np.random.default_rng(0)
landmarks = rng.uniform(-25, 25, (60, 2))
motion = ks.motion.Wheeled(q=1e-3, q_turn=1e-4)
lidar = ks.sensors.RangeBearing(std=[0.1, 0.02], offset=[0.3, 0.0])

pose, truth, messages = np.array([-16.0, -18.0, 0.2]), [], []
for k in range(STEPS):
    if k == KIDNAP:
        pose = np.array([14.0, 14.0, 2.6])
    ahead = np.array([np.cos(pose[2]), np.sin(pose[2])])
    offsets = landmarks - pose[:2] - 0.3 * ahead
    seen = np.argsort(np.linalg.norm(offsets, axis=1))[:8]
    dx, dy = offsets[seen].T
    z = rng.normal(np.column_stack([np.hypot(dx, dy), np.arctan2(dy, dx) - pose[2]]), lidar.std)
    ids = np.where(rng.random(8) < 0.4, (seen + rng.integers(1, 60, 8)) % 60, seen)
    speed, yaw_rate = 1.4, 0.06 + 0.3 * np.sin(k / 25)
    messages += [
        lidar.reading(k * DT, z, landmarks=landmarks[ids], ids=ids),
        motion.control(k * DT, rng.normal([speed, yaw_rate], [0.05, 0.02])),
    ]
    truth.append(pose)
    course = pose[2] + yaw_rate * DT / 2
    pose = pose + DT * np.array([speed * np.cos(course), speed * np.sin(course), yaw_rate])

track = ks.KalmanSAC(motion).run(messages)  # it is not told where it starts

truth = np.array(truth)
errors = {
    name: np.linalg.norm(result.x[:, :2] - truth[:, :2], axis=1)
    for name, result in {"filtered": track, "smoothed": track.smooth()}.items()
}
found = KIDNAP + np.argmax(errors["filtered"][KIDNAP:] < 0.5)
print(f"rejected {1 - track.inliers.mean():.0%} of sightings")
print(f"found again {found - KIDNAP} steps after the kidnap; resets: {track.resets[-1]}")
for name, error in errors.items():
    print(f"median {name} error: {100 * np.median(error):.1f} cm")

figure = Figure(figsize=(11, 5), layout="constrained")
plan, history = figure.subplots(1, 2)
plan.plot(*landmarks.T, "^", color="silver", label="landmarks")
plan.plot(
    *np.insert(truth[:, :2], KIDNAP, np.nan, 0).T, color="tab:green", lw=5, alpha=0.4, label="truth"
)
plan.plot(*np.insert(track.x[:, :2], found, np.nan, 0).T, color="k", lw=1, label="estimate")
plan.annotate(
    "",
    truth[KIDNAP, :2],
    truth[KIDNAP - 1, :2],
    arrowprops={"arrowstyle": "->", "color": "tab:red"},
)
plan.set(aspect=1, xlabel="x (m)", ylabel="y (m)", title="The red arrow is the kidnap")
plan.legend(loc="lower right")
for name, error in errors.items():
    history.semilogy(track.t, error, lw=1, label=name)
history.set(xlabel="time (s)", ylabel="position error (m)")
history.legend()
figure.savefig(out := sys.argv[1] if len(sys.argv) > 1 else "robot.png")
print("wrote", out)

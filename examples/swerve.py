"""Plain FilterPy, FilterPy with a gate, and KalmanSAC, on a target that swerves in clutter.

usage: python examples/swerve.py [OUT.png]
"""

import sys

import numpy as np
from filterpy.kalman import KalmanFilter
from matplotlib.figure import Figure
from scipy.stats import chi2

import kalmansac as ks

STEPS, ROWS, Q, STD = 120, 8, 0.05, 1.0
X0, P0 = np.array([0.0, 0.0, 4.0, 0.0]), np.eye(4)

rng = np.random.default_rng(0)
velocities = np.repeat([[4, 0], [-1, 7], [6, -3], [0, -7]], STEPS // 4, axis=0)
truth = np.cumsum(velocities, axis=0)
frames = truth[:, None] + rng.normal(0, STD, (STEPS, ROWS, 2))
clutter = rng.random((STEPS, ROWS)) < 0.5
frames[clutter] += rng.uniform(-60, 60, (clutter.sum(), 2))


def filterpy(q, gate=np.inf):
    kf = KalmanFilter(dim_x=4, dim_z=2)
    kf.x, kf.P, kf.H, kf.R = X0.copy(), P0.copy(), np.eye(2, 4), STD**2 * np.eye(2)
    kf.F = np.kron([[1, 1], [0, 1]], np.eye(2))
    kf.Q = q * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
    for frame in frames:
        kf.predict()
        errors, spread = frame - kf.x[:2], kf.P[:2, :2] + kf.R
        for z in frame[(errors @ np.linalg.inv(spread) * errors).sum(axis=1) < gate]:
            kf.update(z)
        yield kf.x[:2].copy()


def kalmansac(q):
    kf = ks.KalmanSAC(ks.motion.ConstantVelocity(dims=2, q=q), X0, P0, t0=0)
    camera = ks.sensors.Position(std=STD)
    for t, frame in enumerate(frames, start=1):
        yield kf.step(camera.reading(t, frame)).x[:2]


def rmse(path):
    return np.sqrt(((np.array(list(path)) - truth) ** 2).sum(axis=1).mean())


filters = {
    "plain FilterPy": filterpy,
    "gated FilterPy": lambda q: filterpy(q, gate=chi2.ppf(0.999, 2)),
    "KalmanSAC": kalmansac,
}
figure = Figure(figsize=(12, 4.2), layout="constrained")
print(f"{'RMSE':16} q={Q}  with its best q")
for axes, (name, run) in zip(figure.subplots(1, 3), filters.items(), strict=True):
    path = np.array(list(run(Q)))
    best, best_q = min((rmse(run(q)), q) for q in np.logspace(-2, 2, 9))
    print(f"{name:16} {rmse(path):6.1f}  {best:6.1f} (q={best_q:.2g})")
    axes.plot(*frames.reshape(-1, 2).T, ".", ms=2, color="silver")
    axes.plot(*truth.T, color="tab:green", lw=4, alpha=0.4, label="truth")
    axes.plot(*path.T, color="k", lw=1, label="estimate")
    axes.set(title=f"{name}: RMSE {rmse(path):.1f}", xlim=(-60, 340), ylim=(-150, 270), aspect=1)
axes.legend()
figure.savefig(out := sys.argv[1] if len(sys.argv) > 1 else "swerve.png")
print("wrote", out)

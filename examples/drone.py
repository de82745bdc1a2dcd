"""A drone through wild fixes, a multipath step and an outage, beside a gated EKF.

usage: python examples/drone.py [OUT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import kalmansac as ks
from kalmansac import sim

# A barometer reads the height plus a bias that the weather moves.
motion = ks.motion.Inertial() + ks.motion.RandomWalk(1, q=1e-3, states="weather")
barometer = ks.sensors.Position(0.3, states=["z"], bias="weather", name="barometer")
gps = ks.sensors.Position([0.5, 0.5, 1.5], name="GPS")
SPELLS = {"wild fixes": (25, 15), "multipath": (50, 15), "outage": (80, 10)}  # start, duration


def path(t):
    place = 30 * np.sin(t / 5), 15 * np.sin(t / 2.5), 20 + 4 * np.sin(t / 7)
    return *place, 0.2 * np.sin(t / 2.5), 0.1 * np.sin(t / 5), 2 + t / 6


def during(name):
    return {"sensor": "GPS", **dict(zip(("start", "duration"), SPELLS[name], strict=True))}


rigs = [sim.Rig(gps, every=10), sim.Rig(barometer, every=25)]
faults = [sim.faults.Clutter(0.3, **during("wild fixes")), sim.faults.Dropout(**during("outage"))]
scene = sim.fly(motion, path, rigs, faults, duration=105, rate=50)
start, duration = SPELLS["multipath"]
for k, record in enumerate(scene.records):
    if record.reading.sensor is gps and 0 <= record.reading.t - start < duration:
        scene.records[k] = record.spoiled(record.labels, record.reading.z + np.array([16, -12, 0]))
steps = scene.steps(scene.records)

# Unlike KalmanSAC, the EKF is told where and how the flight starts.
ekf = sim.ESTIMATORS["gate"].run(motion, scene.x0, scene.P0, steps, size=1e-4)
kf = ks.KalmanSAC(motion)
tracks = {"gated EKF": [x for x, *_ in ekf], "KalmanSAC": [kf.step(*step).x for step in steps]}

figure = Figure(figsize=(10, 4), layout="constrained")
axes = figure.subplots()
print(f"{'worst error (m)':16}", *(f"{name:>11}" for name in SPELLS))
for name, states in tracks.items():
    errors = np.linalg.norm(np.array(states)[:, :3] - scene.truth[:, :3], axis=1)
    worst = (
        errors[(scene.times >= a) & (scene.times < a + b + 5)].max() for a, b in SPELLS.values()
    )
    print(f"{name:16}", *(f"{error:11.1f}" for error in worst))
    axes.semilogy(scene.times, errors, lw=1, label=name)
for name, (start, duration) in SPELLS.items():
    axes.axvspan(start, start + duration, color="0.93", zorder=0)
    axes.text(start + duration / 2, 1.01, name, ha="center", transform=axes.get_xaxis_transform())
axes.set(xlabel="time (s)", ylabel="error (m)", ylim=(0.03, None))
axes.legend(loc="upper left")
figure.savefig(out := sys.argv[1] if len(sys.argv) > 1 else "drone.png")
print("wrote", out)

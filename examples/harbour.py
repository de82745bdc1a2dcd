"""Boats on a radar that looks north, among false echoes: python examples/harbour.py"""

import numpy as np

import kalmansac as ks

rng = np.random.default_rng(0)
motion = ks.motion.ConstantVelocity(dims=2, q=0.05)
radar = ks.sensors.Radar([4.0, 0.008], at=(0, 0, np.pi / 2), reach=1200, field_of_view=2.0)

# Each boat is a complex number, and holds its speed while it slowly turns.
places = rng.uniform(-350, 350, 8) + 1j * rng.uniform(450, 900, 8)
velocities = rng.uniform(2, 4, 8) * np.exp(1j * (np.angle(650j - places) + rng.normal(0, 0.4, 8)))
turns = np.exp(1j * rng.normal(0, 0.02, 8))

readings = []
for t in np.arange(0, 150, 2.0):
    seen = places[rng.random(len(places)) < 0.85]
    true = rng.normal(np.column_stack([abs(seen), np.angle(seen) - np.pi / 2]), radar.std)
    false = rng.uniform([100, -1], [1200, 1], (rng.poisson(25), 2))
    readings.append(radar.reading(t, np.vstack([true, false])))
    places, velocities = places + 2 * velocities, velocities * turns

tracks = ks.MultiTracker(motion).run(readings).smooth()
durations = tracks.to_frame().groupby("id").time.agg(np.ptp)
print(f"{len(places)} boats, {sum(durations > 120)} long tracks, {sum(durations <= 120)} short")
tracks.plot("Boats on a radar").savefig("harbour.png")

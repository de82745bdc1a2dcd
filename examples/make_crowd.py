"""Write the simulated crowd.csv: python examples/make_crowd.py examples/crowd.csv"""

import sys

import pandas as pd

import kalmansac as ks
from kalmansac import sim

walkers, camera = ks.motion.ConstantVelocity(2, 0.02), ks.sensors.Position(0.2, exclusive=True)
scene = sim.crowd(walkers, camera, targets=5, size=40, speed=0.8, clutter=3, steps=50, dt=0.5)
rows = [(reading.t, *z) for reading in scene.readings for z in reading.z]
pd.DataFrame(rows, columns=["time", "x", "y"]).round(2).to_csv(sys.argv[1], index=False)

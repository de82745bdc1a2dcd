"""Simulate drive.csv: a car's GPS log with a quarter of its fixes wrong, and a tunnel.

usage: python examples/make_drive.py [OUT.csv]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymap3d

rng = np.random.default_rng(4)
t = np.arange(400.0)
turn = 2 * np.pi * t / 400
path = np.column_stack([260 * np.sin(turn) + 25 * np.sin(3 * turn), 150 * np.sin(2 * turn)])
fixes = path + rng.normal(0, 2.5, path.shape)
jumps = rng.random(len(t)) < 0.25
fixes[jumps] += rng.normal(0, 45, (jumps.sum(), 2))
latitude, longitude, _ = pymap3d.enu2geodetic(*fixes.T, 0, 46.05, 14.5, 0)
log = pd.DataFrame({"time": t, "latitude": latitude.round(7), "longitude": longitude.round(7)})
out = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("drive.csv")
log.drop(range(222, 230)).to_csv(out, index=False)

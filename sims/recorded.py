"""Horizontal RMSE of `kalmansac track`, with no options, on a recorded log with ground truth.

usage: python sims/recorded.py LOG.csv TRUTH.csv [FROM TO]

The truth has `time` and either `latitude, longitude` or `x, y`. FROM and TO limit the times scored.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pymap3d

from kalmansac.cli import main

log, truth = sys.argv[1], pd.read_csv(sys.argv[2])
with tempfile.TemporaryDirectory() as folder:
    if main(["track", log, "-o", str(out := Path(folder, "track.csv"))]):
        sys.exit(1)
    track = pd.read_csv(out).iloc[5:]
if len(sys.argv) > 3:
    track = track[track.time.between(float(sys.argv[3]), float(sys.argv[4]))]
geodetic = "latitude" in track
columns = ["latitude", "longitude"] if geodetic else ["x", "y"]
found = track[columns].to_numpy().T
true = np.array([np.interp(track.time, truth.time, truth[name]) for name in columns])
errors = np.array(pymap3d.geodetic2enu(*found, 0, *true, 0)[:2]) if geodetic else found - true
print(f"horizontal RMSE: {np.sqrt((errors**2).sum(axis=0).mean()):.2f}")

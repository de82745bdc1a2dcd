"""Least squares beside RANSAC, on a line with half its points wrong.

usage: python examples/line.py [OUT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from kalmansac import ransac

rng = np.random.default_rng(1)
x = rng.uniform(0, 10, 200)
y = 2 * x + 1 + rng.normal(0, 0.3, 200)
y[:100] = rng.uniform(-10, 15, 100)

least_squares = np.polyfit(x, y, 1)
fit = ransac.fit(ransac.Regression(), x, y)

figure = Figure(figsize=(7, 4.5), layout="constrained")
axes = figure.subplots()
axes.plot(x[fit.inliers], y[fit.inliers], ".", color="tab:blue", label="inliers")
axes.plot(x[~fit.inliers], y[~fit.inliers], "x", color="tab:gray", ms=4, label="outliers")
print("truth:          y = 2.00 x + 1.00")
for name, line, color in ("least squares", least_squares, "tab:red"), ("RANSAC", fit.params, "k"):
    print(f"{name + ':':15} y = {line[0]:.2f} x + {line[1]:.2f}")
    axes.plot([0, 10], np.polyval(line, [0, 10]), color=color, label=name)
axes.legend()
figure.savefig(out := sys.argv[1] if len(sys.argv) > 1 else "line.png")
print("wrote", out)

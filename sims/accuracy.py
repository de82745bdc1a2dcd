"""Position RMSE as a multiple of an oracle's, beside FilterPy with its best chi-square gate.

usage: python sims/accuracy.py [RUNS]
"""

import sys

import numpy as np
from scenes import SCENES, coverage, error_ratio, filterpy, ours

GATES = (6.0, 9.2, 13.8, 25.0, 100.0, np.inf)

runs = int(sys.argv[1]) if len(sys.argv) > 1 else 40
print("| Scene | Median | Worst | 95% ellipse holds | Best gate, median |\n|---|--:|--:|--:|--:|")
for name, make in SCENES.items():
    scenes = [make(np.random.default_rng(seed)) for seed in range(runs)]
    pairs = [(scene, ours(scene)) for scene in scenes]
    ratios = [error_ratio(scene, track.x) for scene, track in pairs]
    held = np.mean([coverage(*pair) for pair in pairs])
    gated = min(np.median([error_ratio(s, filterpy(s, gate)) for s in scenes]) for gate in GATES)
    print(f"| {name} | {np.median(ratios):.2f} | {max(ratios):.2f} | {held:.1%} | {gated:.2f} |")

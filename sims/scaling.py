"""A study's throughput with one worker and with two, and its coordinator's memory.

usage: python sims/scaling.py [SEEDS]      (Linux or macOS)
"""

import subprocess
import sys
import tempfile
from pathlib import Path

STUDY = """
seeds = {seeds}
steps = {steps}
tuning_seeds = 1
estimators = ["kalmansac", "plain"]
motion = {{ model = "ConstantVelocity", dims = 2, q = 1.0 }}
sensors.camera = {{ model = "Position", std = 1.0, rows = 20 }}
faults.clutter = {{ model = "Clutter", share = 0.5 }}
"""
# The coordinator's own peak, without its workers', and the whole command's time.
RUN = """
import resource, sys, time
start = time.perf_counter()
from kalmansac.cli import main
assert main(sys.argv[1:]) == 0
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.perf_counter() - start, peak / 2 ** (20 if sys.platform == "darwin" else 10))
"""


def measure(seeds, workers):
    with tempfile.TemporaryDirectory() as folder:
        (study := Path(folder, "study.toml")).write_text(STUDY.format(seeds=seeds, steps=500))
        command = [
            sys.executable,
            "-c",
            RUN,
            "simulate",
            study,
            "-o",
            folder,
            "--workers",
            str(workers),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    return map(float, done.stdout.split()[-2:])


seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
(one, _), (two, peak), (_, least) = (
    measure(seeds, 1),
    measure(seeds, 2),
    measure(seeds // 20 + 1, 2),
)
print(f"two workers: {one / two:.2f} times the throughput of one ({two:.0f} s against {one:.0f} s)")
print(f"coordinator's peak: {least:.0f} MB for {seeds // 20 + 1} seeds, {peak:.0f} MB for {seeds}")

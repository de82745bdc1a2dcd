"""The time and peak memory of `kalmansac track` on large logs, fleets, and input past its limits.

usage: python sims/sizes.py [SCALE]      (Linux or macOS; a SCALE below 1 shrinks every run)
"""

import gzip
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the units of ru_maxrss
NOISE = "--std", "2", "--q", "0.1"
RUNS = [
    ("long.csv",),
    ("long.csv", *NOISE, "--rows", "rows.csv"),
    ("fixes.csv",),
    ("fixes.jsonl", *NOISE),
    ("one.csv", *NOISE),
    ("fleet.csv", *NOISE, "--by", "vehicle"),
    ("one.csv",),
    ("fleet.csv", "--by", "vehicle"),
    ("zeros.csv.gz",),
]


def write_logs(folder, scale):
    import numpy as np
    import pandas as pd
    from scenes import fixes, write_log

    t, z = fixes(count := int(1_000_000 * scale))
    write_log(folder / "long.csv", t, z)
    dates = np.datetime_as_string(np.datetime64("2024-03-05") + np.arange(count).astype("m8[s]"))
    log = pd.DataFrame({"time": dates, "lat": 46 + z[:, 1] / 111e3, "lon": 9 + z[:, 0] / 77e3})
    log.round(7).to_csv(folder / "fixes.csv", index=False)
    log.round(7).to_json(folder / "fixes.jsonl", orient="records", lines=True)
    short = log[: count // 10].round(7)
    short.to_csv(folder / "one.csv", index=False)
    short.assign(vehicle=short.index // 10).to_csv(folder / "fleet.csv", index=False)
    (folder / "zeros.csv.gz").write_bytes(gzip.compress(b"time,x\n" + b"0,0\n" * 16 * count))


def measure(folder, *words, log=None):
    command = [sys.executable, "-m", "kalmansac", "track", *words, "-o", "out.csv"]
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, child.returncode, used = os.wait4(child.pid, 0)
    size, peak = (folder / (log or words[0])).stat().st_size / 2**20, used.ru_maxrss / MEGABYTE
    ending = ", refused" * bool(child.returncode)
    spent = used.ru_utime + used.ru_stime
    return f"{' '.join(words)}: {size:.2f} MB, {spent:.1f} s, peak memory {peak:.0f} MB{ending}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        # In another process, since a child's peak counts the memory that its parent had.
        scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
        writer = multiprocessing.Process(target=write_logs, args=[Path(name), scale])
        writer.start()
        writer.join()
        measure(Path(name), "one.csv", *NOISE)  # so that nothing is left to compile
        for run in RUNS:
            print(measure(Path(name), *run), flush=True)

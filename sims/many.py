"""MultiTracker, with its defaults, beside other libraries' trackers, which are tuned.

usage: python sims/many.py crowds [SEEDS]
       python sims/many.py points FOLDER STD Q CUTOFF     (x, y, and perhaps sensor)
       python sims/many.py boxes FOLDER                   (left, top, width, height, score)
       python sims/many.py speed [MOST_TARGETS]

A folder has SEQ.frames.csv, SEQ.detections.csv and SEQ.truth.csv, perhaps gzipped. All have `time`.
The truth has `id`, and for boxes `ignore`: 1 excuses a track on it, and 2 is only not scored.

The scores need: pip install stonesoup trackeval. The other peers: trackers norfair norfair_rs
"""

import math
import sys
import tempfile
import time
from collections import namedtuple
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace as Facts

import many_peers as peers
import numpy as np
import pandas as pd
from speed import unit

import kalmansac as ks
from kalmansac import sim

# A frame has each sensor's rows. The truth's rows start with an id. The peers know all of `told`.
Run = namedtuple("Run", "times frames truth told")
BOX = ["left", "top", "width", "height"]


def ours(run, exclusive=True):
    tracker = ks.MultiTracker(ks.motion.ConstantVelocity(2, run.told.q))
    sensor = partial(ks.sensors.Position, run.told.std, exclusive=exclusive)
    sensors = {name: sensor(name=str(name)) for name in set().union(*run.frames)}
    for t, frame in zip(run.times, run.frames, strict=True):
        found = tracker.step(*(sensors[name].reading(t, rows) for name, rows in frame.items()))
        yield found.ids, found.x[:, :2]


def our_boxes(run):
    tracker, detector = ks.MultiTracker(ks.motion.Box()), ks.sensors.Box()
    for t, rows in zip(run.times, map(peers.pooled, run.frames), strict=True):
        found = tracker.step(detector.reading(t, rows[:, :4], scores=rows[:, 4]))
        yield found.ids, found.x[:, :4]


def simulated(seed, targets=10, size=500.0, clutter=5, detection=0.9, steps=60):
    told = Facts(q=0.05, std=3.0, speed=5.0, detection=detection, density=clutter / size**2)
    scene = sim.crowd(
        ks.motion.ConstantVelocity(2, told.q), ks.sensors.Position(told.std, exclusive=True),
        targets=targets, size=size, speed=told.speed, lifetime=80, detection=detection,
        clutter=clutter, steps=steps, seed=seed,
    )  # fmt: skip
    told.cutoff = scene.cutoff
    truth = [np.c_[ids, x[:, :2]] for ids, x in zip(scene.ids, scene.truth, strict=True)]
    return Run(scene.times, [{"": np.array(scan.z)} for scan in scene.readings], truth, told)


def recorded(folder, row, true_row):
    paths = sorted(Path(folder).glob("*.frames.csv*")) or sys.exit(f"no SEQ.frames.csv in {folder}")
    for name in (path.name.split(".frames.")[0] for path in paths):
        scans, rows, truth = (
            pd.read_csv(next(Path(folder).glob(f"{name}.{part}.csv*")))
            for part in ("frames", "detections", "truth")
        )
        by, z, frames = rows.get("sensor", np.zeros(len(rows))), rows[row].to_numpy(float), {}
        for t, sensor in zip(scans.time, scans.get("sensor", [0] * len(scans)), strict=True):
            frames.setdefault(t, {})[sensor] = z[(rows.time == t) & (by == sensor)]
        states = truth.reindex(columns=["id", *true_row], fill_value=0).to_numpy(float)
        yield Run([*frames], [*frames.values()], [states[truth.time == t] for t in frames], None)


def informed(run, std, q, cutoff):
    """With the targets' speed, the detection rate and the clutter's density, from the truth."""
    scans, x = [peers.pooled(frame) for frame in run.frames], np.vstack(run.truth)
    t = np.repeat(run.times, [len(true) for true in run.truth])
    moves = pd.DataFrame(np.c_[t, x[:, 1:]]).groupby(x[:, 0]).diff().dropna().to_numpy()
    speed = np.sqrt(np.mean((moves[:, 1:] / moves[:, :1]) ** 2))
    gaps = (true[:, None, 1:] - z for true, z in zip(run.truth, scans, strict=True))
    seen = sum((np.linalg.norm(gap, axis=2) < 3 * std).any(axis=1).sum() for gap in gaps)
    z = np.vstack(scans)
    density = max(len(z) - seen, 1) / len(scans) / np.ptp(z, axis=0).prod()
    known = {"speed": speed, "detection": seen / len(x), "density": density}
    return run._replace(told=Facts(std=std, q=q, cutoff=cutoff, **known))


def point_scores(track, runs):
    """Stone Soup's GOSPA as a root mean square, and the missed and false tracks in a frame."""
    from stonesoup.metricgenerator.ospametric import GOSPAMetric

    cutoff, parts = runs[0].told.cutoff, []
    metric = GOSPAMetric(p=2, c=cutoff, measure=lambda a, b: math.dist(a.at, b.at))
    for run in runs:
        for (_, found), truth in zip(track(run), run.truth, strict=True):
            sets = [[Facts(at=at, timestamp=0) for at in x.tolist()] for x in (found, truth[:, 1:])]
            value = metric.compute_gospa_metric(*sets)[0].value if any(sets) else {}
            parts.append([value.get(part, 0) for part in ("localisation", "missed", "false")])
    means = np.mean(parts, axis=0)
    return np.sqrt(means.sum()), *np.abs(means[1:]) / (cutoff**2 / 2)


def write_mot(path, frames):
    rows = [np.c_[np.full(len(rows), k), rows] for k, rows in enumerate(frames, 1)]
    np.savetxt(path, np.vstack(rows), "%.8g", ",")


def box_scores(track, runs):
    """HOTA and IDF1 from trackeval, which reads MOTChallenge's files and applies its rules."""
    import trackeval

    quiet, marks = {"PRINT_CONFIG": False}, np.array([[1, 1], [0, 8], [0, 3]])  # scored, class
    hota, identity = trackeval.metrics.HOTA(), trackeval.metrics.Identity(dict(quiet))
    with tempfile.TemporaryDirectory() as folder:
        for k, run in enumerate(runs):
            truth = (np.c_[x[:, :5], marks[x[:, 5].astype(int)]] for x in run.truth)
            write_mot(f"{folder}/{k}.truth", truth)
            found = (np.c_[ids, boxes, np.ones((len(ids), 2))] for ids, boxes in track(run))
            write_mot(f"{folder}/{k}.txt", found)
        lengths = {str(k): len(run.times) for k, run in enumerate(runs)}
        files = trackeval.datasets.MotChallenge2DBox({
            "GT_FOLDER": folder, "GT_LOC_FORMAT": "{gt_folder}/{seq}.truth", "SEQ_INFO": lengths,
            "TRACKERS_FOLDER": folder, "TRACKERS_TO_EVAL": ["."], "TRACKER_SUB_FOLDER": ".",
            "SKIP_SPLIT_FOL": True, **quiet,
        })  # fmt: skip
        raw = {k: files.get_raw_seq_data(".", k) for k in lengths}
    data = {k: files.get_preprocessed_seq_data(raw[k], "pedestrian") for k in raw}
    hota, identity = (
        metric.combine_sequences({k: metric.eval_sequence(data[k]) for k in data})
        for metric in (hota, identity)
    )
    return 100 * hota["HOTA"].mean(), 100 * identity["IDF1"]


def tuned(track, grid, scores, runs, best):
    """The settings and their scores, after trying each setting's values with the best so far."""
    settings = {name: values[0] for name, values in grid.items()}
    found = settings, scores(partial(track, **settings), runs)
    for name, values in grid.items():
        tries = [found[0] | {name: value} for value in values[1:]]
        others = [(one, scores(partial(track, **one), runs)) for one in tries]
        found = best(found, *others, key=lambda pair: pair[1][0])
    return found


def head(*names):
    print(f"\n| {' | '.join(names)} |\n|---|{'--:|' * (len(names) - 1)}")


def compare(title, columns, own, others, scores, runs, tuning=None, best=min):
    head(title, *columns, "Settings")
    for name, (track, grid) in ({name: (own[name], {}) for name in own} | others).items():
        settings, found = tuned(track, grid, scores, tuning if grid and tuning else runs, best)
        if grid and tuning:
            found = scores(partial(track, **settings), runs)
        chosen = ", ".join(f"{key} {value}" for key, value in settings.items()) or "defaults"
        print(f"| {name} |", *(f"{value:.2f} |" for value in found), f"{chosen} |", flush=True)


def crowds(seeds=5):
    """The peers are tuned on seed 0, which is not scored."""
    others, own = peers.installed(peers.POINTS), {"kalmansac": ours}
    scenes = {"Ordinary": {}, "Heavy clutter": {"clutter": 40}, "Faint": {"detection": 0.6}}
    for name, scene in scenes.items():
        first, *runs = (simulated(seed, **scene) for seed in range(int(seeds) + 1))
        compare(name, ("GOSPA", "Missed", "False"), own, others, point_scores, runs, [first])


def points(folder, std, q, cutoff):
    """The peers are tuned on the runs that are scored, or on the first 4,000 rows of long ones."""
    known = float(std), float(q), float(cutoff)
    runs = [informed(run, *known) for run in recorded(folder, ["x", "y"], ["x", "y"])]
    ends = [sum(np.cumsum([len(peers.pooled(f)) for f in run.frames]) <= 4000) for run in runs]
    starts = [Run(*(x[:n] for x in run[:3]), run.told) for run, n in zip(runs, ends, strict=True)]
    own = {"kalmansac, exclusive": ours, "kalmansac, not exclusive": partial(ours, exclusive=False)}
    others = peers.installed(peers.POINTS)
    compare("Tracker", ("GOSPA", "Missed", "False"), own, others, point_scores, runs, starts)


def boxes(folder):
    """The peers are tuned on the runs that are scored."""
    runs = list(recorded(folder, [*BOX, "score"], [*BOX, "ignore"]))
    own, others = {"kalmansac": our_boxes}, peers.installed(peers.BOXES)
    compare("Tracker", ("HOTA", "IDF1"), own, others, box_scores, runs, best=max)


def cost(track, run):
    """The median frame of the second half, in FilterPy steps."""
    stamps = [time.process_time() for _ in track(run)]
    return np.median(np.diff(stamps[len(stamps) // 2 :])) / np.median([unit() for _ in range(5)])


def speed(most=10_000):
    """There are half as many false rows as targets, and the same density at each size."""
    sizes = [n for n in (10, 100, 1000, 10_000) if n <= int(most)]
    dots = {n: simulated(0, n, 200 * n**0.5, n / 2, steps=30) for n in sizes}
    limits, filmed = {"kalmansac": 10_000, "Stone Soup GNN": 100, "Stone Soup JPDA": 100}, {}
    for n in sizes[:3]:
        scans = map(peers.pooled, dots[n].frames)
        frames = [{"": np.c_[z, np.tile([40, 100, 0.9], (len(z), 1))]} for z in scans]
        filmed[n] = dots[n]._replace(times=dots[n].times / 30, frames=frames)
    for kind, runs, own, others in (
        ("Points", dots, ours, peers.installed(peers.POINTS | peers.RUST_POINTS)),
        ("Boxes", filmed, our_boxes, peers.installed(peers.BOXES | peers.RUST_BOXES)),
    ):
        head(f"{kind}: a frame in FilterPy steps", *(f"{n:,} targets" for n in runs))
        for name, (track, _) in ({"kalmansac": (own, {})} | others).items():
            reach = limits.get(name, 1000)
            cells = (f"{cost(track, runs[n]):,.1f} |" if n <= reach else "- |" for n in runs)
            print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (crowds, points, boxes, speed)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    scorer = {"speed": None, "boxes": "trackeval"}.get(sys.argv[1], "stonesoup")
    if scorer and not find_spec(scorer):
        sys.exit(f"The scores need: pip install {scorer}")
    parts[sys.argv[1]](*sys.argv[2:])

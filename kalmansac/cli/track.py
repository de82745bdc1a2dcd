"""`kalmansac track`: clean a log."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from kalmansac._files import all_or_none
from kalmansac.filter.state import Status
from kalmansac.filter.track import Track
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion import ConstantVelocity

if TYPE_CHECKING:
    from kalmansac.io.log import Log

_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg")


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "track",
        help="track the target in a CSV log",
        description="Track the target in a CSV log, and reject its outliers. Beside 'time', the "
        "columns are x[, y[, z]]; or latitude, longitude[, height]; or range, anchor_x, "
        "anchor_y[, anchor_z]. Noise that is not given is estimated from the log.",
    )
    add = parser.add_argument
    add("log", type=Path, metavar="LOG")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="write an estimate for each time")
    add("--rows", type=Path, metavar="ROWS.csv", help="write every row with its verdict")
    add("--plot", type=Path, metavar="OUT.png", help="draw the track")
    add(
        "--std", type=_positives, help="deviation of a true reading; or one for each axis, as 2,2,5"
    )
    add(
        "--q",
        type=_positives,
        help="variance that the velocity gains in a second; or one for each axis",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    # pandas and Matplotlib are slow to import, and --help needs neither.
    from kalmansac.cli.noise import estimate_noise
    from kalmansac.io.log import read_log
    from kalmansac.io.output import write_table
    from kalmansac.io.table import LogError

    outputs = [path for path in (args.output, args.rows, args.plot) if path]
    _check_paths(args.log, outputs, args.plot)
    try:
        log = read_log(args.log)
    except LogError as error:
        raise LogError(f"{args.log}: {error}") from None
    for name, values, axes in (("std", args.std, log.z.shape[1]), ("q", args.q, log.dims)):
        if values and len(values) not in (1, axes):
            raise ValueError(f"--{name} has {len(values)} values, and this log takes 1 or {axes}")

    with all_or_none(outputs) as drafts:
        std, q = args.std, args.q
        if not (std and q):
            with _progress("estimating noise", " passes") as bar:
                std, q = estimate_noise(log, std, q, bar.update)
            print(f"noise: --std {_listed(std)} --q {_listed(q)}")
        kf = KalmanSAC(ConstantVelocity(log.dims, np.squeeze(q)))
        with _progress("tracking", " steps", log.readings(np.squeeze(std))) as readings:
            track = Track.gather(kf.motion, map(kf.step, readings))
        if log.anchors is not None and track.std[-1, 0] > 1e20:
            raise LogError(f"{args.log}: no ranges fix a position: that takes {log.dims} anchors")
        if args.output:
            write_table(log.estimates(track), drafts[args.output])
        if args.rows:
            write_table(log.verdicts(track), drafts[args.rows])
        if args.plot:
            from kalmansac.plot import draw

            draw(log, track, args.log.name).savefig(drafts[args.plot], format=args.plot.suffix[1:])
    print(_summary(log, track))
    print(
        f"wrote {', '.join(map(str, outputs))}" if outputs else "add -o OUT.csv to save the track"
    )


def _check_paths(log: Path, outputs: list[Path], plot: Path | None) -> None:
    taken = {log.resolve(): "the log"}
    for path in outputs:
        if path.resolve() in taken:
            raise ValueError(f"writing {path} would overwrite {taken[path.resolve()]}")
        taken[path.resolve()] = "another output"
    if plot and plot.suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(f"--plot {plot} must end in one of {', '.join(_PLOT_FORMATS)}")


def _positives(text: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        values = (math.nan,)
    if not all(0 < value < math.inf for value in values):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return values


def _listed(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:.15g}" for value in values)


def _progress(task: str, unit: str, items: Any = None) -> Any:
    """A bar that appears only if the task is long, and writes little to a file."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(items, task, unit=unit, delay=2.0, mininterval=interval, leave=False)


def _summary(log: Log, track: Track) -> str:
    skipped = int(np.isnan(track.distances).sum())
    outliers = len(log.t) - skipped - int(track.inliers.sum())
    lost = int((track.status == Status.LOST).sum())
    parts = [
        f"{len(log.t)} rows in {len(track)} steps",
        f"{outliers} outliers ({outliers / len(log.t):.1%})",
        *([f"{skipped} rows skipped"] if skipped else []),
        f"{track.resets[-1]} resets",
        *([f"lost for {lost} steps"] if lost else []),
    ]
    return ", ".join(parts)

"""`kalmansac track`: clean a log."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from kalmansac._files import all_or_none
from kalmansac.filter.track import Track
from kalmansac.filter.tracker import KalmanSAC, batches

if TYPE_CHECKING:
    from kalmansac.cli.plan import Plan

_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg")


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "track",
        help="track the target in a CSV log",
        description="Track the target in a CSV log, and reject its outliers. Beside 'time', the "
        "columns are x[, y[, z]]; or latitude, longitude[, height]; or range, anchor_x, "
        "anchor_y[, anchor_z]; or pseudorange, sat_x, sat_y, sat_z. "
        "Noise that is not given is estimated from the log.",
    )
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("log", type=Path, nargs="?", metavar="LOG")
    source.add_argument(
        "--config",
        type=Path,
        metavar="FILE.toml",
        help="a motion, sensors and odometry, each with its file",
    )
    add("-o", "--output", type=Path, metavar="OUT.csv", help="write an estimate for each time")
    add("--rows", type=Path, metavar="ROWS.csv", help="write every row with its verdict")
    add("--smooth", action="store_true", help="let later readings correct earlier estimates")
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
    # pandas is slow to import, and --help needs none of this.
    from kalmansac import plot
    from kalmansac.cli import report
    from kalmansac.cli.config import plan_from_config
    from kalmansac.cli.noise import estimate_noise
    from kalmansac.cli.plan import plan_for_log
    from kalmansac.io.output import write_table

    if args.config and (args.std or args.q):
        raise ValueError("with --config, put std and q in the file")
    plan = (
        plan_from_config(args.config) if args.config else plan_for_log(args.log, args.std, args.q)
    )
    given, outputs = args.config or args.log, [p for p in (args.output, args.rows, args.plot) if p]
    _check_paths([given, *(log.table.path for log in plan.logs)], outputs, args.plot)
    with all_or_none(outputs) as drafts:
        if guessed := plan.guessed or any(source.guessed for source in plan.sources):
            with _progress("estimating noise", " passes") as bar:
                plan = estimate_noise(plan, bar.update)
        track = _follow(plan, args.smooth)
        place = track.states.index((plan.motion.positions or track.states)[0])
        if report.unobserved(plan, track)[:, place].all():
            raise ValueError(
                f"{given}: the rows never fix a position; are there enough anchors or sensors, "
                "and do the units agree?"
            )
        if args.output:
            write_table(report.estimates(plan, track), drafts[args.output])
        if args.rows:
            write_table(report.verdicts(plan, track), drafts[args.rows])
        if args.plot:
            plot.draw(track, report.marks(plan, track), given.name).savefig(drafts[args.plot])
    if guessed:
        print("noise:", _as_settings(plan) if args.config else _as_options(plan))
    print(report.summary(track))
    print(
        f"wrote {', '.join(map(str, outputs))}" if outputs else "add -o OUT.csv to save the track"
    )


def _follow(plan: Plan, smooth: bool) -> Track:
    kf = KalmanSAC(plan.motion, **plan.prior)
    with _progress("tracking", " steps", list(batches(plan.messages()))) as steps:
        estimates = (kf.step(*batch) for batch in steps)
        track = Track.gather(plan.motion, list(estimates) if smooth else estimates)
    return track.smooth() if smooth else track


def _as_options(plan: Plan) -> str:
    stds = np.hstack([source.sensor.std for source in plan.sources])
    return f"--std {_listed(stds)} --q {_listed(vars(plan.motion.parts[0])['q'])}"


def _as_settings(plan: Plan) -> str:
    values = {f"motion: {key}": vars(plan.motion.parts[0])[key] for key in plan.guessed}
    values |= {f"{sensor.name}: std": sensor.std for sensor, _, guessed in plan.sources if guessed}
    return "; ".join(f"{key} = {np.array(value).tolist()}" for key, value in values.items())


def _check_paths(inputs: list[Path], outputs: list[Path], plot: Path | None) -> None:
    taken = {path.resolve(): "an input" for path in inputs}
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
        values = (0.0,)
    if not all(1e-30 < value < 1e30 for value in values):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number between 1e-30 and 1e30")
    return values


def _listed(values: Any) -> str:
    return ",".join(f"{value:.15g}" for value in np.ravel(values))


def _progress(task: str, unit: str, items: Any = None) -> Any:
    """A bar that appears only if the task is long, and writes little to a file."""
    live = sys.stderr.isatty()
    return tqdm(items, task, unit=unit, delay=2, mininterval=0.2 if live else 10, leave=not live)

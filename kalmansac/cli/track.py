"""`kalmansac track`: clean a log."""

from __future__ import annotations

import argparse
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kalmansac._files import all_or_none
from kalmansac.cli.options import (
    BESIDE_CONFIG,
    add_dialect,
    add_many,
    check_paths,
    dialect_of,
    positive,
    positives,
    progress,
    refuse,
    sizes,
)

if TYPE_CHECKING:
    from kalmansac.cli.plan import Plan

_LISTED = 10  # objects whose noise is printed


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "track",
        help="track the target in a log",
        description="Track the target in a log, and reject its outliers. It reads CSV, TSV, "
        "Parquet, JSON, GPX, KML, TCX, FIT, NMEA, the logs of gpsd, RTKLIB, Android and PX4, and "
        "ROS bags. Beside 'time', the columns are x[, y[, z]]; or latitude, longitude[, height]; "
        "or range, anchor_x, anchor_y[, anchor_z]; or pseudorange, sat_x, sat_y, sat_z. "
        "Noise that is not given is estimated from the log.",
    )
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("log", type=Path, nargs="?", metavar="LOG")
    source.add_argument(
        "--config",
        type=Path,
        metavar="FILE.toml",
        help="a motion, sensors, and odometry or an IMU, each with its file",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="OUT.csv",
        help="write an estimate for each time; also .tsv, .json, .jsonl, .parquet, .gpx, .tum "
        "or .txt",
    )
    add("--rows", type=Path, metavar="ROWS.csv", help="write every row with its verdict")
    add(
        "--save-config",
        type=Path,
        metavar="OUT.toml",
        help="write a config with the noise that was estimated, to run live",
    )
    add("--by", metavar="COLUMN", help="track each value of this column apart")
    add("--smooth", action="store_true", help="let later readings correct earlier estimates")
    add("--rate", type=positive, metavar="HZ", help="write at most so many estimates a second")
    add("--plot", type=Path, metavar="OUT.png", help="draw the track")
    add("--std", type=positives, help="deviation of a true reading; or one for each axis, as 2,2,5")
    add(
        "--q",
        type=positives,
        help="variance that the velocity gains in a second; or one for each axis",
    )
    add(
        "--lasting",
        type=sizes,
        metavar="STD,SECONDS",
        help="the part of --std that persists, or one for each axis, and for how long",
    )
    add_many(parser)(
        "--window",
        type=positive,
        metavar="SECONDS",
        help="a scan's length, if its times differ",
    )
    add_dialect(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    # pandas is slow to import, and --help needs none of this.
    import pyarrow

    from kalmansac.cli import many
    from kalmansac.cli.aligning import aligned
    from kalmansac.cli.config import saved
    from kalmansac.cli.following import follow
    from kalmansac.cli.noise import estimate_each, stretches_of
    from kalmansac.cli.outputs import write
    from kalmansac.setup.mistakes import has_compass, likeliest_mistake

    if args.many:
        return many.run(args)
    refuse(args, "extended fps window", "needs --many")
    plans, tables = _read(args)
    pyarrow.default_memory_pool().release_unused()
    plan = next(iter(plans.values()))
    outputs = [path for path in (args.output, args.rows, args.plot, args.save_config) if path]
    given = args.config or args.log
    check_paths([given, *(log.table.path for log in plan.logs)], outputs, args.plot)
    plan, unmended, warnings = aligned(plan)
    plans[next(iter(plans))] = plan
    with all_or_none(outputs) as drafts:
        if guessed := any(own.models.guessed or own.models.rough for own in plans.values()):
            with progress("estimating noise", " passes") as bar:
                plans = estimate_each(plans, bar.update)
            plan = next(iter(plans.values()))
        with progress("tracking", " steps", sum(len(own.times()) for own in plans.values())) as bar:
            summary = write(args, plans, follow(plans, args.smooth, args.rate, bar.update), drafts)
        if args.save_config:
            folder = args.config.parent if args.config else Path()
            text = saved(plan, tables, folder, args.save_config)
            drafts[args.save_config].write_text(text, encoding="utf-8")
        if not summary.placed:
            raise ValueError(
                f"{given}: the rows never fix a position; are there enough anchors or sensors, "
                "and do the units agree?"
            )
    for note in dict.fromkeys(filter(None, (log.table.timing.note for log in plan.logs))):
        logging.getLogger("kalmansac").info(note)
    for key, own in list(plans.items())[: _LISTED if guessed else 0]:
        label = f"noise of {key!r}:" if args.by else "noise:"
        print(label, _as_settings(own) if args.config else _as_options(own))
    for name, (value, deviation) in plan.found.items():
        print(f"found {name} = {value:g} ± {deviation:g}")
    if plan.found and not (args.save_config or args.by):
        print("add --save-config TUNED.toml to keep what was found")
    if guessed and len(plans) > _LISTED:
        print(f"and {len(plans) - _LISTED} more")
    if any(log.std is not None for own in plans.values() for log in own.logs):
        print("the rows' deviations are the log's own; a std that you give replaces them")
    print(summary)
    for warning in warnings:
        print(f"warning: {warning}")
    if plan.motion.imu and plan.odometry and (summary.is_troubled or has_compass(plan.models)):
        with progress("looking for mistakes", " passes") as bar:
            stretches = stretches_of([plan], bar.update)
            advice = likeliest_mistake(plan.models, stretches, plan.odometry.z, unmended)
        if advice:
            print(f"warning: {advice}")
    print(
        f"wrote {', '.join(map(str, outputs))}" if outputs else "add -o OUT.csv to save the track"
    )


def _read(args: argparse.Namespace) -> tuple[dict[str, Plan], dict[str, Any]]:
    """A plan for each object, and the tables of a config for them."""
    from kalmansac.cli.config import plan_from_config
    from kalmansac.cli.plan import plans_for_log
    from kalmansac.io.settings import at
    from kalmansac.io.table import Table
    from kalmansac.setup.config import read_config

    if args.by:
        refuse(args, "save-config", "does not go with --by, under which noise differs")
    if not args.config:
        dialect = dialect_of(args)
        plans = plans_for_log(Table(args.log, dialect), args.by, args.std, args.q, args.lasting)
        table = {"file": str(args.log)} | {key: v for key, v in vars(dialect).items() if v}
        return plans, {"sensors": [table] * len(next(iter(plans.values())).sources)}
    refuse(args, "std q lasting by column times decimal topic", BESIDE_CONFIG)
    config = read_config(args.config)
    with at(str(args.config)):
        return {"": plan_from_config(config)}, config.tables


def _as_options(plan: Plan) -> str:
    (sensor, log), stds = plan.sources[0], [own.std for own in plan.models.sensors]
    options = {"std": np.hstack(stds)} if log.std is None else {}
    options |= {"lasting": np.hstack(sensor.lasting)} if sensor.lasting else {}
    options["q"] = vars(plan.models.parts[0])["q"]
    return " ".join(f"--{name} {_listed(values)}" for name, values in options.items())


def _as_settings(plan: Plan) -> str:
    values = {f"motion: {key}": vars(plan.models.parts[0])[key] for key in plan.models.guessed}
    for sensor in (own for own in plan.models.sensors if own.name in plan.models.rough):
        values[f"{sensor.name}: std"] = sensor.std
        values |= {f"{sensor.name}: lasting": sensor.lasting} if sensor.lasting else {}
    return "; ".join(f"{key} = {json.dumps(value)}" for key, value in values.items())


def _listed(values: Any) -> str:
    return ",".join(f"{value:.15g}" for value in np.ravel(values))

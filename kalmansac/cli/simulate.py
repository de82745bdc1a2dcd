"""`kalmansac simulate`: compare filters on simulated scenes."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "simulate",
        help="run a simulation study",
        description="Run the study in a TOML file; write runs.csv, summary.csv and report.html. "
        "Run it again to go on after an interruption.",
    )
    add = parser.add_argument
    add("study", type=Path, metavar="STUDY.toml")
    add("-o", "--output", type=Path, metavar="FOLDER", help="by default out/STUDY")
    add("--quick", action="store_true", help="a little of each scene, to check the file")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help="processes; by default one for each core")
    where("--scheduler", metavar="ADDRESS", help="of a Dask cluster, as tcp://host:8786")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from kalmansac.sim import run_study  # slow to import

    if args.workers is not None and args.workers < 1:
        raise ValueError("--workers must be at least 1")
    out = args.output or Path("out", args.study.stem + "-quick" * args.quick)
    runs = run_study(
        args.study, out, processes=args.workers, scheduler=args.scheduler, quick=args.quick
    )
    print(f"{len(runs)} runs; wrote runs.csv, summary.csv and report.html in {out}")
    if len(edged := runs.estimator[runs.edge != ""].unique()):
        print(f"tuned to the edge of a range, as the report lists: {', '.join(edged)}")
    if len(failed := runs[runs.error != ""]):
        first = failed.iloc[0]
        raise ValueError(
            f"{len(failed)} runs failed, and count as lost; "
            f"the first, of {first.estimator}: {first.error}"
        )

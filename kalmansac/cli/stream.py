"""`kalmansac stream`: track live messages."""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path
from typing import Any

from kalmansac.cli.options import add_times, duration, positive


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "stream",
        help="track live JSON Lines or NMEA",
        description="Track live messages, and write an estimate as a line of JSON for each time. "
        "Messages are NMEA, or JSON with 'time' and x[, y[, z]]; or latitude, longitude[, height]; "
        "or range, anchor_x, anchor_y[, anchor_z].",
    )
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        default=["-"],
        metavar="SOURCE",
        help="- for standard input (the default), udp://[HOST]:PORT or mqtt://[HOST][:PORT]/TOPIC; "
        "HOST is loopback if left out",
    )
    add("-o", "--output", default="-", metavar="mqtt://...", help="in place of standard output")
    add("--std", type=positive, help="deviation of a true reading (default 1, or 3 m for fixes)")
    add("--q", type=positive, default=1.0, help="variance that the velocity gains in a second (1)")
    add("--lateness", type=duration, default=0.05, help="seconds to wait for stragglers (0.05)")
    add("--window", type=duration, default=0.0, help="judge readings this close in time together")
    add("--rewind", type=duration, default=0.0, help="seconds to go back for a later straggler")
    add_times(add)
    one = parser.add_mutually_exclusive_group()
    one.add_argument("--by", metavar="FIELD", help="track each value of this field apart")
    one.add_argument("--checkpoint", type=Path, metavar="FILE", help="resume from it, and keep it")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from kalmansac.cli.live import Session  # slow to import, and --help needs none of it

    asyncio.run(Session(args).run())

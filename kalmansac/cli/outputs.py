"""The files that `kalmansac track` writes, filled as the pieces of track come."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from kalmansac import plot
from kalmansac.cli import report
from kalmansac.cli.following import PIECE, Piece
from kalmansac.cli.plan import Plan
from kalmansac.filter.results.track import Track
from kalmansac.io import tum
from kalmansac.io.formats import gpx, suffix_of
from kalmansac.io.output import has_types, open_text, table_writer
from kalmansac.io.times import AMBIGUOUS, UNIX

Writer = Callable[[pd.DataFrame, list[Piece]], None]


def write(
    args: argparse.Namespace,
    plans: dict[str, Plan],
    pieces: Iterable[Piece],
    drafts: dict[Path, Path],
) -> report.Summary:
    plan, by, title = next(iter(plans.values())), args.by or None, (args.config or args.log).name
    estimates = report.Estimates(plans, by, bool(args.output) and has_types(args.output))
    summary, verdicts = report.Summary(plans), report.Verdicts(plan) if args.rows else None
    drawn: list[Track | pd.DataFrame] = []
    # The clocks among the states may differ between objects, and the columns are then all of them.
    alike = len({own.motion.states for own in plans.values()}) == 1
    with contextlib.ExitStack() as stack:
        output = args.output and stack.enter_context(
            _writer(args.output, drafts[args.output], plans)
        )
        rows = args.rows and stack.enter_context(table_writer(args.rows, drafts[args.rows]))
        for batch in _batches(pieces, PIECE if alike else np.inf):
            for piece in batch:
                summary.add(piece)
                if verdicts:
                    verdicts.add(piece)
            shown = [piece for piece in map(_thinned, batch) if len(piece.track)]
            if shown and (output or (args.plot and by)):
                groups = itertools.groupby(shown, lambda piece: piece.track.states)
                table = pd.concat([estimates.table(list(own)) for _, own in groups])
            if shown and output:
                output(table, shown)
            if args.plot and not by:
                drawn += [piece.track for piece in batch]
            elif args.plot and shown:
                drawn.append(table)
        for part in verdicts.tables(has_types(args.rows), by) if verdicts else ():
            rows(part)
    if args.plot and summary.placed:
        if by:
            figure = plot.draw_fleet(pd.concat(drawn), table.columns[0], title)
        else:
            figure = plot.draw(track := Track._join(drawn), report.marks(plan, track), title)
        figure.savefig(drafts[args.plot])
    return summary


def _thinned(piece: Piece) -> Piece:
    if (kept := piece.kept) is None:
        return piece
    return piece._replace(track=piece.track._thinned(kept), unobserved=piece.unobserved[kept])


def _batches(pieces: Iterable[Piece], size: float) -> Iterator[list[Piece]]:
    """Short tracks together, since each table takes milliseconds to make."""
    batch, steps = [], 0
    for piece in pieces:
        batch.append(piece)
        if (steps := steps + len(piece.track)) >= size:
            yield batch
            batch, steps = [], 0
    if batch:
        yield batch


@contextlib.contextmanager
def _writer(name: Path, draft: Path, plans: dict[str, Plan]) -> Iterator[Writer]:
    plan = next(iter(plans.values()))
    if suffix_of(name) == ".tum":
        if len(plans) > 1:
            raise ValueError(f"TUM's format holds one object, and --by finds {len(plans)}")
        with open_text(name, draft) as file:
            yield lambda _, batch: file.writelines(tum.lines(p.track, p.unobserved) for p in batch)
        return
    if suffix_of(name) != ".gpx":
        with table_writer(name, draft) as write_table:
            yield lambda table, _: write_table(table)
        return
    if not plan.frame:
        raise ValueError("GPX holds latitude and longitude, and this log has none")
    for table in (log.table for log in plan.logs if log.table.timing.either_way):
        raise table.complaint(table.times, table.times != "", AMBIGUOUS)
    epoch = 0.0  # the Unix time from which the logs count, if one of them knows it
    if plan.logs[0].t[0] < UNIX:
        epoch = max(log.table.cells.attrs.get("epoch", 0.0) for log in plan.logs)
    if plan.logs[0].t[0] + epoch < UNIX and not plan.logs[0].table.timing.dated:
        logging.getLogger("kalmansac").warning("the log has no dates, so %s counts from 1970", name)
    with open_text(name, draft) as file, contextlib.closing(gpx.Writer(file)) as writer:
        yield lambda table, batch: writer.write(
            table,
            np.concatenate([piece.track.t for piece in batch]) + epoch,
            [piece.key for piece in batch for _ in piece.track.t],
        )

"""Tracks in the terms of the logs that they came from."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from kalmansac._arrays import Ints
from kalmansac.cli.following import PIECE, Piece
from kalmansac.cli.plan import Plan
from kalmansac.filter.results.track import Track
from kalmansac.filter.status import Status
from kalmansac.io.cells import typed
from kalmansac.io.frames import described, stacked
from kalmansac.io.output import unused, with_distinct_names
from kalmansac.plot import Marks, marks_of
from kalmansac.setup.rig import UNOBSERVED
from kalmansac.setup.trouble import OFTEN, is_troubled

_VERDICTS = np.array(["skipped", "inlier", "outlier"], object)


class Estimates:
    """Pieces as tables, in the logs' own frame and times. What is unobserved is blank."""

    def __init__(self, plans: dict[str, Plan], by: str | None, with_types: bool) -> None:
        logs = next(iter(plans.values())).logs
        written = [log.table.times for log in logs]
        self._firsts = np.cumsum([0, *map(len, written)])
        times, keys = pd.concat(written), pd.Series(list(plans), list(plans), "string[pyarrow]")
        self._times = (typed(times) if with_types else times).array
        # A delay moves a row from the time that was written for it.
        self._clock = logs[-1].times_at if any(log.delay for log in logs) else None
        self._by, self._keys = by, typed(keys, exact=True) if with_types else keys

    def table(self, pieces: Sequence[Piece]) -> pd.DataFrame:
        """The pieces have the same states."""
        track = Track._join([piece.track for piece in pieces])
        table, blank = track.to_frame(), np.vstack([piece.unobserved for piece in pieces])
        owners = np.repeat(np.arange(len(pieces)), [len(piece.track) for piece in pieces])
        if self._clock:
            table["time"] = self._clock(track.t)
        else:
            table["time"] = self._times.take(np.concatenate(list(map(self._rows, pieces))))
        for name, rows in zip(track.states, blank.T, strict=True):
            if rows.any():
                table.loc[rows, [name, f"std_{name}"]] = np.nan
        if "bound" in table:
            table.loc[blank[:, track._plane].any(axis=1), ["correlation", "bound"]] = np.nan
            # Until the first rows are confirmed, the target may yet be anywhere.
            vast = table.bound > UNOBSERVED * track.std[:, track._plane].min(axis=1)
            table.loc[vast, "bound"] = np.nan
        if pieces[0].plan.frame:
            table = described(stacked([piece.plan.frame for piece in pieces], owners), table)
        if self._by:
            keys = self._keys.loc[[piece.key for piece in pieces]].array.take(owners)
            table.insert(0, unused(self._by, table), keys)
        return table

    def _rows(self, piece: Piece) -> Ints:
        """For each step, a row of the files that has its time."""
        t, rows = piece.track.t, np.zeros(len(piece.track), np.int64)
        for log, first in reversed(list(zip(piece.plan.logs, self._firsts, strict=False))):
            near = np.searchsorted(log.t[:-1], t)
            rows = np.where(log.t[near] == t, first + log.order[near], rows)
        return rows


class Verdicts:
    """Every row of the files, with its verdict and its distance from the track in deviations."""

    def __init__(self, plan: Plan) -> None:
        self._tables = [log.table for log in plan.readings]
        self._names = [sensor.name.partition("(")[0] for sensor in plan.models.sensors]
        self._verdicts = [np.zeros(len(table.cells), np.int8) for table in self._tables]
        self._sigmas = [np.full(len(verdicts), np.nan) for verdicts in self._verdicts]

    def add(self, piece: Piece) -> None:
        verdicts = np.where(np.isnan(piece.track.distances), 0, 2 - piece.track.inliers)
        for s, (own, rows) in enumerate(_rows_of_sources(piece.plan, piece.track)):
            rows_in_file = piece.plan.readings[s].order[own]
            self._verdicts[s][rows_in_file] = verdicts[rows]
            self._sigmas[s][rows_in_file] = piece.track.distances[rows]

    def tables(self, with_types: bool, by: str | None) -> Iterator[pd.DataFrame]:
        """In the files' order."""
        each = [with_distinct_names(table.cells) for table in self._tables]
        cells = pd.concat(each, ignore_index=True).fillna("") if len(each) > 1 else each[0]
        if with_types:
            key = by and self._tables[0].text(by).name
            cells = cells.apply(lambda column: typed(column, exact=column.name == key))
        sensors = np.repeat(np.array(self._names, object), list(map(len, each)))
        verdicts, sigmas = np.concatenate(self._verdicts), np.concatenate(self._sigmas)
        for rows in (slice(first, first + PIECE) for first in range(0, len(cells), PIECE)):
            added = {"sensor": sensors[rows]} if len(each) > 1 else {}
            added |= {"verdict": _VERDICTS[verdicts[rows]], "sigmas": sigmas[rows].round(2)}
            yield cells[rows].assign(**{unused(name, cells): v for name, v in added.items()})


class Summary:
    def __init__(self, plans: dict[str, Plan]) -> None:
        tables = [log.table for log in next(iter(plans.values())).readings]
        self._rows = sum(table.rows for table in tables)
        self._counts: collections.Counter[str] = collections.Counter()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._resets = dict.fromkeys(plans, 0)
        self.placed = False  # whether any position has been observed

    def add(self, piece: Piece) -> None:
        track, motion, counts = piece.track, piece.plan.motion, self._counts
        counts["steps"] += len(track)
        counts["judged"] += len(track.distances) - int(np.count_nonzero(np.isnan(track.distances)))
        counts["inliers"] += int(np.count_nonzero(track.inliers))
        counts["lost"] += track.status.tolist().count(Status.LOST)
        self._resets[piece.key] = int(track.resets[-1])
        counts["looks"] += len(piece.looks)
        for fault in itertools.chain(*piece.looks):
            counts[fault] += 1
            self._seconds[fault] += float(np.ptp(track.t)) / len(piece.looks)
        if not self.placed:
            place = motion.states.index((motion.positions or motion.states)[0])
            self.placed = not piece.unobserved[:, place].all()

    @property
    def is_troubled(self) -> bool:
        return is_troubled(self._counts, any(self._resets.values()))

    def __str__(self) -> str:
        counts, objects = self._counts, len(self._resets)
        outliers, skipped = counts["judged"] - counts["inliers"], self._rows - counts["judged"]
        parts = [
            *([f"{objects} objects"] if objects > 1 else []),
            f"{self._rows} rows in {counts['steps']} steps",
            f"{outliers} outliers ({outliers / self._rows:.1%})",
            *([f"{skipped} rows skipped"] if skipped else []),
            f"{sum(self._resets.values())} resets",
            *([f"lost for {counts['lost']} steps"] if counts["lost"] else []),
        ]
        for fault in "shifted", "stuck":
            if seconds := round(self._seconds[fault]):
                parts.append(f"a sensor was {fault} for about {seconds} s")
        if (noisy := counts["noisy"] / max(counts["looks"], 1)) > OFTEN:
            parts.append(f"the IMU was far noisier than stated {noisy:.0%} of the time")
        return ", ".join(parts)


def marks(plan: Plan, track: Track) -> Marks:
    spans = zip(plan.sources, _rows_of_sources(plan, track), strict=True)
    parts = [
        (sensor, rows, log.z[own], log.arguments.get("anchors", log.arguments.get("landmarks")))
        for (sensor, log), (own, rows) in spans
    ]
    return marks_of(parts, len(track.inliers))._replace(geographic=plan.frame is not None)


def _rows_of_sources(plan: Plan, track: Track) -> list[tuple[slice, Ints]]:
    """For each source, its rows in this track, and where they are among the track's."""
    logs = plan.readings
    own = [
        slice(log.t.searchsorted(track.t[0]), log.t.searchsorted(track.t[-1], "right"))
        for log in logs
    ]
    times = [log.t[rows] for log, rows in zip(logs, own, strict=True)]
    places = np.argsort(np.argsort(np.concatenate(times), kind="stable"))
    return list(zip(own, np.split(places, np.cumsum([len(t) for t in times])[:-1]), strict=True))

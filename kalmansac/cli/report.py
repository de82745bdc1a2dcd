"""Tracks in the terms of the logs that they came from."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kalmansac._arrays import Ints
from kalmansac.cli.following import PIECE, Piece
from kalmansac.cli.plan import Plan
from kalmansac.filter.results.track import Track
from kalmansac.filter.status import Condition, Status
from kalmansac.io.cells import typed
from kalmansac.io.frames import described, stacked
from kalmansac.io.output import unused, with_distinct_names
from kalmansac.motion import Inertial
from kalmansac.plot import Marks, marks_of
from kalmansac.setup.rig import UNOBSERVED
from kalmansac.setup.trouble import OFTEN, Tally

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
        plan = next(iter(plans.values()))
        self._rows, self._imu = sum(log.table.rows for log in plan.readings), plan.motion.imu
        self._tally, self._steps, self._lost = Tally(), 0, 0
        self._seconds: dict[Condition, float] = collections.defaultdict(float)
        self._resets = dict.fromkeys(plans, 0)
        self.placed = False  # whether any position has been observed

    def add(self, piece: Piece) -> None:
        track, motion, tally = piece.track, piece.plan.motion, self._tally
        self._steps += len(track)
        tally.judged += len(track.distances) - int(np.count_nonzero(np.isnan(track.distances)))
        tally.inliers += int(np.count_nonzero(track.inliers))
        self._lost += track.status.tolist().count(Status.LOST)
        self._resets[piece.key] = int(track.resets[-1])
        for faults in piece.looks:
            tally.look(faults)
            for fault in faults:
                self._seconds[fault] += float(np.ptp(track.t)) / len(piece.looks)
        if not self.placed:
            place = motion.states.index((motion.positions or motion.states)[0])
            self.placed = not piece.unobserved[:, place].all()

    @property
    def is_troubled(self) -> bool:
        return self._tally.is_troubled(any(self._resets.values()))

    def __str__(self) -> str:
        tally, objects = self._tally, len(self._resets)
        outliers, skipped = tally.judged - tally.inliers, self._rows - tally.judged
        parts = [
            *([f"{objects} objects"] if objects > 1 else []),
            f"{self._rows} rows in {self._steps} steps",
            f"{outliers} outliers ({outliers / self._rows:.1%})",
            *([f"{skipped} rows skipped"] if skipped else []),
            f"{sum(self._resets.values())} resets",
            *([f"lost for {self._lost} steps"] if self._lost else []),
        ]
        for fault in Condition.SHIFTED, Condition.STUCK:
            if seconds := round(self._seconds[fault]):
                parts.append(f"a sensor was {fault.value} for about {seconds} s")
        if (noisy := tally.share(Condition.NOISY)) > OFTEN:
            # Many a sound IMU vibrates beyond the default, and the filter adapts to that.
            stated = _states_noise(self._imu)
            if stated or tally.is_rejecting or any(self._resets.values()):
                than = "stated" if stated else "usual"
                parts.append(f"the IMU was far noisier than {than} {noisy:.0%} of the time")
        return ", ".join(parts)


def _states_noise(imu: Any) -> bool:
    """By the values, since a config that was saved spells out the defaults."""
    return (imu.accel_noise, imu.gyro_noise) != (Inertial.accel_noise, Inertial.gyro_noise)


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

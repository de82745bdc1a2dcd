"""A track in the terms of the logs that it came from."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from kalmansac._arrays import Ints, Mask
from kalmansac.cli.layouts import UNOBSERVED
from kalmansac.cli.plan import Plan
from kalmansac.filter.status import Status
from kalmansac.filter.track import Track
from kalmansac.plot import Marks
from kalmansac.sensors import Position


def unobserved(plan: Plan, track: Track) -> Mask:
    """For each step and state."""
    stds = np.hstack([source.sensor.std for source in plan.sources])
    # The first width of an unknown state comes from the first sensor heard, perhaps the finest.
    first = np.logical_and.accumulate(track.std > max(UNOBSERVED * stds.min(), 100 * stds.max()))
    return first | (track.std > UNOBSERVED * stds.max())


def estimates(plan: Plan, track: Track) -> pd.DataFrame:
    """In the logs' own frame, with times as they were written. What is unobserved is blank."""
    table, blank = track.to_frame(), unobserved(plan, track)
    written = pd.concat([pd.Series(log.table.times.array[log.order], log.t) for log in plan.logs])
    table["time"] = written[~written.index.duplicated()][track.t].to_numpy()
    for name, rows in zip(track.states, blank.T, strict=True):
        table.loc[rows, [name, f"std_{name}"]] = np.nan
    if "bound" in table:
        table.loc[blank[:, track._plane].any(axis=1), ["correlation", "bound"]] = np.nan
        # Until the first rows are confirmed, the target may yet be anywhere.
        table.loc[table.bound > UNOBSERVED * track.std[:, track._plane].min(axis=1), "bound"] = (
            np.nan
        )
    return plan.frame.describe(table) if plan.frame else table


def verdicts(plan: Plan, track: Track) -> pd.DataFrame:
    """Every row of the files, with its verdict and its distance from the track in deviations.

    Sorted by its index, it is in the files' order.
    """
    verdict = np.where(
        np.isnan(track.distances), "skipped", np.where(track.inliers, "inlier", "outlier")
    )
    tables = []
    for (sensor, log, *_), rows in zip(plan.sources, _rows_of_sources(plan), strict=True):
        added: dict[str, object] = (
            {"sensor": sensor.name.partition("(")[0]} if len(plan.sources) > 1 else {}
        )
        added |= {"verdict": verdict[rows], "sigmas": track.distances[rows].round(2)}
        cells = log.table.cells.iloc[log.order].set_axis(log.order)
        table = pd.concat([cells, pd.DataFrame(added, log.order)], axis=1)
        tables.append(table.loc[:, ~table.columns.duplicated(keep="last")])
    return pd.concat(tables, keys=range(len(tables)))


def marks(plan: Plan, track: Track) -> Marks:
    """What can be drawn beside the track: positions read, and known places."""
    points, places = np.full((len(track.inliers), 2), np.nan), [np.zeros((0, 2))]
    for (sensor, log, *_), rows in zip(plan.sources, _rows_of_sources(plan), strict=True):
        if isinstance(sensor, Position) and not sensor.states:
            points[rows, : log.z.shape[1]] = log.z[:, :2]
        places += [
            log.arguments[key][:, :2] for key in ("anchors", "landmarks") if key in log.arguments
        ]
    return Marks(points, np.unique(np.vstack(places), axis=0), geographic=plan.frame is not None)


def summary(tracks: Collection[Track]) -> str:
    def total(count: Callable[[Track], Any]) -> int:
        return sum(int(count(track)) for track in tracks)

    rows, skipped = total(lambda t: len(t.inliers)), total(lambda t: np.isnan(t.distances).sum())
    outliers = rows - skipped - total(lambda t: t.inliers.sum())
    lost = total(lambda t: (t.status == Status.LOST).sum())
    parts = [
        *([f"{len(tracks)} objects"] if len(tracks) > 1 else []),
        f"{rows} rows in {total(len)} steps",
        f"{outliers} outliers ({outliers / rows:.1%})",
        *([f"{skipped} rows skipped"] if skipped else []),
        f"{total(lambda t: t.resets[-1])} resets",
        *([f"lost for {lost} steps"] if lost else []),
    ]
    return ", ".join(parts)


def _rows_of_sources(plan: Plan) -> list[Ints]:
    """For each source, where its rows are among the track's, which are in order of time."""
    times = [source.log.t for source in plan.sources]
    places = np.argsort(np.argsort(np.concatenate(times), kind="stable"))
    return np.split(places, np.cumsum([len(t) for t in times])[:-1])

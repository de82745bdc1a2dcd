"""A picture of a track: its path, the readings accepted and rejected, and its uncertainty."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac.motion.boxes import BOX
from kalmansac.sensors import Bearing, Camera, Position, Range, RangeBearing, Sensor

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kalmansac.filter.results.track import Track

_INK, _BLUE, _RED, _AMBER = "#17212b", "#3d8fd1", "#e0533d", "#f2b134"
COLOURS = 9  # that `colours` goes through
_ELLIPSES = 25
_OF_AN_IMU = {  # the title, the states, and the unit with its number in one of theirs
    "attitude": ("Attitude", ("roll", "pitch", "heading"), "degrees", 180 / np.pi),
    "force": ("Accelerometer's bias", ("bias_ax", "bias_ay", "bias_az"), "m/s²", 1.0),
    "rate": ("Gyroscope's bias", ("bias_gx", "bias_gy", "bias_gz"), "degrees/s", 180 / np.pi),
}


class Marks(NamedTuple):
    """What is drawn beside the track."""

    points: Floats  # (rows, 2): the position that each row read, or NaN
    places: Floats  # (places, 2): anchors and landmarks
    geographic: bool = False


def marks_of(parts: Iterable[tuple[Sensor, Any, Floats, Floats | None]], rows: int) -> Marks:
    """From each sensor: where its rows are among so many, their values, and their context."""
    points, places = np.full((rows, 2), np.nan), [np.zeros((0, 2))]
    for sensor, own, z, context in parts:
        if isinstance(sensor, Position) and not sensor.states:
            points[own, : z.shape[1]] = z[:, :2]
        elif isinstance(sensor, Range | Bearing | RangeBearing | Camera) and context is not None:
            places += [context[:, :2]] * (context.shape[1] > 1)
    return Marks(points, np.unique(np.vstack(places), axis=0))


def draw(track: Track, marks: Marks, title: str, make: Callable[..., Any] | None = None) -> Figure:
    layout: Any = [["path", "rows"], ["path", "doubt"]]
    layout += [["attitude", "force"], ["attitude", "rate"]] * ("bias_gz" in track.states)
    figure = _figure(11, 1.2 + 2 * len(layout), make)
    panels = figure.subplot_mosaic(layout, width_ratios=[5, 4])
    for axes in panels.values():
        rule(axes)
    unit = " (m)" if marks.geographic else ""
    _path(panels["path"], marks, track)
    _rows(panels["rows"], track)
    _doubt(panels["doubt"], track, unit)
    for name in panels.keys() & _OF_AN_IMU:
        _history(panels[name], track, *_OF_AN_IMU[name])
    panels["rows"].sharex(panels["doubt"])
    panels["path"].set_title(title, loc="left", weight="bold", parse_math=False)
    lines = labelled([panels["path"], panels["rows"]])
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6, frameon=False)
    return figure


def draw_fleet(table: pd.DataFrame, by: str, title: str) -> Figure:
    """The paths in a table of many objects' estimates."""
    figure = _figure(8, 6.5)
    axes = figure.subplots()
    pairs = (("longitude", "latitude"), ("x", "y"), ("time", "x"))
    across, up = next(pair for pair in pairs if pair[1] in table)
    for key, own in table.groupby(by, sort=False):
        along = np.arange(len(own)) if across == "time" else own[across].to_numpy(copy=True)
        if across == "longitude":
            along[~np.isnan(along)] = np.unwrap(along[~np.isnan(along)], period=360)
        axes.plot(along, own[up], lw=1.1, label=literal(f" {key}"))
    axes.set(xlabel=across.replace("time", "step"), ylabel=up)
    if across != "time":
        stretch = 1 / np.cos(np.radians(table[up].median())) if up == "latitude" else 1.0
        axes.set_aspect(min(stretch, 100), adjustable="datalim")
    axes.set_title(title, loc="left", weight="bold", parse_math=False)
    if len(axes.lines) <= 10:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


class Points(NamedTuple):
    t: Floats
    places: Floats
    ids: Ints


def draw_many(
    tracks: Points, rows: Points, names: tuple[str, ...], title: str,
    make: Callable[..., Any] | None, geographic: bool,
) -> Figure:  # fmt: skip
    """Each track in its colour: on the plane, and along its first axis over time."""
    from matplotlib.collections import LineCollection

    figure = _figure(11, 5.4, make)
    boxes, start = names == BOX, rows.t.min(initial=np.inf)
    names = ("x (px)", "y (px)") if boxes else ("east (m)", "north (m)") if geographic else names
    order = np.argsort(tracks.ids, kind="stable")
    ids, firsts = np.unique(tracks.ids[order], return_index=True)
    table, seen = (
        np.column_stack(
            [own.t - start, own.places[:, :2] + own.places[:, 2:4] / 2 if boxes else own.places]
        )
        for own in (tracks, rows)
    )
    shown = np.isfinite(seen).all(axis=1) & (np.arange(len(seen)) % (1 + len(seen) // 30_000) == 0)
    if shown.any():
        shown &= _within(seen[:, 1:], table[:, 1:] if len(table) else seen[shown][:1, 1:])
    views = [[1, 2], [0, 1]] if len(names) > 1 else [[0, 1]]
    for axes, view in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        dots = np.where(rows.ids[shown, None] < 0, [0.7, 0.73, 0.76, 1], colours(rows.ids[shown]))
        axes.scatter(*seen[shown][:, view].T, s=4, c=dots, lw=0, alpha=0.5)
        paths = np.split(table[order][:, view], firsts)[1:]
        axes.add_collection(LineCollection(paths, colors=colours(ids), lw=1.3))
        if len(ids) <= 40:
            for number, path in zip(ids, paths, strict=True):
                axes.annotate(str(number), path[-1], color=colours(number), size=8, weight="bold")
        axes.autoscale_view()
        axes.set(**{f"{a}label": ("time (s)", *names)[k] for a, k in zip("xy", view, strict=True)})
        if view[0]:
            axes.set_aspect("equal", adjustable="datalim")
            axes.yaxis.set_inverted(boxes)
    figure.axes[0].set_title(title, loc="left", weight="bold", parse_math=False)
    figure.axes[-1].set_title(f"{len(ids):,} tracks; rows of none are grey", loc="right", size=10)
    return figure


def draw_fit(
    points: Floats, labels: Ints, curves: list[Floats], names: list[str], title: str
) -> Figure:
    """Rows of two or three values in their structure's colour, and any curves among them."""
    figure = _figure(7.5, 6)
    axes = figure.add_subplot(projection="3d" if len(names) == 3 else None)
    every = 1 + len(labels) // 20_000
    size = 4 if len(labels) < 2000 else 1.5
    for label in np.unique(labels):
        style = {"color": "#b6bdc4", "zorder": 1} if label < 0 else {"color": f"C{label % 10}"}
        name = f"{'outliers' if label < 0 else f'label {label}'} ({np.sum(labels == label):,})"
        axes.plot(*points[labels == label][::every].T, "o", ms=size, mew=0, label=name, **style)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    for curve in curves:
        axes.plot(*curve.T, color=_INK, lw=0.8)
    for axis, name in zip("xyz", names, strict=False):
        axes.set(**{f"{axis}label": literal(name)})
    axes.set_title(title, loc="left", weight="bold", parse_math=False)
    if labels.max() < 10:
        figure.legend(loc="outside lower center", ncols=4, frameon=False, markerscale=6 / size)
    return figure


def rule(axes: Axes) -> None:
    """Give the axes a faint grid, and a frame on two sides."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ebee", lw=0.8)
    axes.set_axisbelow(True)


def labelled(panels: Iterable[Axes]) -> dict[str, Any]:
    """One line for each label in these axes, for a legend that they share."""
    lines = (line for axes in panels for line in axes.get_legend_handles_labels()[0])
    return {str(line.get_label()): line for line in lines}


def colours(numbers: Any) -> Floats:
    """RGBA for each number, from Matplotlib's ten colours but for the grey, which is clutter's."""
    from matplotlib import colormaps

    return np.delete(colormaps["tab10"](np.arange(10)), 7, axis=0)[numbers % COLOURS]


def literal(text: str) -> str:
    """Matplotlib would read what lies between dollars as a formula."""
    return text.replace("$", r"\$")


def _figure(width: float, height: float, make: Callable[..., Any] | None = None) -> Figure:
    from matplotlib.figure import Figure  # slow to import

    return (make or Figure)(figsize=(width, height), dpi=130, layout="constrained")


def _verdicts(axes: Axes, accepted: Floats, rejected: Floats) -> tuple[Any, Any]:
    """Mark the points of accepted rows and of rejected ones, and return those two lines."""
    (dots,) = axes.plot(*accepted.T, "o", ms=3.5, mew=0, color=_BLUE, alpha=0.6)
    (crosses,) = axes.plot(*rejected.T, "x", ms=4, mew=0.9, color=_RED, alpha=0.8)
    return dots, crosses


def _path(axes: Axes, marks: Marks, track: Track) -> None:
    started = track.status != "starting"
    rejected = ~track.inliers & ~np.isnan(track.distances)
    if not track._plane:
        path = np.column_stack([track.t - track.t[0], track.x[:, 0]])
        points = np.column_stack([path[track.steps, 0], marks.points[:, 0]])
        axes.set(xlabel="time (s)", ylabel="x")
    else:
        path, points = track.x[:, _plane(track)], marks.points
        axes.set(
            xlabel="east (m)" if marks.geographic else "x",
            ylabel="north (m)" if marks.geographic else "y",
        )
        axes.set_aspect("equal", adjustable="datalim")
    jumps = np.flatnonzero(np.diff(track.resets)) + 1
    line = np.insert(np.where(started[:, None], path, np.nan), jumps, np.nan, axis=0)
    axes.plot(*line.T, color=_INK, lw=1.1, zorder=3, label="track")
    if track._plane and started.any():
        _ellipses(axes, path[started], track.P[started][:, _plane(track)][:, :, _plane(track)])
    if len(jumps):
        axes.plot(*path[jumps].T, "D", ms=7, color=_AMBER, mec=_INK, zorder=4, label="reset")
    if len(marks.places):
        axes.plot(*marks.places.T, "^", ms=8, color="#2f9e6e", label="known place")
    if np.isnan(points).any(axis=1).all():
        return
    # Wild readings must not shrink the track to a dot; the panel beside shows them all.
    shown = _within(points, path[started] if started.any() else path)
    _verdicts(axes, points[track.inliers & shown], points[rejected & shown])


def _ellipses(axes: Axes, path: Floats, P: Floats) -> None:
    """Some 95% ellipses, evenly along the path. One that would hide the track is left out."""
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1)))
    chosen = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _ELLIPSES)))
    variances, ways = np.linalg.eigh(P[chosen])
    radii, turn = np.sqrt(5.991 * variances.clip(0)), np.linspace(0, 2 * np.pi, 49)
    curves = path[chosen, :, None] + ways * radii[:, None] @ [np.cos(turn), np.sin(turn)]
    shown = radii[:, 1] <= max(np.ptp(path, axis=0).max() / 2, 3 * np.median(radii[:, 1]))
    x, y = np.pad(curves[shown], [(0, 0), (0, 0), (0, 1)], constant_values=np.nan).swapaxes(0, 1)
    axes.plot(x.ravel(), y.ravel(), color="#7d5bbe", lw=0.8, zorder=4, label="95% ellipse")


def _plane(track: Track) -> list[int]:
    return list(track._plane or [0])


def _within(points: Floats, path: Floats) -> Any:
    """Which points are in or near the box that holds the path and nearly all of the readings."""
    low = np.fmin(path.min(axis=0), np.nanquantile(points, 0.1, axis=0, method="higher"))
    high = np.fmax(path.max(axis=0), np.nanquantile(points, 0.9, axis=0, method="lower"))
    margin = (high - low).max() / 4
    return ((points >= low - margin) & (points <= high + margin)).all(axis=1)


def _rows(axes: Axes, track: Track) -> None:
    t, sigmas = (track.t - track.t[0])[track.steps], np.clip(track.distances, 0.1, 1e9)
    points, rejected = np.column_stack([t, sigmas]), ~track.inliers & ~np.isnan(sigmas)
    dots, crosses = _verdicts(axes, points[track.inliers], points[rejected])
    dots.set_label(f"accepted ({track.inliers.sum():,})")
    crosses.set_label(f"rejected ({rejected.sum():,})")
    axes.set(yscale="log", ylabel="standard deviations")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title("Distance of each reading from the track", loc="left", size=10)
    axes.tick_params(labelbottom=False)


def _history(
    axes: Axes, track: Track, title: str, names: tuple[str, ...], unit: str, scale: float
) -> None:
    """Each state with two deviations about it. The first seconds, of great doubt, set no limits."""
    steps, columns = slice(None, None, 1 + len(track) // 4000), [*map(track.states.index, names)]
    t, x, std = (track.t - track.t[0])[steps], scale * track.x[steps][:, columns], track.std[steps]
    x[1:][np.abs(np.diff(x, axis=0)) > 180] = np.nan  # where an angle wraps
    for name, values, width, colour in zip(
        names, x.T, 2 * scale * std[:, columns].T, (_RED, "#2f9e6e", _BLUE), strict=True
    ):
        axes.plot(t, values, color=colour, lw=0.9, label=name.removeprefix("bias_"))
        axes.fill_between(t, values - width, values + width, color=colour, alpha=0.15, lw=0)
    low, high = np.nanmin(x[len(x) // 10 :]), np.nanmax(x[len(x) // 10 :])
    margin = (high - low) / 4 + 1e-6
    axes.set(xlabel="time (s)", ylabel=unit, ylim=(low - margin, high + margin))
    axes.set_title(title, loc="left", size=10)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False, fontsize=8)


def _doubt(axes: Axes, track: Track, unit: str) -> None:
    t = track.t - track.t[0]
    doubt = np.linalg.norm(track.std[:, _plane(track)], axis=1)
    started = track.status != "starting"
    axes.plot(t[started], doubt[started], color=_INK, lw=0.9)
    if started.any():
        axes.set_ylim(0, 1.15 * min(doubt[started].max(), 3 * np.quantile(doubt[started], 0.98)))
        axes.fill_between(t[started], doubt[started], color=_BLUE, alpha=0.18, lw=0)
    for jump in t[1:][np.diff(track.resets) > 0][:200]:
        axes.axvline(jump, color=_AMBER, lw=1.2, zorder=1)
    axes.set(xlabel="time (s)", ylabel=f"standard deviation{unit}")
    axes.set_title("Uncertainty of the position", loc="left", size=10)

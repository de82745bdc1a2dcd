"""A study's plots."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from kalmansac.sim.metrics import LEVELS, judge_of
from kalmansac.sim.study import Point, lateness

_COLOURS = [
    "#e0533d",
    "#3d8fd1",
    "#2f9e6e",
    "#f2a01f",
    "#8d6cc3",
    "#8c564b",
    "#e377c2",
    "#17becf",
    "#9aa11f",
    "#5254a3",
    "#ad494a",
    "#637939",
]
_RATIO = "RMSE over the oracle's"
_MOST_PANELS = 24

Styles = dict[str, dict[str, Any]]
Panel = tuple[str, str | None, pd.DataFrame]  # its title, the column along it, and its summary


def styles_for(names: list[str]) -> Styles:
    others = [name for name in names if name != "kalmansac"]
    styles: Styles = {
        name: {"color": _COLOURS[k % len(_COLOURS)], "lw": 1.3} for k, name in enumerate(others)
    }
    ours = (
        {"kalmansac": {"color": "#17212b", "lw": 2.6, "zorder": 5}}
        if len(others) < len(names)
        else {}
    )
    return ours | styles


def panels(summary: pd.DataFrame, swept: list[str]) -> list[Panel]:
    """A curve runs along a case's last swept number; each value of the others has its own panel."""
    found = []
    for case, own in summary.groupby("case", sort=False):
        used = [name for name in swept if own[name].notna().any()]
        along = next(
            (
                n
                for n in used[::-1]
                if pd.api.types.is_numeric_dtype(own[n]) and own[n].nunique() > 1
            ),
            None,
        )
        rest = [name for name in used if name != along]
        for values, part in own.groupby(["case", *rest], sort=False):
            words = [f"{name} = {value}" for name, value in zip(rest, values[1:], strict=True)]
            found.append((", ".join([str(case), *words]), along, part))
    return found[:_MOST_PANELS]


def metric(found: list[Panel], name: str, styles: Styles) -> Figure:
    figure, grid = _grid(len(found))
    label: dict[str, str] = {
        "ratio": _RATIO,
        "lost": "share of runs lost",
        "recovery": "time to recover",
    }
    label |= {"gospa": "GOSPA", "switches": "identity switches"}
    for axes, (title, along, part) in zip(grid, found, strict=True):
        rows = part[part.metric == name]
        for place, (who, style) in enumerate(styles.items()):
            own = rows[rows.estimator == who]
            if along:
                own = own.sort_values(along)
                axes.plot(own[along], own.value, "o-", ms=3, label=_plain(who), **style)
                axes.fill_between(
                    own[along], own.low, own.high, color=style["color"], alpha=0.12, lw=0
                )
            else:
                reach = np.abs([own.value - own.low, own.high - own.value])
                axes.errorbar(own.value, [place] * len(own), xerr=reach, fmt="o", **style)
        axis = axes.yaxis if along else axes.xaxis
        if along:
            axes.set(xlabel=_plain(along), ylabel=label[name])
        else:
            axes.set_yticks(range(len(styles)), list(map(_plain, styles)), size=8)
            axes.set(xlabel=label[name], ylim=(len(styles) - 0.5, -0.5))
        if name == "ratio" and len(rows):
            top = min(max(1.3 * rows.high.max(), 2), 1000)
            axes.set(
                **dict(
                    zip(
                        *[
                            ["yscale", "ylim"] if along else ["xscale", "xlim"],
                            ["log", (min(0.9, rows.low.min()), top)],
                        ],
                        strict=True,
                    )
                )
            )
            axis.set_ticks(
                [
                    t
                    for t in (1, 1.5, 2, 3, 5, 10, 30, 100, 300, 1000)
                    if t <= top and (top < 40 or t not in (1.5, 2, 5))
                ]
            )
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        axes.set_title(_plain(title), loc="left", size=10, weight="bold")
    return _with_legend(figure)


def calibration(found: list[Panel], styles: Styles) -> Figure:
    figure, grid = _grid(len(found))
    for axes, (title, _, part) in zip(grid, found, strict=True):
        axes.plot([40, 100], [40, 100], "--", color="#9aa3ab", lw=1)
        for who, style in styles.items():
            held = part[part.estimator == who].groupby("metric").value.mean()
            axes.plot(
                LEVELS,
                [100 * held.get(f"coverage_{p}", np.nan) for p in LEVELS],
                "o-",
                ms=3,
                label=_plain(who),
                **style,
            )
        axes.set(
            xlabel="stated confidence (%)", ylabel="truth inside the region (%)", ylim=(-2, 102)
        )
        axes.set_title(_plain(title), loc="left", size=10, weight="bold")
    return _with_legend(figure)


def sample(point: Point, runs: pd.DataFrame, styles: Styles) -> Figure:
    """One seed, run again here: its paths and its errors. `runs` are that seed's."""
    judge, (figure, (plan, history)) = (
        judge_of(point.build(0), lateness(point)),
        _grid(2, width=5.4),
    )
    times, truth = judge.scene.times - judge.scene.times[0], judge.scene.truth[:, judge.columns[:2]]

    def drawn(places: Any) -> Any:
        return places.T if places.shape[1] > 1 else (times, places[:, 0])

    plan.plot(*drawn(truth), color="#c9d1d8", lw=7, label="truth")
    plan.set(xlim=plan.get_xlim(), ylim=plan.get_ylim())
    for name, settings in runs.loc[
        runs.estimator.isin(styles), ["estimator", "settings"]
    ].to_numpy():
        with np.errstate(all="ignore"):
            path = judge.follow(point.estimator(name).run, **json.loads(settings))
        thin = styles[name] | {"lw": styles[name]["lw"] / 1.7}
        plan.plot(
            *drawn((truth + path.errors[:, :2]).clip(-1e12, 1e12)), label=_plain(name), **thin
        )
        history.semilogy(times, path.distances.clip(1e-12, 1e12), **thin)
    names = [judge.scene.motion.states[column] for column in judge.columns[:2]]
    plan.set(xlabel=_plain(["time", *names][-2]), ylabel=_plain(names[-1]))
    history.set(xlabel="time", ylabel="position error")
    words = [point.case, *(f"{name} = {value}" for name, value in point.values.items())]
    plan.set_title(_plain(", ".join(words)), loc="left", size=10, weight="bold")
    return _with_legend(figure)


def sample_crowd(point: Point, runs: pd.DataFrame, styles: Styles) -> Figure:
    """One seed, run again here: each tracker's tracks over the true paths."""
    judge = judge_of(point.build(0), 0.0)
    chosen = runs.loc[runs.estimator.isin(styles), ["estimator", "settings"]].to_numpy()[:6]
    figure, grid = _grid(max(len(chosen), 1), width=5.4)
    truth = np.vstack(judge.scene.truth)[:, judge.columns]
    for axes, (name, settings) in zip(grid, chosen, strict=False):
        paths = judge.follow(point.estimator(name).run, **json.loads(settings))
        ids = pd.factorize(np.concatenate(paths.ids))[0]
        axes.plot(truth[:, 0], truth[:, min(1, truth.shape[1] - 1)], ".", color="#c9d1d8", ms=7)
        x, y = np.vstack(paths.places).T[[0, min(1, truth.shape[1] - 1)]]
        axes.scatter(x, y, s=3, c=np.array(_COLOURS)[ids % len(_COLOURS)], zorder=3)
        axes.set_title(_plain(f"{point.case}: {name}"), loc="left", size=10, weight="bold")
    return figure


def _grid(count: int, width: float = 4.2) -> tuple[Figure, list[Axes]]:
    across = min(count, 2 if count == 4 else 3)
    down = math.ceil(count / across)
    figure = Figure(
        figsize=(max(width * across, 7), 3.4 * down + 0.6), dpi=110, layout="constrained"
    )
    grid = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8ebee", lw=0.8)
        axes.set_axisbelow(True)
    return figure, grid


def _with_legend(figure: Figure) -> Figure:
    lines = {
        line.get_label(): line
        for axes in figure.axes
        for line in axes.get_legend_handles_labels()[0]
    }
    if lines:
        figure.legend(
            lines.values(), map(str, lines), loc="outside lower center", ncols=5, frameon=False
        )
    return figure


def _plain(text: str) -> str:
    """Matplotlib would read what lies between dollars as a formula."""
    return text.replace("$", r"\$")

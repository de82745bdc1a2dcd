"""A study as one HTML page that needs no other file, and its figures."""

from __future__ import annotations

import base64
import io
import json
from collections import Counter
from html import escape
from importlib.metadata import version
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from kalmansac.sim import figures
from kalmansac.sim.study import Study

_MOST_SAMPLES, _MOST_PANELS, _MOST_TABLES, _MOST_ITEMS = 8, 48, 200, 50
_COLUMNS = {
    "ratio": "Error / oracle's",
    "difference": "Difference",
    "ratio_all": "Error, all steps",
    "difference_all": "Difference, all steps",
    "gospa": "GOSPA",
    "switches": "Identity switches",
    "false_tracks": "False tracks",
    "missed_targets": "Missed targets",
    "rmse": "RMSE",
    "lost": "Lost",
    "recovery": "Recovery",
    "nees": "NEES",
    "coverage_95": "95% holds",
    "precision": "Precision",
    "recall": "Recall",
    "step_us": "µs a step",
}
FIGURES = {
    "error": ("Error", "The median over seeds. Lower is better."),
    "error-all": (
        "Error over all steps",
        "The error above leaves out the five steps after each shock. This one counts them. "
        "The oracle is told of each shock, and settings were tuned for the error above.",
    ),
    "lost": ("Runs lost", "The share of runs that raised an error, or ended far from the truth."),
    "recovery": ("Recovery", "The mean time from a shock, or the end of a spell, to being near."),
    "switches": ("Identity switches", "The mean over seeds."),
    "calibration": (
        "Calibration",
        "An honest filter lies on the dashed line, and one that is too sure below it.",
    ),
}
_MIXED = (
    "The motion names no positions, and its states may differ in their units. So each state's "
    "error is divided by the oracle's in that state, and the RMSE has no unit. To score some "
    "states in their own unit, list them as <code>scored</code> in the study."
)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #17212b; max-width: 78em; margin: 2em auto }
body, .failed, .note { padding: .5em 1em }
img { display: block; max-width: 100% }
p { max-width: 50em }
h2 { margin-top: 1.8em }
summary { cursor: pointer }
details { overflow-x: auto; margin: .4em 0 }
table { border-collapse: collapse; font-size: 13px; margin: .6em 0; white-space: nowrap }
th, td { padding: .25em .5em; text-align: right; border-bottom: 1px solid #e8ebee }
th { white-space: normal; vertical-align: bottom }
tr > :first-child { text-align: left; white-space: normal; min-width: 11em }
td { vertical-align: top }
td + td small { white-space: normal }
small { color: #6b7680; display: block }
.failed { background: #fdecea; overflow-wrap: anywhere }
.note, mark { background: #fff3cd }
</style>"""


def files(study: Study, runs: pd.DataFrame, summary: pd.DataFrame) -> dict[str, bytes]:
    """The page and its figures, by the names of their files."""
    styles, made = figures.styles_for(study.estimators), dict[str, bytes]()
    if "ratio_all" in runs and runs.ratio_all.equals(runs.ratio):  # there is no shock
        summary = summary[~summary.metric.str.endswith("_all")]
    parts = [_HEAD, f"<title>{escape(study.title)}</title><h1>{escape(study.title)}</h1>"]
    parts += [_method(study), _failures(runs), _edges(study, runs)]
    for name, (title, words) in FIGURES.items():
        metric, panels = _panels(name, study, summary)
        if not panels:
            continue
        parts += [f"<h2>{title}</h2><p>{words}</p>"]
        if len(panels) > _MOST_PANELS:
            parts += [f"<p>Here are {_MOST_PANELS} of {len(panels)}; summary.csv has all.</p>"]
        shown = panels[:_MOST_PANELS]
        figure = (
            figures.metric(shown, metric, styles) if metric else figures.calibration(shown, styles)
        )
        made[f"{name}.svg"] = _saved(figure, "svg")
        parts += [_image(made[f"{name}.svg"], title)]
        if name == "error":
            made["overview.png"] = _saved(figure, "png")
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "filterpy"))
    parts += [
        "<h2>Sample tracks</h2><p>The first seed, midway through each sweep.</p>",
        *_samples(study, runs, styles),
        "<h2>All figures</h2><p>A difference is paired: it is the median over seeds of an "
        f"estimator's error ratio less that of {escape([*study.estimators, 'oracle'][0])} on the "
        "same seed. If its interval holds zero, these seeds do not tell the two apart. A "
        "<mark>marked</mark> setting is at the edge of its range.</p>",
        *_tables(study, runs, summary),
        f"<h2>The study</h2><p>It ran with {packages}.</p>",
        f"<details><summary>Its file</summary><pre>{escape(study.text)}</pre></details></html>\n",
    ]
    return made | {"report.html": "\n".join(parts).encode()}


def _panels(figure: str, study: Study, summary: pd.DataFrame) -> tuple[str, list[figures.Panel]]:
    """The metric along the figure's curves, if it has those, and the panels that measured it."""
    error = "gospa" if (summary.metric == "gospa").any() else "ratio"
    metric = {"error": error, "error-all": "ratio_all", "calibration": ""}.get(figure, figure)
    entered = summary[summary.estimator != "oracle"] if study.estimators else summary
    panels = figures.panels(entered, study.swept, curves=bool(metric))
    return metric, [panel for panel in panels if (panel[2].metric == (metric or "nees")).any()]


def _method(study: Study) -> str:
    tuned = [name for name in study.estimators if len(study.points[0].estimator(name).grid()) > 1]
    fixed = [name for name in study.estimators if name not in tuned]
    words = [f"Each estimator ran on the same {study.seeds} seeds of each scene."]
    if tuned:
        words += [
            f"Tuned for each scene, on other seeds ({study.tuning_seeds}): {', '.join(tuned)}."
        ]
    if fixed:
        words += [f"Not tuned: {', '.join(fixed)}."]
    words += [
        "The oracle is told every outlier and every shock. Bands are 95% confidence intervals, "
        "and a triangle marks a value beyond the scale."
    ]
    made = f"<small>kalmansac {version('kalmansac')}, code and data {study.digest[:12]}</small>"
    mixed = f'<p class="note">{_MIXED}</p>' if study.mixed else ""
    return f"{made}<p>{escape(' '.join(words))}</p>{mixed}"


def _saved(figure: Figure, kind: str) -> bytes:
    with matplotlib.rc_context({"svg.hashsalt": "kalmansac"}):  # so that a rerun gives the same
        figure.savefig(picture := io.BytesIO(), format=kind, metadata={"Date": None})
    return picture.getvalue()


def _image(svg: bytes, words: str) -> str:
    return f'<img alt="{words}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'


def _failures(runs: pd.DataFrame) -> str:
    failed = runs[runs.error != ""].groupby(["estimator", "error"]).size()
    items = [f"{who}, {count} runs: {why}" for (who, why), count in failed.items()]
    words = f"{failed.sum()} runs raised an error. Each counts as lost, with an infinite error."
    return f'<div class="failed">{words}{_list(items)}</div>' if items else ""


def _edges(study: Study, runs: pd.DataFrame) -> str:
    edged = runs[(runs.seed == 0) & (runs.edge != "")]
    counts = Counter(
        (run.estimator, key, json.loads(run.settings)[key])
        for run in edged.itertuples()
        for key in run.edge.split(", ")
    )
    items = [
        f"{who}: {key} = {value}, in {count} of {len(study.points)} scenes"
        for (who, key, value), count in sorted(counts.items())
    ]
    words = (
        "These were tuned to the edge of a range, and might do better with a wider one: "
        f"{escape(', '.join(edged.estimator.unique()))}."
    )
    note = f'<details class="note"><summary>{words}</summary>{_list(items)}</details>'
    return note if items else ""


def _list(items: list[str]) -> str:
    rest = ["runs.csv has the rest."] * (len(items) > _MOST_ITEMS)
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items[:_MOST_ITEMS] + rest)}</ul>"


def _samples(study: Study, runs: pd.DataFrame, styles: figures.Styles) -> list[str]:
    images, each = [], study.seeds * (len(study.estimators) + 1)
    draw = figures.sample_crowd if "crowd" in study.points[0].scene else figures.sample
    for case in list(dict.fromkeys(point.case for point in study.points))[:_MOST_SAMPLES]:
        places = [k for k, point in enumerate(study.points) if point.case == case]
        middle = places[len(places) // 2]
        own = runs[middle * each : (middle + 1) * each].query("seed == 0 and error == ''")
        if len(own):
            svg = _saved(draw(study.points[middle], own, styles), "svg")
            images.append(_image(svg, "Sample tracks"))
    return images


def _tables(study: Study, runs: pd.DataFrame, summary: pd.DataFrame) -> list[str]:
    keys, tables = ["case", *study.swept], list[str]()
    columns = {name: title for name, title in _COLUMNS.items() if name in set(summary.metric)}
    settings = runs.drop_duplicates([*keys, "estimator"])[[*keys, "estimator", "settings", "edge"]]
    for values, own in summary.merge(settings).groupby(keys, sort=False, dropna=False):
        if len(tables) == _MOST_TABLES:
            return [*tables, "<p>summary.csv has the rest.</p>"]
        swept = {name: v for name, v in zip(keys[1:], values[1:], strict=True) if pd.notna(v)}
        lines = ["".join(f"<th>{escape(name)}" for name in ("Estimator", *columns.values()))]
        for name, rows in own.groupby("estimator", sort=False):
            cells = {row.metric: _cell(row) for row in rows.itertuples()}
            who = f"{escape(name)}<small>{_settings(rows.iloc[0])}</small>"
            texts = [who, *(cells.get(metric, "") for metric in columns)]
            lines.append("".join(f"<td>{text}" for text in texts))
        title = escape(figures.title_of(values[0], swept))
        rows = "".join(f"<tr>{line}" for line in lines)
        opening = "<details>" if tables else "<details open>"
        tables.append(f"{opening}<summary>{title}</summary><table>{rows}</table></details>")
    return tables


def _settings(row: Any) -> str:
    words = {k: escape(f"{k}\N{NO-BREAK SPACE}{v}") for k, v in json.loads(row.settings).items()}
    edges = row.edge.split(", ")
    return ", ".join(f"<mark>{text}</mark>" if k in edges else text for k, text in words.items())


def _cell(row: Any) -> str:
    share = row.metric in ("lost", "coverage_95", "precision", "recall")
    usual = ".2g" if row.metric.startswith("difference") and abs(row.value) < 1 else ".3g"
    value, low, high = (
        format(v, ".0%" if share else ".0f" if 999 < abs(v) < 1e6 else usual).replace("inf", "∞")
        for v in (row.value, row.low, row.high)
    )
    return f"{value}<small>{low} to&nbsp;{high}</small>"

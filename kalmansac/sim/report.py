"""A study as one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from kalmansac.sim import figures
from kalmansac.sim.study import Study

_MOST_SAMPLES, _MOST_TABLES = 8, 200
_COLUMNS = {
    "ratio": "Error / oracle's",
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
_CURVES = {"lost": "Runs lost", "recovery": "Recovery", "switches": "Identity switches"}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #17212b; max-width: 78em; margin: 2em auto }
body, .failed { padding: .5em 1em }
img { max-width: 100% }
p { max-width: 50em }
h2 { margin-top: 1.8em }
summary { cursor: pointer }
details { overflow-x: auto; margin: .4em 0 }
table { border-collapse: collapse; font-size: 13px; margin: .6em 0; white-space: nowrap }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #e8ebee }
tr > :first-child, tr > :last-child { text-align: left }
small { color: #6b7680; display: block }
.failed { background: #fdecea }
</style>"""


def write(
    study: Study, runs: pd.DataFrame, summary: pd.DataFrame, page: Path, overview: Path
) -> None:
    parts = [
        _HEAD,
        f"<title>{escape(study.title)}</title><h1>{escape(study.title)}</h1>",
        f"<p>Each estimator ran on the same {study.seeds} seeds of each scene. One with settings "
        f"was given its best, found on {study.tuning_seeds} other seeds; kalmansac has its "
        "defaults. The oracle is told every outlier and every shock. Bands are 95% confidence "
        "intervals.</p>",
        _failures(runs),
    ]
    if not summary.empty:
        styles, panels = figures.styles_for(study.estimators), figures.panels(summary, study.swept)
        measured = set(summary.metric)
        errors = figures.metric(panels, "gospa" if "gospa" in measured else "ratio", styles)
        errors.savefig(overview)
        parts += ["<h2>Error</h2><p>The median over seeds. Lower is better.</p>"]
        parts += [_image(errors, "Error")]
        for name, title in _CURVES.items():
            if own := [panel for panel in panels if (panel[2].metric == name).any()]:
                parts += [f"<h2>{title}</h2>", _image(figures.metric(own, name, styles), title)]
        if "nees" in measured:
            parts += [
                "<h2>Calibration</h2><p>An honest filter lies on the dashed line, and one that is "
                "too sure below it. Sweeps are averaged.</p>",
                _image(figures.calibration(panels, styles), "Calibration"),
            ]
        parts += [
            "<h2>Sample tracks</h2><p>The first seed, midway through each sweep.</p>",
            *_samples(study, runs, styles),
            "<h2>All figures</h2>",
            *_tables(study, runs, summary),
        ]
    page.write_text("\n".join([*parts, "</html>\n"]), encoding="utf-8")


def _image(figure: Figure, words: str) -> str:
    figure.savefig(picture := io.BytesIO(), format="png")
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{words}" src="data:image/png;base64,{encoded}">'


def _failures(runs: pd.DataFrame) -> str:
    failed = runs[runs.error != ""].groupby(["estimator", "error"]).size()
    items = [
        f"<li>{escape(who)}, {count} runs: {escape(why)}</li>"
        for (who, why), count in failed[:50].items()
    ]
    words = f"{failed.sum()} runs raised an error, and are in no figure below. runs.csv lists them."
    return f'<div class="failed">{words}<ul>{"".join(items)}</ul></div>' if items else ""


def _samples(study: Study, runs: pd.DataFrame, styles: figures.Styles) -> list[str]:
    images, each = [], study.seeds * (len(study.estimators) + 1)
    draw = figures.sample_crowd if "crowd" in study.points[0].scene else figures.sample
    for case in list(dict.fromkeys(point.case for point in study.points))[:_MOST_SAMPLES]:
        places = [k for k, point in enumerate(study.points) if point.case == case]
        middle = places[len(places) // 2]
        own = runs[middle * each : (middle + 1) * each].query("seed == 0 and error == ''")
        if len(own):
            images.append(_image(draw(study.points[middle], own, styles), "Sample tracks"))
    return images


def _tables(study: Study, runs: pd.DataFrame, summary: pd.DataFrame) -> list[str]:
    keys, tables = ["case", *study.swept], list[str]()
    columns = {name: title for name, title in _COLUMNS.items() if name in set(summary.metric)}
    settings = runs.drop_duplicates([*keys, "estimator"])[[*keys, "estimator", "settings"]]
    for values, own in summary.merge(settings).groupby(keys, sort=False, dropna=False):
        if len(tables) == _MOST_TABLES:
            return [*tables, "<p>summary.csv has the rest.</p>"]
        words = [
            f"{name} = {v}" for name, v in zip(keys[1:], values[1:], strict=True) if pd.notna(v)
        ]
        lines = [
            "".join(f"<th>{escape(name)}" for name in ("Estimator", *columns.values(), "Settings"))
        ]
        for name, rows in own.groupby("estimator", sort=False):
            cells = {row.metric: _cell(row) for row in rows.itertuples()}
            chosen = rows.settings.iloc[0].strip("{}").replace('"', "")
            texts = [escape(name), *(cells.get(metric, "") for metric in columns), escape(chosen)]
            lines.append("".join(f"<td>{text}" for text in texts))
        title = escape(", ".join([values[0], *words]))
        rows = "".join(f"<tr>{line}" for line in lines)
        opening = "<details>" if tables else "<details open>"
        tables.append(f"{opening}<summary>{title}</summary><table>{rows}</table></details>")
    return tables


def _cell(row: Any) -> str:
    share = row.metric in ("lost", "coverage_95", "precision", "recall")
    value, low, high = (
        format(v, ".0%" if share else ".0f" if 999 < v < 1e6 else ".3g")
        for v in (row.value, row.low, row.high)
    )
    return f"{value}<small>{low} to {high}</small>"

"""What a run's metrics owe to the other runs of its scene: failures' scores, and differences."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kalmansac.sim.metrics import COUNTS, DIFFERENCES, ERRORS, SHARES


def with_failures(runs: pd.DataFrame, scene: list[str]) -> pd.DataFrame:
    """A run that raised is lost, and scores the worst. `scene` are the columns that name one.

    Where a metric has no worst value, it takes the worst that any run of the scene had.
    """
    if not (failed := runs.error != "").any():
        return runs
    runs = runs.assign(lost=runs.get("lost", 0.0), ratio=runs.get("ratio", np.nan))
    scenes, own = (runs.groupby(keys, dropna=False) for keys in (scene, [*scene, "estimator"]))
    worst: dict[str, Any] = {"lost": 1.0} | {name: np.inf for name in ERRORS if name in runs}
    worst |= {name: scenes[name].transform("max") for name in COUNTS if name in runs}
    for name, value in ({"nees": np.inf} | dict.fromkeys(SHARES, 0.0)).items():
        if name in runs:  # only for an estimator that states its covariance, or its verdicts
            worst[name] = np.where(own[name].transform("count"), value, np.nan)
    return runs.assign(**{name: runs[name].mask(failed, value) for name, value in worst.items()})


def with_differences(runs: pd.DataFrame, scene: list[str]) -> pd.DataFrame:
    """Each run's ratios less those of the first estimator on the same seed. Two failures tie."""
    seeds, found = runs.groupby([*scene, "seed"], dropna=False), {}
    for name, metric in DIFFERENCES.items():
        if metric in runs:
            first = seeds[metric].transform("first")
            gaps = (runs[metric] - first).mask(runs[metric] == first, 0.0)
            found[name] = gaps.where(seeds.cumcount() > 0)
    return runs.assign(**found)

"""J-linkage: cluster the rows by the models that they fit, until no two clusters share one."""

from __future__ import annotations

from typing import Any

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask
from kalmansac.ransac.many.harvest import Harvest
from kalmansac.ransac.many.proposals import neighbours, propose
from kalmansac.ransac.task import Task

MOST_ROWS = 5000  # it keeps the likeness of every pair
_SAMPLES = 3000


def j_linkage(task: Task, threshold: float, rng: np.random.Generator) -> list[Any]:
    models = propose(task, neighbours(task), rng.integers(task.rows, size=_SAMPLES), rng)
    if not len(models):
        return []
    fits = np.array([task.errors(model) <= threshold**2 for model in models])
    clusters, harvest = _cluster(fits.T), Harvest(task, threshold)
    names, sizes = np.unique(clusters, return_counts=True)
    for name in names[np.argsort(-sizes, kind="stable")][: np.sum(sizes > task.sample_size + 1)]:
        own = clusters == name
        if harvest.free[own].mean() > 0.5:
            shared = np.flatnonzero(fits[:, own].all(axis=1))
            harvest.offer(models[shared[fits[shared].sum(axis=1).argmax()]])
    return harvest.models


def _cluster(preferences: Mask) -> Ints:
    """Merge the most alike pair, by Jaccard's index; a cluster prefers what all its rows do."""
    rows, padding = len(preferences), -preferences.shape[1] % 64
    bits = np.packbits(np.pad(preferences, ((0, 0), (0, padding))), axis=1).copy().view(np.uint64)
    counts, clusters = preferences.sum(axis=1), np.arange(rows)

    def likeness(i: int) -> Floats:
        shared = np.bitwise_count(bits & bits[i]).sum(axis=1) * (np.arange(rows) != i)
        return (shared / np.maximum(counts + counts[i] - shared, 1)).astype(np.float32)

    alike = np.array([likeness(i) for i in range(rows)])
    nearest = alike.argmax(axis=1)
    while (scores := alike[np.arange(rows), nearest]).max() > 0:
        j = nearest[i := int(scores.argmax())]
        bits[i], bits[j], clusters[clusters == j] = bits[i] & bits[j], 0, i
        counts[i] = np.bitwise_count(bits[i]).sum()
        alike[j] = alike[:, j] = 0
        alike[i] = alike[:, i] = likeness(i)
        stale = ((nearest == i) | (nearest == j)) & (scores > 0) | (alike[i] > scores)
        stale[i] = True
        nearest[stale] = alike[stale].argmax(axis=1)
    return clusters

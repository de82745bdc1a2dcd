"""The Hough transform for lines and circles, on points: votes in a grid of parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.ransac.many.harvest import Harvest
from kalmansac.ransac.many.pearl import MOST_STRUCTURES
from kalmansac.ransac.task import Task

_VOTERS = 5000
_MOST_CELLS = {True: 96, False: 1000}  # across the data, for circles and for lines
_PEAKS = 10  # that must fail in a row


def hough(task: Task, threshold: float, circles: bool) -> list[Any]:
    low, high = np.quantile(task.columns, [0.002, 0.998], axis=1)
    middle, radius = (low + high) / 2, float(np.hypot(*(high - low))) / 2
    cell = max(threshold, 2 * radius / _MOST_CELLS[circles])
    if circles:  # centres, against which a point votes for its distance
        ticks = np.arange(-radius, radius + cell, cell)
        grid, span = middle + np.reshape(np.meshgrid(ticks, ticks), (2, -1)).T, (0.0, 2 * radius)
    else:  # normals, along which it votes for its offset
        angles = np.linspace(0, np.pi, int(np.pi * radius / cell) + 8, endpoint=False)
        grid, span = np.column_stack([np.cos(angles), np.sin(angles)]), (-radius, radius)
    harvest, bins = Harvest(task, threshold), int((span[1] - span[0]) / cell) + 3

    def votes(x: Floats, y: Floats, a: float, b: float) -> Any:
        values = np.hypot(x - a, y - b) if circles else (x - middle[0]) * a + (y - middle[1]) * b
        places = ((values - span[0]) / cell).clip(-1, bins) + 1
        return np.bincount(places.astype(int), minlength=bins + 2)[1:-1]

    def model(place: int, edge: int) -> Floats:
        value = span[0] + (edge + 1) * cell
        return np.append(grid[place], value if circles else -value - grid[place] @ middle)

    while len(harvest.models) < MOST_STRUCTURES:
        x, y = task.columns[:, harvest.free][:, :_VOTERS]
        contrast = _contrast(np.array([votes(x, y, *point) for point in grid]))
        peaks = np.unravel_index(np.argsort(-contrast, axis=None)[:_PEAKS], contrast.shape)
        if not any(harvest.offer(model(*peak), 2 * cell) for peak in zip(*peaks, strict=True)):
            break
    return harvest.models


def _contrast(votes: Floats) -> Floats:
    """How far each pair of cells stands above those beside it, which long chords would all win."""
    from scipy.ndimage import uniform_filter1d  # slow to import

    pairs = (votes[:, 1:] + votes[:, :-1]).astype(float)
    around = uniform_filter1d(pairs, 15, axis=1)
    return (pairs - around) / np.sqrt(around + 4)

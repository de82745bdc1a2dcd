"""The choice among an estimator's settings, and whether their ranges were wide enough."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

Settings = dict[str, Any]


class Choice(NamedTuple):
    settings: Settings
    edges: list[str]  # the settings that a wider range might improve


def choose(grid: list[Settings], cost: Callable[[Settings], float]) -> Choice:
    """The cheapest. A number is at an edge if it ends its range, and beats the value next to it."""
    if len(grid) == 1:
        return Choice(grid[0], [])
    best, edges = min(grid, key=cost), []
    for key, value in best.items():
        others = [s[key] for s in grid if s[key] != value and s | {key: value} == best]
        if others and all(type(v) in (int, float) for v in (value, *others)):
            nearest = min(others) if value < min(others) else max(others)
            if not min(others) < value < max(others) and cost(best) < cost(best | {key: nearest}):
                edges.append(key)
    return Choice(best, edges)

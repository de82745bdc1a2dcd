"""Differences and derivatives of values that may wrap around."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kalmansac._arrays import Floats

TURN = 2 * math.pi


def turns(names: Collection[Any], angles: Collection[Any]) -> Any:
    """The period of each of `names`: a turn if it is among `angles`, else 0."""
    return TURN * np.array([name in angles for name in names])


def wrap(values: Any, periods: Any) -> Any:
    """The values less whole periods, so that they lie nearest to zero. A period of 0 is none."""
    return values - periods * np.rint(values / np.where(periods, periods, np.inf))


def differentiate(function: Callable[[Floats], Floats], x: Floats, periods: Any = 0.0) -> Floats:
    """The Jacobian by central differences, with x along its last axis."""
    # A step in proportion to x would be metres long in map coordinates.
    steps = np.diag(np.maximum(1e-9 * np.abs(x), 1e-5))
    slopes = [
        wrap(function(high) - function(low), periods) / (high - low).sum()
        for high, low in zip(x + steps, x - steps, strict=True)
    ]
    return np.stack(slopes, axis=-1)

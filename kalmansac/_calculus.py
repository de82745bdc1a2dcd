"""Differences and derivatives of values that may wrap around."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._jit import inlined, kernel

TURN = 2 * math.pi
MOST_TURNS = 2**20  # an angle that a wild rate has wound further has lost its precision


def turns(names: Collection[Any], angles: Collection[Any]) -> Any:
    """The period of each of `names`: a turn if it is among `angles`, else 0."""
    return TURN * np.array([name in angles for name in names])


def wrap(values: Any, periods: Any) -> Any:
    """The values less whole periods, so that they lie nearest to zero. A period of 0 is none."""
    return values - periods * np.rint(values / np.where(periods, periods, np.inf))


@kernel
def wrapped(value: float, period: float) -> float:
    """As `wrap`, for one number in compiled code."""
    return value - period * np.rint(value / period) if period else value


@inlined
def log(value: float) -> float:
    """For positive numbers, without a call, so that a loop of these can be vectorised."""
    bits = np.float64(value).view(np.int64)
    power = (bits - 0x3FE6A09E667F3BCD) >> 52  # of two, which leaves 0.71 to 1.41
    rest = np.int64(bits - (power << 52)).view(np.float64)
    s = (rest - 1) / (rest + 1)
    u = s * s
    tail = 1 / 11 + u * (1 / 13 + u * (1 / 15 + u / 17))
    series = 1 + u * (1 / 3 + u * (1 / 5 + u * (1 / 7 + u * (1 / 9 + u * tail))))
    return power * math.log(2) + 2 * s * series


def check_precision(name: str, value: Any) -> None:
    """Single precision rounds away the steps of `differentiate`, whose slopes would be zero."""
    if (dtype := np.asarray(value).dtype).char in "ef":
        raise ValueError(
            f"{name} is {dtype}, which is too coarse to differentiate numerically: "
            "compute it in float64, or give its jacobian"
        )


def differentiate(function: Callable[[Floats], Floats], x: Floats, periods: Any = None) -> Floats:
    """The Jacobian by central differences, with x along its last axis."""
    slopes = []
    for j, value in enumerate(x.tolist()):
        # A step in proportion to x would be metres long in map coordinates.
        step, high, low = max(1e-9 * abs(value), 1e-5), x.copy(), x.copy()
        high[j], low[j] = value + step, value - step
        change = function(high) - function(low)
        slopes.append((change if periods is None else wrap(change, periods)) / (high[j] - low[j]))
    return (stacked := np.array(slopes)).transpose(*range(1, stacked.ndim), 0)

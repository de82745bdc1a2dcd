"""Data as the compiled models want it: finite, centred, scaled, shuffled, and by column."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints
from kalmansac._jit import entry, kernel
from kalmansac.ransac.sampling import Random, random_below

_FEW, _SOME = 15, 512  # rows from which to take a median, and a deviation
_WILD, _ABSURD = 4.0, 1e3  # deviations; and units, which are about a median deviation


class Frame(NamedTuple):
    """For each column: within the frame, a value is (value - origin) / unit."""

    origin: Floats
    unit: Floats  # powers of two, which lose no precision
    spread: Floats  # within the frame: the deviation, without wild values

    def into(self, columns: slice) -> Floats:
        """The homogeneous matrix that takes points of these columns into the frame."""
        inverse = 1 / self.unit[columns]
        return _homogeneous(inverse, -self.origin[columns] * inverse)

    def out_of(self, columns: slice) -> Floats:
        return _homogeneous(self.unit[columns], self.origin[columns])


def _homogeneous(scales: Floats, shift: Floats) -> Floats:
    matrix = np.eye(len(shift) + 1) * scales[0]
    matrix[:-1, -1], matrix[-1, -1] = shift, 1.0
    return matrix


@entry
def prepare(
    table: Floats, split: int, raw: int, mixed: int, random: Random
) -> tuple[Floats, Ints, Floats, Floats, Floats]:
    """The columns, the table's row for each of theirs, and their `Frame`.

    Columns before `split` share one unit, and the rest another; from `raw` on they are left alone.
    The first `mixed` rows are a random sample.
    """
    width, count, order = table.shape[1], 0, np.empty(len(table), np.int64)
    for i in range(len(table)):
        total = 0.0
        for j in range(width):
            total += table[i, j] * 0.0
        order[count] = i
        count += total == 0.0  # and not NaN
    for m in range(min(mixed, count)):
        pick = m + random_below(random, count - m)
        order[m], order[pick] = order[pick], order[m]
    columns = np.empty((width, count))
    for j in range(width):
        column = columns[j]
        for m in range(count):
            column[m] = table[np.uint64(order[m]), j]
    origin, unit, spread = np.zeros(width), np.ones(width), np.zeros(width)
    for first, last in (0, split), (split, raw):
        size = 0.0
        for j in range(first, last if count else 0):
            origin[j] = _median(columns[j, :_FEW], 0.0, False)
            size = max(size, _median(columns[j, :_FEW], origin[j], True))
        for j in range(first, last if size == 0.0 else 0):  # most rows are one point
            for value in columns[j]:
                size = max(size, abs(value - origin[j]))
        for j in range(first, last):
            unit[j] = math.ldexp(1.0, math.frexp(size)[1])
    for j in range(width):
        column, centre, inverse = columns[j], origin[j], 1 / unit[j]
        for m in range(count):
            column[m] = (column[m] - centre) * inverse
        spread[j] = _deviation(column[:_SOME], _ABSURD if j < raw else 1e8)
    return columns, order[:count], origin, unit, spread


@kernel
def _median(values: Floats, centre: float, absolute: bool) -> float:
    ordered = np.empty(len(values))
    for m in range(len(values)):
        value, place = abs(values[m] - centre) if absolute else values[m], m
        while place and ordered[place - 1] > value:
            ordered[place], place = ordered[place - 1], place - 1
        ordered[place] = value
    return ordered[len(values) // 2]


@kernel
def _deviation(values: Floats, limit: float) -> float:
    mean = deviation = 0.0
    for _ in range(4):
        count, total, squares = 0, 0.0, 0.0
        for m in range(len(values)):
            inside = abs(values[m] - mean) <= limit
            offset = values[m] - mean if inside else 0.0
            count, total, squares = count + inside, total + offset, squares + offset * offset
        variance = squares / max(count, 1) - (total / max(count, 1)) ** 2
        if not variance > 0.0:  # all that is left is one value
            break
        mean, deviation = mean + total / count, math.sqrt(variance)
        limit = _WILD * deviation
    return deviation

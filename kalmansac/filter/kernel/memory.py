"""What the kernel carries between steps, in one block: each array that crosses to it costs time.

`take_memory` lays the block out for compiled code, and `_layout` names the same parts for Python.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arena import Arena, take, zeros
from kalmansac._arrays import Floats, Records
from kalmansac._jit import kernel
from kalmansac.filter.kernel.bank import MARK, SCALE, Bank, take_bank
from kalmansac.filter.kernel.learning import SENSOR


class Memory(NamedTuple):
    header: Floats  # the numbers of hypotheses, states, sensors, rows and points
    bank: Bank  # the leader comes first
    sensors: Records
    shift: Floats  # of the last jump
    distances: Floats  # of the latest step's rows from the leader
    points: Floats  # where each of that step's parents went, for nonlinear sensors to look from


@kernel
def take_memory(arena: Arena, count: int, n: int, sensors: int, rows: int, points: int) -> Memory:
    return Memory(
        take(arena, (5,), np.float64),
        take_bank(arena, count, n, sensors, rows),
        take(arena, (sensors,), SENSOR),
        take(arena, (n,), np.float64),
        take(arena, (rows,), np.float64),
        take(arena, (points, n), np.float64),
    )


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> np.dtype[Any]:
    count, n, sensors, rows, points = np.frombuffer(header).astype(int)
    return np.dtype(
        [
            ("header", "f8", (5,)),
            ("means", "f8", (count, n)),
            ("roots", "f8", (count, n, n)),
            ("marks", MARK, (count,)),
            ("scales", SCALE, (count, sensors)),
            ("shares", "f8", (count, rows)),
            ("size", "i8"),
            ("sensors", SENSOR, (sensors,)),
            ("shift", "f8", (n,)),
            ("distances", "f8", (rows,)),
            ("points", "f8", (points, n)),
        ]
    )


@kernel
def open_memory(arena: Arena, block: Floats) -> Memory:
    inside = Arena(block, zeros(arena, (1,), np.int64))
    count, n, sensors, rows = int(block[0]), int(block[1]), int(block[2]), int(block[3])
    return take_memory(inside, count, n, sensors, rows, int(block[4]))


def unpack(block: Floats) -> Records:
    """The block as one record, whose fields are views of it."""
    return np.ndarray((), _layout(block[:5].tobytes()), block)


def pack(**parts: Any) -> Floats:
    """A block from its means, sensors and any other parts. The rest are zero."""
    sizes = [*parts["means"].shape, len(parts["sensors"]), len(parts.get("distances", ())), 0]
    header = np.array(sizes, dtype=np.float64)
    block = np.zeros(_layout(header.tobytes()).itemsize // 8)
    block[:5] = header
    record = unpack(block)
    for name, value in {"size": len(parts["means"]), **parts}.items():
        record[name] = value
    return block

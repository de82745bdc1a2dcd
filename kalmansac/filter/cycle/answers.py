"""A turn as Python keeps it, and Python's answers to what the loop asks of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Ints, Records, triangular
from kalmansac.filter.acquisition.locating import look_elsewhere
from kalmansac.filter.measurement.asking import EXPECT, LOCATE, MOVE
from kalmansac.filter.measurement.channels import Channel, Part
from kalmansac.filter.measurement.scratch import fill
from kalmansac.filter.state import State, chart_of, spin_of
from kalmansac.motion.base import parts_of
from kalmansac.sensors import Reading


class Turn(NamedTuple):
    head: bytes  # these four follow each other on the tape
    model: bytes
    values: bytes
    motion: bytes
    channel: Channel | None
    readings: Sequence[Reading | Part]  # of that channel
    state: State | None  # as its step was planned, so with an earlier memory
    step: tuple[Reading, ...] = ()  # all of them, in the step's last turn
    order: Ints | None = None  # and where their rows are among the turns', if not in order


def answer(query: Records, subject: int, k: int, piece: int, asked: Any) -> None:
    """`asked` is the motion and the turns. With no motion, states are not in an IMU's chart."""
    x, given, motion, turn = query["x"].copy(), query["given"], asked[0], asked[1][k]
    if subject == MOVE:
        F, drift, noise = parts_of(motion)[piece]._move(float(given[0, 0]), given[0, 1:].copy(), x)
        if noise.shape[2] > query["noise"].shape[2]:
            noise = np.array([triangular(root) for root in noise])
        query["slopes"], query["values"], query["noise"][:, :, : noise.shape[2]] = F, drift, noise
        return
    channel, state = turn.channel, turn.state
    part = channel.join([r if isinstance(r, Part) else channel.check(r) for r in turn.readings])
    if subject == LOCATE:
        seen = given[0] > 0, given[1], float(query["settings"][0])
        if hint := look_elsewhere(state, motion, part, x[0], *seen):
            query["values"] = np.hstack([hint.mean, hint.std, np.full(x.shape[1], hint.weight)])
        return
    chart = chart_of(state) if motion else None
    fill(query, len(part.z), *channel.predict(part, x, chart, spin_of(state), subject != EXPECT))

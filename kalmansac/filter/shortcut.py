"""The usual step, with one control or one reading of a known form, in one Python call.

It gives what `plan` and `advance` give, whose calls and lists would cost a third of such a step.
"""

from __future__ import annotations

from typing import Any

from kalmansac._arrays import FLOAT
from kalmansac.filter.acquisition.locating import remember
from kalmansac.filter.cycle.advancing import Stretch, join
from kalmansac.filter.cycle.answers import Turn, answer
from kalmansac.filter.cycle.loop import cycle
from kalmansac.filter.cycle.planning import Dynamics, encode_known
from kalmansac.filter.cycle.tape import NO_MODEL, encode_head
from kalmansac.filter.measurement.channels import NO_KEYS
from kalmansac.filter.measurement.scratch import idle, scratch
from kalmansac.filter.messages import LONGEST_STEP
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.state import NOTHING, State
from kalmansac.filter.status import STATUSES
from kalmansac.motion import Control
from kalmansac.sensors import Reading

_new: Any = tuple.__new__  # a NamedTuple's own constructor is slow


def usual_step(state: State, dynamics: Dynamics, messages: tuple[Any, ...]) -> Estimate | None:
    """None if the step is not a usual one, or proves not to be."""
    (
        memory, table, latest, status, resets, last, control, steered, backlog,
        sums, seed, plane, placed, unknown, sensors, channels, periods, summary,
    ), (message,) = state, messages  # fmt: skip
    if sums is not None or last is None or not placed:
        return None
    held, age = control, last - steered
    if type(message) is Reading and (rows := encode_known(state, messages)):
        (model, values, channel, readings, z, part), t = rows, message.t
        if unknown and not channel.places.isdisjoint(unknown):
            return None
        backlog = backlog if channel.linear else remember(backlog, t, z, part)
    elif type(message) is Control and (u := message.u).shape == held.shape and u.dtype is FLOAT:
        model, values, channel, readings = NO_MODEL, NOTHING, None, ()
        control, t, steered = u, message.t, message.t
    else:
        return None
    if not 0.0 < (dt := t - last) <= LONGEST_STEP:
        return None
    head, move = encode_head(t, dt, age, True, not readings, True), dynamics.encode(dt, held)
    planned = (
        state if not channel or channel.linear else _new(State, (*state[:8], backlog, *state[9:]))
    )
    turns = [_new(Turn, (head, model, values, move, channel, readings, planned, readings, None))]
    used, work = bytearray(1), scratch()
    arguments = (
        join((*latest, head, model, values, move)), used, memory,
        NO_KEYS if table is None else table, NO_KEYS if periods is None else periods,
        seed, STATUSES.index(status), resets,
    )  # fmt: skip
    found = work.call(cycle, arguments, (answer, (dynamics.motion, turns)))
    why, _, standing, resets, first, _, moves, lasts, remembers, end = found
    outcomes = work.words[first : first + end].copy()
    idle.append(work)
    if why:
        return None
    if used[0]:
        latest = [*latest]
        latest[channel.slot] = values
    table, status = outcomes[lasts:remembers] if remembers > lasts else None, STATUSES[standing]
    fields = (
        outcomes[remembers:], table, latest, status, resets, t, control, steered, backlog,
        sums, seed, plane, placed, unknown, sensors, channels, periods, summary,
    )  # fmt: skip
    return Estimate(_new(State, fields), [_new(Stretch, (turns, outcomes, 0, moves))])

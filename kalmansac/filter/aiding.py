"""A step with an IMU: its samples, a car's own rows, and the readings that aid it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import shaped
from kalmansac.filter.cycle.advancing import Stretch, advance
from kalmansac.filter.cycle.answers import Turn
from kalmansac.filter.cycle.outcomes import estimate_in
from kalmansac.filter.cycle.planning import Dynamics, enrol_all, plan
from kalmansac.filter.cycle.tape import encode_move
from kalmansac.filter.inertial import navigating
from kalmansac.filter.messages import LONGEST_STEP, Message, elapsed
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.reckoning import Reckoning
from kalmansac.filter.state import State, with_sums
from kalmansac.filter.status import Status
from kalmansac.motion.base import Control
from kalmansac.motion.strapdown import add_sample, add_samples
from kalmansac.sensors import Reading

_SUPPORTED = Status.TRACKING, Status.REJECTING


def navigate(state: State, dynamics: Dynamics, t: float, messages: Sequence[Message]) -> Estimate:
    """Add the samples, with any rows that a car makes of them, and then take the readings."""
    sample, motion = messages[0] if len(messages) == 1 else None, dynamics.motion
    if (  # the usual step, with none of the questions that the others need
        type(sample) is Control
        and state.sums is not None
        and state.t is not None
        and 0 <= t - state.t < LONGEST_STEP
        and sample.u.shape == (6,)
        and not add_sample(sums := state.sums.copy(), t, sample.u.copy())
    ):
        return Reckoning(with_sums(state, t, sums), motion)
    elapsed(state.t, t)
    controls, earlier = [m for m in messages if isinstance(m, Control)], list[Estimate]()
    with np.errstate(all="ignore"):  # wild rows are skipped, and an overflow is reported
        for control in controls:
            state = _add(state, dynamics, control, earlier)
        if readings := tuple(m for m in messages if isinstance(m, Reading)):
            return _aid(state, dynamics, t, readings, tuple(earlier))
    if not controls:
        coasting = Status.COASTING if state.status in _SUPPORTED else state.status
        state = state._replace(t=t, sums=navigating.until(state, t), status=coasting)
    return Reckoning(state, motion, tuple(earlier))


def _add(state: State, dynamics: Dynamics, control: Control, earlier: list[Estimate]) -> State:
    times = np.array([control.t]) if control.times is None else control.times.copy()
    samples, done = shaped("u", control.u, (len(times), 6)).copy(), 0
    elapsed(state.t, times[0])
    while done < len(times):
        sums = navigating.until(state, times[0] if state.t is None else state.t)
        done, due = add_samples(sums, times, samples, done)
        state, own = with_sums(state, float(times[done - 1]), sums), None
        if due:
            state, own = navigating.look(dynamics.motion, state)
        if own:
            earlier.append(_aid(state, dynamics, own.t, (own,), ()))
            state = earlier[-1]._state._replace(status=state.status)
    return state


def _aid(
    state: State, dynamics: Dynamics, t: float, readings: tuple[Reading, ...],
    earlier: tuple[Estimate, ...],
) -> Estimate:  # fmt: skip
    state = enrol_all(state, motion := dynamics.motion, readings)
    parts = [state.channels[reading.sensor.name].check(reading) for reading in readings]
    state, move, parents = navigating.arrive(state, motion, t, parts)
    turns, journal = list[Turn](), list[Stretch]()
    code = encode_move(move if state.placed else None, parents)
    state = advance(
        plan(state, dynamics, t, readings, turns, journal, code), motion, turns, journal
    )
    _, outcomes, last, _ = journal[-1]
    return Estimate(navigating.depart(state, *estimate_in(outcomes[last:])), journal, earlier)

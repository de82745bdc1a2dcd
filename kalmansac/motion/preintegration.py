"""An IMU's samples, summed up in the body's frame at their start (Lupton and Sukkarieh, 2012).

For a force f and a rate ω less their biases, each step of length dt adds

    Δp += Δv dt + ΔR f dt² / 2,        Δv += ΔR f dt,        ΔR ← ΔR exp(ω dt).

None of that depends on the state, so one sum serves every hypothesis. With it go the covariance of
its errors, and its Jacobian by the biases, which corrects it for other biases to first order.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kalmansac._arrays import Floats
from kalmansac._compile.jit import entry_with, kernel
from kalmansac._math.rotations import (
    Matrix,
    Vector,
    apply,
    cross,
    dot,
    exponential,
    matrix,
    plus,
    product,
    store,
    times,
    vector,
)

PLACE, VELOCITY, ANGLES, FORCE_BIAS, RATE_BIAS, ERRORS = 0, 3, 6, 9, 12, 15
ATTITUDE = slice(ANGLES, ANGLES + 3)
# Where there are no samples: the variances that velocity and attitude gain in a second.
_UNSEEN_FORCE, _UNSEEN_RATE = 2.0, 0.03
_HELD, _SMOOTH = 0.25, 0.5  # seconds for which a sample is used; and in which motion changes
_RECALLED = 2.0  # seconds: the correlation time of acceleration and rate, across a gap
_LEVELLING, _FIRST_LOOK = 1.0, 0.3  # seconds over which gravity is averaged: at most, and at least
_SHAKING = 2.0  # seconds over which vibration is averaged
_WIDEST = 0.1  # radians in one step of the integration
_entry = entry_with(allocates=False, subject="inertial navigation")

_FIELDS: dict[str, Any] = {
    # The settings: where each of the body's axes is in a sample, and its unit and sign there.
    "order": (float, 6),
    "gains": (float, 6),
    "densities": (float, 4),  # of the noise in force and rate, and in the walks of their biases
    "gravity": float,
    # The samples.
    "now": float,
    "sampled": float,  # the time of the last
    "sample": (float, 6),
    "period": float,
    "step": (float, 6),  # by which the last differs from the one before
    "vibration": (float, 2),  # the densities of noise in force and rate that they show
    "first": float,  # the time of the first
    "levelling": float,  # whether they only show which way is up, as the attitude is not yet known
    "aided": float,  # whether anything else is known, so that levelling can end
    "upright": float,  # whether the body is taken to start so
    "checked": float,  # whether the first ones have been looked at
    "unseen": float,  # whether nothing can have shown the heading yet
    "doubted": float,  # when hypotheses of other headings were last made
    "speed": float,  # when a reading last agreed with them
    "trusted": (float, 6),  # and the biases then
    "due": float,  # when the next three are to be looked at
    "count": float,
    "total": (float, 6),
    "squares": (float, 6),
    "expires": float,  # when the sensors of the position will have fallen silent
    # What they add up to.
    "start": float,
    "chart": (float, (3, 3)),  # as `strapdown` has it
    "bias": (float, 6),  # that they are taken to have
    "boost": (float, 2),  # of the noise in a gap, which must not shrink as the IMU proves good
    "grade": float,  # the log of the level that its noise usually has, which the gyroscope's takes
    "curvature": (float, 2),  # more noise in force: constant, and for each unit of its level square
    "turn": (float, (3, 3)),
    "change": (float, 6),  # of place and velocity
    "fall": (float, 2),  # the same, for a unit of gravity
    # The covariance of the errors in those and the biases; then their slopes by the biases.
    "table": (float, (ERRORS, ERRORS + 6)),
}
SETTINGS = tuple(_FIELDS)[:4]
PREINTEGRATION = np.dtype((np.record, list(_FIELDS.items())))


def fields(block: Floats) -> Any:
    """The record, whose fields have names. It travels as numbers, which Numba takes faster."""
    return block.view(PREINTEGRATION)[0]


@_entry
def restart(block: Floats, x: Floats) -> None:
    """Begin a new sum now, about the biases of this state."""
    pre = block.view(PREINTEGRATION)[0]
    pre.start, pre.fall[0], pre.fall[1] = pre.now, 0.0, 0.0
    store(exponential((0.0, 0.0, 0.0)), pre.turn)
    for i in range(ERRORS):
        for j in range(ERRORS + 6):
            pre.table[i, j] = j >= ERRORS and j - ERRORS == i - FORCE_BIAS
    for a in range(6):
        pre.bias[a], pre.change[a] = x[FORCE_BIAS + a], 0.0


@_entry
def add_sample(block: Floats, t: float, u: Floats) -> bool:
    """Returns whether a look at the samples is due."""
    pre = block.view(PREINTEGRATION)[0]
    force, rate = _in_body(pre, u, 0), _in_body(pre, u, 3)
    gap, known = t - pre.sampled, pre.sampled > -np.inf
    if known and t > pre.now and gap <= _reach(pre):  # they change evenly between two samples
        share = (t + pre.now - 2 * pre.sampled) / (2 * gap)
        mean_force = plus(times(vector(pre.sample, 0), 1 - share), force, share)
        mean_rate = plus(times(vector(pre.sample, 3), 1 - share), rate, share)
        _integrate(pre, t - pre.now, mean_force, mean_rate, gap)
    elif t > pre.now and gap < 5 * _RECALLED and not pre.levelling:
        _bridge(pre, t, force, rate)
    elif t > pre.now:
        _hold(pre, t)
    if not known:
        pre.first, pre.due = t, t + _FIRST_LOOK
    elif gap > 0.0:
        usual = pre.period or min(gap, 1.0)
        pre.period = usual + (min(gap, 3 * usual) - usual) / 8
    if known and 0.0 < gap <= 1.5 * pre.period:
        _learn_vibration(pre, force, rate, gap, t)
    pre.now, pre.sampled, pre.count = t, t, pre.count + 1
    for a in range(6):
        value = pre.sample[a] = force[a] if a < 3 else rate[a - 3]
        pre.total[a], pre.squares[a] = pre.total[a] + value, pre.squares[a] + value**2
    if pre.levelling:
        share = gap / min(t - pre.first + gap, _LEVELLING) if t > pre.first else 1.0
        _level(pre, force, min(share, 1.0))
        pre.levelling = not (pre.aided and t >= pre.first + _FIRST_LOOK)
    return t >= pre.due


@_entry
def add_samples(block: Floats, t: Floats, u: Floats, first: int) -> tuple[int, bool]:
    """From row `first` until a look is due. Returns the next row, and whether one is."""
    for k in range(first, len(t)):
        if add_sample(block, t[k], u[k]):
            return k + 1, True
    return len(t), False


@_entry
def hold(block: Floats, t: float) -> None:
    """Go on to a time that has no sample."""
    _hold(block.view(PREINTEGRATION)[0], t)


@_entry
def sustain(block: Floats, dt: float, u: Floats) -> None:
    """Go on with one sample that is known to last."""
    pre = block.view(PREINTEGRATION)[0]
    _integrate(pre, dt, _in_body(pre, u, 0), _in_body(pre, u, 3), 0.0)
    pre.now += dt


@kernel
def _in_body(pre: Any, u: Floats, first: int) -> Vector:
    (i, j, k), (a, b, c) = vector(pre.order, first), vector(pre.gains, first)
    return a * u[int(i)], b * u[int(j)], c * u[int(k)]


@kernel
def _learn_vibration(pre: Any, force: Vector, rate: Vector, gap: float, t: float) -> None:
    """White noise of density S gives second differences the variance 6 S / period."""
    is_first, share = pre.sampled == pre.first, gap / min(t - pre.first, _SHAKING)
    for kind, values in enumerate((force, rate)):
        squares = 0.0
        for a in range(3):
            step = values[a] - pre.sample[3 * kind + a]
            squares += (step - pre.step[3 * kind + a]) ** 2
            pre.step[3 * kind + a] = step
        if not is_first:
            pre.vibration[kind] += min(share, 1.0) * (squares / 3 * gap / 6 - pre.vibration[kind])


@kernel
def _reach(pre: Any) -> float:
    return max(_HELD, 3 * pre.period) if pre.period else 1.0


@kernel
def _hold(pre: Any, t: float) -> None:
    until = min(max(pre.sampled + _reach(pre), pre.now), t)
    if until > pre.now:
        force, rate = vector(pre.sample, 0), vector(pre.sample, 3)
        _integrate(pre, until - pre.now, force, rate, until - pre.sampled)
    if t > until:
        _drift(pre, t - until)
    pre.now = t


@kernel
def _bridge(pre: Any, t: float, force: Vector, rate: Vector) -> None:
    """Through a gap, to a sample at time t. Acceleration and rate are Gauss-Markov processes.

    So s correlation times into a gap of T, their mean is a u₀ + b u₁, from the samples at its ends,
    with a = sinh(T - s) / sinh T and b = sinh s / sinh T.
    """
    steps = int((t - pre.now) / (_HELD / 4)) + 1
    dt, whole = (t - pre.now) / steps, (t - pre.sampled) / _RECALLED
    last_force, last_rate = _unbiased(pre, vector(pre.sample, 0), vector(pre.sample, 3))
    force, rate = _unbiased(pre, force, rate)
    for k in range(steps):
        s = (pre.now + (k + 0.5) * dt - pre.sampled) / _RECALLED
        a, b = math.sinh(whole - s) / math.sinh(whole), math.sinh(s) / math.sinh(whole)
        mean_force = plus(times(last_force, a), force, b)
        _step(pre, dt, mean_force, plus(times(last_rate, a), rate, b), a + b, 1.0)


@kernel
def _unbiased(pre: Any, force: Vector, rate: Vector) -> tuple[Vector, Vector]:
    return plus(force, vector(pre.bias, 0), -1.0), plus(rate, vector(pre.bias, 3), -1.0)


@kernel
def _level(pre: Any, force: Vector, share: float) -> None:
    """Tip the chart by this share of the way to where `force` points up."""
    up = apply(matrix(pre.chart), force)
    if math.hypot(up[0], up[1]) > 0.0:
        angle = share * math.atan2(math.hypot(up[0], up[1]), up[2]) / math.hypot(up[0], up[1])
        tip = exponential((angle * up[1], -angle * up[0], 0.0))
        store(product(tip, matrix(pre.chart)), pre.chart)


@kernel
def _integrate(pre: Any, dt: float, force: Vector, rate: Vector, gap: float) -> None:
    """A `gap` beyond the usual period hides some of the motion."""
    force, rate = _unbiased(pre, force, rate)
    if pre.levelling:
        store(product(matrix(pre.chart), exponential(times(rate, dt))), pre.chart)
        return _drift(pre, dt)
    steps = int(min(math.sqrt(dot(rate, rate)) * dt / _WIDEST, 1000)) + 1
    usual = 2.5 * (pre.period or min(gap, _HELD / 3))
    for _ in range(steps):
        _step(pre, dt / steps, force, rate, 1.0, min(max(gap - usual, 0.0) / _SMOOTH, 1.0))


@kernel
def _step(pre: Any, dt: float, force: Vector, rate: Vector, seen: float, hidden: float) -> None:
    """By the midpoint rule."""
    half = exponential(times(rate, dt / 2))
    middle = product(matrix(pre.turn), half)
    store(product(middle, half), pre.turn)
    _advance(pre, dt, middle, apply(middle, force), seen)
    level = apply(matrix(pre.chart), apply(middle, force))
    _add_noise(pre, dt, hidden, level[0] ** 2 + level[1] ** 2)


@kernel
def _drift(pre: Any, dt: float) -> None:
    """With no word of the motion, the velocity and the attitude are kept."""
    none = (0.0, 0.0, 0.0)
    _advance(pre, dt, (none, none, none), none, 0.0)
    _add_noise(pre, dt, 1.0, 0.0)


@kernel
def _advance(pre: Any, dt: float, R: Matrix, force: Vector, seen: float) -> None:
    """`R` turns the body's axes into those of the start, in which `force` is.

    That has the share `seen` of the whole force, and so of what holds the body up.
    """
    table = pre.table
    for a in range(3):
        pre.change[a] += dt * (pre.change[3 + a] + dt * force[a] / 2)
        pre.change[3 + a] += dt * force[a]
    pre.fall[0] += dt * (pre.fall[1] + dt * seen / 2)
    pre.fall[1] += dt * seen
    _carry(table, ERRORS + 6, dt, R, force)
    _carry(table.T, ERRORS, dt, R, force)


@kernel
def _add_noise(pre: Any, dt: float, hidden: float, level_square: float) -> None:
    """The sensors' own; that of the share of the motion that is `hidden`; and that of curvature."""
    force_noise = max(pre.densities[0], pre.vibration[0]) + hidden * pre.boost[0] * _UNSEEN_FORCE
    rate_noise = max(pre.densities[1], pre.vibration[1]) * math.exp(pre.grade)
    rate_noise += hidden * pre.boost[1] * _UNSEEN_RATE
    level_noise = pre.curvature[0] + pre.curvature[1] * level_square
    table, up = pre.table, pre.chart[2]
    for a in range(3):
        for b in range(3):
            pushed = dt * ((a == b) * (force_noise + level_noise) - up[a] * up[b] * level_noise)
            table[PLACE + a, PLACE + b] += pushed * dt**2 / 3
            table[PLACE + a, VELOCITY + b] += pushed * dt / 2
            table[VELOCITY + a, PLACE + b] += pushed * dt / 2
            table[VELOCITY + a, VELOCITY + b] += pushed
        if not pre.levelling:
            table[ANGLES + a, ANGLES + a] += dt * rate_noise
        table[FORCE_BIAS + a, FORCE_BIAS + a] += dt * pre.densities[2]
        table[RATE_BIAS + a, RATE_BIAS + a] += dt * pre.densities[3]


@kernel
def _carry(errors: Floats, count: int, dt: float, R: Matrix, force: Vector) -> None:
    """Take each column through a step: tilt' = -R b_rate, and velocity' = tilt x force - R b."""
    for j in range(count):
        tilt, spin = column_of(errors, ANGLES, j), apply(R, column_of(errors, RATE_BIAS, j))
        push = cross(plus(tilt, spin, -dt / 2), force)
        push, velocity = (
            plus(push, apply(R, column_of(errors, FORCE_BIAS, j)), -1.0),
            column_of(errors, VELOCITY, j),
        )
        set_column(
            errors, PLACE, j, plus(column_of(errors, PLACE, j), plus(velocity, push, dt / 2), dt)
        )
        set_column(errors, VELOCITY, j, plus(velocity, push, dt))
        set_column(errors, ANGLES, j, plus(tilt, spin, -dt))


@kernel
def column_of(table: Floats, first: int, j: int) -> Vector:
    return table[first, j], table[first + 1, j], table[first + 2, j]


@kernel
def set_column(table: Floats, first: int, j: int, values: Vector) -> None:
    table[first, j], table[first + 1, j], table[first + 2, j] = values

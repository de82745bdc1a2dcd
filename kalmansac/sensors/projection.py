"""The pinhole camera's formulas: for features seen in two frames, and for known landmarks.

A camera's axes are right, down and forward. A small move of it is a *twist* (τ, ω) along those
axes. It takes a point q, with the weight ρ, to q - ρ τ - ω × q; ρ is 1, or an inverse depth.
"""

from __future__ import annotations

import math

from kalmansac._arrays import Floats
from kalmansac._compile.jit import kernel
from kalmansac._math.rotations import (
    Matrix,
    Vector,
    apply,
    axes,
    cross,
    dot,
    exponential,
    from_angles,
    left_jacobian,
    plus,
    product,
    times,
    transpose,
    vector,
)

# The constants are fx, fy, cx, cy, the skew, the baseline and the usual deviation; then the
# camera's rotation to the body, by rows, and its place there.
_BASELINE, _STD, _TURN, _ARM = 5, 6, 7, 16
# The states are the pose; then that at the last frame; and perhaps the mounting and the delay.
_LAST, _MOUNTING, _DELAY = 6, 12, 15
_NEAREST = 1e-3  # of its last depth: a feature that has come nearer has passed the camera
_PLAUSIBLE = 6.0  # deviations: no feature is moved further to fit its rows
_NONE = (0.0, 0.0, 0.0)


@kernel
def _mounting(constants: Floats) -> Matrix:
    return vector(constants, _TURN), vector(constants, _TURN + 3), vector(constants, _TURN + 6)


@kernel
def _camera(constants: Floats, x: Floats, first: int, C: Matrix) -> tuple[Matrix, Vector, Vector]:
    """For the pose at this place in x: from the world to the camera; its place; and its arm."""
    R = from_angles(vector(x, first + 3))
    arm = apply(R, vector(constants, _ARM))
    return transpose(product(R, C)), plus(vector(x, first), arm, 1.0), arm


@kernel
def _project(constants: Floats, q: Vector, offset: float) -> tuple[Vector, Matrix]:
    """u, v, and the u of a second camera for which q is so much further left; and their slopes."""
    fx, fy, cx, cy, skew = constants[0], constants[1], constants[2], constants[3], constants[4]
    near = 1 / q[2]
    u, v, disparity = (fx * q[0] + skew * q[1]) * near, fy * q[1] * near, fx * offset * near
    slopes = (
        (fx * near, skew * near, -u * near),
        (0.0, fy * near, -v * near),
        (fx * near, skew * near, (disparity - u) * near),
    )
    return (u + cx, v + cy, u + cx - disparity), slopes


@kernel
def _transfer(
    constants: Floats, R: Matrix, t: Vector, last: Vector
) -> tuple[Vector, Vector, Matrix, Matrix, float]:
    """Where a feature with these `last` pixels is now: q = R (x, y, 1) + ρ t, and its pixels.

    With them come the pixels' slopes by q and by the last pixels, and the inverse depth ρ.
    """
    fx, fy, skew, baseline = constants[0], constants[1], constants[4], constants[_BASELINE]
    y, by_disparity = (last[1] - constants[3]) / fy, 1 / (fx * baseline)
    rho = (last[0] - last[2]) * by_disparity
    q = plus(apply(R, ((last[0] - constants[2] - skew * y) / fx, y, 1.0)), t, rho)
    pixels, by_q = _project(constants, q, rho * baseline)
    right, down, _ = transpose(R)
    nearer = plus(times(apply(by_q, t), by_disparity), (0.0, 0.0, 1.0), -1 / q[2])
    by_u = plus(nearer, apply(by_q, right), 1 / fx)
    by_v = times(apply(by_q, plus(down, right, -skew / fx)), 1 / fy)
    return q, pixels, by_q, transpose((by_u, by_v, times(nearer, -1.0))), rho


@kernel
def _whitener(J: Matrix) -> Matrix:
    """The lower-triangular W with W (I + J J') W' = I, by Cholesky's method."""
    a = 1 / math.sqrt(1 + dot(J[0], J[0]))
    l10, l20 = dot(J[1], J[0]) * a, dot(J[2], J[0]) * a
    b = 1 / math.sqrt(1 + dot(J[1], J[1]) - l10**2)
    l21 = (dot(J[2], J[1]) - l20 * l10) * b
    c = 1 / math.sqrt(1 + dot(J[2], J[2]) - l20**2 - l21**2)
    w10 = -l10 * a * b
    return (a, 0.0, 0.0), (w10, b, 0.0), (-(l20 * a + l21 * w10) * c, -l21 * b * c, c)


@kernel
def _whitened(W: Matrix, error: Vector) -> Vector:
    """A feature that the right image lacks has no third component."""
    if math.isfinite(error[2]):
        return apply(W, error)
    first, second, _ = apply(W, (error[0], error[1], 0.0))
    return first, second, 0.0


@kernel
def features(constants: Floats, given: Floats, x: Floats, z: Floats, H: Floats, _: Floats) -> None:
    """Each row is given its last pixels m, its present ones, and the change in the rate of turn.

    Both frames have noise, so with J = ∂pixels / ∂m its error has the covariance σ² (I + J J').
    The prediction is the row less that error whitened. It is linearised at the m that best fits
    both frames, as in Sampson's approximation (Hartley and Zisserman, 2004, 4.2.6), so that least
    squares over the rows is the bundle adjustment of the two frames.
    """
    refines, faster = len(x) > _MOUNTING, vector(given[0], 6)
    askew, delay = vector(x, _MOUNTING) if refines else _NONE, x[_DELAY] if refines else 0.0
    C = product(exponential(askew), _mounting(constants))
    to_now, place, arm = _camera(constants, x, 0, C)
    to_last, last_place, last_arm = _camera(constants, x, _LAST, C)
    # If both frames are late, the turn between them is less by the delay times the change of rate.
    lag = times(apply(transpose(C), faster), -1.0)
    to_now = product(exponential(times(lag, -delay)), to_now)
    R, way = product(to_now, transpose(to_last)), plus(place, last_place, -1.0)
    t = times(apply(to_now, way), -1.0)

    # The twist of the present camera that has the same effect as each angle, and as the delay.
    now_axes, last_axes = axes(vector(x, 3)), axes(vector(x, _LAST + 3))
    moves = _moves(to_now, now_axes, arm)
    last_moves = _moves(to_now, last_axes, plus(last_arm, way, 1.0))
    spins, last_spins = product(to_now, transpose(now_axes)), product(to_now, transpose(last_axes))
    remounts = product(transpose(C), left_jacobian(askew))

    for i in range(len(given)):
        last, now = vector(given[i], 0), vector(given[i], 3)
        if math.isnan(last[0]):  # it is new
            z[3 * i] = z[3 * i + 1] = z[3 * i + 2] = math.nan
            continue
        q, pixels, by_q, J, rho = _transfer(constants, R, t, last)
        W = _whitener(J)
        error = _whitened(W, plus(now, pixels, -1.0))
        share = min(_PLAUSIBLE * constants[_STD] / math.sqrt(dot(error, error) + 1e-300), 1.0)
        step = times(apply(transpose(J), apply(transpose(W), error)), share)
        q, pixels, by_q, J, rho = _transfer(constants, R, t, plus(last, step, 1.0))
        W = _whitener(J)
        error = _whitened(W, plus(plus(now, pixels, -1.0), apply(J, step), 1.0))
        by_q = product(W, by_q)
        for a in range(3):
            row, by_move, by_turn = H[3 * i + a], times(by_q[a], -rho), cross(by_q[a], q)
            z[3 * i + a] = now[a] - error[a] if q[2] > _NEAREST else math.nan
            by_place = apply(transpose(to_now), by_move)
            _write(row, 0, by_place, 1.0)
            _write(row, _LAST, by_place, -1.0)
            _write(row, 3, _by_angles(moves, spins, by_move, by_turn), 1.0)
            _write(row, _LAST + 3, _by_angles(last_moves, last_spins, by_move, by_turn), -1.0)
            if refines:  # a turn of the mounting turns both cameras
                of_last = apply(transpose(R), cross(by_q[a], plus(q, t, -rho)))
                _write(
                    row, _MOUNTING, apply(transpose(remounts), plus(by_turn, of_last, -1.0)), 1.0
                )
                row[_DELAY] = dot(by_turn, lag)


@kernel
def _moves(to_camera: Matrix, turn_axes: Matrix, arm: Vector) -> Matrix:
    """In each column, how the camera at the end of this arm moves with a turn about one axis."""
    ways = cross(turn_axes[0], arm), cross(turn_axes[1], arm), cross(turn_axes[2], arm)
    return product(to_camera, transpose(ways))


@kernel
def _by_angles(moves: Matrix, spins: Matrix, by_move: Vector, by_turn: Vector) -> Vector:
    return plus(apply(transpose(moves), by_move), apply(transpose(spins), by_turn), 1.0)


@kernel
def _write(row: Floats, first: int, values: Vector, sign: float) -> None:
    row[first], row[first + 1], row[first + 2] = times(values, sign)


@kernel
def landmarks(
    constants: Floats, places: Floats, x: Floats, z: Floats, H: Floats, _: Floats
) -> None:
    """The pixels of each. One that is behind the camera is predicted far outside the picture."""
    to_camera, place, arm = _camera(constants, x, 0, _mounting(constants))
    turn_axes = axes(vector(x, 3))
    moves, spins = _moves(to_camera, turn_axes, arm), product(to_camera, transpose(turn_axes))
    for i in range(len(places)):
        q = apply(to_camera, plus(vector(places[i], 0), place, -1.0))
        if q[2] <= 0.0:
            z[2 * i] = z[2 * i + 1] = 1e3 * constants[0]
            continue
        pixels, by_q = _project(constants, q, 0.0)
        for a in range(2):
            z[2 * i + a], by_move = pixels[a], times(by_q[a], -1.0)
            _write(H[2 * i + a], 0, apply(transpose(to_camera), by_move), 1.0)
            _write(H[2 * i + a], 3, _by_angles(moves, spins, by_move, cross(by_q[a], q)), 1.0)

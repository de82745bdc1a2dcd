"""What users run instead: FilterPy's filter, with each of the usual rules for weighing its rows.

Nonlinear sensors are linearised about the prediction, and again about the update.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from filterpy import kalman
from scipy.special import softmax
from scipy.stats import chi2

from kalmansac._arrays import Floats, Mask
from kalmansac.filter.measurement.binding import BoundSensor, bind
from kalmansac.filter.measurement.checking import Measurement, check
from kalmansac.filter.measurement.linearise import linearised
from kalmansac.filter.messages import Message
from kalmansac.motion import Control, Motion
from kalmansac.sim.scene import Record, Scene

Steps = Iterable[Sequence[Message]]
Result = tuple[Floats, Floats, Mask]
_REWEIGHTINGS = 5


class View(NamedTuple):
    """A step's prediction, and its rows in units of their noise."""

    x: Floats
    P: Floats
    errors: Floats  # (rows, d), at x
    H: Floats  # (rows, d, n)

    def spread(self) -> Floats:
        return self.H @ self.P @ self.H.mT + np.eye(self.errors.shape[1])

    def surprise(self) -> Floats:
        """Each row's squared Mahalanobis distance."""
        return (self.errors * np.linalg.solve(self.spread(), self.errors[..., None])[..., 0]).sum(1)

    def misfit(self, x: Floats) -> Floats:
        return ((self.errors - self.H @ (x - self.x)) ** 2).sum(axis=1)

    def update(self, weights: Any) -> Result:
        """The rows are first reduced to as many as there are states, which suits FilterPy best."""
        lines = np.concatenate([self.H, self.errors[..., None]], axis=2)
        lines = (np.sqrt(weights, dtype=float)[:, None, None] * lines).reshape(-1, len(self.x) + 1)
        lines = np.asarray(np.linalg.qr(lines, mode="r"))[: len(self.x)]
        shift, P = kalman.update(
            np.zeros(len(self.x)), self.P, lines[:, -1], np.eye(len(lines)), lines[:, :-1]
        )
        return self.x + shift, P, weights > 0.25

    def widened(self, rest: Floats | float) -> View:
        """With the observed states forgotten, and this much more variance in all."""
        sharpness = np.abs(self.H).max(axis=(0, 1))
        reach = np.abs(self.errors).max() / np.where(sharpness > 0, sharpness, np.inf)
        return self._replace(P=self.P + np.diag(100 * reach**2 + rest))


Rule = Callable[[View], Result]


def follow(motion: Motion, x: Floats, P: Floats, steps: Steps, rule: Rule) -> Iterator[Result]:
    """An extended Kalman filter, whose update is the `rule`."""
    for dt, control, parts in _checked(motion, steps):
        x, P, inliers = _fuse(*_predict(motion, x, P, dt, control, 1.0), parts, rule)
        yield x, P, inliers


def oracle(scene: Scene, records: list[Record], q_factor: float = 1) -> Iterator[Result]:
    """It is told every label, the true noise, and when and how hard the target is shocked."""
    by_time = itertools.groupby(records, lambda record: record.reading.t)
    weights = {t: np.concatenate([r.labels / r.noise**2 for r in own]) for t, own in by_time}
    motion = scene.motion if q_factor == 1 else scene.motion.scaled(q_factor)
    x, P, steps = scene.x0, scene.P0, scene.steps(records)
    for k, (dt, control, parts) in enumerate(_checked(motion, steps)):
        x, P = _predict(motion, x, P, dt, control, 1.0)
        if k in scene.shocks:  # its size, but not its direction
            P = P + np.diag((scene.shocks[k] != 0) * (scene.shocks[k] @ scene.shocks[k]))
        told = weights.get(steps[k][0].t, np.zeros(0))
        x, P, _ = _fuse(x, P, parts, partial(View.update, weights=told))
        yield x, P, told > 0


def imm(
    motion: Motion, x0: Floats, P0: Floats, steps: Steps, ratio: float, size: float, stay: float
) -> Iterator[Result]:
    """Interacting multiple models (Blom and Bar-Shalom), each with a gate of this `size`.

    Their process noises are 1, `ratio` and its square times the stated one. A row outside a
    model's gate has the density of the stated noise at the edge of such a gate.
    """
    levels, gated, likelihoods = ratio ** np.arange(3.0), gate(size), np.zeros(3)
    chain = np.where(np.eye(3), stay, (1 - stay) / 2)
    xs, Ps, shares = np.array([x0] * 3), np.array([P0] * 3), np.array([stay, *chain[0, 1:]])

    def rule(view: View) -> Result:
        _, P, kept = result = gated(view)
        H, errors = view.H[kept].reshape(-1, len(P)), view.errors[kept].ravel()
        cost = errors @ errors - (errors @ H) @ P @ (errors @ H)
        cost += np.linalg.slogdet(np.eye(len(P)) + view.P @ H.T @ H)[1]
        likelihoods[model] = -(cost + (~kept).sum() * chi2.isf(size, view.errors.shape[1])) / 2
        return result

    for dt, control, parts in _checked(motion, steps):
        mixing, results, likelihoods[:] = shares[:, None] * chain, [], 0.0
        for model, level in enumerate(levels):
            x, P = _moments(xs, Ps, mixing[:, model])
            results.append(_fuse(*_predict(motion, x, P, dt, control, level), parts, rule))
        xs, Ps, verdicts = map(np.array, zip(*results, strict=True))
        shares = softmax(likelihoods + np.log(mixing.sum(axis=0)))
        yield *_moments(xs, Ps, shares), verdicts[shares.argmax()]


def _moments(xs: Floats, Ps: Floats, weights: Floats) -> tuple[Floats, Floats]:
    shares = weights / weights.sum()
    x = shares @ xs
    return x, np.tensordot(shares, Ps, 1) + ((xs - x).T * shares) @ (xs - x)


def _checked(
    motion: Motion, steps: Steps
) -> Iterator[tuple[float | None, Floats, list[Measurement]]]:
    """For each step: the time since the last, the control in force meanwhile, and its readings."""
    bound, control, last = dict[Any, BoundSensor](), np.zeros(motion.inputs), None
    for messages in steps:
        readings = [message for message in messages if not isinstance(message, Control)]
        for sensor in {reading.sensor for reading in readings} - bound.keys():
            if sensor.follows:
                raise ValueError("the oracle and the baselines cannot follow a Camera's features")
            bound[sensor] = bind(sensor, motion)
        parts = [check(bound[reading.sensor], reading) for reading in readings]
        yield None if last is None else messages[0].t - last, control, parts
        last = messages[0].t
        control = [control, *(m.u for m in messages if isinstance(m, Control))][-1]


def _predict(
    motion: Motion, x: Floats, P: Floats, dt: float | None, control: Floats, level: float
) -> tuple[Floats, Floats]:
    if dt is None:
        return x, P
    move = motion.transition(dt, control, x[None])
    x, P = kalman.predict(x, P, move.F[0], level * move.noise[0] @ move.noise[0].T)
    return x + move.drift[0], P


def _fuse(x: Floats, P: Floats, parts: list[Measurement], rule: Rule) -> Result:
    result = x, P, np.zeros(0, bool)
    if any(len(part.z) for part in parts):
        linearisations = 1 if all(part.bound.linear for part in parts) else 2
        for _ in range(linearisations):
            errors, slopes = linearised(parts, result[0])
            slopes = np.where((known := np.isfinite(errors))[..., None], slopes, 0.0)
            errors = np.where(known, errors + slopes @ (result[0] - x), 0.0)
            result = rule(View(x, P, errors, slopes))
    return result


def plain() -> Rule:
    return lambda view: view.update(np.ones(len(view.errors)))


def gate(size: float) -> Rule:
    """It passes all but this share of true rows."""
    limits = chi2.isf(size, np.arange(1, 33))
    return lambda view: view.update(view.surprise() < limits[view.errors.shape[1] - 1])


def gate_with_reset(size: float, timeout: int) -> Rule:
    """As autopilots do: after `timeout` steps with most rows rejected, start from the rows."""
    gated, misses = gate(size), 0

    def rule(view: View) -> Result:
        nonlocal misses
        result = gated(view)
        misses = 0 if result[2].mean() > 0.2 else misses + 1
        if misses < timeout:
            return result
        misses, wide = 0, view.widened(100 * view.P.diagonal())
        if np.linalg.matrix_rank(view.H[0]) < np.count_nonzero(view.H.any(axis=(0, 1))):
            return wide.update(np.ones(len(view.errors)))  # one range fixes nothing
        offsets = np.abs(view.errors - np.median(view.errors, axis=0)).sum(axis=1)
        return wide.update(np.arange(len(offsets)) == offsets.argmin())

    return rule


def huber(bend: float) -> Rule:
    return _reweighted(lambda misfit, d: bend / np.maximum(np.sqrt(misfit), bend))


def student(dof: float) -> Rule:
    return _reweighted(lambda misfit, d: (dof + d) / (dof + misfit))


def _reweighted(weigh: Callable[[Floats, int], Floats]) -> Rule:
    def rule(view: View) -> Result:
        x, d, prior = view.x, view.errors.shape[1], np.linalg.pinv(view.P, hermitian=True)
        for _ in range(_REWEIGHTINGS):
            weights = weigh(view.misfit(x), d)
            pulled = (weights[:, None, None] * view.H).reshape(-1, len(x)).T
            information = prior + pulled @ view.H.reshape(-1, len(x))
            x = view.x + np.linalg.lstsq(information, pulled @ view.errors.ravel())[0]
        return view.update(weigh(view.misfit(x), d))

    return rule


def wolf(scale: float) -> Rule:
    """The weighted-likelihood filter, with the inverse multiquadric of each row's innovation."""
    return lambda view: view.update(1 / (1 + view.misfit(view.x) / scale**2))


def pda(density: float, detection: float = 0.9) -> Rule:
    """At most one row is true. `density` is that of clutter, in a cell one deviation wide."""

    def rule(view: View) -> Result:
        S, d = view.spread(), view.errors.shape[1]
        odds = np.exp(-view.surprise() / 2) / np.sqrt((2 * np.pi) ** d * np.linalg.det(S))
        shares = detection * odds / (detection * odds.sum() + (1 - detection) * density)
        gains = np.linalg.solve(S, view.H @ view.P).mT
        shifts = (gains @ view.errors[..., None])[..., 0]
        mean, learned = shares @ shifts, np.tensordot(shares, gains @ view.H @ view.P, 1)
        P = view.P - learned + (shifts.T * shares) @ shifts - np.outer(mean, mean)
        return view.x + mean, (P + P.T) / 2, shares > 0.5

    return rule


def batch_ransac(threshold: float, trials: int = 200) -> Rule:
    """The largest consensus of each batch, with no regard to the prediction."""
    rng = np.random.default_rng(0)

    def rule(view: View) -> Result:
        (rows, d), H = view.errors.shape, view.H[:, :, view.H.any(axis=(0, 1))]
        size = -(-H.shape[2] // d)
        if rows <= size:
            return view.update(np.ones(rows))
        if size == 1:
            samples = np.arange(min(rows, trials))[:, None]
        else:
            samples = rng.integers(rows, size=(trials // 4, size))
        design = H[samples].reshape(len(samples), size * d, -1)
        normal = design.mT @ design
        normal += 1e-9 * normal.max() * np.eye(H.shape[2])
        errors = view.errors[samples].reshape(len(samples), -1, 1)
        shifts = np.linalg.solve(normal, design.mT @ errors)
        predicted = (shifts[..., 0] @ H.reshape(rows * d, -1).T).reshape(-1, rows, d)
        misfits = sum((predicted[..., a] - view.errors[:, a]) ** 2 for a in range(d))
        best = misfits[np.minimum(misfits, threshold**2).sum(axis=1).argmin()]  # type: ignore[index]
        return view.update(best < threshold**2)

    return rule

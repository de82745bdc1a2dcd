"""Estimators by name. Each is a function of (motion, x0, P0, steps), with settings as keywords,
that yields x, P and the rows' verdicts for each step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.kernel import mechanisms
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.motion import Motion
from kalmansac.sim import rivals
from kalmansac.sim.rivals import Result, Steps, View
from kalmansac.sim.scene import Record, Scene

# More process noise than the truth has is how most rivals best survive a manoeuvre.
_Q_FACTORS = (1, 8, 64)
_GATES = (1e-2, 1e-4, 1e-9)


class Estimator(NamedTuple):
    run: Callable[..., Iterator[Result]]
    choices: dict[str, Sequence[Any]]  #: the settings among which a study tunes it

    def grid(self) -> list[dict[str, Any]]:
        combinations = itertools.product(*self.choices.values())
        return [dict(zip(self.choices, values, strict=True)) for values in combinations]


def _ours(without: int) -> Estimator:
    def run(motion: Motion, x0: Floats, P0: Floats, steps: Steps) -> Iterator[Result]:
        kf = KalmanSAC(motion, x0, P0)
        kf._state = kf._state._replace(without=without)
        return ((e.x, e.P, e.inliers) for e in itertools.starmap(kf.step, steps))

    return Estimator(run, {})


def _rival(rule: Callable[..., rivals.Rule], **choices: Sequence[Any]) -> Estimator:
    def run(
        motion: Motion, x0: Floats, P0: Floats, steps: Steps, q_factor: float = 1, **settings: Any
    ) -> Iterator[Result]:
        return rivals.follow(motion.scaled(q_factor), x0, P0, steps, rule(**settings))

    return Estimator(run, choices | {"q_factor": _Q_FACTORS})


def oracle(scene: Scene, records: list[Record]) -> Iterator[Result]:
    """It is told every label, the true noise, and when and how hard the target is shocked."""
    by_time = itertools.groupby(records, lambda record: record.reading.t)
    weights = {t: np.concatenate([r.labels / r.noise**2 for r in own]) for t, own in by_time}
    now = [0.0]

    def timed() -> Steps:
        for step in scene.steps(records):
            now[0] = step[0].t
            yield step

    def rule(view: View) -> Result:
        return *view.update(weights[now[0]])[:2], weights[now[0]] > 0

    return rivals.follow(scene.motion, scene.x0, scene.P0, timed(), rule, scene.shocks)


ESTIMATORS = {
    "kalmansac": _ours(0),
    "plain": Estimator(_rival(rivals.plain).run, {"q_factor": (0.001, 0.03, *_Q_FACTORS)}),
    "gate": _rival(rivals.gate, size=_GATES),
    "gate-reset": _rival(rivals.gate_with_reset, size=_GATES[:2], timeout=(2, 4, 10)),
    "huber": _rival(rivals.huber, bend=(0.1, 0.5, 1.5)),
    "student": _rival(rivals.student, dof=(0.3, 2, 8)),
    "wolf": _rival(rivals.wolf, scale=(0.5, 2, 8)),
    "pda": _rival(rivals.pda, density=(1e-4, 3e-3, 1e-1)),
    "batch-ransac": _rival(rivals.batch_ransac, threshold=(2.5, 4, 6)),
}
ABLATIONS = {
    f"without-{name.replace('_', '-')}": _ours(bit) for name, bit in mechanisms.BY_NAME.items()
}

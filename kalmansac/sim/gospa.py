"""How a run over many targets went: GOSPA (Rahmathullah et al., 2017), and identity switches."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from kalmansac._arrays import Floats, Ints
from kalmansac.sim.crowds import Crowd
from kalmansac.sim.trackers import oracle


class Paths(NamedTuple):
    ids: list[Ints]
    places: list[Floats]
    seconds: float


class CrowdJudge:
    """Runs trackers on one crowd, and measures them against its oracle."""

    def __init__(self, scene: Crowd) -> None:
        self.scene, names = scene, scene.readings[0].sensor.observed(scene.motion)
        self.columns = [scene.motion.states.index(name) for name in names]
        self.oracle = self._gather(lambda: oracle(scene))
        self._least = self._score(self.oracle)["gospa"]

    def follow(self, tracker: Callable[..., Any], **settings: Any) -> Paths:
        return self._gather(lambda: tracker(self.scene.motion, [*self.scene.readings], **settings))

    def measure(self, paths: Paths) -> dict[str, float]:
        found = self._score(paths)
        speed = 1e6 * paths.seconds / len(paths.ids)
        return found | {"ratio": found["gospa"] / self._least, "step_us": speed}

    def _gather(self, start: Callable[[], Iterable[Any]]) -> Paths:
        began, n = time.process_time(), len(self.scene.motion.states)
        frames = [(np.array(ids), np.array(x, float).reshape(-1, n)) for ids, x in start()]
        seconds = time.process_time() - began
        if len(frames) != len(self.scene.times) or any(len(set(i)) != len(x) for i, x in frames):
            raise ValueError("a tracker must yield different ids, and a state for each, every step")
        return Paths([ids for ids, _ in frames], [x[:, self.columns] for _, x in frames], seconds)

    def _score(self, paths: Paths) -> dict[str, float]:
        """With p and alpha 2, as a root mean square over the steps."""
        scene, cutoff = self.scene, self.scene.cutoff
        squares, false, missed, switches = 0.0, 0, 0, 0
        latest: dict[int, Any] = {}  # each target's track
        for targets, truth, ids, places in zip(scene.ids, scene.truth, *paths[:2], strict=True):
            costs = np.fmin(cdist(truth[:, self.columns], places), cutoff) ** 2
            i, j = linear_sum_assignment(costs)
            pairs = costs[i, j][costs[i, j] < cutoff**2]
            squares += pairs.sum() + cutoff**2 / 2 * (len(ids) + len(targets) - 2 * len(pairs))
            false, missed = false + len(ids) - len(pairs), missed + len(targets) - len(pairs)
            # As in CLEAR MOT, a target keeps its track for as long as that stays near.
            before = np.array([latest.get(target) for target in targets.tolist()], object)
            near = costs < cutoff**2
            i, j = linear_sum_assignment(
                near * (costs / cutoff**2 - 2 - 1e3 * (before[:, None] == ids))
            )
            for a, b in zip(i[near[i, j]], j[near[i, j]], strict=True):
                switches += before[a] is not None and before[a] != ids[b]
                latest[targets[a]] = ids[b]
        steps = len(scene.times)
        return {
            "gospa": float(np.sqrt(squares / steps)),
            "switches": float(switches),
            "false_tracks": false / steps,
            "missed_targets": missed / steps,
        }

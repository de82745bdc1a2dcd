"""A step with several sensors, which take their turns in the kernel, as one result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kalmansac._arrays import Ints, Mask
from kalmansac.filter.cycle.fusing import Result
from kalmansac.filter.kernel.memory import unpack


class Stage(NamedTuple):
    result: Result
    slot: int


class Turns(NamedTuple):
    stages: tuple[Stage, ...]
    slots: Ints  # of each of the step's rows

    def trace(self, k: int) -> tuple[Mask, int]:
        """The verdicts of the last stage's component `k`, and its ancestor before the step.

        That is -1 if it has jumped since, or SHIFTED.
        """
        inliers, jumped = np.zeros(len(self.slots), bool), 0
        for result, slot in reversed(self.stages):
            memory = unpack(result.memory)
            inliers[self.slots == slot] = memory["inliers"][k]
            origin = int(memory["components"]["origin"][k])
            k, jumped = max(origin, 0), jumped or min(origin, 0)  # a jump starts from the leader
        return inliers, jumped or k

    def result(self) -> Result:
        last, each = self.stages[-1].result, [stage.result.findings for stage in self.stages]
        findings = last.findings._replace(
            likelihood=sum(found.likelihood for found in each),
            cut_short=any(found.cut_short for found in each),
        )
        return last._replace(inliers=self.trace(0)[0], findings=findings)

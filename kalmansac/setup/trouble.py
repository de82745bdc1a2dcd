"""Whether a run goes so badly that its config may be wrong."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.status import Condition

OFTEN = 0.2  # of the rows, or of the looks at the sensors' health


def faults_of(estimate: Estimate) -> set[Condition]:
    """Each sensor's mode if it is shifted or stuck, and an IMU's if it is noisy."""
    return {
        health.mode
        for name, health in estimate.health.items()
        if health.mode in (Condition.SHIFTED, Condition.STUCK)
        or (name == "IMU" and health.mode is Condition.NOISY)
    }


@dataclass
class Tally:
    """What the sensors have done over some time."""

    judged: float = 0  # rows, or anything else of which a share are inliers
    inliers: float = 0
    looks: int = 0  # at the sensors' health
    faults: Counter[Condition] = field(default_factory=Counter)  # the looks that found each

    def look(self, faults: set[Condition]) -> None:
        self.looks += 1
        self.faults.update(faults)

    def share(self, *faults: Condition) -> float:
        return sum(self.faults[fault] for fault in faults) / max(self.looks, 1)

    @property
    def is_rejecting(self) -> bool:
        return self.inliers < (1 - OFTEN) * self.judged

    def is_troubled(self, was_reset: bool) -> bool:
        disagreeing = self.share(Condition.NOISY, Condition.SHIFTED) > OFTEN
        return self.is_rejecting or disagreeing or was_reset

"""Whether a run goes so badly that its config may be wrong."""

from __future__ import annotations

from collections import Counter

from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.status import Condition

OFTEN = 0.2  # of the rows, or of the looks at the sensors' health


def faults_of(estimate: Estimate) -> set[str]:
    """Each sensor's mode if it is shifted or stuck, and an IMU's if it is noisy."""
    return {
        health.mode.value
        for name, health in estimate.health.items()
        if health.mode in (Condition.SHIFTED, Condition.STUCK)
        or (name == "IMU" and health.mode is Condition.NOISY)
    }


def is_troubled(counts: Counter[str], was_reset: bool) -> bool:
    """From counts of the rows "judged", their "inliers", the "looks", and each of their faults."""
    rejecting = counts["inliers"] < (1 - OFTEN) * counts["judged"]
    disagreeing = counts["noisy"] + counts["shifted"] > OFTEN * counts["looks"]
    return rejecting or disagreeing or was_reset

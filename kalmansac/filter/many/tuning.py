"""The noise of a log of detections, as that under which the tracker finds it likeliest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from kalmansac.filter.many.tracker import MultiTracker
from kalmansac.filter.tracker import batches
from kalmansac.motion import Motion
from kalmansac.sensors import Reading

_HALVINGS = 12  # of a deviation that is a tenth of the scene
_AGILITY = (0.03, 0.0003, 0.003, 0.3, 3.0)  # what a scan adds to the variance of a step, in rows'


def estimate(
    model: Callable[[float, float], tuple[Motion, Sequence[Reading]]],
    size: float, period: float, std: float | None, q: float | None,
) -> tuple[float, float]:  # fmt: skip
    """The `std` and `q` that are not given, for a `model` of them, in a scene of this size."""

    @functools.cache
    def run(noise: tuple[float, float]) -> tuple[float, float]:
        """The log likelihood, and the factor by which the tracker has changed q."""
        motion, readings = model(*noise)
        tracker = MultiTracker(motion)
        tracker._state.priors["noise_count"] = np.inf  # or a std that is too small would do
        tracker._state.priors["scored"] = True
        try:
            for batch in batches(readings):
                tracker.step(*batch)  # type: ignore[arg-type]
        except ValueError:  # it is too crowded
            return -np.inf, 1.0
        return tracker._state.world[0].likelihood, tracker._state.world[0].level

    def best(stds: Sequence[float], shares: Sequence[float]) -> tuple[float, float]:
        return max(((s, q or share * s**2 / period**3) for s in stds for share in shares), key=run)

    rough = std or best([size / 10 / 2**k for k in range(_HALVINGS)], _AGILITY[:1])[0]
    found = best([std] if std else [rough, rough * 0.7, rough * 1.4], _AGILITY)
    return found[0], q or found[1] * max(2 * run(found)[1], 1.0)

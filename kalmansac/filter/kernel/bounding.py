"""A horizontal distance from the estimate that the target all but never exceeds."""

from __future__ import annotations

import math

import numpy as np

from kalmansac._arena import Arena, rewind
from kalmansac._arrays import Floats
from kalmansac._jit import uncounted_entry
from kalmansac.filter.kernel.ladder import LEVELS
from kalmansac.filter.kernel.memory import open_memory
from kalmansac.filter.kernel.mixture import TARGET

RISK = 1e-3
_HALVINGS = 12


def gaussian_bound(P: Floats) -> Floats:
    """For covariances of shape (..., 2, 2)."""
    return np.sqrt(-2 * math.log(RISK) * np.linalg.eigvalsh(P)[..., -1])


@uncounted_entry
def mixture_bound(words: Floats, memory: Floats, x: Floats, extra: Floats, plane: Floats) -> float:
    """Along the two rows of `plane`, about x, with the covariance `extra` added to each hypothesis.

    Beyond its mean's distance, each hypothesis's tail is at most that of a circular Gaussian as
    wide as its major axis. `words` must have room for three numbers for each, and two more.
    """
    arena = Arena(words[1:2], words[:1].view(np.int64))
    rewind(arena, 0)
    whole, parts, count, (first, second) = (
        open_memory(arena, memory),
        words[2:],
        0,
        (plane[0], plane[1]),
    )
    mixture, low, high = whole.mixture, np.inf, 0.0
    for k in range(mixture.size[0]):
        if mixture.components[k].seen_by != TARGET:
            continue
        aa = bb = ab = da = db = 0.0
        for j in range(len(x)):
            offset, level = mixture.means[k, j] - x[j], LEVELS[mixture.levels[k, whole.ladders[j]]]
            a = b = pa = pb = ea = eb = 0.0
            for i in range(len(x)):
                root, pending = mixture.roots[k, i, j], mixture.pending[k, i, j]
                a, pa, ea = (
                    a + first[i] * root,
                    pa + first[i] * pending,
                    ea + first[i] * extra[i, j],
                )
                b, pb, eb = (
                    b + second[i] * root,
                    pb + second[i] * pending,
                    eb + second[i] * extra[i, j],
                )
            da, db = da + first[j] * offset, db + second[j] * offset
            aa += a * a + level * pa * pa + ea * first[j]
            bb += b * b + level * pb * pb + eb * second[j]
            ab += a * b + level * pa * pb + ea * second[j]
        variance, away = (aa + bb) / 2 + math.hypot((aa - bb) / 2, ab), math.hypot(da, db)
        reach = away + math.sqrt(-2 * math.log(RISK) * variance)
        parts[count], parts[count + 1] = math.exp(mixture.components[k].weight), away
        parts[count + 2], count = variance, count + 3
        low, high = min(low, reach), max(high, reach)
    for _ in range(_HALVINGS):
        middle, risk = math.sqrt(low * high), 0.0
        for k in range(0, count, 3):
            beyond = middle - parts[k + 1]
            risk += parts[k] * (math.exp(-(beyond**2) / (2 * parts[k + 2])) if beyond > 0 else 1.0)
        low, high = (middle, high) if risk > RISK else (low, middle)
    return high

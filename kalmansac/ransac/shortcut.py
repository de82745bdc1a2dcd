"""The default fit of a line or plane, set up in compiled code: Python would take most of its time.

It gives what the general way gives, and leaves that every case in which anything goes wrong.
"""

from __future__ import annotations

import numpy as np

from kalmansac._arena import Arena
from kalmansac._arrays import Floats, Mask
from kalmansac._jit import entry
from kalmansac.ransac import methods
from kalmansac.ransac.models import compiled
from kalmansac.ransac.models.frames import prepare
from kalmansac.ransac.models.linear import Flat, hyperplane_params, hyperplane_reach
from kalmansac.ransac.protocols import Parts, Workspace
from kalmansac.ransac.refinement import Refit
from kalmansac.ransac.sampling import Uniform, deck_size
from kalmansac.ransac.scoring import Tukey
from kalmansac.ransac.stopping import Confident
from kalmansac.ransac.thresholds import beats_chance
from kalmansac.ransac.verification import Sprt

_DEVIATIONS, _WIDENING = methods.DEVIATIONS[1], methods.WIDENING[1]


@entry
def fit_hyperplane(
    table: Floats, threshold: float, confidence: float, max_trials: int, seed: int
) -> tuple[Floats, Mask, int, int]:
    """The params, inliers, trials and `Reason`; the last is 0 if it did not succeed."""
    dims = table.shape[1]
    random = np.full(1, np.uint64(seed))
    inliers = np.empty(len(table), np.bool_)
    columns, order, origin, unit, spread = prepare(table, dims, dims, methods.SOME, random)
    rows, limit = len(order), threshold / unit[0]
    if rows <= dims:
        return origin, inliers, 0, 0
    some, nat = methods.SOME if rows > 2 * methods.SOME else rows, 2 * (limit / _DEVIATIONS) ** 2
    models, lists = np.empty((4, dims + 1)), np.empty((2, rows))
    work = Workspace(models[0], models[1], models[2:3], models[3:], lists[0], order, lists[1])
    arena = Arena(np.empty((dims + 1) * rows + 64), np.empty(1, np.int64))
    deck, sample = np.empty(deck_size(some, dims), np.int64), np.empty(dims, np.int64)
    score = Tukey(limit**2, limit**2 * _WIDENING**2)
    parts = Parts(
        Uniform(some, sample, deck, random, len(deck), sample[:0]),
        score,
        Sprt(random, np.full(2, 0.0)),
        Refit(methods.ROUNDS, methods.ROUGH * nat, False, 0.0),
        Confident(confidence, max_trials, 0, False),
    )
    finish = Refit(methods.LAST_ROUNDS, methods.FINE * nat, False, 0.0)
    _, _, found, trials, solved, reason = compiled.run(
        Flat(columns, arena, True, sample[:1]), parts, work, score, finish
    )
    params, count = hyperplane_params(work.best, origin, unit[0]), 0
    a, b, c, offset = params[0], params[1], params[2] * (dims == 3), params[dims]
    for i in range(len(table)):
        inliers[i] = (
            abs(a * table[i, 0] + b * table[i, 1] + c * table[i, dims - 1] + offset) <= threshold
        )
        count += inliers[i]
    sound = 2 * solved >= max(trials, 1) and found >= (methods.PLENTY if some < rows else dims)
    sound = sound and beats_chance(rows, count, dims, 1, limit, hyperplane_reach(spread))
    return params, inliers, trials, reason * sound

"""Matches that one homography explains leave the epipole free: only parallax shows it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kalmansac._arrays import Floats, frozen
from kalmansac.ransac import methods
from kalmansac.ransac.models.compiled import Stepwise
from kalmansac.ransac.models.frames import Frame
from kalmansac.ransac.models.fundamental import Fundamental, Parallax
from kalmansac.ransac.models.homography import Homography
from kalmansac.ransac.models.relative import RelativePose
from kalmansac.ransac.refinement import Refit
from kalmansac.ransac.scoring import Tukey
from kalmansac.ransac.shortcut import fit_directly
from kalmansac.ransac.solving import Fit, Wish, choose, fit_task, refused
from kalmansac.ransac.task import bind
from kalmansac.ransac.thresholds import MEDIANS

TwoViews = Fundamental | RelativePose

_PLANE = Homography()
_WITNESSES, _TRIES = 64, 30  # inliers, and samples of them, to find a plane that holds most
_APART = 6.0  # deviations of a Sampson distance, past which a match is off the plane
_DOMINANT = 0.6  # of the inliers
_IN_VIEW = 0.96  # the share of a plane that is ahead, less that which is behind
_ALIKE = 0.995  # the cosine between two directions of travel
_CAUTION = math.log(100.0)  # an epipole may be one in so many false alarms


@np.errstate(all="ignore")
def review(model: TwoViews, table: Floats, fit: Fit, wish: Wish) -> Fit:
    """If a plane holds most inliers, choose the epipole by the matches that are off it."""
    if (found := _dominant_plane(model, table, fit)) is None:
        return fit
    H, apart = found
    limit = min(apart / 2, fit.threshold)

    def off(plane: Floats) -> tuple[Floats, Floats]:
        shifts = _PLANE.distances(plane, table)
        beyond = (shifts > apart) & np.isfinite(shifts)
        return table[beyond], shifts[beyond]

    if isinstance(model, RelativePose):
        calibrated: Any = np.linalg.solve(model.K2, H @ model.K)
        left, _, right = np.linalg.svd(calibrated)
        turn = off(model.K2 @ left @ right @ np.linalg.inv(model.K))
        if _log_false_alarms(model, fit, *turn, limit, 2) >= 0:
            return _degenerate(fit, "a turn alone explains them, so they show no translation")
        starts = _poses(model, calibrated, table[_PLANE.distances(H, table) <= apart])
    else:
        starts = _epipoles(H, off(H)[0], limit, wish)
    others = [_polished(model, table, fit, start) for start in starts]
    others = [other for other in others if not wish.constraint or wish.constraint(other.params)]
    chosen = 2 if isinstance(model, Fundamental) else 0  # a plane leaves a pose no freedom
    alarms = [_log_false_alarms(model, one, *off(H), limit, chosen) for one in (fit, *others)]
    if min(alarms) < 0:
        return (fit, *others)[int(np.argmin(alarms))]
    if isinstance(model, Fundamental):
        return _degenerate(fit, "one homography explains them, so fit a Homography")
    if len(others) == 2 and others[0].params[:, 3] @ others[1].params[:, 3] < _ALIKE:
        return _degenerate(fit, "they lie on a plane, which two poses fit equally well")
    return others[0] if others else fit


def _degenerate(fit: Fit, why: str) -> Fit:
    return refused(replace(fit, reason=""), f"the inliers are degenerate: {why}")


def _dominant_plane(model: TwoViews, table: Floats, fit: Fit) -> tuple[Floats, float] | None:
    """Its homography, and the distance past which a match is off it."""
    own = table[fit.inliers]
    if len(own) < 12:  # any four lie on a plane, and so few show nothing of the noise
        return None
    some = np.ascontiguousarray(own[:: -(-len(own) // _WITNESSES)])
    distances = np.sort(model.distances(fit.params, some))
    noise = distances[len(some) // 2 + 3] / MEDIANS[1]  # a fit can bring seven to zero
    apart = float(max(_APART * noise, 1e-6 * fit.threshold, 1e-9 * abs(some[0, 2])))
    plane = fit_directly(_PLANE, some, (2, 2), Wish(apart, 0.99, _TRIES), 0)
    if not plane or np.count_nonzero(plane.inliers) < _DOMINANT * len(some):
        return None
    return (
        fit_directly(_PLANE, own, (2, 2), Wish(apart, 0.99, 4 * _TRIES), 0) or plane
    ).params, apart


def _epipoles(H: Floats, matches: Floats, limit: float, wish: Wish) -> list[Floats]:
    """The best F that the plane allows, if there is one."""
    if len(matches) < 3:
        return []
    model, random = Parallax(H), np.zeros(1, np.uint64)
    task, wish = bind(model, np.hsplit(matches, 2), random), Wish(limit, 0.999, wish.max_trials)
    task = replace(task, reach=0.0)  # it is tested against chance afterwards
    fit = fit_task(task, choose(None, model, task, wish), wish, random, task.rows)
    return [fit.params] if fit else []


def _poses(model: RelativePose, H: Floats, matches: Floats) -> list[Floats]:
    """Of the two poses with H = R + t n', those from which the plane's matches are in view."""
    ones = np.ones((len(matches), 1))
    src = np.linalg.solve(model.K, np.hstack([matches[:, :2], ones]).T).T
    _, values, (first, middle, last) = np.linalg.svd(H)
    H, (most, _, least) = H / values[1] * np.sign(np.median(src @ H[2])), (values / values[1]) ** 2
    poses = []
    for sign in 1, -1:  # H keeps the length of `middle`, and of `kept`
        kept = math.sqrt(max(1 - least, 0)) * first + sign * math.sqrt(max(most - 1, 0)) * last
        kept /= np.linalg.norm(kept)
        normal = np.cross(middle, kept)
        R = np.column_stack([H @ middle, H @ kept, np.cross(H @ middle, H @ kept)])
        R = R @ [middle, kept, normal]
        t, ahead = (H - R) @ normal, np.sign(src @ normal).mean()
        if abs(ahead) > _IN_VIEW:
            poses.append(np.column_stack([R, np.sign(ahead) * t / np.linalg.norm(t)]))
    return poses


def _polished(model: TwoViews, table: Floats, fit: Fit, params: Floats) -> Fit:
    task = bind(model, np.hsplit(table, 2), np.zeros(1, np.uint64))
    (origin, unit, spread), problem = task.frame, cast(Stepwise, task.problem).whole
    own = problem.publish(model.vector(params.copy()), Frame(-origin / unit, 1 / unit, spread))
    bound = (fit.threshold / task.unit) ** 2
    score = Tukey(bound, bound * task.widening**2)
    task.refine(own, score, Refit(methods.LAST_ROUNDS, 1e-5 * bound, False))
    params = task.export(own)
    return replace(fit, params=params, inliers=frozen(task.distances(params) <= fit.threshold))


def _log_false_alarms(
    model: TwoViews, fit: Fit, matches: Floats, shifts: Floats, limit: float, chosen: int
) -> float:
    """Of so many matches in line with one epipole. A short shift is in line with most."""
    spare = np.count_nonzero(model.distances(fit.params, matches) <= limit) - chosen
    expected = 2 / math.pi * np.arcsin(np.minimum(math.sqrt(2) * limit / shifts, 1.0)).sum()
    if not spare > expected > 0:
        return math.inf
    # Poisson's tail, for each choice of the matches that give the epipole.
    tail = spare * math.log(expected) - expected - math.lgamma(spare + 1)
    return tail - math.log1p(-expected / (spare + 1)) + chosen * math.log(len(matches)) + _CAUTION

"""Which groups of a reading are tried. These are heuristics: `weigh` judges whatever they find.

There are 2ⁿ ways to label n rows. RANSAC finds the few that are likely under some prior, which is
the idea of KALMANSAC (Vedaldi, Jin, Favaro and Soatto, 2005). `propose` chooses the priors.
A group may also suppose that the sensor's noise has changed, and then carries that `variance`.
"""

from __future__ import annotations

import math

from kalmansac._compile.arena import rewind
from kalmansac._compile.jit import kernel
from kalmansac._math.gaussian import Gaussian, add_variance, copy_of, mahalanobis
from kalmansac.filter.inference.context import Context, widest_prediction
from kalmansac.filter.inference.groups import Groups, no_groups
from kalmansac.filter.inference.peeling import innovation_of, peel
from kalmansac.filter.inference.rivals import note_overlaps, single_out_rivals
from kalmansac.filter.inference.soft_labels import Search
from kalmansac.filter.layout.mixture import TARGET, Mixture
from kalmansac.filter.layout.rows import point_of
from kalmansac.filter.model.clutter import usual_inliers
from kalmansac.ransac.sampling import random_below

# No prior is made wider than this many deviations, beyond which a search loses all precision.
_WIDEST = 1e15


@kernel
def propose(ctx: Context, parents: Mixture, hinted: bool) -> tuple[Groups, bool]:
    """The groups, and whether the leader is *surprised*: whether none of its own explains the rows.

    The last parent is the newborn. It has a place to search from only if it is `hinted`.
    """
    budget, sensor, groups = ctx.budget, ctx.sensor, no_groups(ctx)
    trials, several, none = budget.search_trials, ctx.rows.usable > 1, parents.blocked[0, :0]

    # 1. From the leader's prediction.
    leader = widest_prediction(ctx, parents, 0)
    used = ctx.arena.used[0]
    peel(ctx, groups, Search(leader, 0, ctx.variance, False, trials, parents.blocked[0]))
    leader_has_one = groups.count > 0
    if sensor.trusted:
        note_overlaps(groups)
        return groups, False
    surprised = not _is_explained(ctx, groups, leader, ctx.variance)

    # 2. From each other hypothesis that those groups may not serve. One row is the only group.
    if several:
        for p in range(1, parents.count if hinted else parents.count - 1):
            rewind(ctx.arena, used)
            if _may_see_otherwise(ctx, parents, p, leader, surprised):
                search = _from_parent(ctx, parents, p)
                # Any state fits a few channels, so a group of those is no reason not to look.
                elsewhere = parents.components[p].object != parents.components[0].object
                elsewhere |= p == parents.count - 1
                insists = sensor.exclusive or search.new_noise or (elsewhere and not sensor.detects)
                if insists or not _is_explained(ctx, groups, search.prior, search.variance):
                    peel(ctx, groups, search)

    # 3. From anywhere: in earnest for a target that has jumped, and now and then for new ghosts.
    phase = sensor.readings % int(budget.scouting_period)
    scouting = phase == 0 or sensor.readings == phase
    if ctx.follows and leader_has_one:  # whose ghosts last for one reading
        scouting |= groups.records[0].rows < ctx.rows.usable / 2
    if several and (surprised or (scouting and not sensor.exclusive)):
        effort = trials if surprised else budget.scouting_trials
        peel(ctx, groups, Search(_anywhere(ctx, leader), 0, ctx.variance, False, effort, none))

    # 4. With more noise, if the rows do not even agree with each other.
    agree = not several or _rows_agree(ctx, groups)
    sensor.disagreements = 0 if agree else sensor.disagreements + 1
    stubborn, higher = sensor.disagreements > budget.patience, _higher_variance(ctx)
    doubted = surprised or (stubborn and scouting)
    if ctx.follows and not sensor.misses:  # a noisier body would pass for that, and evade its birth
        doubted = False
    if ctx.priors.noise_changes and doubted and not (sensor.exclusive or (several and agree)):
        first = groups.count
        peel(ctx, groups, Search(leader, 0, higher, True, trials, none))
        for group in groups.records[first : groups.count]:
            if group.dims - group.rank >= budget.spare:  # so it shows its own noise
                shown = group.scatter / (group.dims - group.rank)
                group.variance = max(shown, higher / budget.noise_step)

    # 5. With less noise, while the leader believes in more than was stated.
    raised = ctx.variance > budget.noise_step / 2
    if ctx.priors.noise_changes and raised and (phase < 2 or not several):
        lower = 1.0 if phase % 2 else max(ctx.variance / budget.noise_step**2, 1.0)
        peel(ctx, groups, Search(leader, 0, lower, True, trials, none))
    rewind(ctx.arena, used)
    if not sensor.detects:
        single_out_rivals(ctx, groups, leader_has_one)
    note_overlaps(groups)
    return groups, surprised


@kernel
def _believes_in_more_noise(ctx: Context, parents: Mixture, p: int) -> bool:
    noisier = parents.beliefs[p, ctx.slot].variance > ctx.budget.noise_step * ctx.variance
    return noisier and parents.components[p].seen_by == TARGET


@kernel
def _may_see_otherwise(
    ctx: Context, parents: Mixture, p: int, leader: Gaussian, surprised: bool
) -> bool:
    """Whether parent p could find other groups than the leader has."""
    seen_by = parents.components[p].seen_by
    if seen_by != TARGET and seen_by != ctx.slot:  # another sensor's ghost
        return False
    if surprised or ctx.sensor.exclusive or _believes_in_more_noise(ctx, parents, p):
        return True
    return mahalanobis(leader, parents.means[p], ctx.work) > ctx.budget.minor_merge_distance


@kernel
def _from_parent(ctx: Context, parents: Mixture, p: int) -> Search:
    is_newborn = p == parents.count - 1
    return Search(
        prior=widest_prediction(ctx, parents, p),
        point=point_of(ctx.rows, p),
        variance=parents.beliefs[p, ctx.slot].variance,
        new_noise=_believes_in_more_noise(ctx, parents, p),
        trials=ctx.budget.search_trials if is_newborn else ctx.budget.rival_trials,
        blocked=parents.blocked[p],
    )


@kernel
def _anywhere(ctx: Context, leader: Gaussian) -> Gaussian:
    """The leader, widened where the sensor places an object until every row is in reach."""
    prior, H, r, farthest = copy_of(ctx.arena, leader), ctx.rows.H[0], ctx.residuals.r, 0.0
    for a in range(len(r)):
        for i in range(r.shape[1]):
            farthest = min(max(farthest, abs(r[a, i])), _WIDEST)
    for j in ctx.placed:
        if j >= len(H):  # no row reads it
            continue
        information = 0.0  # of one row, on average
        for a in range(H.shape[1]):
            for i in range(H.shape[2]):
                information += H[j, a, i] ** 2 / ctx.rows.usable
        if information:
            add_variance(prior.factor, j, farthest / math.sqrt(information), ctx.work)
    return prior


@kernel
def _higher_variance(ctx: Context) -> float:
    """One or two steps up, at random; and in the end, up to where all outliers would pass."""
    step, steps = ctx.budget.noise_step, 2
    if ctx.rows.usable > 1:
        most = 2
        if ctx.sensor.disagreements > ctx.budget.patience:
            most = int(math.log(ctx.clutter.width**2 / ctx.variance) / math.log(step)) + 1
        steps = 1 + random_below(ctx.random, most)
    return (ctx.variance + ctx.sensor.lasting) * step**steps


@kernel
def _passes_chi_square(ctx: Context, value: float, dof: float) -> bool:
    return value < dof + ctx.budget.surprise * math.sqrt(2 * dof)


@kernel
def _is_explained(ctx: Context, groups: Groups, prior: Gaussian, variance: float) -> bool:
    """Whether some group has half the usual rows, and an innovation that suits this prior."""
    for g in range(groups.count):
        group = groups.records[g]
        if group.rows >= usual_inliers(ctx.label_prior) / 2:
            nis, _ = innovation_of(ctx, groups, g, prior, variance)
            if _passes_chi_square(ctx, nis, group.dims):
                return True
    return False


@kernel
def _rows_agree(ctx: Context, groups: Groups) -> bool:
    """Whether some group is too tight to be chance, so that the noise cannot have grown much."""
    for group in groups.records[: groups.count]:
        dof, scatter = group.dims - group.rank, group.scatter / ctx.variance
        # Its log likelihood ratio against clutter, for a state anywhere in the clutter's core:
        log_ratio = group.log_peak - (scatter + dof * math.log(ctx.variance)) / 2
        log_ratio -= group.rank * math.log(ctx.clutter.width)
        if dof >= 1 and log_ratio > -2 * ctx.log_minor and _passes_chi_square(ctx, scatter, dof):
            return True
    return False

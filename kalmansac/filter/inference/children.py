"""The hypotheses that a reading makes of the parents, weighed but not yet updated."""

from __future__ import annotations

from typing import Any

from kalmansac._arrays import Ints, Records
from kalmansac._compile.blocks import Block, array, number, record
from kalmansac._compile.jit import kernel
from kalmansac._compile.views import copy_all
from kalmansac.filter.inference.context import Context
from kalmansac.filter.layout.mixture import COMPONENT, NO_GROUP, Mixture

# How a child differs from its parent.
CHANGE = record(
    parent=int,
    fused=int,  # whether it takes its group as a measurement
    promising=int,  # whether its level fits far better than its parent's
    blind=float,  # the probabilities of the sensor's modes
    stuck=float,
    reach=float,  # of a newborn: the variance of its place, over that of a row
)


class Children(Block):
    count: int = number(int)
    room: int = number(int)  # past this count, no more changes of level are tried
    components: Records = array(COMPONENT, "capacity")
    changes: Records = array(CHANGE, "capacity")
    levels: Ints = array(int, "capacity", "ladders")


@kernel
def add_child(
    ctx: Context, children: Children, parents: Mixture, p: int, g: int, log_weight: float
) -> int:
    """Add one that has parent p's levels and fuses group g, if any. Returns its place."""
    c = children.count
    children.count = c + 1
    children.components[c] = parents.components[p]
    child, change, belief = (
        children.components[c],
        children.changes[c],
        parents.beliefs[p, ctx.slot],
    )
    child.log_weight, child.group = log_weight, g
    change.parent, change.fused, change.reach, change.promising = p, g != NO_GROUP, 0.0, 0
    change.blind, change.stuck = (0.0, 0.0) if change.fused else (belief.blind, belief.stuck)
    for ladder in range(parents.levels.shape[1]):
        children.levels[c, ladder] = parents.levels[p, ladder]
    return c


@kernel
def copy_child(children: Children, c: int) -> int:
    copy = children.count
    children.count = copy + 1
    children.components[copy] = children.components[c]
    children.changes[copy] = children.changes[c]
    copy_all(children.levels[c], children.levels[copy])
    return copy


@kernel
def pruning_class(ctx: Context, parents: Mixture, component: Any) -> int:
    """1 for another object than the leader's, at a reading that cannot tell them apart; else 0.

    The two classes are pruned apart. Else a light object would lose, at every reading of a fast
    sensor, the changes of level that the leader's keeps.
    """
    is_other = component.object != parents.components[0].object
    return int(is_other and not ctx.relocates)

"""A bit for each part of the step that can be left out, as the ablation study does."""

from __future__ import annotations

from kalmansac._jit import kernel

SOFT_WEIGHTS = 1
HYPOTHESES = 2
JUMPS = 4
SWERVES = 8
NOISE_CHANGES = 16
SATURATION = 32
RIVALS = 64
WITNESSES = 128
WINNING_BACK = 256
LEARNED_OUTLIERS = 512
LEARNED_SCALE = 1024
SIDES = 2048
BENCHING = 4096

BY_NAME = {name.lower(): bit for name, bit in vars().items() if name.isupper()}


@kernel
def uses(without: int, mechanism: int) -> bool:
    return not without & mechanism

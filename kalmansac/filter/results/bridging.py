"""Smoothing between two updates, for a motion whose controls are preintegrated.

The state at a time between them is xₛ = Fₛ x + drift + wₛ, where wₛ is the part of the whole span's
process noise w that had come by then. Given w, that part is a Brownian bridge:

    E[wₛ | w] = K w,        K = cov(wₛ, w) Q⁻¹,        cov(wₛ, w) = Qₛ (F Fₛ⁻¹)'.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.filter.engine.predict import propagation_about
from kalmansac.filter.results.backward import Smoothed
from kalmansac.filter.state.snapshot import Snapshot


def bridge(snapshots: Sequence[Snapshot], found: Smoothed, k: int) -> tuple[Floats, Floats]:
    """The motion's states and covariances at these snapshots, in the span after the kth."""
    space, drive = snapshots[0].setup.space, snapshots[0].setup.drive
    own = slice(len(space.motion.states))  # no variable that a sensor brings acts on these
    both, filtered = (own, own), found.filtered[k, : len(space.names)]
    moves = [drive.move_about(snapshot, filtered, follow=True) for snapshot in snapshots]
    each = [propagation_about(snapshots[0].setup, filtered, move) for move, _ in moves]
    Fs, drift = np.array([p.F[0][both] for p in each]), np.array([p.drift[0, own] for p in each])
    scales, stated = found.scales[k, own], np.array([p.noise[0, own] for p in each])
    Gs = scales[:, None] * stated
    Qs, F, G = Gs @ Gs.mT, found.F[k][both], found.G[k][both]

    stds = np.linalg.norm(G, axis=1)  # Q is inverted as correlations, since its units differ
    unit = G / (stds := np.where(stds > 0, stds, np.inf))[:, None]
    precision = np.linalg.pinv(unit @ unit.T, 1e-12, hermitian=True) / stds / stds[:, None]
    shared = Gs @ stated.mT @ np.linalg.solve(Fs.mT, F.T) * scales  # the levels scale w, at its end
    K = shared @ precision
    x = Fs @ found.x[k, own] + drift + K @ found.w[k, own]

    # Its error is A times that of x, plus K times that of the next state, plus the bridge's own.
    A = Fs - K @ F
    P = Qs - K @ shared.mT + Fs @ found.lasting[k][both] @ Fs.mT
    if F.any():
        by_next = A @ found.gain[k, own]
        by_next[:, :, own] += K
        P += by_next @ found.P[k + 1] @ by_next.mT + A @ found.conditional[k][both] @ A.mT
    else:
        P += A @ found.P[k][both] @ A.mT
    return space.retract_moments([np.array([chart for _, chart in moves])], x, P)

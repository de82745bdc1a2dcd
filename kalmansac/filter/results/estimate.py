"""What a step returns."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kalmansac._arrays import Floats, Ints, Mask, frozen
from kalmansac.filter.cycle.fusing import Result
from kalmansac.filter.cycle.stacking import stack
from kalmansac.filter.inertial.branching import are_shifted, usual_level
from kalmansac.filter.kernel.bounding import mixture_bound
from kalmansac.filter.kernel.health import LOST_AFTER
from kalmansac.filter.kernel.lasting import covariance_in
from kalmansac.filter.kernel.memory import SHIFTS, unpack
from kalmansac.filter.kernel.mixture import TARGET
from kalmansac.filter.kernel.modes import SILENT
from kalmansac.filter.kernel.outliers import inlier_share, outlier_side
from kalmansac.filter.kernel.rows import FAR
from kalmansac.filter.results.turns import Stage, Turns
from kalmansac.filter.state import State, in_own_angles
from kalmansac.filter.status import Mode, Status
from kalmansac.motion.base import Transition
from kalmansac.motion.strapdown import fields
from kalmansac.sensors import Reading


class Health(NamedTuple):
    """What the filter has learned of one sensor."""

    inlier_share: float  #: of recent rows; for an exclusive sensor, of scans with a detection
    noise_scale: float  #: the deviation of its inliers, as a multiple of the stated one
    outlier_side: float  #: from -1 (outliers all read low) to 1 (all high), if rows are scalars
    misses: int  #: its steps with data since one of its rows was accepted
    mode: Mode  #: healthy, noisy, blind, stuck, shifted or failed
    #: The normalised innovation squared of its last reading, for each component: 1 on average.
    #: It is of the accepted rows, or of all if there were none.
    innovation: float
    last_fused: float | None  #: the time of its last accepted row


class Rival(NamedTuple):
    """Rejected rows that agree with each other: a ghost, a frozen value or another target."""

    x: Floats  #: the state that they suggest
    rows: Mask  #: which of this step's rows they are


def _health_of_imu(sums: Any, level: float) -> Health:
    """Its noise is what the other sensors have shown, at this `level` of the ladder."""
    scale, heard = math.sqrt(level), sums.sampled > -math.inf
    mode = Mode.NOISY if scale > 5 else Mode.HEALTHY
    mode = Mode.BLIND if sums.now - sums.sampled > SILENT * (sums.period or 1.0) else mode
    return Health(1.0, float(scale), 0.0, 0, mode, 0.0, float(sums.sampled) if heard else None)


class Estimate:
    """The state after one step, and how the step judged its rows. It is immutable."""

    __slots__ = ("_earlier", "_move", "_parents", "_readings", "_result", "_state", "_turns")

    def __init__(
        self,
        state: State,
        readings: tuple[Reading, ...],
        move: Transition | None,
        result: Result,
        turns: Turns | None = None,
        parents: Ints | None = None,
    ) -> None:
        self._state, self._readings, self._move, self._result = state, readings, move, result
        self._turns, self._parents = turns, parents  # of each move, where hypotheses branched
        self._earlier: tuple[Estimate, ...] = ()  # from a car's own rows, within this step

    @property
    def t(self) -> float:
        """The time of the step."""
        assert self._state.t is not None
        return self._state.t

    @property
    def x(self) -> Floats:
        """The state, in the order of the motion's `states`."""
        return frozen(self._result.x)

    @property
    def P(self) -> Floats:
        """Its covariance, with lasting errors and rival hypotheses. What is unobserved is vast."""
        return frozen(self._result.P)

    @property
    def bound(self) -> float:
        """A horizontal distance from `x` that holds the target 99.9% of the time.

        Unlike `P`, it allows for every hypothesis, however far. It is NaN without two positions.
        """
        return self._bound_in(self._state.plane) if len(self._state.plane) else math.nan

    def _bound_in(self, plane: Floats) -> float:
        memory, x = self._result.memory, self._result.x.copy()
        return mixture_bound(np.empty(len(memory)), memory, x, self._lasting(), plane.copy())

    def _lasting(self) -> Floats:
        """The part of P that lasting errors cause."""
        n, table = self._state.plane.shape[1], self._state.lasting
        return np.zeros((n, n)) if table is None else covariance_in(table, n)

    @property
    def readings(self) -> tuple[Reading, ...]:
        """The readings that were judged, without controls."""
        return self._readings

    @property
    def inliers(self) -> Mask:
        """Whether each row of `readings`, in order, was accepted."""
        return frozen(self._result.inliers)

    @property
    def distances(self) -> Floats:
        """How far each row is from the track, in its stated deviations; NaN if it was skipped."""
        if self._turns:  # each sensor saw only the track of its turn
            return frozen(self._distances_from(self._result.x))
        return frozen(unpack(self._result.memory)["distances"].copy())

    @property
    def log_likelihood(self) -> float:
        """The log density of this step's rows, given all earlier ones."""
        return self._result.findings.likelihood

    @property
    def cut_short(self) -> bool:
        """Whether the filter's `max_trials` ended a search before it was confident."""
        return self._result.findings.cut_short

    @property
    def status(self) -> Status:
        """Whether the position can be trusted. A step with only controls keeps it."""
        return self._state.status

    @property
    def resets(self) -> int:
        """How many times the track has jumped so far."""
        return self._state.resets

    @property
    def shift(self) -> Floats:
        """The change of state at the last jump."""
        return frozen(unpack(self._state.memory)["shift"].copy())

    @property
    def health(self) -> dict[str, Health]:
        """For each sensor seen, by name; and for the "IMU", if there is one."""
        memory = unpack(self._state.memory)
        priors, components = memory["priors"], memory["components"]
        shares = np.exp(components["weight"]) * (components["seen_by"] == TARGET)
        health = {}
        for slot, name in enumerate(self._state.sensors):
            sensor, modes = memory["sensors"][slot], memory["modes"][:, slot]
            scale, misses = math.sqrt(modes["variance"][0]), int(sensor["misses"])
            if shares @ modes["stuck"] > 0.5:
                mode = Mode.STUCK
            elif shares @ modes["blind"] > 0.5:
                mode = Mode.FAILED if misses >= LOST_AFTER else Mode.BLIND
            elif (memory["roles"][slot] & SHIFTS).any() and are_shifted(
                self._state.memory
            ).sum() > 0.5:
                mode = Mode.SHIFTED
            else:
                mode = Mode.NOISY if scale > 2 else Mode.HEALTHY
            health[name] = Health(
                float(inlier_share(priors[()], modes[0])),
                scale,
                float(outlier_side(priors[()], sensor)),
                misses,
                mode,
                float(sensor["innovation"]),
                float(sensor["fused"]) if sensor["fused"] > -math.inf else None,
            )
        if self._state.sums is not None:
            health["IMU"] = _health_of_imu(
                fields(self._state.sums), usual_level(self._state.memory)
            )
        return health

    @property
    def rivals(self) -> tuple[Rival, ...]:
        """The groups among this step's rejected rows."""
        (stages, slots), free = self._taken_turns(), ~self._result.inliers
        rivals: list[Rival] = []
        for result, slot in stages:
            memory = unpack(result.memory)
            components = memory["components"]
            for k in np.flatnonzero(components["seen_by"] != TARGET):
                same = components["object"] == components["object"][k]
                weights = components["weight"][same & (components["seen_by"] != TARGET)]
                rows = np.zeros(len(free), bool)
                rows[slots == slot] = memory["inliers"][k]
                if np.exp(weights).sum() > 0.5 and 2 * (rows & free).sum() > rows.sum():
                    rivals.append(
                        Rival(
                            frozen(in_own_angles(self._state, memory["means"][k].copy())),
                            frozen(rows & free),
                        )
                    )
                    free = free & ~rows
        return tuple(rivals)

    def _taken_turns(self) -> Turns:
        only = Stage(self._result, 0)
        return self._turns or Turns((only,), np.zeros(len(self._result.inliers), np.int64))

    @np.errstate(all="ignore")  # wild rows are just far
    def _distances_from(self, x: Floats) -> Floats:
        stages, slots = self._taken_turns()
        distances = np.empty(len(slots))
        for result, slot in stages:
            distances[slots == slot] = unpack(result.memory)["distances"]
        if (skipped := np.isnan(distances)).all():
            return distances
        channels = self._state.channels
        parts = [channels[reading.sensor.name].check(reading) for reading in self._readings]
        z, H, std, *_ = stack(parts, x[None])
        errors = np.where(np.isfinite(z[0]), (z[0] - H[0] @ x) / std, 0.0).clip(-FAR, FAR)
        return np.where(skipped, np.nan, np.linalg.norm(np.nan_to_num(errors), axis=1))

    def __repr__(self) -> str:
        x, inliers = np.array2string(self.x, precision=4), self.inliers
        return (
            f"Estimate(t={self.t}, x={x}, status={self.status}, "
            f"inliers={inliers.sum()} of {len(inliers)}, resets={self.resets})"
        )

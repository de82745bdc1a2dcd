"""The live command's models: from rows to readings, and from estimates back to the rows' terms."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymap3d

from kalmansac._arrays import Floats
from kalmansac.filter.estimate import Estimate
from kalmansac.io import accuracy
from kalmansac.io.messages import Row
from kalmansac.motion import ConstantVelocity
from kalmansac.sensors import Position, Range, Reading

# A state this many times less certain than a reading has not been observed yet.
UNOBSERVED = 1e5
_EARTH = ("ecef_x", "ecef_y", "ecef_z", "height")


@dataclass(frozen=True)
class Label:
    """A row's id. The filter knows a channel by its text, which leaves out the time."""

    written: Any = field(repr=False)  # the time, as it came
    anchor: Any = None


class Local:
    """Positions, and ranges to anchors, in the user's own frame."""

    usual_std = 1.0

    def __init__(self, axes: tuple[str, ...], std: float | None, q: float) -> None:
        self._axes, self._std, self._given = axes, std or self.usual_std, std is not None
        self.motion = ConstantVelocity(len(axes), q, states=(*axes, *(f"v{a}" for a in axes)))
        self._position, self._range = Position(self._std), Range(self._std)

    def reading(self, row: Row) -> Reading:
        if "anchor_x" in row.values and "range" in row.values:
            anchor = [_field(row, f"anchor_{axis}") for axis in self._axes]
            std, ids = self._own_std(row, 1, False, False), [Label(row.written, anchor)]
            return self._range.reading(row.t, row.values["range"], anchors=anchor, std=std, ids=ids)
        z = [_field(row, "x"), *(row.values.get(axis, math.nan) for axis in self._axes[1:])]
        if extra := [axis for axis in "yz" if axis in row.values and axis not in self._axes]:
            raise ValueError(f"it has a field {extra[0]!r}, which the first message had not")
        std = self._own_std(row, len(z), True, False)
        return self._position.reading(row.t, z, std=std, ids=[Label(row.written)])

    def _own_std(self, row: Row, width: int, position: bool, geodetic: bool) -> Floats | None:
        """A std that was given replaces it, but a row that is no measurement stays none."""
        if accuracy.NAMES.isdisjoint(row.values):
            return None
        std = accuracy.stated_std(
            lambda name: np.array([row.values.get(name, np.nan)]), width, position, geodetic
        )
        if std is None or (self._given and not np.isinf(std).all()):
            return None
        return np.where(np.isnan(std), self._std, std)

    def describe(self, estimate: Estimate) -> dict[str, Any]:
        known = self._known(self.motion.states, estimate.x, estimate.P.diagonal())
        return known | (_ellipse(known, "xy", estimate.P, estimate.bound) if "y" in known else {})

    def _known(self, names: tuple[str, ...], x: Floats, variances: Floats) -> dict[str, Any]:
        """Values and deviations by name. What is unobserved is None."""
        stds = [
            std if std < UNOBSERVED * self._std else None for std in np.sqrt(variances).tolist()
        ]
        values = [None if std is None else v for v, std in zip(x.tolist(), stds, strict=True)]
        return dict(zip((*names, *(f"std_{name}" for name in names)), values + stds, strict=True))


class Global(Local):
    """Fixes as points on the ellipsoid, in Earth-centred axes, and their height beside that.

    It has no origin to stray from or to store, and no date line.
    """

    usual_std = 3.0

    def __init__(self, axes: tuple[str, ...], std: float | None, q: float) -> None:
        super().__init__(axes, std, q)
        self._position = Position(self._std * np.array([1, 1, 1, 2])[: len(axes)])

    def reading(self, row: Row) -> Reading:
        latitude, longitude = _field(row, "latitude"), _field(row, "longitude")
        if abs(latitude) > 90 or abs(longitude) > 360:
            raise ValueError(f"{latitude}, {longitude} is no latitude and longitude")
        z = [math.nan] * 4
        if (latitude or longitude) and math.isfinite(latitude + longitude):  # 0, 0 means no fix
            z = [*pymap3d.geodetic2ecef(latitude, longitude, 0.0), row.values.get("height", z[3])]
        # These axes are not level, so the worse of east and north serves for all three.
        if (std := self._own_std(row, 3, True, True)) is not None:
            std = np.append([std[0, :2].max()] * 3, std[0, 2])[: len(self._axes)]
        return self._position.reading(
            row.t, z[: len(self._axes)], std=std, ids=[Label(row.written)]
        )

    def describe(self, estimate: Estimate) -> dict[str, Any]:
        dims = len(self._axes)
        latitude, longitude, _ = map(float, pymap3d.ecef2geodetic(*estimate.x[:3]))
        axes = np.eye(dims)[1:]  # east, north and perhaps up
        axes[:2, :3] = np.array(pymap3d.ecef2enuv(*np.eye(3), latitude, longitude))[:2]
        turn = np.kron(np.eye(2), axes).astype(float)
        ways = ("east", "north", "up")[: dims - 1]
        names = (*ways, *(f"v_{way}" for way in ways))
        P = turn @ estimate.P @ turn.T
        known = self._known(names, turn @ estimate.x, np.abs(P.diagonal()))
        known |= _ellipse(known, ways, P, estimate._bound_in(turn[:2]))
        fixed = None not in (known.pop("east"), known.pop("north"))
        place = {"latitude": latitude, "longitude": longitude}
        height = {"height": known.pop("up")} if dims > 3 else {}
        return (place if fixed else dict.fromkeys(place)) | height | known


def _ellipse(known: dict[str, Any], axes: Any, P: Floats, bound: float) -> dict[str, Any]:
    if not all(known[f"std_{axis}"] for axis in axes[:2]):
        return {"correlation": None, "bound": None}
    known_bound = None if bound > UNOBSERVED * math.sqrt(min(P[0, 0], P[1, 1])) else bound
    return {"correlation": P[0, 1] / math.sqrt(P[0, 0] * P[1, 1]), "bound": known_bound}


def layout_for(axes: tuple[str, ...], std: float | None, q: float) -> Local:
    if axes not in (_EARTH, _EARTH[:3], ("x",), ("x", "y"), ("x", "y", "z")):
        raise ValueError(f"this command does not track the positions {axes}")
    return (Global if axes[0] in _EARTH else Local)(axes, std, q)


def axes_of(row: Row) -> tuple[str, ...]:
    """The positions to track, going by the first message."""
    if "latitude" in row.values:
        return _EARTH[: 3 + ("height" in row.values)]
    prefix = "anchor_" if "anchor_x" in row.values else ""
    if f"{prefix}x" not in row.values:
        raise ValueError("it has no x, no latitude, and no range with anchor_x")
    return tuple("xyz"[: 3 if f"{prefix}z" in row.values else 1 + (f"{prefix}y" in row.values)])


def _field(row: Row, name: str) -> float:
    if name not in row.values:
        raise ValueError(f"it has no field {name!r}")
    return row.values[name]

"""What a receiver says of its own error, as a deviation for each component of a row."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kalmansac._arrays import Floats
from kalmansac.io.names import DEGREE, LENGTH

_WORDS = ("std", "sigma", "sd", "stddev")


def _spellings(*axes: str) -> list[str]:
    return [name for w in _WORDS for axis in axes for name in (f"{w}_{axis}", f"{axis}_{w}")]


_EVERY = [*_WORDS, "accuracy"]
_LEVEL = ["horizontal_accuracy", "h_acc", "eph"]
_EAST = [*_spellings("x", "east", "lon", "longitude"), "sde", *_LEVEL]
_NORTH = [*_spellings("y", "north", "lat", "latitude"), "sdn", *_LEVEL]
_UP = [*_spellings("z", "up", "alt", "height"), "sdu", "vertical_accuracy", "v_acc", "epv"]
_QUALITY = ["fix_quality", "gps_quality", "gps_qual"]
#: Every column or field that is read here.
NAMES = {*_EVERY, *_EAST, *_NORTH, *_UP, *_QUALITY, "hdop", "vdop"}
NAMES |= {f"std_{name}" for name in ("vx", "vy", "vz", "speed", "roll", "pitch", "heading")}
NAMES |= {"std_range", "std_bearing"}
OF_FIXES = LENGTH | dict.fromkeys(("deg", "degrees"), DEGREE)  # the units of their deviations

# By GGA's quality of fix: the deviation on each level axis, in metres, at an HDOP of one.
_BY_QUALITY = {2: 1.0, 4: 0.02, 5: 0.3}  # differential, RTK fixed, RTK float
_PLAIN_FIX, _HEIGHT = 2.0, 2.0  # metres; and how much worse a height is
UNMEASURED = (0, 6, 7, 8)  # no fix, dead reckoning, typed in, simulated

Column = Callable[[str], Floats | None]  # a column's numbers by its plain name, if there is one


def stated_std(column: Column, names: list[str], position: bool, geodetic: bool) -> Floats | None:
    """For rows of these components, with NaN where a row says nothing; or None if none does.

    A row that is no measurement has an infinite one.
    """
    every, width = _first(column, _EVERY), len(names)
    parts = [_first(column, [f"std_{name}"]) for name in names * (not position)]
    if position:
        parts = [_first(column, own) for own in (_EAST, _NORTH, _UP)[:width]]
    if position and geodetic:
        quality, hdop = _first(column, _QUALITY, -1), _first(column, ["hdop"])
        size = np.select(
            [quality == code for code in _BY_QUALITY], [*_BY_QUALITY.values()], _PLAIN_FIX
        )
        dops = np.where(np.isnan(hdop) & (quality > 0), 1.0, hdop)
        every = _either(every, size * dops)
        level = _either(np.fmax(parts[0], parts[1]), every)
        parts[2:] = [
            _either(up, size * _first(column, ["vdop"]), _HEIGHT * level) for up in parts[2:]
        ]
        parts = [np.where(np.isin(quality, UNMEASURED), np.inf, part) for part in parts]
    std = np.column_stack(np.broadcast_arrays(*(_either(part, every) for part in parts)))
    return None if np.isnan(std).all() else std


def _first(column: Column, names: list[str], least: float = 1e-30) -> Floats:
    """Devices write 0 or -1 for a figure that they lack."""
    found = (values for values in map(column, names) if values is not None)
    return _either(np.asarray(np.nan), *(np.where(v > least, v, np.nan) for v in found))


def _either(*choices: Floats) -> Floats:
    """For each row, the first that is not NaN."""
    best = choices[0]
    for choice in choices[1:]:
        best = np.where(np.isnan(best), choice, best)
    return np.asarray(best)

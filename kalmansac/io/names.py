"""The names that people give to the same column or field, and the units in them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

Units = Mapping[str, float]  # the size of each, by its plain spelling


def _units(**spellings: float) -> dict[str, float]:
    return {name: size for names, size in spellings.items() for name in names.split("_")}


DEGREE = 111_000.0  # metres
_RADIAN, _G = 180 / math.pi, 9.80665
TIME = _units(
    s_sec_secs_second_seconds=1.0,
    ms_msec_millis_millisecond_milliseconds_inms_bootms=1e-3,
    us_usec_micros_microsecond_microseconds=1e-6,
    ns_nsec_nanos_nanosecond_nanoseconds=1e-9,
    min_mins_minute_minutes=60.0,
    h_hr_hrs_hour_hours=3600.0,
    day_days=86_400.0,
)
LENGTH = _units(
    m_meter_meters_metre_metres=1.0,
    km_kilometers_kilometres=1e3,
    cm_centimeters_centimetres=1e-2,
    mm_millimeters_millimetres=1e-3,
    ft_feet=0.3048,
)
_PLACE = LENGTH | _units(deg_px_pixels=1.0)
_LATITUDE = _units(deg_degree_degrees_dd=1.0, rad_radians=_RADIAN, e7_dege7=1e-7)
_ANGLE = _units(rad_radians=1.0, deg_degree_degrees=1 / _RADIAN)
_SPEED = _units(
    ms_mps=1.0, cms=1e-2, mms=1e-3, kmh_kph=1 / 3.6, mph=0.44704, kn_kt_kts_knots=1852 / 3600
)
_RATE = _units(rads_radsec=1.0, degs_degsec_dps=1 / _RADIAN)
_ACCELERATION = _units(ms2_mss_mps2=1.0, g=_G, mg=_G / 1000)
_QUANTITIES = (
    ("time", TIME),
    ("latitude|longitude", _LATITUDE),
    ("geoid|range|pseudorange", LENGTH),
    ("u|v|u_right", _units(px_pixel_pixels=1.0)),
    ("height|width|top", LENGTH | _units(px_pixels=1.0)),
    ("((anchor|landmark|sat)_)?[xyz]", _PLACE),
    ("heading|bearing|azimuth|roll|pitch", _ANGLE),
    ("(sat_)?v[xyz]|(side_)?speed|range_rate", _SPEED),
    ("left|right", _SPEED | _units(px_pixels=1.0)),  # wheels, or the edges of a box
    ("yaw_rate|g[xyz]", _RATE),
    ("a[xyz]", _ACCELERATION),
    ("m[xyz]", _units(ut_nt_gauss_mgauss=1.0)),  # whichever the field is given in
    ("cn0", _units(dbhz=1.0)),
)


def _sides(letters: str, axes: str) -> str:
    tails = letters, "dir", "direction", "hem", "hemi", "hemisphere", "ref"
    return " ".join([letters, f"{letters}indicator", *(a + t for a in axes.split() for t in tails)])


_SYNONYMS = {
    "time": "timestamp datetime unixtime utctime basedatetime localtime timeofday t seconds stamp "
    "ts utc epoch elapsed elapsedtime tow gpst date frame framenumber frameindex frameidx frameid",
    "date": "utcdate",
    "latitude": "lat",
    "longitude": "lon lng long",
    "height": "altitude alt elevation ele",
    "range": "distance",
    "u": "ul uleft leftu",
    "v": "vl vleft leftv",
    "u_right": "ur rightu",
    **{
        f"a{a}": f"acc{a} accel{a} acceleration{a} accelerometer{a} linearacceleration{a}"
        for a in "xyz"
    },
    **{f"g{a}": f"gyro{a} gyr{a} gyroscope{a} w{a} angularvelocity{a}" for a in "xyz"},
    **{f"m{a}": f"mag{a} magnetometer{a} magneticfield{a}" for a in "xyz"},
    "north_south": _sides("ns", "lat latitude"),
    "east_west": _sides("ew", "lon lng long longitude"),
}
_PREFIXED = ("time", "latitude", "longitude", "height", "x", "y", "z")
_PREFIXES = ("gps", "gnss", "pos", "position", "location", "field")
_ASIDE = re.compile(r"a?msl|hae|wgs84|decimal|north|east|local|(utc|gmt)\d*")  # these are no units

#: Columns that tell targets apart.
OBJECTS = [
    *(name + tail for name in ("vehicle", "tag", "robot", "object") for tail in ("", "_id")),
    *("mmsi", "icao24"),
]
_LABEL = re.compile(
    r"\w*(id|name|no|number|serial|imei|callsign)|device|track|target|unit|user|trip|car|drone|asset"
)


def labels_among(names: Iterable[str]) -> list[str]:
    """Those that may tell targets apart too, or may number rows or anchors instead."""
    return [name for name in names if _LABEL.fullmatch(plain(name)) and plain(name) != "geoid"]


@functools.lru_cache(4096)
def plain(name: str) -> str:
    """A name without its case, spacing and punctuation."""
    spelled = name.lower().translate({0xB0: "deg", 0xB5: "u", 0x3BC: "u", 0xB2: "2"})
    return re.sub(r"[\W_]+", "", spelled)


@functools.lru_cache(1024)
def units_of(usual: str) -> Units:
    return next((units for names, units in _QUANTITIES if re.fullmatch(names, usual)), LENGTH)


def is_unit(text: str) -> bool:
    unit = _ASIDE.sub("", plain(text))
    return any(unit in units for _, units in _QUANTITIES)


_MEASURE = re.compile(r"±?([-+\u2212]?[\d.,' ]*[\d.](?:[eE][-+]?\d+)?)\s*((?:[^\W\d]|°)[\w/^ ]*)")


def measure(cell: object, units: Units) -> tuple[str, float] | None:
    """The number in a cell such as "374.8 m" and the size of its unit, if that is among these."""
    found = _MEASURE.fullmatch(text) if len(text := str(cell).strip()) < 60 else None
    size = found and units.get(plain(found[2]))
    return (found[1], size) if found and size else None


class Column(NamedTuple):
    position: int
    size: float | None  # of the unit in its name, in metres, seconds or radians; if it has one


class Header:
    """The names of a table's columns or a message's fields. `renamed` gives the user's choices."""

    def __init__(self, names: Iterable[str], renamed: Mapping[str, str] | None = None) -> None:
        self.names, self.renamed = list(names), renamed or {}
        self._plain = [plain(name) for name in self.names]
        # Each live message asks the same again.
        self.has, self.find = functools.cache(self._has), functools.cache(self.find_in)

    def find_in(self, usual: str, units: Units | None = None) -> Column | None:
        """Its column, in these `units` or its usual ones.

        Raises ValueError if several columns are it, or its unit is unknown.
        """
        units = units or units_of(usual)
        if (given := self.renamed.get(usual)) is not None:
            return self._given(usual, given, units)
        if self.names.count(usual) == 1 == self._plain.count(plain(usual)):
            return Column(self.names.index(usual), None)
        for alias in _aliases(usual):
            if found := [c for k in range(len(self.names)) if (c := self._as(k, alias, units))]:
                best = min(found, key=lambda c: (self._plain[c.position] != alias, c.size != 1))
                return self._alone(usual, best)
        for alias in _aliases(usual):
            for k, name in enumerate(self.names):
                stem, *unit = re.split(r"[(\[]", name, maxsplit=1)
                if unit and plain(stem) == alias and not is_unit(unit[0]):
                    if usual == "time" and len(alias) > 3:  # it shows how dates are spelled
                        return Column(k, None)
                    raise ValueError(
                        f"column {name!r} has an unusual unit: convert it, or take it as it is "
                        f"with --column '{usual}={name}'"
                    )
        return None

    def _has(self, usual: str) -> bool:
        try:
            return self.find(usual) is not None
        except ValueError:
            return True

    def _as(self, k: int, alias: str, units: Units) -> Column | None:
        """Column `k`, if its name is this alias and perhaps a unit."""
        if not (name := self._plain[k]).startswith(alias):
            return None
        # "th" is not t in hours, but "t_h" and "tH" are.
        if name != alias and len(alias) < 4 and re.fullmatch(r".[a-z\d]+", self.names[k]):
            return None
        unit = name[len(alias) :]
        unit = _ASIDE.sub("", unit) if alias in _PLACES else unit
        return Column(k, units.get(unit)) if not unit or unit in units else None

    def _given(self, usual: str, given: str, units: Units) -> Column | None:
        if self.names.count(given) == 1:
            column = Column(self.names.index(given), None)
        elif found := [
            c for k in range(len(self.names)) if (c := self._as(k, plain(given), units))
        ]:
            column = self._alone(usual, min(found, key=lambda c: c.size is not None))
        else:
            return None
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+|°", self.names[column.position])
        tails = (plain("".join(words[k:])) for k in range(1, len(words)))
        size = next((units[tail] for tail in tails if tail in units), None)
        # Lengths have no unit that they must be in, so the user's choice stands as it is.
        free = "m" in units and usual not in ("height", "pseudorange")
        return column._replace(size=None if free else size)

    def _alone(self, usual: str, column: Column) -> Column:
        if self._plain.count(name := self._plain[column.position]) > 1:
            raise ValueError(
                f"there are several columns named {name!r}: rename one, "
                f"or spell it exactly in --column {usual}=NAME"
            )
        return column


@functools.lru_cache(1024)
def _aliases(usual: str) -> list[str]:
    own = [plain(usual) or usual, *_SYNONYMS.get(usual, "").split()]
    return own + [prefix + name for prefix in _PREFIXES * (usual in _PREFIXED) for name in own]


_PLACES = {alias for usual in _PREFIXED[:4] for alias in _aliases(usual)}
_COORDINATE = re.compile(
    r"""([NSEW]?)\s*(-?\d+\.?\d*)\s*°?\s*(?:(\d+\.?\d*)\s*['\u2032]\s*)?"""
    r"""(?:(\d+\.?\d*)\s*(?:"|''|\u2033)\s*)?([NSEW]?)"""
)


def degrees(text: str) -> float:
    """From a latitude or longitude such as 46.2 S or 46°12'49"S; NaN if it is none."""
    if len(text) > 40 or not (found := _COORDINATE.fullmatch(text.upper().replace(",", "."))):
        return math.nan
    size = abs(float(found[2])) + float(found[3] or 0) / 60 + float(found[4] or 0) / 3600
    return -size if found[2][0] == "-" or found[1] + found[5] in ("S", "W") else size

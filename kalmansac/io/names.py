"""The names that people give to the same column or field."""

from __future__ import annotations

import re

#: How many of each unit make a second.
TIME_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
TIME_FORMS = (*TIME_UNITS, "day-first", "month-first")
SYNONYMS = {
    "time": ["t", "timestamp", "time_stamp", "datetime", "date_time", "seconds"]
    + [f"{name}_{unit}" for name in ("time", "t", "timestamp") for unit in TIME_UNITS],
    "latitude": ["lat"],
    "longitude": ["lon", "lng", "long"],
    "height": ["altitude", "alt", "elevation", "ele"],
    "range": ["distance"],
}
#: Columns that tell targets apart.
OBJECTS = [
    *(name + tail for name in ("vehicle", "tag", "robot", "object") for tail in ("", "_id")),
    *("mmsi", "icao24"),
]


def plain(name: str) -> str:
    """A name without its case, spacing, or a unit that is the expected one."""
    name = re.sub(r"[(\[]\s*(m|s|sec|deg|°|utc)\s*[)\]]", "", name.lower())
    name = re.sub(r"[(\[]\s*(ms|us|ns)\s*[)\]]", r" \1", name)
    name = re.sub(r"[\s-]+", "_", name.strip("#\ufeff \t\xa0"))
    return re.sub(r"_(m|deg)$", "", name)


def per_second(name: str, typical: float) -> float:
    """The unit of a numeric time, from its plain name, or else from its size."""
    # A count of seconds this large would be thousands of years: it is Unix ms, us or ns.
    by_size = 1000.0 ** sum(typical >= size for size in (1e11, 1e14, 1e17))
    return TIME_UNITS.get(name.rpartition("_")[2], by_size)

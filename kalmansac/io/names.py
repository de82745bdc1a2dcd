"""The names that people give to the same column or field."""

from __future__ import annotations

import re

SYNONYMS = {
    "time": ["t", "timestamp", "datetime", "date_time", "time_s", "seconds"],
    "latitude": ["lat"],
    "longitude": ["lon", "lng", "long"],
    "height": ["altitude", "alt", "elevation", "ele"],
    "range": ["distance"],
}


def plain(name: str) -> str:
    """A name without its case, spacing, or a unit that is the expected one."""
    name = re.sub(r"[(\[]\s*(m|s|sec|deg|°|utc)\s*[)\]]", "", name.lower())
    return re.sub(r"[\s-]+", "_", name.strip("#\ufeff \t\xa0"))

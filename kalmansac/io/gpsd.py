"""The fixes among gpsd's JSON reports, by their usual names."""

from __future__ import annotations

from typing import Any

_CLASSES = {"TPV", "SKY", "VERSION", "DEVICES", "DEVICE", "WATCH", "GST", "ATT", "PPS", "TOFF"}
# GGA's quality for each status that says more than "a fix".
_QUALITY = {"2": 2, "3": 4, "4": 5, "5": 6, "7": 7, "8": 8}
_ERRORS = {"epx": "std_east", "epy": "std_north", "epv": "std_up"}  # at 95%, so two deviations


def is_report(fields: dict[str, Any]) -> bool:
    return isinstance(kind := fields.get("class"), str) and kind in _CLASSES


def fix_in(report: dict[str, Any]) -> dict[str, Any]:
    """Empty unless it has one. Its height is above the sea."""
    if report["class"] != "TPV" or str(report.get("mode")) in ("0", "1") or "lat" not in report:
        return {}
    fix: dict[str, Any]
    fix = {name: report[name] for name in ("device", "time", "lat", "lon") if name in report}
    if str(report.get("mode")) != "2":
        fix |= {"height": report.get("altMSL", report.get("alt")), "geoid": report.get("geoidSep")}
    for name, usual in _ERRORS.items():
        if str(report.get(name)).replace(".", "", 1).isdecimal():
            fix[usual] = float(report[name]) / 2
    fix["fix_quality"] = _QUALITY.get(str(report.get("status")))
    return {name: value for name, value in fix.items() if value is not None}

"""JSON objects, one to a line or in a list."""

from __future__ import annotations

import json
import re

import pandas as pd

from kalmansac.io import gpsd
from kalmansac.io.formats.sheet import Sheet
from kalmansac.io.messages import MOST_BYTES

_BETWEEN = re.compile(r"[\s,\[\]]*")


def read_json(text: str) -> pd.DataFrame:
    # Numbers stay as they are written, since a time in nanoseconds does not fit a float.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    # Records that each have other fields would fill a table far larger than their text.
    sheet, end, line, counted, datum = Sheet("line", cells=2**22 + len(text)), 0, 1, 0, ""
    while (start := _BETWEEN.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            fields, length = _decode(decoder, text, start)
        except ValueError as error:
            end = text.find("\n", start) + 1 or len(text)
            cut = end == len(text) and text[-1] != "\n" and line > 1
            sheet.skip(line, ", the last, is cut short" if cut else f" {error}")
            continue
        end = start + length
        if gpsd.is_report(fields):
            fields, datum = gpsd.fix_in(fields), "sea"
        if fields:
            sheet.add_record(line, fields)
    return sheet.finish(datum)


def _decode(decoder: json.JSONDecoder, text: str, start: int) -> tuple[dict[str, object], int]:
    """From a slice, since an error takes time in proportion to all the text before it."""
    for size in 1024, MOST_BYTES:
        try:
            found, length = decoder.raw_decode(text[start : start + size])
        except json.JSONDecodeError as error:
            why = f"is not JSON of up to 64 KiB: {error.msg}"
        except RecursionError:
            why = "is nested too deeply"
        else:
            if isinstance(found, dict):
                return found, length
            why = "is not a JSON object"
    raise ValueError(why)

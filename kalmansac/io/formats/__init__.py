"""Each format's reader gives the same thing: a table of text, indexed by line or record."""

from __future__ import annotations

import gzip
import re
import zlib
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from kalmansac.io import nmea
from kalmansac.io.formats import bags, delimited, gpx, records

MOST_BYTES = 2**30
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read(path: Path, header: Any, topic: str | None) -> pd.DataFrame:
    """Binary formats go by the file's name, and text by how it begins."""
    if path.is_dir() or suffix_of(path) in (".bag", ".mcap", ".db3"):
        table = bags.read(path, topic)
    elif topic:
        raise ValueError("only a ROS bag has topics")
    elif suffix_of(path) in (".parquet", ".pq"):
        table = records.read_parquet(path)
    elif nmea.FIX_SENTENCE.search(content := _bytes(path), endpos=2**16):
        table = records.read_nmea(content)
    elif (text := _text(content)).lstrip()[:1] == "<":
        table = gpx.read(text)
    elif re.match(r'[\s\[]*\{\s*"', text):
        table = records.read_json_lines(text)
    else:
        table = delimited.read(text, *header)
    if table.empty:
        raise ValueError("it holds no readings")
    return table


def _bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from None
    if len(content) > MOST_BYTES:
        raise ValueError("the log is larger than the limit of 1 GiB")
    return content


def _text(content: bytes) -> str:
    if (text := charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()) is None:
        raise ValueError("this is not a text file")
    return str(text)

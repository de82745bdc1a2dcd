"""The library's way to a log file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kalmansac.sensors import Sensor

if TYPE_CHECKING:
    from kalmansac.io.log import Log


def read(
    path: str | os.PathLike[str],
    kind: type[Sensor] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    times: str | None = None,
    decimal: str | None = None,
    topic: str | None = None,
) -> Log:
    """A log in any format that the command reads, for a `kind` of sensor or as its columns suggest.

    `log.readings(sensor)` are its readings in order of time, with latitude and longitude as metres
    east and north; `log.describe(track)` is a table of their track in the log's own terms. The
    keywords settle an ambiguous file, as the command's options do.
    """
    from kalmansac.io.log import column_names, kinds_in, read_log  # pandas is slow to import
    from kalmansac.io.table import Dialect, Table

    dialect = Dialect(columns or {}, times, decimal, topic)
    table = Table(Path(path), dialect, *([column_names(kind)] if kind else []))
    log = read_log(table, kind or kinds_in(table)[0])
    return log.within(log.map()) if log.geodetic else log

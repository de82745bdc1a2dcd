"""The library's way to a log file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kalmansac.sensors import Sensor


def read(
    path: str | os.PathLike[str],
    kind: type[Sensor] | None = None,
    *,
    by: str | None = None,
    columns: Mapping[str, str] | None = None,
    times: str | None = None,
    decimal: str | None = None,
    topic: str | None = None,
) -> Any:
    """A log in any format that the command reads, for a `kind` of sensor or as its columns suggest.

    `log.readings(sensor)` are its readings in order of time, with latitude and longitude as metres
    east and north; `log.describe(track)` is a table of their track in the log's own terms. The
    keywords settle an ambiguous file, as the command's options do. With `by`, the result is a
    dict of logs, one for each value of that column.
    """
    from kalmansac.io.log import column_names, kinds_in, read_objects  # pandas is slow to import
    from kalmansac.io.table import Dialect, Table

    dialect = Dialect(columns or {}, times, decimal, topic)
    table = Table(Path(path), dialect, *([column_names(kind)] if kind else []))
    logs = read_objects(table, kind or kinds_in(table)[0], by)
    logs = {key: log.within(log.map()) if log.geodetic else log for key, log in logs.items()}
    return logs if by else logs[""]

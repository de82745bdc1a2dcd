"""Tables that have types of their own: Parquet, and pandas in memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kalmansac.io.formats.sheet import as_frame, check_size
from kalmansac.io.names import TIME, Header


def read_parquet(path: Path) -> pd.DataFrame:
    """A file, or a folder of them. Binary and nested columns are left out."""
    from pyarrow import dataset

    if not path.exists():
        raise ValueError("No such file or directory")
    inside = (file for file in sorted(path.rglob("*")) if file.suffix in (".parquet", ".pq"))
    if not (files := list(map(str, inside if path.is_dir() else [path]))):
        raise ValueError("this folder has no Parquet files, nor the metadata.yaml of a ROS 2 bag")
    try:
        data = dataset.dataset(files, partitioning="hive", partition_base_dir=str(path))
        names = [field.name for field in data.schema if _is_plain(field.type)]
        check_size(data.count_rows(), len(names))
        table = data.to_table(names)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from None
    columns = table.columns
    for index in (data.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and len(files) == 1:  # kept as just its ends
            names.append(str(index["name"]))
            columns.append(pa.array(index["start"] + index["step"] * np.arange(len(table))))
    return _as_text(names, columns, len(table))


def read_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Its index counts as a column if it has a name, or holds times."""
    check_size(*frame.shape)
    named = any(frame.index.names) or frame.index.dtype.kind in "mM"
    frame = frame.reset_index(drop=not named, allow_duplicates=True)
    columns = []
    for _, column in frame.items():
        try:
            values = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # it is of mixed types
            values = None
        plain = values is not None and _is_plain(values.type)
        columns.append(values if plain else pa.array(map(str, column), pa.string()))
    return _as_text(list(map(str, frame.columns)), columns, len(frame))


def _is_plain(kind: Any) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _as_text(names: list[str], columns: list[Any], rows: int) -> pd.DataFrame:
    timed = [k for k, c in enumerate(columns) if str(c.type).startswith(("timestamp", "duration"))]
    for k in timed:
        if pa.types.is_duration(kind := columns[k].type):
            counts = columns[k].cast(pa.int64()).cast(pa.float64(), safe=False)
            columns[k] = pc.divide(counts, float(round(1 / TIME[kind.unit])))
    if len(timed) == 1 and not Header(names).has("time"):
        names[timed[0]] = "time"
    texts = (
        pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("") for column in columns
    )
    return as_frame(names, texts, pd.RangeIndex(1, rows + 1, name="row"))

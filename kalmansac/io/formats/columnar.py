"""Tables that have types of their own: Parquet, and pandas in memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kalmansac.io.formats.sheet import as_frame, check_size
from kalmansac.io.names import TIME, Header, plain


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
        schemas = [data.schema, *(part.physical_schema for part in data.get_fragments())]
        data = data.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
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


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With its index as columns, if that has a name or holds times."""
    named = any(frame.index.names) or frame.index.dtype.kind in "mM"
    return frame.reset_index(drop=not named, allow_duplicates=True)


def read_frame(frame: pd.DataFrame) -> pd.DataFrame:
    check_size(*frame.shape)
    frame, columns = flat(frame), []
    for _, column in frame.items():
        try:
            values = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # it is of mixed types
            values = None
        kept = values is not None and _is_plain(values.type)
        columns.append(values if kept else pa.array(map(str, column), pa.string()))
    return _as_text(list(map(str, frame.columns)), columns, len(frame))


def _is_time(name: str) -> bool:
    return Header([name]).has("time")


def _is_plain(kind: Any) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _as_text(names: list[str], columns: list[Any], rows: int) -> pd.DataFrame:
    timed = [k for k, c in enumerate(columns) if str(c.type).startswith(("timestamp", "duration"))]
    # Times by their type beat times by a name such as T, which may be a temperature.
    if len(timed) == 1 and "time" not in map(plain, names) and not _is_time(names[timed[0]]):
        names[timed[0]] = "time"
    for k in timed:
        if pa.types.is_duration(kind := columns[k].type):  # in the unit that its name gives
            unit = (Header([names[k]]).find("time") if _is_time(names[k]) else None) or (0, None)
            counts = columns[k].cast(pa.int64()).cast(pa.float64(), safe=False)
            columns[k] = pc.divide(counts, round(1 / TIME[kind.unit]) * (unit[1] or 1.0))
    texts = (
        pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("") for column in columns
    )
    return as_frame(names, texts, pd.RangeIndex(1, rows + 1, name="row"))

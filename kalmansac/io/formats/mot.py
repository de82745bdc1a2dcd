"""MOTChallenge's text files: a line for each box, with no header."""

from __future__ import annotations

import re

import pandas as pd

from kalmansac._arrays import Floats

COLUMNS = ("frame", "id", "left", "top", "width", "height", "score")
#: A frame, an id, and at least four more numbers.
LINE = re.compile(r"\s*\d+(\.0*)?([,;\s]+-?\d+(\.0*)?)([,;\s]+[-+.\deE]+){4,16}[,;\s]*")


def named(table: pd.DataFrame) -> pd.DataFrame:
    """From numbered columns."""
    names = [*COLUMNS, *table.columns[len(COLUMNS) :]]
    return table.set_axis(names[: table.shape[1]], axis=1)


def lines(table: Floats) -> str:
    """From rows of `COLUMNS`."""
    rows = map(tuple, table.tolist())
    return "".join(map("%d,%d,%.2f,%.2f,%.2f,%.2f,%.3f,-1,-1,-1\n".__mod__, rows))

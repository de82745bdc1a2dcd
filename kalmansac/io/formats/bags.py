"""ROS 1 and ROS 2 bags, MCAP included."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from kalmansac._extras import require
from kalmansac.io import ros
from kalmansac.io.formats.sheet import Sheet, check_size


def is_bag(path: Path) -> bool:
    return path.suffix.lower() in (".bag", ".mcap", ".db3") or (path / "metadata.yaml").exists()


def read(path: Path, expected: Collection[str], topic: str | None) -> pd.DataFrame:
    highlevel, types = (require(f"rosbags.{name}", "ros") for name in ("highlevel", "typesys"))
    known = types.get_typestore(types.Stores.LATEST)  # for old bags, which hold no definitions
    sheet, stamped, placed = Sheet("message"), False, False
    quantity = ros.quantity_with(expected)
    try:
        with highlevel.AnyReader([path], default_typestore=known) as bag:
            chosen = _choose(bag.connections, quantity, topic)
            for number, (connection, recorded, raw) in enumerate(bag.messages(chosen), 1):
                message = bag.deserialize(raw, connection.msgtype)
                stamp, fields = ros.stamp_of(message), quantity.fields(message, connection.msgtype)
                stamped, placed = stamped or stamp > 0, placed or bool(fields)
                both = {"time": stamp and ros.seconds(stamp), "recorded": ros.seconds(recorded)}
                sheet.add_record(number, both | fields)
    except ValueError:
        raise
    except Exception as error:  # each storage format fails in its own ways
        raise ValueError(f"this bag cannot be read: {error}") from error
    if not placed and chosen[0].msgtype == ros.IMU:
        raise ValueError("every Imu has a covariance of -1, which says that it lacks those values")
    if not placed and chosen[0].msgtype != ros.FIX:
        raise ValueError("no message has an orientation")
    if not placed:
        raise ValueError(
            "every NavSatFix has the status -1, no fix: does its driver set the status?"
        )
    # A stamp of zero was never set. The recorder's clock stands in only for all of them, since
    # in a simulation the two are years apart.
    table = sheet.finish("ellipsoid")
    recorded = table.pop("recorded")
    table["time"] = table["time"].mask(table["time"] == "0", "") if stamped else recorded
    return table.rename(columns={"time": "time (s)"})


def _choose(connections: list[Any], quantity: ros.Quantity, topic: str | None) -> list[Any]:
    usable = [c for c in connections if c.msgtype in quantity.kinds and c.msgcount]
    topics = sorted({connection.topic for connection in usable})
    if not topics:
        names = ", ".join(kind.rpartition("/")[2] for kind in quantity.kinds)
        raise ValueError(f"no topic holds one of {names}")
    chosen = [c for c in usable if not topic or c.topic.lstrip("/") == topic.lstrip("/")]
    offered = f"its topics of {quantity.name}: {', '.join(topics)}"
    if not chosen:
        raise ValueError(f"{topic!r} is not among {offered}")
    if len({connection.topic for connection in chosen}) > 1:
        raise ValueError(f"give a config's input a topic, or pass --topic with one of {offered}")
    check_size(sum(connection.msgcount for connection in chosen), 1)
    return chosen

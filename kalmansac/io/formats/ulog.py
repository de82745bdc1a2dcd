"""PX4's flight logs: the IMU, turned to forward, left and up; and the satellite receiver."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kalmansac._extras import require
from kalmansac.io.formats.columnar import read_frame

_IMU, _RECEIVERS = "sensor_combined", ("vehicle_gps_position", "sensor_gps")
_FIX_2D, _FIX_3D, _EXTRAPOLATED = 2, 3, 8


def read(path: Path, expected: Collection[str], topic: str | None) -> pd.DataFrame:
    known = [_IMU] if "ax" in expected else list(_RECEIVERS)
    if topic and topic not in known:
        raise ValueError(f"the topic must be {' or '.join(known)}, got {topic!r}")
    pyulog, wanted = require("pyulog", "ulog"), [topic] if topic else known
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its complaints
            logged = pyulog.ULog(str(path), wanted).data_list
        if not (found := sorted(logged, key=lambda own: (wanted.index(own.name), own.multi_id))):
            raise ValueError(f"it has no topic {' or '.join(wanted)}")
        columns = (_samples if found[0].name == _IMU else _fixes)(data := found[0].data)
    except ValueError:
        raise
    except Exception as error:  # a damaged file fails in many ways
        raise ValueError(f"this ULog file cannot be read: {error!r}") from error
    table = read_frame(pd.DataFrame({"time (s)": data["timestamp"] / 1e6, **columns}))
    table.attrs["datum"] = "sea"
    return table


def _samples(data: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{kind}{axis}": sign * data[f"{field}[{k}]"]
        for kind, field in (("a", "accelerometer_m_s2"), ("g", "gyro_rad"))
        for k, (axis, sign) in enumerate(zip("xyz", (1, -1, -1), strict=True))
    }


def _fixes(data: dict[str, Any]) -> dict[str, Any]:
    if "latitude_deg" in data:
        place = data["latitude_deg"], data["longitude_deg"], data["altitude_msl_m"]
    else:  # earlier versions count in integers
        place = data["lat"] / 1e7, data["lon"] / 1e7, data["alt"] / 1e3
    columns = dict(zip(("latitude", "longitude", "height"), place, strict=True))
    if "vel_n_m_s" in data:
        columns |= {"vx": data["vel_e_m_s"], "vy": data["vel_n_m_s"], "vz": -data["vel_d_m_s"]}
    kind = data["fix_type"]
    for name, values in columns.items():
        least = _FIX_3D if name in ("height", "vz") else _FIX_2D
        columns[name] = np.where((kind >= least) & (kind != _EXTRAPOLATED), values, np.nan)
    return columns | {"eph": data["eph"], "epv": data["epv"]}

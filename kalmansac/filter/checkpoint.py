"""A filter's state as a file: a NumPy .npz archive of named arrays and one JSON header.

Any change to what it holds, the kernel's records included, needs a new FORMAT and a migration.
"""

from __future__ import annotations

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kalmansac import motion as motions
from kalmansac._arrays import frozen
from kalmansac._files import all_or_none
from kalmansac.filter.kernel.bank import DROPPED, MARK, SCALE, TRACK
from kalmansac.filter.kernel.learning import SENSOR
from kalmansac.filter.kernel.memory import pack, unpack
from kalmansac.filter.state import MOST_SENSORS, Lookout, Sighting, State
from kalmansac.filter.status import Status
from kalmansac.motion import Combined, Motion, Nonlinear

FORMAT = 1
MOST_BYTES = 2**28
_MEMORY = ("means", "roots", "marks", "scales", "sensors", "shift")
_PLAIN = {
    "seed": int,
    "steps": int,
    "resets": int,
    "rejections": int,
    "placed": bool,
    "without": int,
    "max_trials": int,
}


def save(path: Path, motion: Motion, state: State) -> None:
    backlog, memory = state.lookout.backlog, unpack(state.memory)
    header = {
        "format": FORMAT,
        "motion": _describe(motion),
        "states": motion.states,
        "t": state.t,
        "status": state.status,
        "sensors": state.sensors,
        "unknown": state.unknown,
        "periods": None if state.periods is None else state.periods.tolist(),
        "backlog": [(entry.t, entry.name) for entry in backlog],
        "lookout": state.lookout[1:],
        **{name: kind(getattr(state, name)) for name, kind in _PLAIN.items()},
    }
    arrays = {"header": np.array(json.dumps(header)), "control": state.control}
    arrays |= {name: memory[name] for name in _MEMORY}
    for k, entry in enumerate(backlog):
        arrays |= {f"z{k}": entry.z, f"std{k}": entry.std}
        arrays |= {} if entry.context is None else {f"context{k}": entry.context}
    with all_or_none([path]) as drafts, drafts[path].open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load(path: Path, motion: Motion | None) -> tuple[Motion, State]:
    with path.open("rb") as file:
        try:
            header, arrays = _read(file)
            newer = header["format"] > FORMAT
            if not newer:
                state, states = _restore(header, arrays), tuple(header["states"])
                saved = _build(header["motion"])
        except Exception as error:  # zip, JSON and NumPy each fail in many ways
            raise ValueError(f"{path} is damaged, or is not a checkpoint: {error}") from error
    if newer:
        raise ValueError(
            f"{path} has format {header['format']}, and this version of kalmansac reads up to "
            f"{FORMAT}: upgrade it"
        )
    if (motion := motion or saved) is None:
        raise ValueError(f"{path} was saved with a motion of your own: pass it as motion=")
    if motion.states != states or motion.inputs != len(state.control):
        raise ValueError(
            f"{path} has the states {states} and {len(state.control)} inputs, and the motion has "
            f"{motion.states} and {motion.inputs}"
        )
    return motion, state


def _read(file: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ValueError("it holds more than the limit of 256 MiB")
        if (name := archive.testzip()) is not None:
            raise ValueError(f"the checksum of {name} is wrong")
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(arrays["header"].item()), arrays


def _restore(header: dict[str, Any], arrays: dict[str, Any]) -> State:
    count, n, sensors = len(arrays["means"]), len(header["states"]), len(header["sensors"])
    expected = {
        "means": ((count, n), np.float64),
        "roots": ((count, n, n), np.float64),
        "marks": ((count,), MARK),
        "scales": ((count, sensors), SCALE),
        "sensors": ((sensors,), SENSOR),
        "shift": ((n,), np.float64),
    }
    for name, (shape, kind) in expected.items():
        if arrays[name].shape != shape or arrays[name].dtype != kind:
            raise ValueError(f"{name} has the wrong shape or type")
    # The compiled step uses these as indices, and checks no bounds.
    roles, owners = arrays["marks"]["role"], arrays["marks"]["sensor"]
    sound = (
        roles[0] == TRACK and ((roles >= 0) & (roles < DROPPED)).all() and sensors <= MOST_SENSORS
    )
    if not (sound and ((owners >= 0) & (owners < max(sensors, 1))).all()):
        raise ValueError("its hypotheses are inconsistent")
    backlog = tuple(
        Sighting(
            float(t), name, frozen(arrays[f"z{k}"]), arrays.get(f"context{k}"), arrays[f"std{k}"]
        )
        for k, (t, name) in enumerate(header["backlog"])
    )
    plain: dict[str, Any] = {name: kind(header[name]) for name, kind in _PLAIN.items()}
    return State(
        t=None if header["t"] is None else float(header["t"]),
        memory=pack(**{name: arrays[name] for name in _MEMORY}),
        status=Status(header["status"]),
        control=arrays["control"].astype(np.float64).reshape(-1),
        sensors=tuple(header["sensors"]),
        unknown={name: float(std) for name, std in header["unknown"].items()},
        channels={},
        periods=None if header["periods"] is None else np.reshape(header["periods"], n),
        lookout=Lookout(backlog, *map(int, header["lookout"])),
        **plain,
    )


def _describe(motion: Any) -> Any:
    """A built-in model's kind and arguments; None for one that holds a user's code."""
    kind = type(motion).__name__
    if isinstance(motion, Nonlinear) or getattr(motions, kind, None) is not type(motion):
        return None
    if isinstance(motion, Combined):
        parts = [_describe(part) for part in motion.parts]
        return parts if all(parts) else None
    return {"kind": kind, **dataclasses.asdict(motion)}


def _build(description: Any) -> Any:
    if isinstance(description, list):
        return Combined(tuple(map(_build, description)))
    if description is None:
        return None
    if (kind := description.pop("kind")) not in motions.__all__:
        raise ValueError(f"there is no motion {kind!r}")
    return getattr(motions, kind)(**description)

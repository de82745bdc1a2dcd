"""The file of a checkpoint: a NumPy .npz archive of named arrays and one JSON header."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kalmansac import motion as motions
from kalmansac._compile.blocks import AnyBlock, Array, Block
from kalmansac._files import all_or_none
from kalmansac.motion import Combined, Motion, Nonlinear

FORMAT = 5
MOST_BYTES = 2**28

Contents = tuple[dict[str, Any], dict[str, Any]]  # the header, and the arrays


def header_for(motion: Motion, kind: str) -> dict[str, Any]:
    return {"format": FORMAT, "kind": kind, "motion": _describe(motion), "states": motion.states}


def write(path: Path, contents: Contents) -> None:
    header, arrays = contents
    if sum(np.asarray(array).nbytes for array in arrays.values()) > 0.99 * MOST_BYTES:
        raise ValueError(f"{path} would hold more than the limit of 256 MiB")
    with all_or_none([path]) as drafts, drafts[path].open("wb") as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays)


def read(path: Path) -> Contents:
    with path.open("rb") as file, blaming(path):
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ValueError("it holds more than the limit of 256 MiB")
            if (name := archive.testzip()) is not None:
                raise ValueError(f"the checksum of {name} is wrong")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").item())
        newer = header["format"] > FORMAT
    if newer:
        raise ValueError(
            f"{path} has format {header['format']}, and this version of kalmansac reads up to "
            f"{FORMAT}: upgrade it"
        )
    return {"kind": "KalmanSAC"} | header, arrays


def motion_of(path: Path, contents: Contents, given: Motion | None, kind: str) -> Motion:
    """The one that is given, if it fits; or else the one that was saved."""
    header, arrays = contents
    if header["kind"] != kind:
        raise ValueError(f"{path} holds a {header['kind']}, and not a {kind}")
    with blaming(path):
        states, inputs = tuple(header["states"]), np.size(arrays.get("control", ()))
        motion = given or _build(header["motion"])
    if motion is None:
        raise ValueError(f"{path} was saved with a motion of your own: pass it as motion=")
    if motion.states != states or motion.inputs != inputs:
        raise ValueError(
            f"{path} has the states {states} and {inputs} inputs, and the motion has "
            f"{motion.states} and {motion.inputs}"
        )
    return motion


def stored(block: Block, prefix: str = "") -> dict[str, Any]:
    """The fields of a block that links to no other, as arrays."""
    return {prefix + name: value for name, value in block.as_dict().items()}


def restored(
    layout: type[AnyBlock], arrays: dict[str, Any], prefix: str = "", **sizes: int
) -> AnyBlock:
    """The block that was `stored`, which must have these sizes."""
    values = {name: arrays[prefix + name] for name in layout.fields}
    for name, value in values.items():
        if isinstance(field := layout.fields[name], Array) and value.dtype != field.dtype:
            raise ValueError(f"{name} has the wrong type")
    return layout.sized(sizes, values)


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zip, JSON and NumPy each fail in many ways
        raise ValueError(f"{path} is damaged, or is not a checkpoint: {error}") from error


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

"""A filter's snapshot as the contents of an `archive`.

Any change to what it holds, the fields of its blocks and records included, needs a new FORMAT and a
migration. The priors are not stored, so a loaded filter has those of the version that loads it.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from kalmansac._arrays import floats
from kalmansac.extending import Clone, Variable
from kalmansac.filter.layout.mixture import RUNGS, TARGET, Mixture
from kalmansac.filter.layout.posterior import CARRIED, LastingErrors, Posterior
from kalmansac.filter.measurement.features import KeyFrame
from kalmansac.filter.model.lasting import MOST_SOURCES
from kalmansac.filter.model.process_noise import STATED
from kalmansac.filter.space import Brought, StateSpace
from kalmansac.filter.start.priors import first_snapshot
from kalmansac.filter.state.drive import Drive, filter_model
from kalmansac.filter.state.enrolling import MOST_SENSORS
from kalmansac.filter.state.snapshot import Sighting, Snapshot
from kalmansac.filter.status import STATUSES
from kalmansac.filter.storage import archive, migration

_OWN = [name for name in CARRIED if name not in ("mixture", "lasting", "ladders")]


def contents(snapshot: Snapshot) -> archive.Contents:
    setup, posterior = snapshot.setup, snapshot.posterior
    header = archive.header_for(setup.space.motion, "KalmanSAC") | {
        "t": snapshot.t,
        "sensors": setup.sensors,
        "placed": bool(setup.placed),
        "unknown": setup.unknown,
        "shifted": setup.shifted,
        "pinned": setup.pinned,
        "frames": list(setup.frames),
        "variables": [_describe(own, setup.asked) for own in setup.space.brought],
        "backlog": [(entry.t, entry.name) for entry in snapshot.backlog],
        "seed": setup.model.seed,
        "reacquire": bool(setup.model.priors.jumps),
        "max_trials": int(setup.model.budget.trials),
    }
    arrays = {name: getattr(posterior, name) for name in _OWN} | setup.drive.stored(snapshot.inputs)
    arrays |= archive.stored(posterior.mixture) | archive.stored(posterior.lasting, "lasting_")
    arrays |= {f"previous{slot}": values for slot, values in enumerate(snapshot.previous)}
    arrays["charts"] = np.reshape([*setup.charts.values()], (-1, 3, 3))
    for k, frame in enumerate(setup.frames.values()):
        arrays |= {f"frame{k}_{name}": values for name, values in frame._asdict().items()}
    for k, entry in enumerate(snapshot.backlog):
        arrays |= {f"z{k}": entry.z, f"std{k}": entry.std}
        arrays |= {} if entry.context is None else {f"context{k}": entry.context}
    return header, arrays


def restore(contents: archive.Contents, drive: Drive) -> Snapshot:
    header, arrays = migration.migrated(*contents)
    t = None if header["t"] is None else float(header["t"])
    options = int(header["seed"]), bool(header["reacquire"]), int(header["max_trials"])
    setup = first_snapshot(drive, t, *options).setup
    space = StateSpace(drive.motion, [*map(_variable, header["variables"])])
    names = [own.variable.names for own in space.brought]
    turning = [
        v.names for _, v, _ in space.brought if isinstance(v, Clone) and space.rotation_in(v)
    ]
    setup = setup._replace(
        space=space,
        model=filter_model(drive, space, **setup.model.as_dict()),
        placed=bool(header["placed"]),
        unknown={name: float(std) for name, std in header["unknown"].items()},
        shifted={name: float(age) for name, age in header["shifted"].items()},
        pinned=tuple(header["pinned"]),
        frames={tuple(key): _frame(arrays, k) for k, key in enumerate(header["frames"])},
        sensors=tuple(header["sensors"]),
        asked={
            key: float(own["asked"]) for key, own in zip(names, header["variables"], strict=True)
        },
        charts=dict(zip(turning, arrays["charts"].reshape(-1, 3, 3), strict=True)),
    )
    previous = [floats("previous", arrays[f"previous{slot}"]) for slot in range(len(setup.sensors))]
    if any(values.ndim != 2 for values in previous):
        raise ValueError("a sensor's latest values have the wrong shape")
    backlog = [
        Sighting(float(at), name, arrays[f"z{k}"], arrays.get(f"context{k}"), arrays[f"std{k}"])
        for k, (at, name) in enumerate(header["backlog"])
    ]
    posterior = _posterior(arrays, space, len(setup.sensors))
    return Snapshot(posterior, t, drive.restored(arrays), tuple(previous), tuple(backlog), setup)


def _frame(arrays: dict[str, Any], k: int) -> KeyFrame:
    frame = KeyFrame(*(arrays[f"frame{k}_{name}"] for name in KeyFrame._fields))
    if frame.z.ndim != 2 or frame.ids.shape != frame.z.shape[:1] or frame.spin.shape != (3,):
        raise ValueError("a camera's last frame has the wrong shape")
    return frame


def _posterior(arrays: dict[str, Any], space: StateSpace, sensors: int) -> Posterior:
    """The compiled step checks no bounds, so all that it uses as an index is checked here."""
    count, n, ladders = len(arrays["means"]), len(space.names), int(space.ladders.max()) + 1
    if arrays["levels"].shape[1] != ladders:  # it learned of the noises of another motion
        levels, usage = np.full((count, ladders), STATED), np.zeros((count, ladders, RUNGS))
        arrays = arrays | {"levels": levels, "usage": usage}
    mixture = archive.restored(Mixture, arrays, n=n, sensors=sensors)
    lasting = archive.restored(LastingErrors, arrays, "lasting_")
    blank = Posterior.blank(n=n, sensors=sensors).as_dict() | {"ladders": space.ladders}
    own = {name: arrays[name] for name in _OWN} | {"mixture": mixture, "lasting": lasting}
    posterior = archive.restored(Posterior, blank | own, n=n, sensors=sensors)
    owners, levels = mixture.components["seen_by"], mixture.levels
    sound = (
        mixture.count == count
        and owners[0] == TARGET
        and ((owners >= TARGET) & (owners < sensors)).all()
        and ((levels >= 0) & (levels < RUNGS)).all()
        and sensors <= MOST_SENSORS
        and 0 <= posterior.status < len(STATUSES)
    )
    if not sound:
        raise ValueError("its hypotheses are inconsistent")
    sound = (
        0 <= lasting.count <= len(lasting.sources) <= MOST_SOURCES
        and len(lasting.persistence) <= sensors
        and (len(lasting.past) == n or lasting.length == LastingErrors.blank().length)
        and np.isin(lasting.sources["inlier"], (-1, 0, 1)).all()
    )
    if not sound:
        raise ValueError("its lasting errors are inconsistent")
    return posterior


def _describe(brought: Brought, asked: dict[Any, float]) -> dict[str, Any]:
    variable = brought.variable
    settings = {f.name: getattr(variable, f.name) for f in dataclasses.fields(variable) if f.init}
    own = {"sensor": brought.sensor, "channel": brought.channel, "settings": settings}
    return own | {"asked": asked.get(variable.names, 0.0)}


def _variable(description: dict[str, Any]) -> Brought:
    settings, channel = description["settings"], description["channel"]
    variable = (Clone if "of" in settings else Variable)(**settings)
    return Brought(description["sensor"], variable, None if channel is None else float(channel))

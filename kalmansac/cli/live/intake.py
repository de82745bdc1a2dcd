"""From a source's lines to keyed readings. In place of a bad one comes its error, to be counted."""

from __future__ import annotations

import argparse
import itertools
import logging
import re
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from kalmansac._arrays import timestamp
from kalmansac.cli.live.features import Frames
from kalmansac.cli.live.followers import Follower, Run
from kalmansac.cli.live.layouts import Layout, Scans, rig_for
from kalmansac.cli.live.routing import Router
from kalmansac.io import detections
from kalmansac.io.formats import mot
from kalmansac.io.messages import Decoder, Fields
from kalmansac.io.names import OBJECTS, labels_among
from kalmansac.io.record import Record
from kalmansac.io.times import Clock, forms_of
from kalmansac.sensors import Camera
from kalmansac.setup.config import Config, Input
from kalmansac.setup.rig import Rig
from kalmansac.streaming.fleet import Fleet

_FEW_LABELS = 16  # more than this, and they number the messages
_REMEMBERED = 20_000  # times
_log = logging.getLogger("kalmansac")


class Followers:
    """One for each key. At the limit, the one that has long been silent makes way."""

    def __init__(self, args: argparse.Namespace, config: Config | None) -> None:
        self.args, self.config = args, config
        self.each = OrderedDict[Any, Follower]()
        self.written = OrderedDict[tuple[Any, float], Any]()  # recent times, as they came

    def find(self, key: Any, layout: Layout | None, t: float) -> Follower | None:
        if key not in self.each:
            if len(self.each) >= Fleet.limit:
                if abs(t - next(iter(self.each.values())).heard) < Fleet.idle:
                    return None
                self.each.popitem(last=False)
            self.each[key] = Follower(Run(key, layout, self.new_rig(layout)))
        self.each.move_to_end(key)
        self.each[key].heard = t
        return self.each[key]

    def new_rig(self, layout: Layout | None, frame: Any = None, systems: Any = ()) -> Rig:
        if layout:
            return rig_for(layout, self.args, frame)
        assert self.config
        return Rig(self.config, frame, systems)

    def remember(self, key: Any, t: float, written: Any) -> None:
        self.written[key, t] = written
        if len(self.written) > _REMEMBERED:
            self.written.popitem(last=False)


class Intake:
    """Of one source, which has these `inputs` of a config. `skip` counts what is not passed on."""

    def __init__(
        self,
        followers: Followers,
        inputs: Sequence[Input],
        router: Router,
        skip: Callable[[Any, str], None],
    ) -> None:
        self._followers, self._args = followers, followers.args
        self._inputs, self._skip = inputs, skip
        self._router, self._decoder, self._numbered = router, Decoder(), False
        times = {own.name: own.dialect.times for own in inputs} | {"": None}
        self._clocks = {key: Clock(forms_of(own or self._args.times)) for key, own in times.items()}
        self._labels: dict[str, list[Any]] = defaultdict(list)  # of fields that may name objects
        cameras = [own for own in inputs if own.kind is Camera]
        self._frames = Frames(cameras) if cameras else None

    def items(self, lines: Iterable[bytes]) -> Iterator[Any]:
        items = self._converted(lines)
        return self._frames.joined(items) if self._frames else items

    def _converted(self, lines: Iterable[bytes]) -> Iterator[Any]:
        """The rows of one time go together: a line's; or for scans and frames, a chunk's."""
        scans = self._args.many or self._frames
        parts: Iterable[Iterable[Any]] = map(self._decode, lines)
        for rows in [itertools.chain.from_iterable(parts)] if scans else parts:
            if scans or (self._inputs and len(rows := list(rows)) > 1):
                groups = ([*own] for _, own in itertools.groupby(rows, self._scan_of))
            else:
                groups = ([row] for row in rows)
            for group in groups:
                yield from self._convert(group)

    def recall(self, lines: Iterable[bytes]) -> None:
        """For lines that a checkpoint holds, since the next ones may complete a fix of theirs."""
        for line in lines:
            self._decode(line)

    def flush(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._convert([row]) for row in self._decoder.flush())

    def _decode(self, line: bytes) -> Sequence[Any]:
        text = line[:300].decode("utf-8-sig", "replace") if self._args.many else ""
        if text and mot.LINE.fullmatch(text):
            self._numbered = True
            return [dict(zip(mot.COLUMNS, re.findall(r"[^,;\s]+", text), strict=False))]
        try:
            rows = self._decoder.read(line)
            if self._frames:
                return [row for fields in rows for row in self._frames.rows(fields)]
        except ValueError as error:
            return [error]
        return [row for fields in rows for row in _unnested(fields)] if self._args.many else rows

    def _scan_of(self, row: Any) -> Any:
        if isinstance(row, ValueError) or not row:
            return object()
        record = Record([row])
        try:
            shared = (name for name in ("sensor", self._args.by) if name and name in record)
            return *row, record.cell("time"), *map(record.cell, shared)
        except ValueError:
            return object()

    def _convert(self, rows: list[Any]) -> Sequence[Any]:
        if isinstance(rows[0], ValueError):
            return rows
        if not self._inputs:
            return self._convert_for(None, rows)
        try:
            inputs = self._router.route(rows[0], self._inputs)
        except ValueError as error:
            return [error] * len(rows)
        return [item for own in inputs for item in self._convert_for(own, rows)]

    def _convert_for(self, own: Input | None, rows: list[Fields]) -> Sequence[Any]:
        """One bad row costs that row, and only to the input whose values are bad."""
        try:
            return self._take(Record(rows, own.renamed if own else ()), own, rows[0])
        except ValueError as error:
            if len(rows) > 1:
                return [item for row in rows for item in self._convert_for(own, [row])]
            return [ValueError(f"{own.name}: {error}") if own else error]

    def _take(self, record: Record, own: Input | None, fields: Fields) -> Sequence[Any]:
        args, followers, clock = self._args, self._followers, self._clocks[own.name if own else ""]
        if args.many and "time" in record and detections.by_frame(record, args.fps):
            t = timestamp("frame", detections.frames(record)[0]) / (args.fps or detections.FPS)
        else:
            t = record.time(clock)
        key, written = self._key(record, own, fields), record.cell("time")
        layout = None if own else Layout.of(record, args.many)
        if not (own or layout or args.many):
            raise ValueError(
                f"at time {written}, it has no x, no latitude, and no range with anchor_x"
            )
        if not (own or layout or key in followers.each):
            return []  # an empty scan, before any that shows what is tracked
        if (follower := followers.find(key, layout, t)) is None:
            self._skip("dropped", f"key {key!r} is past the limit of {Fleet.limit} keys")
            return []
        if args.checkpoint:
            checksum = zlib.crc32(repr(fields).encode())
            if follower.replay.has_had(t, checksum):
                self._skip("late", f"time {written} is not after the checkpoint's")
                return []
            follower.replay.note(t, checksum)
        try:
            run = follower.run_for(layout, record, args) if layout else follower.run
            if isinstance(run.rig, Scans):
                run.numbered = self._numbered
                messages: Sequence[Any] = run.rig.readings(record, t, empty=not layout)
            else:
                own = own or run.rig.config.inputs[bool(layout and layout.kind == "ranges")]
                messages = follower.messages(own, record, t)
                run = follower.run
        except ValueError as error:
            raise ValueError(f"at time {written}, {error}") from None
        for message in messages:
            if args.many and detections.by_frame(record, args.fps):
                written = round(message.t * (args.fps or detections.FPS))
            elif message.t != t:  # by a sensor's delay
                written = clock.spell(written, t, message.t)
            followers.remember(key, message.t, written)
        return [(run, message) for message in messages]

    def _key(self, record: Record, own: Input | None, fields: Fields) -> Any:
        if by := self._args.by:
            key = record.cell(by) if by in record else None
            if not isinstance(key, str | int) or len(str(key)) > 256:
                raise ValueError(f"field {by!r} must be an integer or a short text, got {key!r}")
            return key
        if by is None and not self._args.many:
            # The ids of ranges and of features name no objects.
            named = "range" in record or (own and own.kind is Camera)
            self._check_one_object(record, [] if named else labels_among(fields))
        return None

    def _check_one_object(self, record: Record, labels: list[str]) -> None:
        for name in *OBJECTS, *labels:
            if name not in record:
                continue
            seen, value, advice = self._labels[name], record.cell(name), f"pass --by {name}"
            if seen[-1:] == [value] or len(seen) > _FEW_LABELS:
                continue
            if seen and name in OBJECTS:
                raise ValueError(f'this is another {name}: {advice}, or --by "" for one target')
            if value in seen:
                _log.warning("if field %r tells targets apart, %s", name, advice)
                seen *= _FEW_LABELS
            seen.append(value)


def _unnested(fields: Fields) -> list[Fields]:
    """A scan may hold its rows as a list, under any name."""
    for name, rows in fields.items():
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
            shared = {key: value for key, value in fields.items() if key != name}
            return [shared | row for row in rows] or [shared]
    return [fields]

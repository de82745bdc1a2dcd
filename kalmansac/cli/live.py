"""One run of the live command: sources, stream, destination, checkpoint and signals."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import copy
import json
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np

from kalmansac.cli.layouts import Local, axes_of, layout_for
from kalmansac.filter.estimate import Estimate
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.filter.warming import precompile
from kalmansac.io import transports
from kalmansac.io.messages import MOST_BYTES, Decoder, Row
from kalmansac.io.mqtt import Topic
from kalmansac.io.times import forms_of
from kalmansac.streaming.aio import astream
from kalmansac.streaming.fleet import Fleet

_log = logging.getLogger("kalmansac")
_SAVE_EVERY, _GRACE = 1.0, 10.0  # seconds
_CAPACITY = 10_000


class Session:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._saved = args, 0  # readings stepped as of the last checkpoint
        self._resumed_at: float | None = None
        self._layout: Local | None = None
        self._kf: KalmanSAC | None = None  # the one filter, unless there are keys
        if "-" in args.sources and len(args.sources) > 1:
            raise ValueError("standard input must be the only source")
        if args.output != "-" and not _is_mqtt(args.output):
            raise ValueError(f"-o takes mqtt://HOST/TOPIC; for a file, write > {args.output}")
        self._destination = Topic(args.output) if args.output != "-" else None
        if args.checkpoint:
            self._resume()
        precompile()
        sources = [self._items(self._open(address)) for address in args.sources]
        self._stream = astream(
            Fleet(self._filter) if args.by else Fleet(self._filter, idle=math.inf),
            *sources,
            lateness=args.lateness,
            window=args.window,
            rewind=args.rewind,
            capacity=_CAPACITY if args.sources != ["-"] else 256,
            drop=args.sources != ["-"],  # a network cannot be made to wait
        )

    async def run(self) -> None:
        try:
            async with self._stream:
                with self._stopping_on_signals():
                    await self._deliver()
        finally:
            await self._save()
            stats = self._stream.stats
            fates = ("received", "stepped", "late", "dropped", "malformed", "restarts")
            _log.info(", ".join(f"{getattr(stats, fate)} {fate}" for fate in fates))

    async def _deliver(self) -> None:
        lines = (self._line(key, estimate) async for key, estimate in self._stream)
        writing = asyncio.create_task((self._destination or _Printer()).publish(lines))
        try:
            while not (await asyncio.wait([writing], timeout=_SAVE_EVERY))[0]:
                await self._save()
            await writing
        finally:
            writing.cancel()
            await asyncio.wait([writing])

    @contextlib.contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The first signal flushes what is held, and a second kills."""
        loop = asyncio.get_running_loop()
        limit = threading.Timer(_GRACE, _give_up)  # a thread, since output may block the loop

        def handle(*_: object) -> None:
            for number in before:
                signal.signal(number, signal.SIG_DFL)
            limit.start()
            loop.call_soon_threadsafe(self._stream.stop)

        before = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            limit.cancel()
            for number, handler in before.items():
                signal.signal(number, handler)

    def _open(self, address: str) -> AsyncIterator[bytes]:
        if address == "-":
            return transports.standard_input()
        if address.startswith("udp://"):
            return transports.datagrams(address)
        if not _is_mqtt(address):
            raise ValueError("a source is -, udp://... or mqtt://...; for a file, write < FILE")
        topic = Topic(address)
        if self._destination and topic.hears(self._destination):
            raise ValueError(f"{address} would read back the estimates sent to {self._args.output}")
        return topic.payloads(lambda: self._skip("dropped", "the broker sends too fast"))

    def _skip(self, fate: Any, why: str) -> None:
        self._stream.stats.received += 1
        self._stream.stats.skip(fate, why)

    async def _items(self, messages: Any) -> AsyncIterator[Any]:
        """Keyed readings; and in place of a bad one its error, which the stream counts."""
        decoder = Decoder(self._args.by, forms_of(self._args.times))
        async with contextlib.aclosing(messages):
            async for message in messages:
                for line in _lines(message):
                    try:
                        rows = decoder.read(line)
                    except ValueError as error:
                        yield error
                        continue
                    for row in rows:
                        if row.t == self._resumed_at and self._kf and self._kf.t == row.t:
                            self._skip("late", f"the checkpoint has had time {row.written}")
                        else:
                            yield self._item(row)
        for row in decoder.flush():
            yield self._item(row)

    def _item(self, row: Row) -> Any:
        try:
            layout = self._layout or layout_for(axes_of(row), self._args.std, self._args.q)
            reading = layout.reading(row)
        except ValueError as error:
            return ValueError(f"at time {row.written}, {error}")
        self._layout = layout
        return row.key, reading

    def _filter(self, key: Any) -> KalmanSAC:
        assert self._layout
        kf = self._kf or KalmanSAC(self._layout.motion)
        self._kf = None if self._args.by else kf
        return kf

    def _line(self, key: Any, estimate: Estimate) -> str:
        assert self._layout
        inliers, ids = int(estimate.inliers.sum()), estimate.readings[-1].ids
        fields = {
            **({self._args.by: key} if self._args.by else {}),
            "time": np.asarray(ids).item().written,
            **self._layout.describe(estimate),
            "status": estimate.status,
            "inliers": inliers,
            "outliers": int((~np.isnan(estimate.distances)).sum()) - inliers,
            "resets": estimate.resets,
        }
        return json.dumps(fields)

    def _resume(self) -> None:
        path = self._args.checkpoint
        if not os.access(path.resolve().parent, os.W_OK):
            raise OSError(f"cannot write {path}: its folder is missing or read-only")
        if path.exists():
            axes = KalmanSAC.load(path).motion.positions
            self._layout = layout_for(axes, self._args.std, self._args.q)
            self._kf = KalmanSAC.load(path, self._layout.motion)
            self._resumed_at = self._kf.t
            _log.info("resumed from %s", path)

    async def _save(self) -> None:
        if self._args.checkpoint and self._kf and self._saved < self._stream.stats.stepped:
            self._saved = self._stream.stats.stepped
            await asyncio.to_thread(copy.copy(self._kf).save, self._args.checkpoint)


class _Printer:
    async def publish(self, lines: AsyncIterator[str]) -> None:
        try:
            async for line in lines:
                print(line, flush=True)
        except BrokenPipeError:  # the reader has had enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _give_up() -> None:
    _log.error("the output did not take the last estimates")
    os._exit(1)


def _is_mqtt(address: str) -> bool:
    return address.startswith(("mqtt://", "mqtts://"))


def _lines(message: bytes) -> list[bytes]:
    """A message is several lines, unless it is too long or is one indented JSON value."""
    whole = len(message) > MOST_BYTES or message.lstrip()[:2] in (b"{\n", b"[\n", b"{\r", b"[\r")
    return [message] if whole else message.splitlines()

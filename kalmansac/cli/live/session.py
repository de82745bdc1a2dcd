"""One run of the live command: sources, stream, destination, checkpoint and signals."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from kalmansac.cli.following import period_of
from kalmansac.cli.live.followers import Run
from kalmansac.cli.live.intake import Followers, Intake
from kalmansac.cli.live.lines import line_of
from kalmansac.cli.live.routing import Router
from kalmansac.cli.live.saving import Progress, Saver
from kalmansac.filter.warming import warm
from kalmansac.io import transports
from kalmansac.io.messages import lines_of
from kalmansac.io.mqtt.publisher import Publisher
from kalmansac.io.mqtt.subscriber import Subscriber
from kalmansac.io.mqtt.topic import Topic
from kalmansac.io.settings import at
from kalmansac.setup.advising import Adviser
from kalmansac.setup.config import Input, Live, read_config
from kalmansac.setup.implied import stated
from kalmansac.setup.rig import Rig
from kalmansac.streaming.aio import astream
from kalmansac.streaming.fleet import Fleet
from kalmansac.streaming.inbox import Inbox

_log = logging.getLogger("kalmansac")
_SAVE_EVERY, _GRACE, _SOON = 1.0, 10.0, 0.002  # seconds
_SAVING = 0.1  # the most of its time that it spends on checkpoints


class Session:
    def __init__(self, args: argparse.Namespace) -> None:
        config = read_config(args.config) if args.config else None
        live, inputs = (config.live, config.inputs) if config else (Live(rewind=0.0), [])
        if config:
            with at(str(args.config)):
                Rig(config)  # so that a mistake shows now
        self._live = live._replace(**stated(**{key: vars(args).get(key) for key in Live._fields}))
        self._args, self._followers = args, Followers(args, config)
        self._sources = _sources(args.sources, inputs)
        if args.output != "-" and not _is_mqtt(args.output):
            raise ValueError(f"-o takes mqtt://HOST/TOPIC; for a file, write > {args.output}")
        self._destination = Publisher(Topic(args.output)) if args.output != "-" else None
        self._router = Router(inputs, args.by)
        self._saver = Saver(args.checkpoint, self._followers) if args.checkpoint else None
        self._adviser = Adviser()
        self._closers: list[Callable[[], None]] = []

    async def run(self) -> None:
        topics = {address: self._topic(address) for address in self._sources if _is_mqtt(address)}
        warm(many=self._args.many)
        with contextlib.ExitStack() as cleanup:
            last = cleanup.enter_context(contextlib.ExitStack())
            cleanup.callback(self._close)
            feeds = [
                self._items(*self._open(address, topics.get(address), last), inputs)
                for address, inputs in self._sources.items()
            ]
            lateness, rewind, window, *_ = self._live
            idle = Fleet.idle if self._args.by else math.inf
            fleet = Fleet(self._start, idle=idle, limit=2 * Fleet.limit)
            self._stream = astream(
                fleet, *feeds, lateness=lateness, window=window, rewind=rewind, capacity=256
            )
            try:
                async with self._stream:
                    with self._stopping_on_signals():
                        await self._deliver()
            finally:
                self._router.warn_of_unheard()
                self._adviser.finish()
                _log.info(self._stream.stats.summary)

    async def _deliver(self) -> None:
        write = self._destination.publish if self._destination else _print
        writing = asyncio.create_task(write(self._lines()))
        try:
            pause = _SAVE_EVERY
            while not (await asyncio.wait([writing], timeout=pause))[0]:
                pause = max(_SAVE_EVERY, await self._save(writing) / _SAVING)
            await writing
        finally:
            writing.cancel()
            await asyncio.wait([writing])
            await self._save(writing)

    async def _save(self, writing: asyncio.Task[None]) -> float:
        """Only steps whose lines have been delivered. Returns the seconds of work."""

        async def passes(condition: Callable[[], bool]) -> bool:
            while not (holds := condition()) and not writing.done():
                await asyncio.sleep(_SOON)
            return holds

        stream, out = self._stream, self._destination
        if not (self._saver and await passes(lambda: stream._at_rest)):
            return 0.0
        began, lines = time.monotonic(), out.taken if out else 0
        draft = self._saver.draft(stream.stats.stepped, stream._unstepped())
        spent = time.monotonic() - began
        if not (draft and await passes(lambda: not out or out.delivered >= lines)):
            return spent
        began = time.monotonic()
        await self._saver.save(draft)
        return spent + time.monotonic() - began

    @contextlib.contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The first signal ends the sources and flushes what they gave, and a second kills."""
        loop, stats = asyncio.get_running_loop(), self._stream.stats

        def watch() -> None:  # in a thread, since output may block the loop
            done = -1
            while done != (done := stats.received - stats.held):
                if finished.wait(_GRACE):
                    return
            _log.error("the output did not take the last estimates")
            os._exit(1)

        def handle(*_: object) -> None:
            for number in before:
                signal.signal(number, signal.SIG_DFL)
            threading.Thread(target=watch, daemon=True).start()
            loop.call_soon_threadsafe(self._close)

        finished = threading.Event()
        before = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            finished.set()
            for number, handler in before.items():
                signal.signal(number, handler)

    def _topic(self, address: str) -> Topic:
        topic = Topic(address)
        if self._destination and topic.hears(self._destination.topic):
            raise ValueError(f"{address} would read back the estimates sent to {self._args.output}")
        return topic

    def _open(
        self, address: str, topic: Topic | None, last: contextlib.ExitStack
    ) -> tuple[Inbox, Progress | None]:
        """`last` unwinds after the last checkpoint."""
        if topic:
            progress = self._saver.journal_for(address) if self._saver else None
            if journal := progress.journal if progress else None:
                last.callback(journal.close)
            subscriber = Subscriber(topic, journal, bool(self._saver and self._saver.resumed))
            self._closers.append(subscriber.close)
            last.callback(subscriber.finish)
            return subscriber.inbox, progress
        if address == "-":
            inbox = transports.standard_input()
        else:
            soon, why = asyncio.get_running_loop().call_soon_threadsafe, "datagrams come too fast"
            inbox = transports.datagrams(address, lambda: soon(self._skip, "dropped", why))
        self._closers.append(inbox.close)
        return inbox, None

    def _close(self) -> None:
        while self._closers:
            self._closers.pop(0)()

    def _skip(self, fate: Any, why: str) -> None:
        self._stream.stats.received += 1
        self._stream.stats.skip(fate, why)

    async def _items(
        self, inbox: Inbox, progress: Progress | None, inputs: list[Input]
    ) -> AsyncIterator[Any]:
        intake = Intake(self._followers, inputs, self._router, self._skip)
        async for message in inbox:
            if isinstance(message, OSError):
                raise message
            if progress and message.held:
                intake.recall(lines_of(message.payload or b""))
                continue
            items = self._read(intake, message.payload if progress else message)
            for item in progress.traced(message, items) if progress else items:
                if isinstance(item, tuple):  # and not an error
                    self._adviser.hear(item[0].rig, item[1])
                yield item
        for item in intake.flush():
            yield item

    def _read(self, intake: Intake, message: bytes | list[bytes] | None) -> Iterable[Any]:
        if message is None:
            self._skip("dropped", "a retained message may be of any age")
            return ()
        if not isinstance(message, bytes):
            return intake.items(message)
        if self._destination and self._destination.has_sent(message):
            raise ValueError(f"a source reads back the estimates sent to {self._args.output}")
        return intake.items(lines_of(message))

    def _start(self, run: Run) -> Any:
        if run.earlier:
            self._stream._core.retire(run.earlier)
        return run.start()

    async def _lines(self) -> AsyncIterator[str]:
        by, rate = self._args.by, self._live.rate
        async for run, result in self._stream:
            if self._args.config:
                self._adviser.see(run.rig, result)
            if rate and run.shown == (shown := period_of(result.t, rate)):
                continue
            run.shown = shown if rate else 0.0
            written = self._followers.written.get((run.key, result.t), result.t)
            if line := line_of(run, result, ({by: run.key} if by else {}) | {"time": written}):
                yield line


async def _print(lines: AsyncIterator[str]) -> None:
    try:
        async for line in lines:
            print(line, flush=True)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _sources(given: list[str], inputs: list[Input]) -> dict[str, list[Input]]:
    """Each with the inputs that it may feed. Those with no source of their own have the `given`."""
    common = [own for own in inputs if not own.source]
    if given and inputs and not common:
        raise ValueError(
            f"every input of the config has a source of its own, so {given[0]} has none"
        )
    sources = {address: list(common) for address in given or ["-"] if common or not inputs}
    for own in inputs:
        if own.source:
            sources.setdefault(own.source, []).append(own)
    if "-" in sources and len(sources) > 1:
        raise ValueError("standard input must be the only source")
    if not all(a == "-" or a.startswith("udp://") or _is_mqtt(a) for a in sources):
        raise ValueError("a source is -, udp://... or mqtt://...; for a file, write < FILE")
    return sources


def _is_mqtt(address: str) -> bool:
    return address.startswith(("mqtt://", "mqtts://"))

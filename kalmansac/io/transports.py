"""Live sources of bytes: standard input and UDP. Each item is one or more whole lines."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from kalmansac.io.messages import MOST_BYTES
from kalmansac.streaming.inbox import Inbox

LOOPBACK = "127.0.0.1"


def standard_input() -> AsyncIterator[bytes]:
    """Read by a thread, since an event loop cannot watch a file, or any input on Windows."""
    inbox = Inbox()
    threading.Thread(target=_read_lines, args=(0, inbox), daemon=True).start()
    return inbox


def _read_lines(descriptor: int, inbox: Inbox) -> None:
    # Unbuffered, because a buffer's lock would be held when the interpreter exits.
    with contextlib.closing(inbox), contextlib.suppress(OSError):
        rest = b""
        while chunk := os.read(descriptor, MOST_BYTES):
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[: MOST_BYTES + 1]  # enough to be refused
            if not all(map(inbox.put, lines)):
                return
        inbox.put(rest)


async def datagrams(address: str) -> AsyncIterator[bytes]:
    url = urlsplit(address)
    if url.port is None:
        raise ValueError(f"{address} needs a port, as in udp://:5000")
    try:
        family, kind, _, _, place = socket.getaddrinfo(
            url.hostname or LOOPBACK, url.port, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as listener:
            listener.setblocking(False)
            with contextlib.suppress(OSError):  # room for bursts, if the system allows it
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
            listener.bind(place)
            logging.getLogger("kalmansac").info("listening on %s:%d", *listener.getsockname()[:2])
            while True:
                yield await asyncio.get_running_loop().sock_recv(listener, MOST_BYTES)
    except OSError as error:
        raise OSError(f"cannot listen on {address}: {error.strerror}") from None

"""Standard input and UDP, each read by a thread into an inbox.

An event loop cannot watch a file, or any input on Windows; and a slow step must lose no datagram.
"""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from kalmansac.io.messages import MOST_BYTES
from kalmansac.streaming.inbox import Inbox

LOOPBACK = "127.0.0.1"
MOST_DATAGRAMS = 10_000  # that wait


def standard_input() -> Inbox:
    """Each item is a list of lines."""
    inbox = Inbox(4)
    threading.Thread(target=_read_lines, args=(0, inbox), daemon=True).start()
    return inbox


def _read_lines(descriptor: int, inbox: Inbox) -> None:
    # Unbuffered, because a buffer's lock would be held when the interpreter exits.
    with contextlib.closing(inbox), contextlib.suppress(OSError):
        rest = b""
        while chunk := os.read(descriptor, MOST_BYTES):
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[: MOST_BYTES + 1]  # enough to be refused
            if not inbox.put([part for line in lines for part in line.splitlines()]):
                return
        inbox.put(rest)


def datagrams(address: str, overflow: Callable[[], object]) -> Inbox:
    """A sender cannot be made to wait, so the oldest make way, and `overflow` is told of each."""
    url, inbox = urlsplit(address), Inbox(MOST_DATAGRAMS)
    if url.port is None:
        raise ValueError(f"{address} needs a port, as in udp://:5000")
    try:
        family, kind, _, _, place = socket.getaddrinfo(
            url.hostname or LOOPBACK, url.port, type=socket.SOCK_DGRAM
        )[0]
        listener = socket.socket(family, kind)
        with contextlib.suppress(OSError):  # room for bursts, if the system allows it
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        listener.bind(place)
    except OSError as error:
        raise OSError(f"cannot listen on {address}: {error.strerror}") from None
    logging.getLogger("kalmansac").info("listening on %s:%d", *listener.getsockname()[:2])

    def listen() -> None:
        with listener, contextlib.closing(inbox):
            while True:
                datagram = listener.recv(MOST_BYTES)
                try:
                    if not inbox.put(datagram, timeout=0):
                        return
                except queue.Full:
                    next(inbox, None)
                    inbox.put(datagram)
                    overflow()

    threading.Thread(target=listen, daemon=True).start()
    return inbox

"""An MQTT topic as a source or a destination, through a broker that may come and go."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from kalmansac._extras import require
from kalmansac.io.transports import LOOPBACK

_log = logging.getLogger("kalmansac")
_FIRST_PAUSE, _LONGEST_PAUSE, _TIMEOUT = 0.1, 2.0, 5.0  # seconds
_MOST_QUEUED = 1000
_NOT_ALLOWED = (4, 5, 134, 135)  # a broker's codes for bad credentials, in MQTT 3 and 5


class Topic:
    """From mqtt://[user@]host[:port]/topic, or mqtts:// for TLS."""

    def __init__(self, address: str) -> None:
        self._mqtt, url = require("aiomqtt", "mqtt"), urlsplit(address, allow_fragments=False)
        if url.password is not None:
            raise ValueError("anyone can read a command line: set KALMANSAC_MQTT_PASSWORD instead")
        self._secure, self._user = url.scheme == "mqtts", url.username and unquote(url.username)
        self.broker = (url.hostname or LOOPBACK, url.port or (8883 if self._secure else 1883))
        self.name, self._address, self._pause = unquote(url.path[1:]), address, 0.0
        if not self.name:
            raise ValueError(f"{address} needs a topic, as in mqtt://localhost/robot/gps")
        self._mqtt.Wildcard(self.name)

    def hears(self, other: Topic) -> bool:
        """Whether a subscriber here gets what is published to `other`."""
        return self._mqtt.Topic(other.name).matches(self.name) and self.broker == other.broker

    async def payloads(self, overflow: Callable[[], None]) -> AsyncIterator[bytes]:
        class Counting(asyncio.Queue[Any]):
            def put_nowait(self, item: Any) -> None:
                overflow() if self.full() else super().put_nowait(item)

        while True:
            options = {"queue_type": Counting, "max_queued_incoming_messages": _MOST_QUEUED}
            async with self._retrying(), self._client(**options) as client:
                if (await client.subscribe(self.name, qos=1))[0].is_failure:
                    raise OSError(f"{self._address}: the broker refuses this subscription")
                self._connected("subscribed to")
                async for message in client.messages:
                    yield message.payload

    async def publish(self, lines: AsyncIterator[str]) -> None:
        """Each line at least once: one that a lost broker may not have had is sent again."""
        self._mqtt.Topic(self.name)  # refuses wildcards
        line = await anext(lines, None)
        while line is not None:
            async with self._retrying(), self._client() as client:
                self._connected("publishing to")
                while line is not None:
                    await client.publish(self.name, line, qos=1)
                    line = await anext(lines, None)

    def _client(self, **options: Any) -> Any:
        return self._mqtt.Client(
            *self.broker,
            username=self._user,
            password=os.environ.get("KALMANSAC_MQTT_PASSWORD") if self._user else None,
            tls_context=ssl.create_default_context() if self._secure else None,
            timeout=_TIMEOUT,
            keepalive=15,
            **options,
        )

    def _connected(self, doing: str) -> None:
        self._pause = 0.0
        _log.info("%s %s", doing, self._address)

    @contextlib.asynccontextmanager
    async def _retrying(self) -> AsyncIterator[None]:
        try:
            yield
        except self._mqtt.MqttError as error:
            if type(error).__name__ == "MqttConnectError" and error.rc in _NOT_ALLOWED:
                raise OSError(f"{self._address}: {error}") from None
            if not self._pause:
                _log.warning("%s: %s; trying again", self._address, error)
            self._pause = min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE)
            await asyncio.sleep(self._pause)

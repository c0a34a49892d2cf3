"""What the blocking client and asyncio's share: everything that does not wait.

The SDK pushes messages to callbacks, and a Python program pulls them. So the callbacks only append
to queues, and the program's calls take from those. native/delivery.h keeps the queues bounded.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _core, _errors
from ._message import HeadersLike, Message, Payload, to_pairs
from ._options import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from ._base_subscription import BaseSubscription

log = logging.getLogger("xrcbus")

Notice = tuple[int, str, Any]
Queue = collections.deque[Message | Notice]
NO_LIMIT = sys.maxsize
# How long a close waits when the program is on its way out with an exception.
HURRIED_CLOSE = 5.0
# A smaller claim is a buffer that is then published. It may lie in a frame among other messages,
# which an array that outlived it could spoil.
LEAST_IN_PLACE = 32 << 10


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that happened to the client as a whole."""

    #: "disconnected", "reconnected", "fallback", "xrc_restored", "publishes_lost",
    #: "store_blocked" or "closed".
    kind: str
    #: One line for a person.
    detail: str


@dataclasses.dataclass(frozen=True)
class ConnectionInfo:
    """The present connection, or the last one while the client reconnects."""

    connected: bool
    server: str
    device: str
    #: "xrc", "rc" or "tcp".
    transport: str
    #: Why the transport is not XRC.
    fallback_reason: str
    #: Over XRC, why the client shares no domain with its host's other processes.
    private_domain_reason: str
    shards: int
    max_payload: int


@dataclasses.dataclass(frozen=True)
class ConsumerInfo:
    """A named consumer, whose place the broker keeps."""

    name: str
    pattern: str
    #: Who made it.
    user: str
    connected: bool
    #: The stored messages that it has not handled; at least that many, unless `lag_exact`.
    lag: int
    lag_exact: bool


def _log_event(event: Event) -> None:
    log.log(logging.INFO if event.kind == "fallback" else logging.WARNING, "%s", event.detail)


class BaseClient:
    def __init__(self, options: dict[str, str],
                 on_event: Callable[[Event], object] | None) -> None:
        """Connects, and so waits."""
        self._on_event = on_event or _log_event
        self._events: collections.deque[Notice] = collections.deque()
        self._routes: dict[int, _core.Route] = {0: (self._events.append, 0, ())}
        self._route_numbers = itertools.count(1)
        self._subscriptions: dict[int, BaseSubscription] = {}
        self._groups = 0  # How many of them are in a queue group.
        self._closed = False
        self._inherited = False
        self._native = _core.Connection(options.pop("servers", ""), options, self._routes)
        self._publish = self._native.publisher()
        _clients[id(self)] = self
        _flush_when_worker_exits(os.getpid())

    @property
    def info(self) -> ConnectionInfo:
        """The device and transport in use, and the broker's limits."""
        return ConnectionInfo(*self._native.info())

    @property
    def closed(self) -> bool:
        """Whether the client has been closed, or has given up reconnecting."""
        try:
            self._native.check()
        except _errors.Error:
            return True
        return self._closed

    def try_publish(self, subject: str, payload: Payload = b"", *,
                    headers: HeadersLike | None = None, reply: str = "",
                    key: str | bytes = "") -> bool:
        """Publishes if there is room now, and returns whether it did. It never waits."""
        return self._publish(subject, payload, to_pairs(headers), reply, key, 0.0)

    def _limit(self, wanted: int) -> int:
        """A job that Python has taken cannot move to an idle member, so none is taken ahead."""
        return wanted if self._groups else NO_LIMIT

    def _report_events(self) -> None:
        for _, kind, detail in take_all(self._events):
            self._on_event(Event(kind, detail))

    def _end_subscriptions(self, cleanly: bool) -> None:
        self._closed = True
        for subscription in list(self._subscriptions.values()):
            subscription._end(cleanly)

    def _flush(self, deadline: float) -> None:
        """Waits in slices, between which Ctrl-C is seen. They grow, for a slow disk's sake."""
        for attempt in itertools.count(1):
            left, most = deadline - time.monotonic(), min(attempt / 10, 1.0)
            try:
                return self._native.flush(min(left, most))
            except _errors.TimeoutError:
                if left <= most:
                    raise

    def _flush_and_leave(self, deadline: float) -> None:
        try:
            self._flush(deadline)
        except BaseException:
            try:
                self._native.close(0.0)
            except _errors.Error:
                pass  # It says again what the flush said.
            raise
        self._native.close(HURRIED_CLOSE)

    def _close_unattended(self, timeout: float) -> None:
        """For when there is nobody to raise an error to. Jobs in hand go back."""
        if self._closed:
            return
        self._end_subscriptions(cleanly=False)
        try:
            self._flush_and_leave(time.monotonic() + timeout)
        except _errors.Error as error:
            log.error("on closing the client, some publishes may have been lost: %s", error)

    def _disown(self) -> None:
        """In a forked child. With nothing queued, each call goes on to raise ForkError."""
        self._closed = self._inherited = True
        self._events.clear()
        for subscription in self._subscriptions.values():
            subscription._queue.clear()


@contextlib.contextmanager
def filling(room: Any) -> Iterator[memoryview]:
    """Commits a _core.Room when the block ends normally."""
    try:
        yield memoryview(room)
    except BaseException:
        room.end(False)
        raise
    room.end(True)


def take_all(queue: collections.deque[Any]) -> Iterator[Any]:
    """Empties a queue that other threads may be emptying too."""
    while queue:
        try:
            entry = queue.popleft()
        except IndexError:
            return
        yield entry


_clients: weakref.WeakValueDictionary[int, BaseClient] = weakref.WeakValueDictionary()


def _live_clients() -> list[BaseClient]:
    """Unlike iterating, this is safe while other threads connect."""
    return [client for reference in _clients.valuerefs() if (client := reference()) is not None]


@atexit.register
def _close_all() -> None:
    for client in _live_clients():
        client._close_unattended(HURRIED_CLOSE if hasattr(sys, "last_value") else DEFAULT_TIMEOUT)


def _flush_all() -> None:
    for client in _live_clients():
        try:
            if not client._closed:
                client._flush(time.monotonic() + DEFAULT_TIMEOUT)
        except _errors.Error as error:
            log.error("at the worker's exit, some publishes may have been lost: %s", error)


@functools.cache
def _flush_when_worker_exits(_process_id: int) -> None:
    """A worker of multiprocessing ends with os._exit, which skips atexit.

    Its other threads may still be at work when this hook runs, so the clients stay open.
    """
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        if sys.modules["multiprocessing"].parent_process() is not None:
            util.Finalize(None, _flush_all, exitpriority=0)


def _disown_all() -> None:
    for client in _live_clients():
        client._disown()


os.register_at_fork(after_in_child=_disown_all)

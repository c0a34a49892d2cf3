"""The asyncio client. The event loop watches the SDK's descriptor, and polls when it is ready."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import json
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Generator, Sequence, Sized
from typing import Any

from .. import _errors
from .._base_client import (HURRIED_CLOSE, LEAST_IN_PLACE, BaseClient, ConsumerInfo, Event, filling,
                            log)
from .._interruptible import in_background
from .._jobs import stopping_cleanly
from .._message import HeadersLike, Message, Payload, Reply, reply_subject, to_pairs
from .._options import (DEFAULT_SERVER, DEFAULT_TIMEOUT, Duration, Start, check_callbacks,
                        deadline_in, pauses, seconds, subscribe_texts, to_texts)
from .._requests import Exchange
from ._subscription import Subscription, awaitable


def connect(servers: str | Sequence[str] = DEFAULT_SERVER, *, name: str | None = None,
            token: str | None = None, bind: str | None = None,
            transports: str | Sequence[str] | None = None,
            xrc_domain: str | os.PathLike[str] | None = None,
            connect_timeout: Duration | None = None, reconnect_timeout: Duration | None = None,
            spin: Duration | None = None, max_queued_bytes: int | None = None,
            max_parked_bytes: int | None = None, tos: int | None = None, mtu: int | None = None,
            ack_timeout: Duration | None = None, xrc_retry_wait: Duration | None = None,
            on_event: Callable[[Event], object] | None = None) -> Connecting:
    """As `xrcbus.connect`. Await the result, or use it in `async with`."""
    check_callbacks(on_event=on_event)
    return Connecting(to_texts(
        servers=servers, name=name, token=token, bind=bind, transports=transports,
        xrc_domain=xrc_domain, connect_timeout=connect_timeout, reconnect_timeout=reconnect_timeout,
        spin=spin, max_queued_bytes=max_queued_bytes, max_parked_bytes=max_parked_bytes, tos=tos,
        mtu=mtu, ack_timeout=ack_timeout, xrc_retry_wait=xrc_retry_wait), on_event)


class Connecting:
    """What `connect` returns."""

    def __init__(self, options: dict[str, str],
                 on_event: Callable[[Event], object] | None) -> None:
        self._options, self._on_event = options, on_event

    def __await__(self) -> Generator[Any, None, Client]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Client:
        loop = asyncio.get_running_loop()
        self._client = await awaitable(lambda: Client(loop, dict(self._options), self._on_event))
        self._client._watch()
        return self._client

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._client.__aexit__(kind)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def _pause(length: float) -> None:
    """The loop's timers cannot be shorter than a millisecond."""
    await asyncio.sleep(length if length > 0.0005 else 0)


class Client(BaseClient):
    """As `xrcbus.Client`. Tasks take the place of handlers, `poll` and `request_async`."""

    def __init__(self, loop: asyncio.AbstractEventLoop, options: dict[str, str],
                 on_event: Callable[[Event], object] | None) -> None:
        self._loop = loop
        # Each task that waits for messages: its queue, and how many it wants.
        self._waiters: dict[asyncio.Future[None], tuple[Sized, int]] = {}
        self._requests: set[asyncio.Event] = set()
        self._publishers = asyncio.Lock()  # Keeps the order of those that wait for room.
        self._waiting_publishers = 0
        self._watching = False
        super().__init__(options, on_event)
        self._fd = self._native.fd()

    async def publish(self, subject: str, payload: Payload = b"", *,
                      headers: HeadersLike | None = None, reply: str = "", key: str | bytes = "",
                      timeout: float | None = None) -> None:
        """As `xrcbus.Client.publish`. If it is cancelled, nothing was published."""
        arguments = subject, payload, to_pairs(headers), reply, key, 0.0
        if self._waiting_publishers or not self._publish(*arguments):
            await self._when_room(lambda: self._publish(*arguments), timeout)

    @contextlib.asynccontextmanager
    async def claim(self, subject: str, size: int, *,
                    timeout: float | None = None) -> AsyncIterator[memoryview]:
        """As `xrcbus.Client.claim`. Other publishes may wait until the block has ended."""
        if size < LEAST_IN_PLACE:
            yield memoryview(buffer := bytearray(size))
            await self.publish(subject, buffer, timeout=timeout)
            return
        room = await self._when_room(lambda: self._native.claim(subject, size, 0.0), timeout)
        with filling(room) as payload:
            yield payload

    async def _when_room(self, attempt: Callable[[], object], timeout: float | None) -> object:
        """Returns the first true result. Those who wait take turns."""
        pause = pauses()
        self._waiting_publishers += 1
        try:
            async with asyncio.timeout(None if timeout is None else seconds(timeout)):
                async with self._publishers:
                    while not (result := attempt()):
                        await _pause(next(pause))
                    return result
        except TimeoutError:
            raise _errors.TimeoutError(f"there was no room to publish within {timeout} s") from None
        finally:
            self._waiting_publishers -= 1

    async def respond(self, request: Message, payload: Payload = b"", *,
                      headers: HeadersLike | None = None, timeout: float | None = None) -> None:
        """Publishes the answer to a request."""
        await self.publish(reply_subject(request), payload, headers=headers, timeout=timeout)

    async def flush(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Waits until the broker has all that was published before, or raises DataLossError."""
        await awaitable(lambda: self._native.flush(seconds(timeout)))

    async def subscribe(self, pattern: str, *, queue: str | None = None,
                        consumer: str | None = None, from_: Start | None = None,
                        cursor: str | None = None, on_slow: str | None = None,
                        stall_timeout: Duration | None = None, max_pending_bytes: int | None = None,
                        ack_wait: Duration | None = None, max_deliveries: int | None = None,
                        max_held: int | None = None, keep_expired: bool | None = None,
                        on_gap: Callable[[int | None], object] | None = None,
                        on_caught_up: Callable[[], object] | None = None) -> Subscription:
        """As `xrcbus.Client.subscribe`. The callbacks are plain functions."""
        check_callbacks(on_gap=on_gap, on_caught_up=on_caught_up)
        options = subscribe_texts(
            from_, queue=queue, consumer=consumer, cursor=cursor, on_slow=on_slow,
            stall_timeout=stall_timeout, max_pending_bytes=max_pending_bytes, ack_wait=ack_wait,
            max_deliveries=max_deliveries, max_held=max_held, keep_expired=keep_expired,
            independent=True)
        subscription = Subscription(self, pattern, options, collections.deque(), on_gap,
                                    on_caught_up)
        started = in_background(subscription._start)
        try:
            await asyncio.wrap_future(started)
        except asyncio.CancelledError:
            started.add_done_callback(lambda _: subscription._end(cleanly=False))
            raise
        return subscription

    async def request(self, subject: str, payload: Payload = b"", *, timeout: float | None = 5.0,
                      headers: HeadersLike | None = None, key: str | bytes = "") -> Reply:
        """Publishes, and returns the first answer. It raises NoRespondersError or TimeoutError."""
        exchange = await self._exchange(1, subject, payload, headers, key, timeout)
        return exchange.replies(timeout_is_error=True)[0]

    async def gather(self, subject: str, payload: Payload = b"", *, timeout: float | None = 5.0,
                     replies: int | None = None, headers: HeadersLike | None = None,
                     key: str | bytes = "") -> list[Reply]:
        """Publishes, and returns all answers that come within `timeout`, or the first `replies`."""
        exchange = await self._exchange(replies, subject, payload, headers, key, timeout)
        return exchange.replies(timeout_is_error=False)

    async def stats(self, timeout: float | None = DEFAULT_TIMEOUT) -> dict[str, Any]:
        """The broker's statistics, as `xrcbus stats --json` gives them."""
        return dict(json.loads(await awaitable(lambda: self._native.stats(seconds(timeout)))))

    async def consumers(self, timeout: float | None = DEFAULT_TIMEOUT) -> list[ConsumerInfo]:
        """The broker's named consumers: this user's, or everyone's if it may read the stats."""
        rows = await awaitable(lambda: self._native.consumers(seconds(timeout)))
        return [ConsumerInfo(*row) for row in rows]

    async def delete_consumer(self, name: str, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Forgets a named consumer that no connected subscriber has."""
        await awaitable(lambda: self._native.delete_consumer(name, seconds(timeout)))

    async def drain(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Drains every subscription, then closes."""
        deadline = deadline_in(timeout)
        for subscription in list(self._subscriptions.values()):
            assert isinstance(subscription, Subscription)
            await subscription.drain(deadline - time.monotonic())
            subscription._forget()
        await self.close(max(deadline - time.monotonic(), 0.1))

    async def close(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """As `xrcbus.Client.close`."""
        await self._close(stopping_cleanly(), deadline_in(timeout))

    async def __aenter__(self) -> Client:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            await self._close(kind is None,
                              deadline_in(DEFAULT_TIMEOUT if kind is None else HURRIED_CLOSE))
        except _errors.Error as error:
            if kind is None:
                raise
            log.error("on closing the client, some publishes may have been lost: %s", error)

    async def _close(self, cleanly: bool, deadline: float) -> None:
        if self._closed:
            return
        self._end_subscriptions(cleanly)
        self._watch()
        try:
            await awaitable(lambda: self._flush_and_leave(deadline))
        finally:
            self._wake()

    async def _exchange(self, wanted: int | None, *request: Any) -> Exchange:
        changed = asyncio.Event()
        exchange = Exchange(self, wanted, lambda: self._loop.call_soon_threadsafe(changed.set))
        self._requests.add(changed)
        self._watch()
        try:
            for pause in exchange.sending(*request):
                await _pause(pause)
            while not exchange.over():
                self._native.check()
                await changed.wait()
                changed.clear()
        finally:
            self._requests.remove(changed)
        return exchange

    async def _wait(self, queue: Sized, deadline: float, wanted: int,
                    check: Callable[[], None]) -> bool:
        """Returns whether the queue got an entry in time. `check` raises if it never will."""
        while not queue:
            check()
            left = deadline - time.monotonic()
            woken = self._loop.create_future()
            # The loop runs readers before timers, so even with no time left it polls once.
            timer = None if left == math.inf else self._loop.call_later(left, _resolve, woken)
            self._waiters[woken] = queue, wanted
            self._watch()
            try:
                await woken
            finally:
                del self._waiters[woken]
                if timer is not None:
                    timer.cancel()
            if time.monotonic() >= deadline:
                break
        return bool(queue)

    def _wanted(self) -> int:
        """How many entries the waiting tasks could use."""
        return len(self._requests) + sum(
            wanted for woken, (_, wanted) in self._waiters.items() if not woken.done())

    def _watch(self, watching: bool = True) -> None:
        watching = watching and not self._closed
        if watching and not self._watching:
            self._loop.add_reader(self._fd, self._poll)
        elif self._watching and not watching:
            self._loop.remove_reader(self._fd)
        self._watching = watching

    def _poll(self) -> None:
        limit = self._limit(self._wanted() if self._groups else 0)
        made = self._native.poll(None, 0.0, limit) if limit else 0
        # The descriptor stays readable while jobs wait for a taker, and for good after a failure.
        if not limit or (not made and self.closed):
            self._watch(False)
        self._wake_now(everyone=bool(limit) and not self._watching)
        self._report_events()

    def _wake_now(self, everyone: bool) -> None:
        for woken, (queue, _) in self._waiters.items():
            if queue or everyone:
                _resolve(woken)
        for changed in self._requests if everyone else ():
            changed.set()

    def _wake(self) -> None:
        """Has every waiting task look at its state again. Any thread may call it."""
        if not self._loop.is_closed() and not self._inherited:
            self._loop.call_soon_threadsafe(self._wake_now, True)

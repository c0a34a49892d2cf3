"""The blocking client."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any

from . import _errors
from ._base_client import (HURRIED_CLOSE, LEAST_IN_PLACE, NO_LIMIT, BaseClient, ConsumerInfo, Event,
                           Queue, filling)
from ._interruptible import interruptible
from ._jobs import stopping_cleanly
from ._message import HeadersLike, Message, Payload, Reply, reply_subject, to_pairs
from ._options import (DEFAULT_SERVER, DEFAULT_TIMEOUT, Duration, Start, check_callbacks,
                       deadline_in, seconds, subscribe_texts, to_texts)
from ._requests import Exchange
from ._subscription import Subscription


def connect(servers: str | Sequence[str] = DEFAULT_SERVER, *, name: str | None = None,
            token: str | None = None, bind: str | None = None,
            transports: str | Sequence[str] | None = None,
            xrc_domain: str | os.PathLike[str] | None = None,
            connect_timeout: Duration | None = None, reconnect_timeout: Duration | None = None,
            spin: Duration | None = None, max_queued_bytes: int | None = None,
            max_parked_bytes: int | None = None, tos: int | None = None, mtu: int | None = None,
            ack_timeout: Duration | None = None, xrc_retry_wait: Duration | None = None,
            on_event: Callable[[Event], object] | None = None) -> Client:
    """Connects to a broker: HOST[:PORT], or the first of several that answers.

    The options are the SDK's, and None leaves one at its default. `transports="xrc"` makes a
    fallback an error. `on_event` runs inside the calls that wait for messages, and in `flush`;
    without it, events go to the logger "xrcbus".
    """
    check_callbacks(on_event=on_event)
    options = to_texts(
        servers=servers, name=name, token=token, bind=bind, transports=transports,
        xrc_domain=xrc_domain, connect_timeout=connect_timeout, reconnect_timeout=reconnect_timeout,
        spin=spin, max_queued_bytes=max_queued_bytes, max_parked_bytes=max_parked_bytes, tos=tos,
        mtu=mtu, ack_timeout=ack_timeout, xrc_retry_wait=xrc_retry_wait)
    return interruptible(lambda: Client(options, on_event))


class Client(BaseClient):
    """A connection to a broker, which `connect` makes. It reconnects by itself.

    Any thread may call it. Timeouts are in seconds, and None has no limit. While a call waits,
    other threads run and Ctrl-C works. Leaving a `with` block closes it.
    """

    def __init__(self, options: dict[str, str],
                 on_event: Callable[[Event], object] | None) -> None:
        self._calls: Queue = collections.deque()  # For all subscriptions with handlers.
        self._handling = threading.RLock()
        super().__init__(options, on_event)

    def publish(self, subject: str, payload: Payload = b"", *, headers: HeadersLike | None = None,
                reply: str = "", key: str | bytes = "", timeout: float | None = None) -> None:
        """Publishes a str, as UTF-8, or the bytes of any buffer, which is then free for reuse.

        It waits up to `timeout` for room. The message leaves within a millisecond, and `flush` says
        when the broker has it. In a queue group, messages with one `key` go to one member.
        """
        if not self._publish(subject, payload, None if headers is None else to_pairs(headers),
                             reply, key, math.inf if timeout is None else seconds(timeout)):
            raise _errors.TimeoutError("there is no room to publish now")

    @contextlib.contextmanager
    def claim(self, subject: str, size: int, *,
              timeout: float | None = None) -> Iterator[memoryview]:
        """Gives `size` bytes to fill, which are published when the block ends normally.

        A large payload is sent from there, with no copy. Fill all of it, publish nothing else
        meanwhile, and leave it alone afterwards.
        """
        if size < LEAST_IN_PLACE:
            yield memoryview(buffer := bytearray(size))
            return self.publish(subject, buffer, timeout=timeout)
        room = self._native.claim(subject, size, math.inf if timeout is None else seconds(timeout))
        if room is None:
            raise _errors.TimeoutError("there is no room to publish now")
        with filling(room) as payload:
            yield payload

    def respond(self, request: Message, payload: Payload = b"", *,
                headers: HeadersLike | None = None, timeout: float | None = None) -> None:
        """Publishes the answer to a request."""
        self.publish(reply_subject(request), payload, headers=headers, timeout=timeout)

    def flush(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Waits until the broker has all that was published before, or raises DataLossError."""
        self._flush(deadline_in(timeout))
        if not self._subscriptions:  # Otherwise their calls poll.
            self._native.poll(None, 0.0, NO_LIMIT)
        self._report_events()

    def subscribe(self, pattern: str, handler: Callable[[Message], object] | None = None, *,
                  queue: str | None = None, consumer: str | None = None,
                  from_: Start | None = None, cursor: str | None = None,
                  on_slow: str | None = None, stall_timeout: Duration | None = None,
                  max_pending_bytes: int | None = None, ack_wait: Duration | None = None,
                  max_deliveries: int | None = None, max_held: int | None = None,
                  keep_expired: bool | None = None,
                  on_gap: Callable[[int | None], object] | None = None,
                  on_caught_up: Callable[[], object] | None = None) -> Subscription:
        """Subscribes. Every match that is published later is delivered, or reported in a gap.

        Take the messages from the result, or give a `handler` for `poll` to call. `from_` is "now",
        "last", "start", a datetime, or a timedelta ago. `on_gap` is called with the number of lost
        messages, or None if nobody can know it; without it, a gap raises GapError. The other
        options are the SDK's, and None leaves one at its default.
        """
        check_callbacks(handler=handler, on_gap=on_gap, on_caught_up=on_caught_up)
        options = subscribe_texts(
            from_, queue=queue, consumer=consumer, cursor=cursor, on_slow=on_slow,
            stall_timeout=stall_timeout, max_pending_bytes=max_pending_bytes, ack_wait=ack_wait,
            max_deliveries=max_deliveries, max_held=max_held, keep_expired=keep_expired,
            independent=handler is None)
        subscription = Subscription(handler, self, pattern, options,
                                    collections.deque() if handler is None else self._calls,
                                    on_gap, on_caught_up)
        interruptible(subscription._start, undo=lambda: subscription._end(cleanly=False))
        return subscription

    def poll(self, timeout: float | None = None, max_handlers: int | None = None) -> int:
        """Waits for work for the subscriptions' handlers, runs them, and returns how many it ran.

        A handler may make any call. A job is done when its handler returns; if that raises, the job
        goes back, and the exception comes out of this call.
        """
        most = NO_LIMIT if max_handlers is None else max_handlers
        deadline = deadline_in(timeout)
        while most > 0 and self._wait(self._calls, deadline, 1, self._native.check):
            if ran := self._run_handlers(most):
                return ran
        return 0

    def fileno(self) -> int:
        """Readable when more has come. Then take all that each subscription has, with timeout=0."""
        return self._native.fd()

    def request(self, subject: str, payload: Payload = b"", *, timeout: float | None = 5.0,
                headers: HeadersLike | None = None, key: str | bytes = "") -> Reply:
        """Publishes, and returns the first answer. It raises NoRespondersError or TimeoutError."""
        return self.request_async(subject, payload, timeout=timeout, headers=headers,
                                  key=key).result()

    def request_async(self, subject: str, payload: Payload = b"", *, timeout: float | None = 5.0,
                      headers: HeadersLike | None = None, key: str | bytes = "") -> PendingRequest:
        """Publishes a request and does not wait for its answer, so that many can be in flight."""
        return PendingRequest(self, self._ask(1, subject, payload, headers, key, timeout))

    def gather(self, subject: str, payload: Payload = b"", *, timeout: float | None = 5.0,
               replies: int | None = None, headers: HeadersLike | None = None,
               key: str | bytes = "") -> list[Reply]:
        """Publishes, and returns all answers that come within `timeout`, or the first `replies`."""
        exchange = self._ask(replies, subject, payload, headers, key, timeout)
        self._finish(exchange)
        return exchange.replies(timeout_is_error=False)

    def stats(self, timeout: float | None = DEFAULT_TIMEOUT) -> dict[str, Any]:
        """The broker's statistics, as `xrcbus stats --json` gives them."""
        return dict(json.loads(interruptible(lambda: self._native.stats(seconds(timeout)))))

    def consumers(self, timeout: float | None = DEFAULT_TIMEOUT) -> list[ConsumerInfo]:
        """The broker's named consumers: this user's, or everyone's if it may read the stats."""
        rows = interruptible(lambda: self._native.consumers(seconds(timeout)))
        return [ConsumerInfo(*row) for row in rows]

    def delete_consumer(self, name: str, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Forgets a named consumer that no connected subscriber has."""
        interruptible(lambda: self._native.delete_consumer(name, seconds(timeout)))

    def drain(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Drains every subscription, then closes."""
        deadline = deadline_in(timeout)
        for subscription in list(self._subscriptions.values()):
            assert isinstance(subscription, Subscription)
            subscription.drain(deadline - time.monotonic())
            subscription._forget()
        self.close(max(deadline - time.monotonic(), 0.1))

    def close(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Ends the subscriptions, flushes and leaves. It raises what `flush` would.

        A job from `next` or `batch` that has had no `ack` goes back; `drain` finishes it.
        """
        self._close(stopping_cleanly(), deadline_in(timeout))

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._close(True, deadline_in(DEFAULT_TIMEOUT))
        else:
            self._close_unattended(HURRIED_CLOSE)

    def _close(self, cleanly: bool, deadline: float) -> None:
        if not self._closed:
            self._end_subscriptions(cleanly)
            self._calls.clear()
            self._flush_and_leave(deadline)

    def _wait(self, queue: Sized, deadline: float, wanted: int, check: Callable[[], None]) -> bool:
        """Returns whether the queue got an entry in time. `check` raises if it never will."""
        while True:
            left = deadline - time.monotonic()
            made = self._native.poll(queue, left, self._limit(wanted))
            if self._events:
                self._report_events()
            if queue:
                return True
            check()
            # With a limit, other subscriptions' messages may have stood before this one's.
            if left <= 0 and not (made and self._groups and left > -0.01):
                return False

    def _ask(self, wanted: int | None, *request: Any) -> Exchange:
        exchange = Exchange(self, wanted)
        for pause in exchange.sending(*request):
            self._native.poll(None, pause, self._limit(1))
        return exchange

    def _finish(self, exchange: Exchange) -> None:
        while not exchange.over():
            self._wait(exchange.queue, time.monotonic() + 0.1, 1, self._native.check)

    def _run_handlers(self, most: int) -> int:
        ran = 0
        with self._handling:
            for _ in range(len(self._calls)):
                if ran >= most or not self._calls:
                    break
                entry = self._calls.popleft()
                number = entry._source if isinstance(entry, Message) else entry[0]
                if isinstance(subscription := self._subscriptions.get(number), Subscription):
                    ran += subscription._handle(entry)
        return ran


class PendingRequest:
    """A request in flight, from `Client.request_async`."""

    def __init__(self, client: Client, exchange: Exchange) -> None:
        self._client, self._exchange = client, exchange

    def done(self) -> bool:
        """Whether `result` would return or raise at once."""
        if not self._exchange.over() and not self._client.closed:
            self._client._wait(self._exchange.queue, time.monotonic(), 1, lambda: None)
        return self._exchange.over() or self._client.closed

    def result(self) -> Reply:
        """Waits for the answer, until the request's timeout. It raises as `Client.request` does."""
        self._client._finish(self._exchange)
        return self._exchange.replies(timeout_is_error=True)[0]

"""A subscription's queue, and what its entries mean: all of it that does not wait."""

from __future__ import annotations

from collections.abc import Callable

from . import _core, _errors
from ._base_client import BaseClient, Notice, Queue
from ._jobs import Hand, stopping_cleanly
from ._message import Message, give_back


class BaseSubscription:
    def __init__(self, client: BaseClient, pattern: str, options: dict[str, str], queue: Queue,
                 on_gap: Callable[[int | None], object] | None,
                 on_caught_up: Callable[[], object] | None) -> None:
        #: As it was given to `subscribe`.
        self.pattern = pattern
        #: How many messages the program has been given.
        self.delivered = 0
        #: The sum of the gaps of known size that it has been told of.
        self.lost = 0
        #: Whether the program has been given all that a replay or snapshot had for it.
        self.caught_up = (options.get("from", "now") == "now"
                          and options.keys().isdisjoint({"cursor", "consumer"}))
        self._client = client
        self._options = options
        self._queue = queue
        self._on_gap = on_gap
        self._on_caught_up = on_caught_up
        self._in_group = bool(options.get("queue"))
        self._has_jobs = self._in_group or bool(options.get("consumer"))
        self._number = next(client._route_numbers)
        self._ended: _errors.Error | None = None

    @property
    def active(self) -> bool:
        """Whether more messages may still come from the broker."""
        return self._ended is None and not self._client.closed

    @property
    def expired(self) -> int:
        """How many requests were left out because their requesters had given up."""
        return self._native.expired()

    def unsubscribe(self) -> None:
        """Stops at once. A job from `next` or `batch` that has had no `ack` goes back."""
        self._end(stopping_cleanly())

    def _start(self) -> None:
        """Subscribes, and so waits."""
        client = self._client
        client._routes[self._number] = (self._queue.append, self._number, self._queue)
        client._subscriptions[self._number] = self
        client._groups += self._in_group
        try:
            self._native = client._native.subscribe(self.pattern, self._options, self._number,
                                                    self._has_jobs)
        except BaseException:
            self._forget()
            raise

    def _hand(self) -> Hand:
        """The caller's: a thread's, or a task's."""
        raise NotImplementedError

    def _forget(self) -> None:
        self._client._routes.pop(self._number, None)
        if self._client._subscriptions.pop(self._number, None) is not None:
            self._client._groups -= self._in_group

    def _own_entries(self) -> list[Message | Notice]:
        """Subscriptions with handlers share a queue."""
        return [entry for entry in list(self._queue)
                if (entry._source if isinstance(entry, Message) else entry[0]) == self._number]

    def _end(self, cleanly: bool, reason: _errors.Error | None = None) -> None:
        if self._client._inherited or not hasattr(self, "_native"):
            return
        if self._has_jobs:
            self._hand().leave(cleanly)
        self._ended = self._ended or reason or _errors.ClosedError(
            "the client is closed" if self._client._closed else "the subscription has ended")
        self._native.unsubscribe()
        self._forget()
        self._discard_queued()

    def _discard_queued(self) -> None:
        self._queue.clear()

    def _drain_jobs(self) -> None:
        self._hand().settle(done=stopping_cleanly())
        self._end(cleanly=False)

    def _drain(self, timeout: float) -> None:
        """Waits until all that is on its way is in the queue."""
        routes = self._client._routes
        if self._number in routes:
            # With no queue to judge by, it is never behind, and so nothing more is held.
            routes[self._number] = (self._queue.append, self._number, ())
            for entry in self._own_entries():
                if isinstance(entry, Message):
                    give_back(entry)
            self._client._native.drain(self._native, timeout)
        self._ended = self._ended or _errors.ClosedError("the subscription has been drained")

    def _take(self, most: int, taken: list[Message]) -> None:
        """Moves messages from the queue until `taken` has `most`, or a notice must come first."""
        before = len(taken)
        try:
            while notice := _core.take(self._queue, taken, most, self._has_jobs):
                if taken:
                    self._queue.appendleft(notice)
                    break
                self._notice(notice)
        finally:
            self.delivered += len(taken) - before

    def _put_back(self, taken: list[Message]) -> None:
        """The call was interrupted, and the program will not get these from it."""
        self._queue.extendleft(reversed(taken))
        self.delivered -= len(taken)

    def _notice(self, notice: Notice) -> None:
        _, kind, value = notice
        if kind == "gap":
            self.lost += value or 0
            if self._on_gap is None:
                raise _errors.GapError(self.pattern, value)
            self._on_gap(value)
        elif kind == "caught_up":
            self.caught_up = True
            if self._on_caught_up is not None:
                self._on_caught_up()
        else:
            error = _errors.SubscriptionEndedError(
                f"the broker ended the subscription to {self.pattern!r}: {value}")
            self._end(False, error)
            raise error from value

    def _check_open(self) -> None:
        """Raises if the queue is empty and will stay so."""
        if self._queue:
            return
        if self._ended is not None:
            self._forget()
            raise type(self._ended)(*self._ended.args)
        self._client._native.check()

    def _no_message(self, timeout: float | None) -> _errors.TimeoutError:
        return _errors.TimeoutError(f"no message came on {self.pattern!r} within {timeout} s")

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.Subscription {self.pattern!r}>"

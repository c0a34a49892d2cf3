"""What a program receives: messages, answers and their headers."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import Error, InvalidArgumentError

if TYPE_CHECKING:
    from . import _core

#: A str, which goes as UTF-8, or any buffer. Python 3.11 has no type for "any buffer".
Payload = Any
HeadersLike = Mapping[str, str] | Iterable[tuple[str, str]]

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.timezone.utc)


class Headers(Mapping[str, str]):
    """Each header's name, with its first value. Case matters, and a name may repeat."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        #: Every name and value, in order.
        self.pairs = tuple(pairs)
        self._first: dict[str, str] = {}
        for name, value in self.pairs:
            self._first.setdefault(name, value)

    def get_all(self, name: str) -> list[str]:
        """Every value of the header with this name."""
        return [value for found, value in self.pairs if found == name]

    def __getitem__(self, name: str) -> str:
        return self._first[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._first)

    def __len__(self) -> int:
        return len(self._first)

    def __repr__(self) -> str:
        return f"Headers({list(self.pairs)})"


def to_pairs(headers: HeadersLike | None) -> Iterable[tuple[str, str]] | None:
    if headers is None:
        return None
    if isinstance(headers, Headers):
        return headers.pairs
    if isinstance(headers, Mapping):
        return list(headers.items())
    pairs = list(headers)
    if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs):
        raise TypeError("headers must be a mapping, or pairs of a name and a value")
    return pairs


@dataclasses.dataclass(frozen=True)
class Reply:
    """The answer to a request."""

    payload: bytes
    headers: Headers


class Message:
    """A received message. It owns its bytes, so keep it or any part of it as long as you like.

    In a queue group or a named consumer a message is a job, and `ack`, `nak`, `in_progress`, `hold`
    and `with message:` say how it went. On any other message they do nothing.
    """

    # native/message_type.h makes messages, and fills these.
    __slots__ = ("subject", "payload", "time_ns", "cursor", "_source", "_held", "_seldom")

    subject: str
    payload: bytes
    #: When the broker received it, in nanoseconds since 1970. None if the broker does not say.
    time_ns: int | None
    #: Subscribing with this cursor continues with the message after this one.
    cursor: str
    _source: int  # The number of its subscription's route.
    _held: _core.Held | None
    # What most messages lack: the reply subject, headers, the key, and whether it is a repeat.
    _seldom: tuple[str, list[tuple[str, str]], str, bool] | None

    def __init__(self) -> None:
        raise TypeError("only a subscription makes a Message")

    @property
    def view(self) -> memoryview:
        """The payload as a read-only buffer. A large one is read where it landed, with no copy."""
        return memoryview(self.payload)

    @property
    def time(self) -> datetime.datetime | None:
        """`time_ns`, in UTC and to the microsecond."""
        if self.time_ns is None:
            return None
        return _EPOCH + datetime.timedelta(microseconds=self.time_ns // 1000)

    @property
    def reply(self) -> str | None:
        """The subject on which the publisher wants an answer, if it wants one."""
        return (self._seldom[0] or None) if self._seldom else None

    @property
    def headers(self) -> Headers:
        """The headers. Given to `publish`, they go on whole, with their order and repeats."""
        return Headers(self._seldom[1] if self._seldom else ())

    @property
    def key(self) -> str | None:
        """The key that it was published with, if any."""
        return (self._seldom[2] or None) if self._seldom else None

    @property
    def redelivered(self) -> bool:
        """Whether it may have been handled before."""
        return self._seldom is not None and self._seldom[3]

    def hold(self) -> Message:
        """Keeps the job open until `ack` or `nak`, as for work on another thread or task.

        Dropping the last reference to a held job gives it back. Returns the message.
        """
        if self._held is not None:
            self._held.automatic = False
        return self

    def ack(self) -> None:
        """Says that the job is done. Only the first `ack` or `nak` counts."""
        if self._held is not None:
            self._held.ack()

    def nak(self, delay: float = 0) -> None:
        """Gives the job back, to be delivered again after `delay` seconds."""
        if self._held is not None:
            self._held.nak(delay)

    def in_progress(self) -> None:
        """Says that work on the job goes on, which starts its `ack_wait` again."""
        if self._held is not None:
            self._held.in_progress()

    def __enter__(self) -> Message:
        return self.hold()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """The job is done if the block ends normally, and goes back if it raises."""
        if kind is None:
            self.ack()
        else:
            give_back(self)

    def __repr__(self) -> str:
        view = self.view
        more = f"... of {len(view)} bytes" if len(view) > 40 else ""
        return f"<xrcbus.Message {self.subject!r} {bytes(view[:40])!r}{more}>"


class LargeMessage(Message):
    """Its slot for the payload has a buffer, which becomes bytes only if those are asked for."""

    __slots__ = ()
    _slot: Any = vars(Message)["payload"]

    @property
    def payload(self) -> bytes:
        if not isinstance(self._slot, bytes):
            self._slot = bytes(self._slot)
        payload: bytes = self._slot
        return payload

    @payload.setter
    def payload(self, value: bytes) -> None:
        self._slot = value

    @property
    def view(self) -> memoryview:
        return memoryview(self._slot)


def reply_subject(request: Message) -> str:
    if request.reply is None:
        raise InvalidArgumentError(f"the message on {request.subject!r} asks for no answer")
    return request.reply


def give_back(job: Message) -> None:
    """If this fails the connection or the subscription has ended, which gave the job back too."""
    with contextlib.suppress(Error):
        job.nak()

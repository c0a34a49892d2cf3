"""One end of a Python measurement. The receiver checks each message, and prints one JSON object.

    python.py xrcbus|pyzmq send|claim|next|batch|view ADDRESS SIZE WARMUP COUNT

A message's first byte is its number, modulo MARKS, from "@" on.
"""

import itertools
import json
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import xrcbus
import zmq

MARKS = 32
SUBJECT = "bench.python"


def payloads(size: int, total: int) -> Iterator[Any]:
    if size <= 4096:
        marks = [bytes([64 + mark]) * size for mark in range(MARKS)]
        return itertools.islice(itertools.cycle(marks), total)
    return marked(numpy.zeros(size, dtype=numpy.uint8) + 1, total)


def marked(array: Any, total: int) -> Iterator[Any]:
    for number in range(total):
        array[0] = 64 + number % MARKS
        yield array


def check(received: Iterable[Any], first: int, count: int) -> None:
    for number, payload in zip(range(first, first + count), received):
        if payload[0] != 64 + number % MARKS:
            sys.exit(f"message {number} was lost, repeated or damaged")


def report(received: Iterator[Any], device: str, size: int, warmup: int, count: int) -> None:
    print("ready", flush=True)
    check(received, 0, warmup)
    began = time.monotonic()
    check(received, warmup, count)
    seconds = time.monotonic() - began
    print(json.dumps({"device": device, "seconds": seconds, "msgs_per_s": count / seconds,
                      "bytes_per_s": count * size / seconds}))


def with_xrcbus(role: str, address: str, size: int, warmup: int, count: int) -> None:
    with xrcbus.connect(address, transports="xrc") as client:
        if role == "send":
            for payload in payloads(size, warmup + count):
                client.publish(SUBJECT, payload)
            return
        if role == "claim":
            for number in range(warmup + count):
                with client.claim(SUBJECT, size) as room:
                    numpy.frombuffer(room, dtype=numpy.uint8)[0] = 64 + number % MARKS
            return
        messages = client.subscribe(SUBJECT)
        source: Iterable[xrcbus.Message] = messages
        if role == "batch":
            source = itertools.chain.from_iterable(map(messages.batch, itertools.repeat(1000)))
        received: Iterator[Any] = (message.payload for message in source)
        if role == "view":
            received = (message.view for message in source)
        if size > 4096:
            received = (numpy.frombuffer(payload, dtype=numpy.uint8) for payload in received)
        report(received, client.info.device, size, warmup, count)


def with_pyzmq(role: str, address: str, size: int, warmup: int, count: int) -> None:
    """Straight from the sender to the receiver, with no proxy, which is pyzmq at its fastest."""
    with zmq.Context() as context, context.socket(zmq.PUSH if role == "send" else zmq.PULL) as end:
        if role == "send":
            end.connect(address)
            for payload in payloads(size, warmup + count):
                end.send(payload)
            return
        end.bind(address)
        report(iter(end.recv, None), "Unix sockets", size, warmup, count)


if __name__ == "__main__":
    system, role, address, *numbers = sys.argv[1:]
    {"xrcbus": with_xrcbus, "pyzmq": with_pyzmq}[system](role, address, *map(int, numbers))

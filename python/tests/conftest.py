"""A real broker for each test, and Python programs to run against it."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import xrcbus

PATIENCE = 60
BIN = Path.cwd()  # Bazel's runfiles.


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


class Broker:
    def __init__(self, scratch):
        self.log = scratch / "broker.log"
        self.address = "127.0.0.1:0"
        self.flags = []
        self.start()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [BIN / "server/xrcbus-broker", "--listen", self.address, *self.flags], stderr=log)
        self.address = wait_until(lambda: re.search(r"^listening on (\S+)\n", self.log.read_text(),
                                                    re.MULTILINE))[1]

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait(PATIENCE)

    def restart(self, how):
        self.stop(how)
        self.start()


@pytest.fixture
def broker(tmp_path):
    running = Broker(tmp_path)
    yield running
    crashed = running.process.poll() not in (None, 0, -signal.SIGKILL)
    running.stop()
    assert not crashed, running.log.read_text()


@pytest.fixture
def connect(broker):
    clients = []

    def make(**options):
        clients.append(xrcbus.connect(broker.address, **options))
        return clients[-1]

    yield make
    for client in clients:
        client._close_unattended(0.1)


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def program(broker):
    """Starts Python on a script that has `xrcbus` and the broker's `ADDRESS`."""
    started = []

    def start(script):
        header = f"import os, signal, sys, threading, time, xrcbus\nADDRESS = {broker.address!r}\n"
        started.append(subprocess.Popen(
            [sys.executable, "-u", "-X", "dev", "-c", header + textwrap.dedent(script)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
            env={**os.environ, "PYTHONPATH": str(BIN / "python")},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process):
    """The exit status, standard output and standard error."""
    out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err


def take(subscription, count):
    """The payloads of the next messages."""
    payloads = []
    while len(payloads) < count:
        batch = subscription.batch(count - len(payloads), PATIENCE)
        assert batch, payloads[-10:]
        payloads += [message.payload for message in batch]
    return payloads


def left_for_the_next_worker(client, **options):
    """Everything that the group has not finished, also a job that waits for its retry."""
    left = []

    def none_is_left():
        for job in jobs.batch(10, 0):
            left.append(job.payload.decode())
            job.ack()
        return "last" in left and client.stats()["subscriptions"]["lag_messages"] == 0

    with client.subscribe("job", **(options or {"queue": "w"})) as jobs:
        client.publish("job", "last")
        wait_until(none_is_left)
    left.remove("last")
    return sorted(left)

"""Child processes that always end with the block that started them."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Word = str | int | Path


class Failure(Exception):
    """A measurement gave no figure. The text is one line."""


def wait_until(condition: Callable[[], object], seconds: float, complaint: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"{complaint} within {seconds:g} s")
        time.sleep(0.002)


class Process:
    """Leads a process group. Its output goes to a file, so it never waits for a reader."""

    def __init__(self, *command: Word, patience: float) -> None:
        self.name = Path(str(command[0])).name
        self._patience = patience
        self._output = tempfile.TemporaryFile("ab+")
        self._child = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                                       stdout=self._output, stderr=self._output,
                                       start_new_session=True)
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._output.close()

    def signal(self, number: int) -> None:
        if self._child.poll() is None:
            os.killpg(self.pid, number)

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        try:
            self._child.wait(2)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._child.wait()

    def lines(self) -> list[str]:
        """The whole lines written so far."""
        descriptor = self._output.fileno()
        text = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
        return text.split("\n")[:-1]

    def after(self, marker: str) -> str:
        """Waits for a line that holds `marker`, and returns the rest of that line."""
        def found() -> list[str]:
            ended = self._child.poll() is not None
            rests = [line.split(marker, 1)[1] for line in self.lines() if marker in line]
            if ended and not rests:
                raise self._failure()
            return rests

        wait_until(found, self._patience, f"{self.name} did not say '{marker.strip()}'")
        return found()[0]

    def finish(self) -> list[str]:
        """Waits for it to succeed, and returns its output."""
        try:
            if self._child.wait(self._patience) != 0:
                raise self._failure()
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.name} did not finish in {self._patience:g} s") from None
        return self.lines()

    def json(self) -> dict[str, Any]:
        """Waits for it to succeed, and returns the last object that it printed."""
        objects = [line for line in self.finish() if line.startswith("{")]
        if not objects:
            raise self._failure()
        return dict(json.loads(objects[-1]))

    def _failure(self) -> Failure:
        last_words = "; ".join(line.strip() for line in self.lines()[-2:])
        return Failure(f"{self.name} ended with status {self._child.returncode}: {last_words}")

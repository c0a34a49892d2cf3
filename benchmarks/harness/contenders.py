"""Each system as a function that starts it afresh, measures it once, and stops it."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.processes import Failure, Process, Word
from harness.results import Findings, Sample, Series

Contender = Callable[[], Sample]

# iox-roudi's default pools take 150 MB, and it clears them all at each start.
ROUDI_CONFIG = """
[general]
version = 1
[[segment]]
[[segment.mempool]]
size = 128
count = 4096
"""


@dataclass(frozen=True)
class Work:
    kind: str  # latency or throughput
    size: int = 64
    subscribers: int = 1
    least_warmup: int = 1

    def first_count(self) -> int:
        """Brief for the slowest system."""
        if self.kind == "latency":
            return 200
        return max(32, 2_000_000 // (self.size + 36) // self.subscribers)


@dataclass(frozen=True)
class Broker:
    process: Process
    address: str


@dataclass(frozen=True)
class Run:
    """The settings of one invocation, and the ways to start programs under them."""

    bin: Path
    rounds: int
    seconds: float  # The timed part of one measurement.
    quick: bool
    patience: float
    host: str = "127.0.0.1"
    source: str = ""
    against: str = ""  # The commit that the release section compares with, if not the release.

    def start(self, *command: Word) -> Process:
        return Process(*command, patience=self.patience)

    def json(self, *command: Word) -> Sample:
        with self.start(*command) as process:
            return process.json()

    def cli(self, broker: Broker, *words: Word) -> list[Word]:
        bind = ["--bind", self.source] if self.source else []
        return [self.bin / "cli/xrcbus", *words, "--server", broker.address, *bind]

    def actor(self, *words: Word) -> Process:
        return self.start(self.bin / "benchmarks/actor", *words)

    @contextmanager
    def broker(self, *flags: Word, listen: str = "", faults: str | None = None) -> Iterator[Broker]:
        """With `faults`, even empty ones, its device takes more while it runs."""
        with self.start(*([] if faults is None else ["env", f"SOFTRDMA_FAULTS={faults}"]),
                        self.bin / "server/xrcbus-broker", "--listen", listen or f"{self.host}:0",
                        *([] if self.host.startswith("127.") else ["--allow-anonymous"]),
                        *flags) as process:
            yield Broker(process, process.after("listening on ").split()[0])

    @contextmanager
    def nats_server(self, *flags: Word) -> Iterator[str]:
        with self.start("nats-server", "-a", "127.0.0.1", "-p", -1, *flags) as server:
            yield server.after("Listening for client connections on ")

    def fill_retention(self, broker: Broker, *login: Word) -> None:
        """A broker in service has a full log, and touches no new memory for each message."""
        if not self.quick and not self.source:
            self.json(*self.cli(broker, "bench", "throughput", "--size", 4096, "--count", 16000,
                                "--json", *login))

    def race(self, findings: Findings, contenders: dict[str, Contender], rehearse: bool = True,
             rounds: int = 0) -> list[Series]:
        """Runs them in turn, round after round, each round starting one further on."""
        field = [Series(name) for name in contenders]
        for number in range(-1 if rehearse and not self.quick else 0, rounds or self.rounds):
            first = number % len(field)
            for series in field[first:] + field[:first]:
                if series.error:
                    continue
                try:
                    sample = contenders[series.name]()
                except (Failure, OSError) as error:
                    series.error = str(error)
                    findings.errors.append(f"{series.name}: {error}")
                    print(f"  {findings.errors[-1]}", file=sys.stderr)
                    continue
                if number >= 0:
                    series.samples.append(sample)
                    findings.samples.setdefault(series.name, []).append(sample)
        return field

    def sized(self, work: Work, measure: Callable[[int, int], Sample]) -> Contender:
        """Gives `measure` a warm-up and a count, chosen so that at its last rate it would take
        the same time as everyone else."""
        count = work.first_count()

        def contender() -> Sample:
            nonlocal count
            warmup = max(count // 5, 1 if self.quick else work.least_warmup)
            sample = measure(warmup, count) | {"count": count}
            count = max(work.first_count(), int(count * self.seconds / sample["seconds"]))
            return sample

        return contender

    def xrcbus(self, work: Work, transport: str = "xrc", spin: bool = False,
               flags: tuple[str, ...] = (), crowd: tuple[int, int] | None = None,
               login: tuple[Word, ...] = (), copy: bool = False) -> Contender:
        """`crowd` is a number of idle clients, and of the subscriptions that each has."""
        def measure(warmup: int, count: int) -> Sample:
            with ExitStack() as stack:
                broker = stack.enter_context(
                    self.broker(*flags, *(["--spin", "forever"] if spin else [])))
                if crowd:
                    stack.enter_context(self.actor("idle", broker.address, *crowd)).after("ready")
                self.fill_retention(broker, *login)
                sample = self.json(*self.cli(
                    broker, "bench", work.kind, "--size", work.size, "--warmup", warmup,
                    "--count", count, "--transports", transport, "--json", *login,
                    *(["--copy"] if copy else []),
                    *(["--subscribers", str(work.subscribers)] if work.subscribers > 1 else []),
                    *(["--spin"] if spin else [])))
            return sample

        return self.sized(work, measure)

    def peer(self, program: str, work: Work, server: "Run | None" = None) -> Contender:
        """`server` starts what the program connects to, if another build is to."""
        def measure(warmup: int, count: int) -> Sample:
            with ExitStack() as stack:
                where = (server or self)._prepare(program, stack)
                sample = self.json(self.bin / "benchmarks/peers" / program.split("+")[0], work.kind,
                                   work.size, warmup, count, work.subscribers, *where)
            return sample

        return self.sized(work, measure)

    def _prepare(self, program: str, stack: ExitStack) -> list[str]:
        """Starts what a peer's program needs, and returns its last arguments."""
        if program == "verbs":
            return [self.host, self.source]
        if program == "nats":
            return [stack.enter_context(self.nats_server())]
        if program == "nats+xrcbus":
            broker = stack.enter_context(self.broker("--nats-listen", "127.0.0.1:0"))
            self.fill_retention(broker)
            return [broker.process.after("serving NATS at ").split()[0]]
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        if program == "iceoryx":
            config = Path(scratch, "roudi.toml")
            config.write_text(ROUDI_CONFIG)
            stack.enter_context(self.start("iox-roudi", "-c", config)).after("ready for clients")
        return [scratch]

"""The section that compares with an earlier commit: each one's own broker and `xrcbus`."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.contenders import Contender, Run, Work
from harness.footprint import cpu_used, grow, resident_bytes
from harness.processes import Failure
from harness.results import Column, Findings, Sample
from harness.speed import BANDWIDTH, LARGE, LATENCY, P50, RATE, THROUGHPUT, ratio

BROKER_CPU = Column("idle broker, % of a core", "broker_share", 0.01)
CLIENT_CPU = Column("idle client, % of a core", "client_share", 0.01)
RESIDENT = Column("idle broker, resident MiB", "resident_bytes", 1 << 20)
LATENCY_REPEATS = 3  # One step of the clock is 2% of these figures.


def idle(run: Run, own: Run) -> Sample:
    """Its broker and one subscriber of its own, among other idle clients that are of this build."""
    clients, seconds = (5, 0.5) if run.quick else (100, 2)
    with (own.broker() as broker, run.actor("idle", broker.address, clients - 1, 1) as others,
          own.start(*own.cli(broker, "sub", "idle")) as client):
        device = others.after("ready on ")
        client.after("subscribed to")
        time.sleep(seconds / 4)
        used = cpu_used({BROKER_CPU.key: broker.process.pid, CLIENT_CPU.key: client.pid}, seconds)
        return {"device": device, RESIDENT.key: resident_bytes(broker.process.pid),
                **{key: cpu / seconds for key, cpu in used.items()}}


def grown(own: Run) -> Sample:
    """The largest row of the section on what XRC buys."""
    return grow(own, "xrc", *((2, (2,)) if own.quick else (16, (64,))))[0]


def section(run: Run, findings: Findings) -> None:
    built = subprocess.run([Path(__file__).parents[2] / "tools/lib/build-commit", run.against],
                           stdout=subprocess.PIPE, text=True)
    if built.returncode != 0:
        raise Failure("cannot build the commit to compare with")
    old = replace(run, bin=Path(built.stdout.strip()))
    commit = old.bin.name[:7]
    rows = []

    def compare(what: str, contender: Callable[[Run], Contender], *columns: Column,
                repeats: int = 1) -> None:
        new, then = run.race(findings, {f"{what}, now": contender(run),
                                        f"{what}, {commit}": contender(old)},
                             rounds=run.rounds * (1 if run.quick else repeats))
        for column in columns:
            rows.append([what, column.title, new.device(),
                         *(each.cell(column.key, column.unit) for each in (new, then))])
            worse, better = (then, new) if column in (RATE, BANDWIDTH) else (new, then)
            measure = what if len(columns) == 1 else column.title
            findings.target(f"{measure}: worse than at {commit}", new.device(),
                            100 * (ratio(column, worse, better) - 1), "under", 5, "%")

    for work, what, column in ((LATENCY, "64 B latency", P50), (THROUGHPUT, "64 B rate", RATE),
                               (LARGE, "1 MiB rate", BANDWIDTH),
                               (Work("throughput", subscribers=16), "64 B to 16", RATE)):
        for transport in "xrc", "rc":
            compare(f"{what}, {transport.upper()}",
                    partial(Run.xrcbus, work=work, transport=transport, spin=work is LATENCY),
                    column, repeats=LATENCY_REPEATS if work is LATENCY else 1)
    compare("64 B latency, default waiting", lambda each: each.xrcbus(LATENCY), P50,
            repeats=LATENCY_REPEATS)
    compare("libnats latency", lambda each: run.peer("nats+xrcbus", LATENCY, each), P50)
    # libnats's threads make one round differ from the next by a tenth.
    compare("libnats rate", lambda each: run.peer("nats+xrcbus", THROUGHPUT, each), RATE,
            repeats=5)
    compare("100 clients", lambda each: partial(idle, run, each), BROKER_CPU, CLIENT_CPU, RESIDENT)
    compare("16 shards and 64 processes, resident MiB", lambda each: partial(grown, each), RESIDENT)
    findings.table(["", "figure", "device", "now", commit], rows)

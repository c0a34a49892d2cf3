"""The sections that time messages on this host."""

import json
import statistics

from harness.contenders import Contender, Run, Work
from harness.processes import Failure
from harness.results import Column, Findings, Series, best

LATENCY = Work("latency")
THROUGHPUT = Work("throughput")
# A new broker registers memory until its log is full of these.
LARGE = Work("throughput", size=1 << 20, least_warmup=100)

P50 = Column("p50, us", "p50_us")
P99 = Column("p99, us", "p99_us")
P999 = Column("p99.9, us", "p999_us")
RATE = Column("million messages a second", "msgs_per_s", 1e6)
BANDWIDTH = Column("GB a second", "bytes_per_s", 1e9)


def ratio(column: Column, above: Series, below: Series) -> float:
    """The median of the rounds' own ratios, since the machine's speed changes between rounds."""
    return statistics.median(one / other for one, other in zip(above.values(column.key),
                                                               below.values(column.key)))


def latency(run: Run, findings: Findings) -> None:
    xrc, rc, _, nats, _, iceoryx, verbs, floor = field = run.race(findings, {
        "xrcbus, XRC, spinning": run.xrcbus(LATENCY, spin=True),
        "xrcbus, RC, spinning": run.xrcbus(LATENCY, "rc", spin=True),
        "xrcbus, XRC, default waiting": run.xrcbus(LATENCY),
        "nats-server": run.peer("nats", LATENCY),
        "ZeroMQ proxy": run.peer("zeromq", LATENCY),
        "iceoryx relay": run.peer("iceoryx", LATENCY),
        "bare verbs ping-pong": run.peer("verbs", LATENCY),
        "bare relay, the floor": run.peer("floor", LATENCY),
    })
    findings.compare("64 B, publish to receipt", field, P50, P99, P999)
    findings.bars(field, P50, log=True)
    for measure, value, relation, bound in (
            ("p50: nats-server over XRC", ratio(P50, nats, xrc), "at least", 40),
            ("p50: iceoryx over XRC", ratio(P50, iceoryx, xrc), "over", 1),
            ("p50: XRC over bare verbs", ratio(P50, xrc, verbs), "at most", 2),
            ("p50: bare verbs over the floor", ratio(P50, verbs, floor), "at most", 3),
            ("p99: nats-server over XRC", ratio(P99, nats, xrc), "at least", 25),
            ("p50: RC fallback over XRC", ratio(P50, rc, xrc), "at most", 1.2)):
        findings.target(measure, xrc.device(), value, relation, bound)


def throughput(run: Run, findings: Findings) -> None:
    xrc, rc, nats, zeromq, iceoryx, _ = field = run.race(findings, {
        "xrcbus, XRC": run.xrcbus(THROUGHPUT),
        "xrcbus, RC": run.xrcbus(THROUGHPUT, "rc"),
        "nats-server": run.peer("nats", THROUGHPUT),
        "ZeroMQ proxy": run.peer("zeromq", THROUGHPUT),
        "iceoryx relay": run.peer("iceoryx", THROUGHPUT),
        "bare relay, the floor": run.peer("floor", THROUGHPUT),
    })
    findings.compare("64 B, one to one", field, RATE)
    findings.bars(field, RATE, log=True)
    findings.target("64 B messages a second: XRC over the best peer", xrc.device(),
                    xrc.median(RATE.key) / best(RATE.key, nats, zeromq, iceoryx), "at least", 10)
    findings.target("64 B messages a second: RC fallback over XRC", xrc.device(),
                    ratio(RATE, rc, xrc), "at least", 0.8)


def against_sockets(run: Run, findings: Findings, work: Work, what: str, column: Column,
                    bound: float, others: dict[str, Contender]) -> list[Series]:
    xrc, _, nats, zeromq, *_ = field = run.race(findings, {
        "xrcbus, XRC": run.xrcbus(work),
        "xrcbus, RC": run.xrcbus(work, "rc"),
        "nats-server": run.peer("nats", work),
        "ZeroMQ proxy": run.peer("zeromq", work),
    } | others)
    findings.compare(what, field, column)
    findings.bars(field, column)
    findings.target(f"{what}: XRC over the better of nats-server and ZeroMQ", xrc.device(),
                    xrc.median(column.key) / best(column.key, nats, zeromq), "at least", bound)
    return field


def large(run: Run, findings: Findings) -> None:
    copy = run.sized(LARGE, lambda _, count: run.json(run.bin / "benchmarks/feeds/floors", "memcpy",
                                                      count))
    xrc, *_, memcpy = against_sockets(run, findings, LARGE, "1 MiB, one to one", BANDWIDTH, 2,
                                      {"xrcbus, XRC, --copy": run.xrcbus(LARGE, copy=True),
                                       "one core's memcpy over 64 MiB": copy})
    findings.target("1 MiB, one to one: XRC over memcpy", xrc.device(),
                    ratio(BANDWIDTH, xrc, memcpy), "at least", 0.8)


def fanout(run: Run, findings: Findings) -> None:
    against_sockets(run, findings, Work("throughput", subscribers=16), "64 B, one to 16",
                    Column("million deliveries a second", RATE.key, RATE.unit), 5, {})


def crowd(run: Run, findings: Findings) -> None:
    clients, each = (2, 5) if run.quick else (10, 50)
    crowds = ((clients, each), (10 * clients, each // 10 or 1), (clients, 10 * each))
    for work, column in ((LATENCY, P50), (THROUGHPUT, RATE)):
        few, *more = field = run.race(findings, {
            f"{work.kind}, {size[0]} idle clients, {size[0] * size[1]:,} subscriptions":
                run.xrcbus(work, spin=work is LATENCY, crowd=size) for size in crowds})
        findings.compare("64 B over XRC", field, column)
        for series, what in zip(more, ("idle clients", "unrelated subscriptions")):
            slower = ratio(P50, series, few) if work is LATENCY else ratio(RATE, few, series)
            findings.target(f"{work.kind}: slower with 10 x the {what}", few.device(),
                            100 * (slower - 1), "under", 10, "%")


def nats_listener(run: Run, findings: Findings) -> None:
    listening = ("--nats-listen", "127.0.0.1:0")
    for work, column, relation in ((LATENCY, P50, "at most"), (THROUGHPUT, RATE, "at least")):
        spin = work is LATENCY
        ours, theirs, off, on = field = run.race(findings, {
            f"{work.kind}, libnats on xrcbus-broker": run.peer("nats+xrcbus", work),
            f"{work.kind}, libnats on nats-server": run.peer("nats", work),
            f"{work.kind}, XRC, listener off": run.xrcbus(work, spin=spin),
            f"{work.kind}, XRC, listener idle": run.xrcbus(work, spin=spin, flags=listening),
        })
        findings.compare("64 B", field, column)
        what = "p50" if spin else "messages a second"
        findings.target(f"libnats, {what}: xrcbus-broker over nats-server", theirs.device(),
                        ratio(column, ours, theirs), relation, 1)
        findings.target(f"XRC, {what}: moved by an idle NATS listener", off.device(),
                        100 * abs(ratio(column, on, off) - 1), "under", 5, "%")


def micro(run: Run, findings: Findings) -> None:
    with run.start(run.bin / "benchmarks/micro/micro", "--benchmark_format=json",
                   f"--benchmark_min_time={0.001 if run.quick else 0.05}",
                   f"--benchmark_repetitions={min(run.rounds, 3)}",
                   "--benchmark_enable_random_interleaving") as program:
        rows = json.loads("".join(program.finish()))["benchmarks"]
    for row in sorted(rows, key=lambda row: (row["family_index"],
                                             row["per_family_instance_index"])):
        name = row["run_name"].split("/iterations")[0].replace("/", ", ").replace(":", " ")
        if row.get("error_occurred"):
            raise Failure(f"{name}: {row['error_message']}")
        if row["run_type"] == "iteration":
            findings.samples.setdefault(name, []).append({"device": "none", "ns": row["cpu_time"]})
    findings.compare("one thread", [Series(*named) for named in findings.samples.items()],
                     Column("ns a message", "ns"))

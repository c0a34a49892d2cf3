"""The sections that run users' workloads, from benchmarks/feeds, with default settings."""

import signal
from contextlib import ExitStack
from functools import partial

from harness.contenders import Contender, Run, Work
from harness.processes import Word
from harness.results import Column, Findings, Sample
from harness.speed import LATENCY, P50, P99, P999, RATE, THROUGHPUT, ratio

PER_SECOND = 2000
SLOW_FIRMWARE = ",".join(f"delay:{call}_qp@1+=5" for call in ("create", "modify", "destroy"))


def on_xrcbus(run: Run, workload: list[Word], warmup: int, count: int) -> Sample:
    with run.broker() as broker:
        run.fill_retention(broker)
        return run.json(run.bin / "benchmarks/feeds/sdk", broker.address, warmup, count, *workload)


def on_nats(run: Run, workload: list[Word], warmup: int, count: int) -> Sample:
    with run.nats_server() as address:
        return run.json(run.bin / "benchmarks/feeds/nats", address, warmup, count, *workload)


SYSTEMS = {"xrcbus": on_xrcbus, "nats-server": on_nats}


def both(run: Run, work: Work, workload: list[Word], title: str = "",
         least_warmup: int = 0) -> dict[str, Contender]:
    def measure(system: str, warmup: int, count: int) -> Sample:
        return SYSTEMS[system](run, workload, max(warmup, least_warmup), count)

    return {title + system: run.sized(work, partial(measure, system)) for system in SYSTEMS}


def rates(run: Run, findings: Findings) -> None:
    """Three times the rounds, since one round's ratio may differ from the next by a third."""
    rows = []
    for title, kind, subjects, bound in (("one subject", "feed", 1, 16),
                                         ("10,000 subjects", "feed", 10_000, 12),
                                         ("500,000 subjects, with churn", "churn", 500_000, 6)):
        # The warm-up draws nearly every subject, so that the timed part is of a feed in service.
        ours, theirs = field = run.race(findings, both(
            run, THROUGHPUT, [kind, subjects], f"{title}, ", 0 if run.quick else 3 * subjects),
            rounds=run.rounds * (1 if run.quick else 3))
        rows += field
        findings.target(f"{title}: messages a second over nats-server's", ours.device(),
                        ratio(RATE, ours, theirs), "at least", bound)
    findings.compare("64 B", rows, RATE, Column("subscribes a second", "changes_per_s"))


def request(run: Run, findings: Findings) -> None:
    ours, theirs = field = run.race(findings, both(run, LATENCY, ["request"]))
    findings.compare("a request's round trip", field, P50, P99, P999)
    findings.target("a request's p50: nats-server over xrcbus", ours.device(),
                    ratio(P50, theirs, ours), "at least", 24)


def paced_counts(run: Run) -> tuple[int, int]:
    """A warm-up and a count. Every system has the same, which is enough for a p99.9."""
    return (10, 100) if run.quick else (200, 2000)


def paced(run: Run, findings: Findings) -> None:
    counts = paced_counts(run)
    ours, _, floor = field = run.race(findings, {
        **{name: partial(system, run, ["paced", PER_SECOND], *counts)
           for name, system in SYSTEMS.items()},
        "two wake-ups, the floor": partial(run.json, run.bin / "benchmarks/feeds/floors", "wakeups",
                                           PER_SECOND, *counts),
    }, rehearse=False)
    findings.compare(f"64 B at {PER_SECOND:,} a second, one way", field, P50, P99, P999)
    findings.target(f"p50 at {PER_SECOND:,} a second: xrcbus over two wake-ups", ours.device(),
                    ratio(P50, ours, floor), "at most", 1.2)


def policies(run: Run, findings: Findings) -> None:
    environments: dict[str, list[Word]] = {"catch-up": [], "block": ["BENCH_BLOCK=1"]}

    def measure(policy: str, workload: list[Word], warmup: int, count: int) -> Sample:
        with run.broker() as broker:
            run.fill_retention(broker)
            return run.json("env", *environments[policy], run.bin / "benchmarks/feeds/sdk",
                            broker.address, warmup, count, *workload)

    def judge(what: str, device: str, worse: float) -> None:
        findings.target(f"{what}: catch-up worse than block", device, 100 * (worse - 1), "under",
                        10, "%")

    flooded = []
    for subscribers in 1, 4:
        title = f"flat out to {subscribers}"
        catch_up, block = field = run.race(findings, {
            f"{title}, {name}": run.sized(THROUGHPUT,
                                          partial(measure, name, ["flood", subscribers]))
            for name in environments})
        flooded += field
        judge(f"{title}, rate", block.device(), ratio(RATE, block, catch_up))
        judge(f"{title}, p50", block.device(), ratio(P50, catch_up, block))
    findings.compare("64 B, one way", flooded, RATE, P50, P99)

    catch_up, block = field = run.race(findings, {
        name: partial(measure, name, ["paced", PER_SECOND], *paced_counts(run))
        for name in environments}, rehearse=False)
    findings.compare(f"64 B at {PER_SECOND:,} a second, one way", field, P50, P99)
    judge(f"{PER_SECOND:,} a second, p50", block.device(), ratio(P50, catch_up, block))


def firmware(run: Run, findings: Findings) -> None:
    # One stall of the machine delays some tens of messages in a row, which must not make the p99.
    counts = paced_counts(run) if run.quick else (200, 10_000)

    def measure(visited: bool) -> Sample:
        with run.broker(faults=SLOW_FIRMWARE) as broker, ExitStack() as stack:
            run.fill_retention(broker)
            if visited:
                visitor = stack.enter_context(run.start("env", f"SOFTRDMA_FAULTS={SLOW_FIRMWARE}",
                                                        run.bin / "benchmarks/actor", "visit",
                                                        broker.address))
                visitor.after("ready")
            sample = run.json(run.bin / "benchmarks/feeds/sdk", broker.address, *counts,
                              "paced", PER_SECOND)
            if visited:
                visitor.signal(signal.SIGTERM)
                sample |= visitor.json()
        return {"visits": 0} | sample

    quiet, visited = field = run.race(findings, {
        "nobody comes or goes": partial(measure, False),
        "clients come and go": partial(measure, True),
    }, rehearse=False)
    findings.compare("a bystander, when each QP call takes 5 ms", field, P50, P99, P999,
                     Column("visits", "visits"))
    findings.target("slow firmware: a bystander's p99 over its quiet figure", quiet.device(),
                    ratio(P99, visited, quiet), "at most", 2)

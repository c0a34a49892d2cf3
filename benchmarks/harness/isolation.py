"""The sections that measure what one client's load costs the others."""

from contextlib import ExitStack
from functools import partial

from harness.contenders import Run
from harness.results import Column, Findings, Sample

MEDIAN = Column("median wait (ms)", "p50_ms")
LONGEST = Column("longest wait (ms)", "max_ms")
JOB = Column("broker time for a job (us)", "us_per_job")
SIZES = {"64 B": 64, "8 MiB": 8 << 20}
RUDE_CLIENTS = 40


def beside_mix(run: Run, size: int, rude: bool) -> Sample:
    with ExitStack() as stack:
        broker = stack.enter_context(run.broker("--nats-listen", "127.0.0.1:0"))
        port = broker.process.after("serving NATS at ").split()[0].rsplit(":", 1)[1]
        if rude:
            stack.enter_context(run.start(run.bin / "tests/isolation/rude", broker.address, port, 1,
                                          RUDE_CLIENTS, 60)).after("ready")
        sample = run.json(run.bin / "benchmarks/isolation/probe", "watch", broker.address, size,
                          300 if run.quick else 4000)
    return sample


def beside_snapshots(run: Run) -> Sample:
    subjects, count = (10_000, 20) if run.quick else (1_000_000, 200)
    with run.broker() as broker:
        return run.json(run.bin / "benchmarks/isolation/probe", "snapshots", broker.address,
                        subjects, count)


def bystander(run: Run, findings: Findings) -> None:
    alone = {f"{name}, alone": partial(beside_mix, run, size, False)
             for name, size in SIZES.items()}
    loaded = {f"{name}, beside {RUDE_CLIENTS} rude clients": partial(beside_mix, run, size, True)
              for name, size in SIZES.items()}
    loaded["64 B, beside snapshots of last values"] = partial(beside_snapshots, run)
    field = run.race(findings, {**alone, **loaded}, rehearse=False, rounds=min(run.rounds, 3))
    findings.compare("bystander", field, MEDIAN, LONGEST)
    for series in field[len(alone):]:
        findings.target(f"a bystander's longest wait: {series.name}", series.device(),
                        max(series.values(LONGEST.key)), "under", 100, "ms")


def groups(run: Run, findings: Findings) -> None:
    def measure(members: int, burst: int) -> Sample:
        with run.broker("--spin", "0s") as broker:
            return run.json(run.bin / "benchmarks/isolation/probe", "group", broker.address,
                            members, 5_000 if run.quick else 200_000, burst, broker.process.pid)

    few, _, many, *_ = field = run.race(findings, {
        f"{members:,} members, {burst:,} jobs at a time": partial(measure, members, burst)
        for burst in (10, 1_000) for members in (10, 1_000, 10_000)
    }, rehearse=False)
    findings.compare("queue group", field, JOB)
    findings.target("broker time for a job, one to a member: 10,000 members over 10", few.device(),
                    many.median(JOB.key) / few.median(JOB.key), "at most", 1.5)

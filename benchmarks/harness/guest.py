"""RC on a real kernel's Soft-RoCE. `section` boots tools/rdma-vm, which runs this module."""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from harness.contenders import Run
from harness.processes import Failure, Word, wait_until
from harness.recovery import reuse
from harness.results import Column, Findings, Sample
from harness.speed import LARGE, LATENCY, P50, P99, THROUGHPUT, ratio

RATE = Column("thousand messages a second", "msgs_per_s", 1e3)
BANDWIDTH = Column("MB a second", "bytes_per_s", 1e6)
PERFTEST_PORT = 18515


def section(run: Run, findings: Findings) -> None:
    seconds = int(10 * run.patience)
    settings = asdict(run) | {"bin": str(run.bin), "rounds": min(run.rounds, 5)}
    found = replace(run, patience=seconds + 10).json(
        Path(__file__).parents[2] / "tools/rdma-vm", "--timeout", seconds, "--",
        sys.executable, "-m", "harness.guest", json.dumps(settings))
    vars(findings).update(found)


def ipv4_gid(device: str) -> str:
    for gid in sorted(Path(f"/sys/class/infiniband/{device}/ports/1/gids").iterdir(),
                      key=lambda path: int(path.name)):
        if gid.read_text().startswith("0000:0000:0000:0000:0000:ffff:"):
            return gid.name
    raise Failure(f"{device} has no IPv4 GID")


def perftest(run: Run, tool: str, size: int, count: int) -> Sample:
    def command(device: str) -> list[Word]:
        return [tool, "-d", device, "-x", ipv4_gid(device), "-p", PERFTEST_PORT, "-s", size,
                "-n", count, "-F", "--output", "message_rate"]

    listening = f":{PERFTEST_PORT:04X} 00000000:0000 0A"
    with run.start(*command("rdma0")):
        wait_until(lambda: listening in Path("/proc/net/tcp").read_text(), run.patience,
                   f"{tool} did not listen")
        with run.start(*command("rdma1"), run.host) as client:
            rate = 1e6 * float(client.finish()[-1])
    return {"device": "rdma1", "msgs_per_s": rate, "bytes_per_s": rate * size}


def inside(run: Run, findings: Findings) -> None:
    rc, verbs = field = run.race(findings, {
        "xrcbus, RC, spinning": run.xrcbus(LATENCY, "rc", spin=True),
        "bare verbs ping-pong": run.peer("verbs", LATENCY),
    }, rehearse=False)
    findings.compare("64 B, publish to receipt", field, P50, P99)
    findings.target("p50: RC over bare verbs", rc.device(), ratio(P50, rc, verbs), "at most", 1.5)

    rc, bare = field = run.race(findings, {
        "xrcbus, RC": run.xrcbus(THROUGHPUT, "rc"),
        "ib_send_bw": lambda: perftest(run, "ib_send_bw", 64, 500 if run.quick else 5000),
    }, rehearse=False)
    findings.compare("64 B, one to one", field, RATE)
    findings.target("64 B messages a second: RC over ib_send_bw", rc.device(),
                    ratio(RATE, rc, bare), "at least", 10)

    rc, bare = field = run.race(findings, {
        "xrcbus, RC, 1 MiB": run.xrcbus(LARGE, "rc"),
        "ib_read_bw": lambda: perftest(run, "ib_read_bw", LARGE.size, 32),
    }, rehearse=False)
    findings.compare("1 MiB, one to one", field, BANDWIDTH)
    findings.target("1 MiB messages: RC over ib_read_bw", rc.device(), ratio(BANDWIDTH, rc, bare),
                    "at least", 0.4)
    reuse(run, findings)


def main() -> None:
    settings = json.loads(sys.argv[1])
    findings = Findings()
    inside(Run(**settings | {"bin": Path(settings["bin"]), "host": "192.0.2.1",
                             "source": "192.0.2.2"}), findings)
    # A reader must not take the guest's name for its device to be a card's.
    print(json.dumps(asdict(findings)).replace('"rdma1"', '"Soft-RoCE, emulated"'))


if __name__ == "__main__":
    main()

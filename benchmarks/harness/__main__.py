"""Measures xrcbus beside its peers, and writes JSON, Markdown and plots.

The exit status is 1 if a measurement failed. A missed target is a result, not a failure.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness import (feeds, footprint, guest, isolation, python, queues, recovery, release, speed,
                     store, tcp)
from harness.contenders import Run
from harness.processes import Failure
from harness.results import Findings

ROOT = Path(__file__).parents[2]
SECTIONS: dict[str, Callable[[Run, Findings], None]] = {
    "feeds": feeds.rates,
    "request": feeds.request,
    "paced": feeds.paced,
    "latency": speed.latency,
    "throughput": speed.throughput,
    "large": speed.large,
    "fanout": speed.fanout,
    "crowd": speed.crowd,
    "python": python.section,
    "nats": speed.nats_listener,
    "tcp": tcp.section,
    "idle": footprint.idle,
    "scale": footprint.scale,
    "bystander": isolation.bystander,
    "groups": isolation.groups,
    "policies": feeds.policies,
    "firmware": feeds.firmware,
    "store": store.rates,
    "opening": store.opening,
    "queues": queues.section,
    "kills": recovery.kills,
    "restart": recovery.restart,
    "reuse": recovery.reuse,
    "micro": speed.micro,
    "guest": guest.section,
    "release": release.section,
}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    add = parser.add_argument
    add("--only", metavar="A,B", default=",".join(SECTIONS),
        help=f"the sections to run, of: {', '.join(SECTIONS)}")
    add("--rounds", type=int, metavar="N", help="measurements of each system (9)")
    add("--seconds", type=float, default=0.25, metavar="S", help="the timed part of each (0.25)")
    add("--quick", action="store_true", help="one round of tiny counts, to see that all works")
    add("--timeout", type=float, default=20, metavar="S", help="for any one step (20)")
    add("--out", type=Path, default=ROOT / "benchmarks/results", metavar="DIR",
        help="where to write (benchmarks/results)")
    add("--update-docs", action="store_true",
        help="put the figures in docs/performance.md and README.md")
    add("--against", default="", metavar="COMMIT",
        help="what the release section compares with (the last release)")
    add("--from", dest="earlier", type=Path, metavar="DIR",
        help="measure nothing, and report what an earlier run wrote there")
    add("--bin", type=Path, metavar="DIR", help="install and build nothing: use this bazel-bin")
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",")
    if unknown := [name for name in arguments.only if name not in SECTIONS]:
        parser.error(f"no section is called '{unknown[0]}'; there are {', '.join(SECTIONS)}")
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.quick else 9
    if min(arguments.rounds, arguments.seconds, arguments.timeout) <= 0:
        parser.error("--rounds, --seconds and --timeout must be above zero")
    return arguments


def build() -> Path:
    for command in (["tools/deps", "build", "test", "bench"],
                    ["bazel", "build", "//benchmarks:programs", "//cli:xrcbus",
                     "//server:xrcbus-broker"]):
        if subprocess.run(command, cwd=ROOT).returncode != 0:
            sys.exit(f"benchmarks/run: {' '.join(command)} failed")
    return ROOT / "bazel-bin"


def measure(name: str, run: Run) -> dict[str, Any]:
    """Whatever goes wrong in a section, the others still run."""
    findings = Findings()
    began = time.monotonic()
    try:
        SECTIONS[name](run, findings)
    except (Failure, OSError) as error:
        findings.errors.append(str(error))
    except Exception as error:
        traceback.print_exc()
        findings.errors.append(repr(error))
    return asdict(findings) | {"took_seconds": round(time.monotonic() - began, 1)}


def main() -> int:
    arguments = read_arguments()
    programs = arguments.bin or arguments.earlier or build()
    from harness import report  # It needs matplotlib, which build installs.

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that children are stopped.
    os.environ["PATH"] += ":/usr/sbin"
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    run = Run(programs.resolve(), arguments.rounds, arguments.seconds, arguments.quick,
              arguments.timeout, against=arguments.against)

    results: report.Results = {}
    if arguments.earlier:
        earlier = json.loads((arguments.earlier / "results.json").read_text())
        results = {name: earlier[name] for name in arguments.only if name in earlier}
    else:
        for name in arguments.only:
            print(f"== {name}", file=sys.stderr)
            results[name] = section = measure(name, run) | {"stamp": report.stamp(run, ROOT)}
            report.save(results, arguments.out)
            print(report.findings(name, section), end="\n\n", flush=True)
            print(f"== {name} took {section['took_seconds']} s", file=sys.stderr)
    print(report.targets(results))
    report.write(results, arguments.earlier or arguments.out)
    if arguments.update_docs:
        report.update_docs(results, list(SECTIONS), ROOT)
    return 1 if any(section["errors"] for section in results.values()) else 0


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit("benchmarks/run: interrupted; the sections that finished are in results.json")

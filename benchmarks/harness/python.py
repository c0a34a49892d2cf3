"""The section that times the Python package, beside pyzmq and the C++ SDK."""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness.contenders import Contender, Run, Work
from harness.processes import Word
from harness.results import Findings, Sample
from harness.speed import BANDWIDTH, LARGE, RATE, THROUGHPUT, ratio

ROOT = Path(__file__).parents[2]


def contender(run: Run, work: Work, system: str, receiver: str,
              sender: str = "send") -> Contender:
    def measure(warmup: int, count: int) -> Sample:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shutil.copytree(ROOT / "python/xrcbus", scratch / "xrcbus")
            shutil.copy(run.bin / "python/xrcbus/_core.so", scratch / "xrcbus")
            address = f"ipc://{scratch}/socket"
            if system == "xrcbus":
                broker = stack.enter_context(run.broker())
                run.fill_retention(broker)
                address = broker.address

            def peer(role: str) -> list[Word]:
                return ["env", f"PYTHONPATH={scratch}", sys.executable,
                        ROOT / "benchmarks/peers/python.py", system, role, address, work.size,
                        warmup, count]

            send = peer(sender)
            if sender == "C++":
                cycle = b"".join(bytes([64 + mark]) * work.size + b"\n" for mark in range(32))
                (scratch / "lines").write_bytes(cycle * ((warmup + count) // 32 + 1))
                send = ["sh", "-c", 'exec "$@" <"$0"', scratch / "lines",
                        *run.cli(broker, "pub", "bench.python")]
            receiving = stack.enter_context(run.start(*peer(receiver)))
            receiving.after("ready")
            stack.enter_context(run.start(*send))
            sample = receiving.json()
        return sample

    return run.sized(work, measure)


def section(run: Run, findings: Findings) -> None:
    published, received, _, pyzmq = field = run.race(findings, {
        "Python to Python, in batches": contender(run, THROUGHPUT, "xrcbus", "batch"),
        "xrcbus pub to Python, in batches": contender(run, THROUGHPUT, "xrcbus", "batch", "C++"),
        "xrcbus pub to Python, one by one": contender(run, THROUGHPUT, "xrcbus", "next", "C++"),
        "pyzmq to pyzmq, with no proxy": contender(run, THROUGHPUT, "pyzmq", "next"),
    })
    findings.compare("64 B, one to one", field, RATE)
    findings.target("64 B messages a second: published by Python over pyzmq", published.device(),
                    ratio(RATE, published, pyzmq), "at least", 2)
    findings.target("64 B messages a second: received by Python in batches over pyzmq",
                    received.device(), ratio(RATE, received, pyzmq), "at least", 3)

    python, cpp, python_in_place, cpp_in_place, *_ = field = run.race(findings, {
        "Python, publish to view": contender(run, LARGE, "xrcbus", "view"),
        "C++, Publish": run.xrcbus(LARGE, copy=True),
        "Python, claim to view": contender(run, LARGE, "xrcbus", "view", "claim"),
        "C++, ClaimPayload": run.xrcbus(LARGE),
        "Python, publish to payload": contender(run, LARGE, "xrcbus", "next"),
        "pyzmq to pyzmq, arrays": contender(run, LARGE, "pyzmq", "next"),
    })
    findings.compare("1 MiB, one to one", field, BANDWIDTH)
    findings.target("1 MiB messages, published: Python over the C++ SDK", python.device(),
                    ratio(BANDWIDTH, python, cpp), "at least", 0.8)
    findings.target("1 MiB messages, claimed: Python over the C++ SDK", python.device(),
                    ratio(BANDWIDTH, python_in_place, cpp_in_place), "at least", 0.8)

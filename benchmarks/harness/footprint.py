"""The sections that measure what a broker uses: processor time, queue pairs and memory."""

import ctypes
import signal
import time
from contextlib import ExitStack
from pathlib import Path

from harness.contenders import Broker, Run
from harness.processes import Failure, Process
from harness.results import Findings, Sample, figure

MIB = 1 << 20


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise Failure(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


def cpu_used(pids: dict[str, int], seconds: float) -> dict[str, float]:
    """The processor time that each takes in the next `seconds`."""
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    time.sleep(seconds)
    return {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}


def resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split("VmRSS:")[1].split()[0])


def stats(run: Run, broker: Broker) -> Sample:
    return run.json(*run.cli(broker, "stats", "--json"))


def idle(run: Run, findings: Findings) -> None:
    clients, seconds = (5, 1) if run.quick else (100, 5)
    with (run.broker() as broker, run.actor("idle", broker.address, clients - 1, 1) as others,
          run.actor("idle", broker.address, 1, 1) as client):
        others.after("ready")
        device = client.after("ready on ")
        used = cpu_used({f"broker with {clients} clients": broker.process.pid,
                         "client": client.pid}, seconds)
    for name, cpu in used.items():
        findings.samples[name] = [{"device": device, "seconds": seconds, "cpu_seconds": cpu}]
        findings.target(f"share of a core: idle {name}", device, 100 * cpu / seconds, "under", 1,
                        "%")


def grow(run: Run, transport: str, shards: int, steps: tuple[int, ...]) -> list[Sample]:
    """One broker's figures, as subscriber processes join it."""
    samples = []
    subscribers: list[Process] = []
    with run.broker("--shards", shards) as broker, ExitStack() as stack:
        command = run.cli(broker, "sub", ">", "--transports", transport)
        for before, processes in zip((0, *steps), steps):
            subscribers += [stack.enter_context(run.start(*command))
                            for _ in range(processes - before)]
            for subscriber in subscribers[before:]:
                subscriber.after("subscribed to")
            seen = stats(run, broker)
            pairs = seen["queue_pairs"]
            pairs["rc"] -= 1  # The one that asked.
            samples.append({"device": seen["clients"][0]["device"], "processes": processes, **pairs,
                            "registered_bytes": seen["registered_bytes"],
                            "resident_bytes": resident_bytes(broker.process.pid)})
        for subscriber in subscribers:
            subscriber.signal(signal.SIGTERM)  # So that they leave together, and not in turn.
    return samples


def scale(run: Run, findings: Findings) -> None:
    all_shards, steps = ((1, 2), (1, 2)) if run.quick else ((1, 4, 16), (1, 4, 16, 64))
    rows = []
    for shards in all_shards:
        over_xrc, over_rc = (grow(run, transport, shards, steps) for transport in ("xrc", "rc"))
        findings.samples |= {f"XRC, {shards} shards": over_xrc, f"RC, {shards} shards": over_rc}
        for xrc, rc in zip(over_xrc, over_rc):
            rows.append([str(shards), str(xrc["processes"]), xrc["device"],
                         f"{shards * xrc['processes']:,}",
                         f"{xrc['xrc_send']} + {xrc['xrc_recv']} + {xrc['rc']}", str(rc["rc"]),
                         *(f"{figure(xrc[key] / MIB)} / {figure(rc[key] / MIB)}"
                           for key in ("registered_bytes", "resident_bytes"))])
    findings.table(["shards", "processes", "device", "RC mesh QPs, computed",
                    "XRC QPs: send + target + control", "RC fallback QPs",
                    "registered MiB, XRC / RC", "resident MiB, XRC / RC"], rows)
    findings.lines("subscriber processes on one host",
                   f"broker's QPs, {shards} shards ({over_xrc[0]['device']})", {
                       "RC mesh, computed": [(step, shards * step) for step in steps],
                       "XRC, all": [(seen["processes"], seen["rc"] + seen["xrc_send"] +
                                     seen["xrc_recv"]) for seen in over_xrc],
                       "RC fallback": [(seen["processes"], seen["rc"]) for seen in over_rc],
                       "XRC, sending data": [(seen["processes"], seen["xrc_send"])
                                             for seen in over_xrc]})

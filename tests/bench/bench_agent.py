"""What the agent costs a guest, beside perf stat on the same processes and events."""

import ctypes
import os
import platform
import re
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from figure import Figure
from programs import OPTIMISED, WORKLOADS, Agent, Program, run

EVENTS = "task-clock,context-switches,cpu-migrations,page-faults"
SECONDS = 10
ROUNDS = 3
THREADS = 16


@dataclass(frozen=True)
class Cost:
    cpu_ms: float
    steady_mb: float
    peak_mb: float = 0
    bpf_ms: float = 0


def cost_at_end(program: Program, steady_mb: float) -> Cost:
    """A process's CPU clock, which covers all its threads, can be read until it is reaped."""
    os.waitid(os.P_PID, program.pid, os.WEXITED | os.WNOWAIT)
    return Cost(time.clock_gettime_ns(~program.pid << 3 | 2) / 1e6, steady_mb)


def resident_mb(program: Program, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{program.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def bpf_totals(agent: Program) -> tuple[float, float]:
    """The run time of its BPF programs in ms, and the memory of its programs and maps in MB.

    Maps that it has mapped are in its RSS too, and iterators run in its CPU time. Both are left out here.
    """
    descriptors = []
    for path in Path(f"/proc/{agent.pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            descriptors.append(dict(re.findall(r"(\w+):\s*(.*)", path.read_text())))
    iterators = {fields["prog_id"] for fields in descriptors if fields.get("link_type") == "iter"}
    run_ns = sum(int(fields.get("run_time_ns", 0)) for fields in descriptors
                 if fields.get("prog_id") not in iterators)
    locked = sum(int(fields.get("memlock", 0)) for fields in descriptors)
    mapped = sum(int(size) for size in re.findall(r"bpf-map\n(?:.*\n)*?Rss: +(\d+)",
                                                  Path(f"/proc/{agent.pid}/smaps").read_text()))
    return run_ns / 1e6, locked / 2**20 - mapped / 1024


@contextmanager
def bpf_statistics() -> Iterator[None]:
    """The kernel times BPF programs while this descriptor is open. That slows them a little."""
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    enable_stats, attribute = 32, ctypes.c_uint32(0)
    fd = ctypes.CDLL(None).syscall(number, enable_stats, ctypes.byref(attribute), ctypes.sizeof(attribute))
    if fd < 0:
        raise RuntimeError("cannot turn on BPF statistics")
    try:
        yield
    finally:
        os.close(fd)


def perf_cost(pids: list[str]) -> Cost:
    perf = Program("perf", "stat", "-x,", "-I", 100, "--interval-count", SECONDS * 10, "-e", EVENTS,
                   "-p", ",".join(pids))
    try:
        perf.wait_for_line("task-clock", "stderr")
        return cost_at_end(perf, resident_mb(perf))
    finally:
        perf.kill()


def agent_cost(folder: Path, name: str, threads: int) -> Cost:
    """From its start until it has closed its counters, as perf's is, and with its BPF programs."""
    agent = Agent(OPTIMISED, folder / "agent.sock")
    try:
        stat = Program(OPTIMISED / "bin/vmperf", "stat", "--agent", agent.address, "-n", name, "-e", EVENTS,
                       "-I", 100, "-d", SECONDS, "--json")
        time.sleep(SECONDS - 0.5)
        bpf_ms, maps_mb = bpf_totals(agent)
        steady, peak = (resident_mb(agent, field) + maps_mb for field in ("VmRSS", "VmHWM"))
        (target,) = stat.wait().json_lines()[-1]["targets"]
        if target["threads"] != threads or target["incomplete"] == "limit" or target["method"] != "shared":
            raise RuntimeError(f"the agent did not count every thread with shared counters: {target}")
        os.kill(agent.pid, signal.SIGTERM)
        bpf_ms *= SECONDS / (SECONDS - 0.5)
        return Cost(cost_at_end(agent, steady).cpu_ms + bpf_ms, steady, peak, bpf_ms)
    finally:
        agent.kill()


def median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(cost.cpu_ms for cost in costs), max(cost.steady_mb for cost in costs),
                max(cost.peak_mb for cost in costs), statistics.median(cost.bpf_ms for cost in costs))


def compare(folder: Path, processes: int, awake: int, with_perf: bool = True) -> tuple[Cost, Cost]:
    """The agent's cost and perf's, taken in turns."""
    link = folder / f"crowd{os.getpid()}"
    if not link.exists():
        link.symlink_to(WORKLOADS / "crowd")
    crowd = Program(link, processes, THREADS, awake)
    try:
        pids = crowd.wait_for_line("ready").split()[1:]
        rounds = [(agent_cost(folder, link.name, processes * THREADS),
                   perf_cost(pids) if with_perf else Cost(0, 0)) for _ in range(ROUNDS)]
    finally:
        crowd.kill()
    return median([ours for ours, _ in rounds]), median([theirs for _, theirs in rounds])


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="vmperf-") as name, bpf_statistics():
        folder = Path(name)
        for waking in (64, 4):
            ours, perf = compare(folder, 64, waking)
            yield Figure(f"agent CPU in 10 s, 1,024 threads, {waking * THREADS:,} waking", ours.cpu_ms, "ms",
                         "perf stat", perf.cpu_ms, at_most=0.15)
            yield Figure("  of which in its BPF programs", ours.bpf_ms, "ms")
        yield Figure("agent RSS and BPF maps, 1,024 threads", ours.steady_mb, "MB", "perf stat",
                     perf.steady_mb, at_most=0.35)
        yield Figure("  at its peak, while it loads BPF", ours.peak_mb, "MB")
        few, many = (compare(folder, processes, processes, with_perf=False)[0] for processes in (6, 60))
        yield Figure("agent CPU in 10 s, 960 threads", many.cpu_ms, "ms", "96 threads", few.cpu_ms,
                     at_most=11)
        run("strip", "-o", folder / "stripped", OPTIMISED / "bin/vmperf-agent")
        yield Figure("agent binary, stripped", (folder / "stripped").stat().st_size / 1e6, "MB", at_most=5)

"""What the agent costs a guest, beside perf stat on the same processes and events."""

import os
import signal
import statistics
import tempfile
import time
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
    peak_mb: float


def cost_at_end(program: Program, peak: float) -> Cost:
    """A process's CPU clock, which covers all its threads, can be read until it is reaped."""
    os.waitid(os.P_PID, program.pid, os.WEXITED | os.WNOWAIT)
    return Cost(time.clock_gettime_ns(~program.pid << 3 | 2) / 1e6, peak)


def peak_mb(program: Program) -> float:
    status = Path(f"/proc/{program.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def perf_cost(pids: list[str]) -> Cost:
    perf = Program("perf", "stat", "-x,", "-I", 100, "--interval-count", SECONDS * 10, "-e", EVENTS,
                   "-p", ",".join(pids))
    try:
        perf.wait_for_line("task-clock", "stderr")
        return cost_at_end(perf, peak_mb(perf))
    finally:
        perf.kill()


def agent_cost(folder: Path, name: str, threads: int) -> Cost:
    """From its start until it has closed its counters, as perf's is."""
    agent = Agent(OPTIMISED, folder / "agent.sock")
    try:
        total = run(OPTIMISED / "bin/vmperf", "stat", "--agent", agent.address, "-n", name, "-e", EVENTS,
                    "-I", 100, "-d", SECONDS, "--json").json_lines()[-1]
        (target,) = total["targets"]
        if target["threads"] != threads or target["incomplete"] == "limit":
            raise RuntimeError(f"the agent did not count every thread: {target}")
        peak = peak_mb(agent)
        os.kill(agent.pid, signal.SIGTERM)
        return cost_at_end(agent, peak)
    finally:
        agent.kill()


def median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(cost.cpu_ms for cost in costs), max(cost.peak_mb for cost in costs))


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
    with tempfile.TemporaryDirectory(prefix="vmperf-") as name:
        folder = Path(name)
        for waking in (64, 4):
            ours, perf = compare(folder, 64, waking)
            yield Figure(f"agent CPU in 10 s, 1,024 threads, {waking * THREADS:,} waking", ours.cpu_ms, "ms",
                         "perf stat", perf.cpu_ms, at_most=0.5)
        yield Figure("agent peak RSS, 1,024 threads", ours.peak_mb, "MB", "perf stat", perf.peak_mb,
                     at_most=0.3)
        few, many = (compare(folder, processes, processes, with_perf=False)[0] for processes in (6, 60))
        yield Figure("agent CPU in 10 s, 960 threads", many.cpu_ms, "ms", "96 threads", few.cpu_ms,
                     at_most=11)
        run("strip", "-o", folder / "stripped", OPTIMISED / "bin/vmperf-agent")
        yield Figure("agent binary, stripped", (folder / "stripped").stat().st_size / 1e6, "MB", at_most=5)

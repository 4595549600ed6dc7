"""A profile's cost in the guest, beside `perf record --call-graph dwarf` and `perf report`.

Both tools sample one process at the same time, on this machine. CPU time is the tools' own, the agent's
symbol process included; the sampling interrupts, which the kernel charges to whatever runs, are in neither.
bench_profile_guest.py includes them.
"""

import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from resource import struct_rusage

from figure import Figure
from programs import OPTIMISED, WORKLOADS, Agent, Program, run

SECONDS = 30
RATE = 999
CROWD = 3000
# Many distinct stacks, in user space and in the kernel: a harder case than one hot loop.
WORKLOAD = r"""
    $| = 1; print "ready\n";
    while (1) {
        open my $file, "<", "/proc/self/status";
        my %fields = map { split /:\s*/, $_, 2 } <$file>;
        my $text = join ",", map { sprintf "%s=%d", lc, length $fields{$_} } sort keys %fields;
    }"""
TEMPLATES = r"""
    #include <iostream>
    #include <map>
    #include <regex>
    int main() {
        std::cout << "ready" << std::endl;
        for (std::map<std::string, int> seen;;)
            for (int i = 0; i < 5000; i++)
                seen[std::regex_replace(std::to_string(i * 7919), std::regex("(.)\\1+"), "$1")]++;
    }"""


class CountingRelay:
    """Passes one connection on to the agent, and counts the bytes that the agent sends."""

    def __init__(self, path: Path, agent: Path):
        self.sent = 0
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._serve, args=(agent,), daemon=True).start()

    def _serve(self, path: Path) -> None:
        with self._listener, self._listener.accept()[0] as collector, socket.socket(socket.AF_UNIX) as agent:
            agent.connect(str(path))
            threading.Thread(target=self._forward_calls, args=(collector, agent), daemon=True).start()
            while data := agent.recv(1 << 16):
                self.sent += len(data)
                collector.sendall(data)

    @staticmethod
    def _forward_calls(collector: socket.socket, agent: socket.socket) -> None:
        while data := collector.recv(1 << 16):
            agent.sendall(data)
        agent.shutdown(socket.SHUT_WR)


def start_perf(*arguments: object) -> int:
    return subprocess.Popen(["perf", *map(str, arguments)], stdout=subprocess.DEVNULL).pid


def usage_of(pid: int) -> struct_rusage:
    usage: struct_rusage
    _, status, usage = os.wait4(pid, 0)
    assert status == 0, f"process {pid} ended with wait status {status}"
    return usage


def cpu_ms(*usages: struct_rusage) -> float:
    return 1000 * sum(usage.ru_utime + usage.ru_stime for usage in usages)


def compare(title: str, with_inlined: bool = False) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="vmperf-") as name:
        folder = Path(name)
        data = folder / "perf.data"
        if with_inlined:
            run("g++", "-O2", "-g", "-x", "c++", "-o", folder / "templates", "-", stdin=TEMPLATES,
                timeout=300)
        workload = Program(folder / "templates") if with_inlined else Program("perl", "-e", WORKLOAD)
        agent = Agent(OPTIMISED, folder / "agent.sock")
        try:
            workload.wait_for_line("ready")
            relay = CountingRelay(folder / "relay.sock", agent.path)
            recorder = start_perf("record", "-qN", "--call-graph", "dwarf", "-F", RATE, "-p", workload.pid,
                                  "-o", data, "--", "sleep", SECONDS)
            run(OPTIMISED / "bin/vmperf", "profile", "--agent", f"unix:{folder}/relay.sock", "-p",
                workload.pid,
                "-F", RATE, "-d", SECONDS, "-o", folder / "out.html", timeout=4 * SECONDS)
            record = usage_of(recorder)
            os.kill(agent.pid, signal.SIGTERM)
            ours = usage_of(agent.pid)
        finally:
            workload.kill()
            agent.kill()
        report = usage_of(start_perf("report", "--stdio", "-i", data))
        yield Figure(f"{title}: CPU in the guest", cpu_ms(ours), "ms", "perf record + report",
                     cpu_ms(record, report), at_most=0.25 if with_inlined else 0.2)
        yield Figure(f"{title}: data sent", relay.sent / 1024, "KiB", "perf.data", data.stat().st_size / 1024,
                     at_most=0.1)


def memory_mb(agent: Agent) -> float:
    """The peak resident size of the agent, its rings included, and of its symbol process."""
    pids = [agent.pid, *run("ps", "-o", "pid=", "--ppid", agent.pid).stdout.split()]
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses))) / 1024


def at_the_default_rate() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="vmperf-") as name:
        workload = Program("perl", "-e", WORKLOAD)
        agent = Agent(OPTIMISED, Path(name) / "agent.sock")
        try:
            workload.wait_for_line("ready")
            collector = Program(OPTIMISED / "bin/vmperf", "profile", "--agent", agent.address, "-p",
                                workload.pid, "-d", 2 * SECONDS)
            time.sleep(10)
            early = memory_mb(agent)
            time.sleep(2 * SECONDS - 12)
            late = memory_mb(agent)
            assert collector.wait().status == 0, collector.describe()
            os.kill(agent.pid, signal.SIGTERM)
            ours = usage_of(agent.pid)
        finally:
            workload.kill()
            agent.kill()
    title = f"profile, {2 * SECONDS} s at 99 Hz"
    yield Figure(f"{title}: CPU in the guest", cpu_ms(ours) / (2 * SECONDS * 10), "% of a core", at_most=1)
    yield Figure(f"{title}: peak memory", late, "MB", "after 10 s", early, at_most=1.1)


def measure() -> Iterator[Figure]:
    yield from at_the_default_rate()
    yield from compare(f"profile, {SECONDS} s at {RATE} Hz")
    yield from compare("the same for C++ with debug information", with_inlined=True)
    crowd = Program(WORKLOADS / "crowd", CROWD, 1, 0)
    try:
        crowd.wait_for_line("ready")
        yield from compare(f"the same beside {CROWD:,} idle processes")
    finally:
        crowd.kill()

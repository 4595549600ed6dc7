"""What a history costs to keep and to read, beside atop at the same interval.

The files are those of the made-up host of tests/tools/simulation.h. atop records this machine.
"""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Iterator

from bench_recordings import cost_of
from bench_serve import start_agents
from figure import Figure
from programs import OPTIMISED, run, unpacked, unpacked_command
from service import Service, cpu_seconds, memory_kb

DAY = 86400
# A history keeps a reading this often, and more of them only around an episode.
KEPT_EVERY = 8
GUESTS, SAMPLES = 200, 4


def simulate(folder: Path, seconds: int, *settings: str) -> Path:
    run(OPTIMISED / "tests/tools/simulate-recording", folder, "history=2048", "as_served=1", "targets=5",
        f"seconds={seconds}", *settings, timeout=1800)
    return folder


def measure_files(folder: Path) -> Iterator[Figure]:
    day = simulate(folder / "day", DAY, "vms=20", "spike_at=10800", "neighbour=1")
    yield Figure("history of a day, 20 VMs", sum(path.stat().st_size for path in day.iterdir()) / 1e6, "MB",
                 at_most=200)
    seconds, megabytes = cost_of("why", day, "--from", "-24h")
    yield Figure("why --from -24h: time", seconds, "s", at_most=10)
    yield Figure("why --from -24h: memory", megabytes, "MB", at_most=64)
    week, hour = (simulate(folder / str(span), span, "vms=20", f"tick_seconds={KEPT_EVERY}")
                  for span in (7 * DAY, 3600))
    seconds = cost_of("why", week, "--at", "-15m")[0]
    yield Figure("why --at in a week", seconds, "s", at_most=1)
    yield Figure("  beside an hour", seconds, "s", "one hour", cost_of("why", hour, "--at", "-15m")[0],
                 at_most=1)


def measure_service(folder: Path) -> Iterator[Figure]:
    with ExitStack() as stack:
        start_agents(stack, folder, GUESTS)
        agents = (f"--agent=customer-database-{i:06}=unix:{folder}/{i}.sock" for i in range(GUESTS))
        service = Service(OPTIMISED, "--history", folder / "history", *agents)
        stack.callback(service.kill)
        service.wait_for_page(lambda page: page.total("vmperf_agent_up") == GUESTS, 300)
        service.wait_for_intervals(10)
        used = cpu_seconds(service.pid)
        # An empty ATOPACCT keeps it from turning on the kernel's process accounting.
        atop = run("time", "-f", "%e %U %S %M", *unpacked_command(unpacked("atop"), "usr/bin/atop"), "-w",
                   folder / "atop", KEPT_EVERY, SAMPLES + 1, env={**os.environ, "ATOPACCT": ""}, timeout=600)
        seconds, user, system, kilobytes = map(float, atop.stderr.split()[-4:])
        yield Figure(f"serve --history, {GUESTS} agents: CPU",
                     100 * (cpu_seconds(service.pid) - used) / seconds,
                     "%", at_most=4)
        yield Figure("  memory", memory_kb(service.pid, "VmHWM") * 1024 / 1e6, "MB", at_most=80)
    yield Figure("atop, on the same machine meanwhile: CPU", 100 * (user + system) / seconds, "%")
    yield Figure("  memory", kilobytes * 1024 / 1e6, "MB")
    yield Figure("  a day of its file",
                 (folder / "atop").stat().st_size / (SAMPLES + 1) * DAY / KEPT_EVERY / 1e6,
                 "MB")


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="vmperf-") as folder:
        yield from measure_service(Path(folder))
        yield from measure_files(Path(folder))

"""What `vmperf serve` costs with 20 and with 200 real agents on Unix sockets, 5 targets each, at 1 s."""

import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from figure import Figure
from programs import OPTIMISED, WORKLOADS, Program
from service import Service, cpu_seconds, http_get, memory_kb

TARGETS = 5
SECONDS = 30
SCRAPE_EVERY = 15
TIMED_SCRAPES = 21


@dataclass(frozen=True)
class Cost:
    cpu_percent: float
    memory_mb: float
    scrape_ms: float
    series: int


def scrape_ms(service: Service) -> float:
    """As the client sees it, from connecting to the last byte."""
    start = time.perf_counter()
    http_get(service.address, "/metrics")
    return (time.perf_counter() - start) * 1000


def start_agents(stack: ExitStack, folder: Path, count: int) -> None:
    """They stand for other machines, so they share one session and give way to all else on this one.

    They count per task. With shared counting, this one kernel would run every agent's BPF programs at each
    context switch and wakeup, and charge that to the service. On a real host those run in the guests.
    """
    agent = f"VMPERF_COUNTING=per-task {OPTIMISED}/bin/vmperf-agent serve --listen unix:{folder}/$i.sock"
    agents = Program("nice", "-n", 19, "sh", "-c", f"for i in $(seq 0 {count - 1}); do {agent} & done; wait")
    stack.callback(agents.kill)
    for _ in range(count):
        agents.wait_for_line("listening on", "stderr")


def cost_with(guests: int) -> Cost:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vmperf-")))
        flags = []
        for i in range(TARGETS):
            workload = Program(shutil.copy(WORKLOADS / "steady", folder / f"application{i}"), 100)
            stack.callback(workload.kill)
            flags.append(f"--name=application{i}")
        start_agents(stack, folder, guests)
        # The name is the id too, so the two labels are about as long as a name and a UUID.
        flags += [f"--agent=customer-database-{i:06}=unix:{folder}/{i}.sock" for i in range(guests)]
        service = Service(OPTIMISED, *flags)
        stack.callback(service.kill)
        service.wait_for_page(lambda page: page.total("vmperf_target_processes") == guests * TARGETS, 300)

        start, used = time.monotonic(), cpu_seconds(service.pid)
        for _ in range(SECONDS // SCRAPE_EVERY):
            time.sleep(SCRAPE_EVERY)
            scrape_ms(service)
        cpu_percent = 100 * (cpu_seconds(service.pid) - used) / (time.monotonic() - start)
        scrape = statistics.median(scrape_ms(service) for _ in range(TIMED_SCRAPES))
        page = service.scrape()
        assert page.total("vmperf_target_up") == guests * TARGETS, service.describe()
        series = sum(not line.startswith("#") for line in page.text.splitlines())
        memory_mb = memory_kb(service.pid, "VmHWM") * 1024 / 1e6
    return Cost(cpu_percent, memory_mb, scrape, series)


def measure() -> Iterator[Figure]:
    few, many = cost_with(20), cost_with(200)
    yield Figure(f"serve, 200 agents: CPU, scraped every {SCRAPE_EVERY} s", many.cpu_percent, "%", at_most=3)
    yield Figure("serve, 200 agents: peak memory", many.memory_mb, "MB", at_most=50)
    yield Figure(f"serve, 200 agents: scrape of {many.series:,} series", many.scrape_ms, "ms", at_most=50)
    yield Figure("serve, growth: CPU", many.cpu_percent, "%", "20 agents", few.cpu_percent, at_most=10)
    yield Figure("serve, growth: memory", many.memory_mb, "MB", "20 agents", few.memory_mb, at_most=10)
    yield Figure("serve, growth: scrape", many.scrape_ms, "ms", "20 agents", few.scrape_ms, at_most=10)

"""What `why` and a history cost a guest's services, in the arm64 lab, and the agent in a crowded machine."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from typing import Iterator

from bench_switches import REQUESTS, round_ns
from figure import Figure
from harness import Lab, LabOptions, Measurement
from programs import OPTIMISED, WORKLOADS, Program
from service import cpu_seconds

# Each pair is two sockets, and one process may have too few descriptors for all.
PROCESSES, THREADS, PAIRS = 10, 1000, 2500


@contextmanager
def history(lab: Lab) -> Iterator[None]:
    with lab.scope():
        lab.host.start("exec vmperf serve --history /tmp/history").wait_for_line("serving http", "stderr")
        lab.host.run("sleep 5")
        yield


def measure_services() -> Iterator[Figure]:
    with Lab(LabOptions("arm64", services=True)) as lab:
        guest = lab.start_guest("bench", programs=["redis"])
        service = guest.start(f"exec service requests {REQUESTS} --wait", ready="ready")
        alone = round_ns(service, ExitStack(), 1)
        yield Figure("a request is slower by, with a history", 100 * (round_ns(service,
                                                                               history(lab)) / alone - 1),
                     "%", at_most=1)
        guest.start("exec redis-server --save '' --dir /tmp", ready=".*Ready to acc.*")

        def rate() -> float:
            text = guest.run("redis-benchmark -n 60000 -t get --csv", timeout=900).stdout
            return float(text.splitlines()[-1].split('","')[1])

        unwatched = rate()
        with Measurement(lab.host, "vmperf why --vm bench -n redis-server"):
            yield Figure("Redis is slower by, under vmperf why", 100 * (unwatched / rate() - 1), "%",
                         at_most=5)
        with history(lab):
            yield Figure("  with a history", 100 * (unwatched / rate() - 1), "%", at_most=1)


def measure_crowd() -> Figure:
    with ExitStack() as stack:
        address = f"unix:{stack.enter_context(tempfile.TemporaryDirectory(prefix='vmperf-'))}/agent.sock"
        for _ in range(PROCESSES):
            stack.callback((crowd := Program(WORKLOADS / "waiters", "crowd", THREADS, PAIRS)).kill)
            crowd.wait_for_line("ready")
        stack.callback((agent := Program(OPTIMISED / "bin/vmperf-agent", "serve", "--listen", address)).kill)
        agent.wait_for_line("listening on", "stderr")
        stack.callback(Program(OPTIMISED / "bin/vmperf", "why", "--agent", address, "-n", "waiters", "-d",
                               60).kill)
        time.sleep(5)
        start, used = time.monotonic(), cpu_seconds(agent.pid)
        time.sleep(20)
        percent = 100 * (cpu_seconds(agent.pid) - used) / (time.monotonic() - start)
    return Figure("the agent under why, 10,000 threads and 50,000 sockets", percent, "% of a CPU", at_most=5)


def measure() -> Iterator[Figure]:
    yield measure_crowd()
    yield from measure_services()

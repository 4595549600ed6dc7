"""What being counted adds to a service's requests, in the arm64 lab, where a nanosecond is an instruction."""

from contextlib import AbstractContextManager, nullcontext
from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement
from harness.channel import Process

COUNT = 4000
EVENTS = "task-clock,context-switches,page-faults,cycles,instructions"


def instructions_each(workload: Process, watcher: AbstractContextManager[object]) -> float:
    """The mean over the whole of a measurement, so that its start and its readings are included."""
    rounds = []
    with watcher:
        for _ in range(3):
            workload.signal(10)
            rounds.append(int(workload.wait_for_line("elapsed_ns").split()[1]))
    return sum(rounds) / len(rounds) / COUNT


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        guest = lab.start_guest("bench", cid=50, programs=["perf"])
        service = guest.start(f"service requests {COUNT} --wait", ready="ready")
        others = guest.start(f"switches {COUNT} --wait", ready="ready")
        alone = instructions_each(service, nullcontext())
        by_perf = instructions_each(service,
                                    Measurement(guest, f"perf stat -e {EVENTS} -p {service.pid}")) - alone

        def figure(name: str, added: float, goal: float | None) -> Figure:
            return Figure(name, added, "instructions", "perf stat", by_perf, at_most=goal)

        def watcher(flags: str = "") -> Measurement:
            return lab.measure(f"--vm bench -n server {flags}")

        yield Figure("a request and its sleep, not measured", alone, "instructions")
        yield figure("added to a request, default flags", instructions_each(service, watcher()) - alone, 0.1)
        yield figure("added to a request, --overhead none",
                     instructions_each(service, watcher("--overhead none")) - alone, 0.3)
        yield figure("added to a switch between unwatched processes and back",
                     instructions_each(others, watcher()) - instructions_each(others, nullcontext()), 0.06)
        guest.start_agent(counting="per-task")
        yield figure("added to a request, per-task counting", instructions_each(service, watcher()) - alone,
                     None)

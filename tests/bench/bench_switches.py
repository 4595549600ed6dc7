"""What being counted costs a guest's programs, in the arm64 lab, where a nanosecond is an instruction.

The guest has one vCPU, so the agent's own work and its exits delay the program too.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement
from harness.channel import Process

# Each is about a second of work for one round.
REQUESTS, SWITCHES, EXECS, THREADS = 24000, 80000, 1000, 8000
ROUNDS = 3
EVENTS = "task-clock,context-switches,page-faults,cycles,instructions"

Watcher = AbstractContextManager[object]


def round_ns(workload: Process, watcher: Watcher, rounds: int = ROUNDS) -> float:
    """The mean over the whole of a measurement, so that its start and its readings are included."""
    times = []
    with watcher:
        for _ in range(rounds):
            workload.signal(10)
            times.append(int(workload.wait_for_line("elapsed_ns").split()[1]))
    return sum(times) / rounds


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        guest = lab.start_guest("bench", cid=50, programs=["perf"])
        service, others, execs, threads = (
            guest.start(f"exec {command} --wait", ready="ready")
            for command in (f"service requests {REQUESTS}", f"switches {SWITCHES}", f"service execs {EXECS}",
                            f"service threads {THREADS}"))
        alone = {each: round_ns(each, nullcontext(), 1) for each in (service, others, execs, threads)}

        def slowdown(workload: Process, watcher: Watcher, rounds: int = ROUNDS) -> float:
            return 100 * (round_ns(workload, watcher, rounds) / alone[workload] - 1)

        def by_perf(workload: Process) -> float:
            return slowdown(workload, Measurement(guest, f"perf stat -e {EVENTS} -p {workload.pid}"), 1)

        def stat(flags: str = "-n server") -> Measurement:
            return lab.measure(f"--vm bench {flags}")

        perf = by_perf(service)
        yield Figure("a request and its sleep, not measured", alone[service] / REQUESTS, "instructions")
        yield Figure("a request is slower by, under perf stat", perf, "%")
        yield Figure("  under vmperf stat", slowdown(service, stat()), "%", at_most=2)
        why = Measurement(lab.host, "vmperf why --vm bench -n server")
        yield Figure("  under vmperf why", slowdown(service, why), "%", at_most=5)
        yield Figure("  with --overhead none", slowdown(service, stat("-n server --overhead none"), 1), "%",
                     "perf stat", perf, at_most=0.26)
        yield Figure("a switch-heavy process that is not watched is slower by", slowdown(others, stat()), "%",
                     at_most=1)
        for name, workload in (("a loop of execs", execs), ("thread churn", threads)):
            yield Figure(f"{name} is slower by, under perf stat", by_perf(workload), "%")
            yield Figure("  under vmperf stat", slowdown(workload, stat("-n service")), "%", at_most=3)
        guest.start_agent(counting="per-task")
        yield Figure("a request is slower by, with per-task counting", slowdown(service, stat()), "%",
                     at_most=15)

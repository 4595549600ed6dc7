"""How much a profile slows a guest's work, in the arm64 lab, where a nanosecond is an instruction.

The guest has one vCPU and 256 MB, and its host one CPU, so a round's length includes the interrupts, the
exits, the agent, its symbol process and the collector. The first round, in which the tools read symbols, is
left out.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement

SORTS = 3200
SWITCHES = 20_000
ROUNDS = 3


def round_ns(workload: Any, watcher: AbstractContextManager[object]) -> float:
    rounds = []
    with watcher:
        for _ in range(1 + ROUNDS):
            workload.signal(10)
            rounds.append(int(workload.wait_for_line("elapsed_ns").split()[1]))
    return sum(rounds[1:]) / ROUNDS


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        guest = lab.start_guest("bench", cid=50, programs=["perf"], memory_mb=256)

        def ours(arguments: str) -> Measurement:
            return Measurement(lab.host, f"vmperf profile --vm bench {arguments}")

        def perfs(arguments: str) -> Measurement:
            command = "perf record -qNB --no-bpf-event --call-graph dwarf -o /dev/null"
            return Measurement(guest, f"{command} {arguments}")

        busy = guest.start(f"callers {SORTS} --wait", ready="ready")
        alone = round_ns(busy, nullcontext())
        slower, under_perf = (100 * (round_ns(busy, watcher) / alone - 1)
                              for watcher in (ours(f"-p {busy.pid}"), perfs(f"-F 99 -p {busy.pid}")))
        yield Figure("a busy CPU is slowed at 99 Hz", slower, "%", at_most=1)
        yield Figure("the same, beside perf", slower, "%", "perf record", under_perf)

        switching = guest.start(f"switches {SWITCHES} --wait", ready="ready")
        alone = round_ns(switching, nullcontext())

        def added(watcher: Measurement) -> float:
            return (round_ns(switching, watcher) - alone) / SWITCHES

        yield Figure("--off-cpu adds to a switch out and in", added(ours(f"--off-cpu -p {switching.pid}")),
                     "instructions", "perf record", added(perfs(f"-e sched:sched_switch -p {switching.pid}")),
                     at_most=0.5)
        yield Figure("and to one of a process that is not profiled", added(ours(f"--off-cpu -p {busy.pid}")),
                     "instructions")

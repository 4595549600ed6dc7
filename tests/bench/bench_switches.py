"""What being counted adds to each context switch, in the arm64 lab, where a nanosecond is an instruction."""

from contextlib import AbstractContextManager, nullcontext
from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement

SWITCHES = 1000
EVENT_SETS = {
    "4 software events": "task-clock,context-switches,cpu-migrations,page-faults",
    "the default events": "task-clock,context-switches,page-faults,cycles,instructions",
}


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        guest = lab.start_guest("bench", cid=50, programs=["perf"])
        workload = guest.start(f"switches {SWITCHES} --wait", ready="ready")

        def instructions_per_switch(watcher: AbstractContextManager[object]) -> float:
            """Out and in again. The least of some rounds, since a reading may fall into one."""
            rounds = []
            with watcher:
                for _ in range(3):
                    workload.signal(10)
                    rounds.append(int(workload.wait_for_line("elapsed_ns").split()[1]))
            return min(rounds) / SWITCHES

        alone = instructions_per_switch(nullcontext())
        for name, events in EVENT_SETS.items():
            ours = instructions_per_switch(lab.measure(
                f"--vm bench -p {workload.pid} -e {events} --host-events none --exits off"))
            perfs = instructions_per_switch(Measurement(guest, f"perf stat -e {events} -p {workload.pid}"))
            yield Figure(f"added to a context switch, {name}", ours - alone, "instructions", "perf stat",
                         perfs - alone, at_most=1)

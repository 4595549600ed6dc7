"""What probing the counters adds to the start of a command, in the arm64 lab, and how long `events` takes."""

from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions

STAT = "vmperf stat --vm web1 -n init --exits off -d 10ms"


def shortest_ms(lab: Lab, command: str) -> float:
    runs = (lab.host.run(f"perf stat -x, -e duration_time {command} 2>&1 >/dev/null | tail -n 1")
            for _ in range(5))
    return min(int(run.stdout.split(",")[0]) for run in runs) / 1e6


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        lab.guest("web1")
        # Then the guest's probe finds counters that do not work, and has the most to do.
        lab.host.start("hold-counters 0 2", ready="ready")
        without = shortest_ms(lab, f"{STAT} -e task-clock --host-events none")
        yield Figure("added to the start by probing and opening both sides' hardware events",
                     shortest_ms(lab, STAT) - without, "ms", at_most=100)
        yield Figure("vmperf events", shortest_ms(lab, "vmperf events --vm web1"), "ms", at_most=2000)

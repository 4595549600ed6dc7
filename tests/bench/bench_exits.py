"""The instructions that watching adds to each exit. Under -icount an instruction takes a nanosecond."""

import signal
import sys
from types import FrameType
from typing import Iterator

from figure import Figure
from harness import Guest, Lab, LabError, LabOptions, Measurement

EXITS = 50_000
ATTEMPTS = 4
BOOT_SECONDS = 60
PEER = "perf kvm stat record"
STAT = "vmperf stat --json --vm web1 -n cpuid -e task-clock --host-events none"
CASES = [
    ("--exits count", f"{STAT} --exits count", 0.25),
    ("--exits time", f"{STAT} --exits time", 0.45),
    ("--exits time, from the ring", f"env VMPERF_EXITS_SOURCE=ring {STAT} --exits time", None),
    ("--attribute-exits", f"{STAT} --attribute-exits", None),
]


def added_to_an_exit(lab: Lab, guest: Guest, kind: str, exits: int,
                     ns_per_instruction: int) -> Iterator[Figure]:
    def instructions_per_exit() -> float:
        return int(guest.run(f"cpuid {exits}").stdout.split()[1]) / exits / ns_per_instruction

    unwatched = instructions_per_exit()
    yield Figure(f"an exit on {kind}, unwatched", unwatched, "instructions")
    with Measurement(lab.host, f"perf kvm -o /tmp/kvm.data stat record -p {guest.pid}"):
        peer = instructions_per_exit() - unwatched
    for name, command, goal in CASES:
        with Measurement(lab.host, command):
            added = instructions_per_exit() - unwatched
        yield Figure(f"added to an exit on {kind}: {name}", added, "instructions", PEER, peer, at_most=goal)


def collector_instructions(lab: Lab, guest: Guest, exits: int) -> int:
    """What the collector's own processes run while the guest makes that many exits."""
    command = "cat $(for pid in $(pidof vmperf); do echo /proc/$pid/task/*/schedstat; done)"

    def so_far() -> int:
        return sum(int(line.split()[0]) for line in lab.host.run(command).stdout.splitlines())

    cpuid = guest.start(f"cpuid {exits} --wait", ready="ready")
    with Measurement(lab.host, f"{STAT} -I 100") as stat:
        def intervals() -> int:
            return len(stat.records("interval", guest.name))

        start, first = so_far(), intervals()
        cpuid.trigger()
        while intervals() < first + 20:
            stat.process.wait_for_line("interval")
        return (so_far() - start) // (intervals() - first)


def give_up(number: int, frame: FrameType | None) -> None:
    raise LabError(f"the guest did not boot within {BOOT_SECONDS} s")


def boot(lab: Lab) -> Guest:
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(BOOT_SECONDS)
    try:
        return lab.guest("web1")
    finally:
        signal.alarm(0)


def measure() -> Iterator[Figure]:
    """Under -icount, QEMU 7.2's x86 guests hang now and then. Figures come from one whole attempt."""
    for _ in range(ATTEMPTS - 1):
        try:
            return iter(list(attempt()))
        except LabError as error:
            print(f"  starting again: {str(error).splitlines()[0]}", file=sys.stderr)
    return attempt()


def attempt() -> Iterator[Figure]:
    with Lab(LabOptions("amd64", icount="shift=0")) as lab:
        guest = boot(lab)
        yield from added_to_an_exit(lab, guest, "SVM", EXITS, 1)

        quiet = collector_instructions(lab, guest, 1)
        yield Figure("the collector's work an interval, in a storm of exits",
                     collector_instructions(lab, guest, 8 * EXITS), "instructions", "a quiet guest", quiet)

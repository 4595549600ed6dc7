"""What --exits detail adds to an exit for a device's register, in the arm64 lab."""

from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement

EXITS = 20_000
PEER = "perf kvm stat record"


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        guest = lab.guest("web1")

        def instructions_per_exit() -> float:
            return int(guest.run(f"device-reads {EXITS}").stdout.split()[1]) / EXITS

        unwatched = instructions_per_exit()
        yield Figure("an MMIO exit to QEMU, unwatched", unwatched, "instructions")
        with Measurement(lab.host, f"perf kvm -o /tmp/kvm.data stat record -p {guest.pid}"):
            peer = instructions_per_exit() - unwatched
        for mode, goal in (("time", None), ("detail", 0.5)):
            with lab.measure(f"--vm web1 -n nothing -e task-clock --host-events none --exits {mode}"):
                added = instructions_per_exit() - unwatched
            yield Figure(f"added to it by --exits {mode}", added, "instructions", PEER, peer, at_most=goal)

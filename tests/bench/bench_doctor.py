"""How long `vmperf doctor` takes on a full host, in the arm64 lab, where a nanosecond is an instruction."""

from typing import Iterator

from bench_full_host import add_vms
from figure import Figure
from harness import Lab, LabOptions


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        for first, count, goal in ((0, 200, 3), (200, 1000, 15)):
            add_vms(lab, first, count)
            start, lines, end = lab.host.run("cut -d' ' -f1 /proc/uptime; vmperf doctor --json | wc -l; "
                                             "cut -d' ' -f1 /proc/uptime", timeout=600).stdout.split()
            assert int(lines) == count
            yield Figure(f"doctor, {count:,} VMs", float(end) - float(start), "s", at_most=goal)

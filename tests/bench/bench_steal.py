"""What --attribute-steal adds to a switch on the host. Under -icount an instruction takes a nanosecond."""

from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement

ROUND_TRIPS = 5000
PEER = "perf sched record"
STAT = "vmperf stat --json --vm web1 --attribute-steal"


def resident_kib(lab: Lab) -> int:
    statuses = lab.host.run("for pid in $(pidof vmperf); do grep RssAnon /proc/$pid/status; done").stdout
    return sum(int(line.split()[1]) for line in statuses.splitlines())


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64")) as lab:
        guest = lab.guest("web1")

        def instructions_per_switch() -> float:
            return int(lab.host.run(f"switches {ROUND_TRIPS}").stdout.split()[1]) / ROUND_TRIPS / 2

        unwatched = instructions_per_switch()
        yield Figure("a context switch on the host, unwatched", unwatched, "instructions")
        with Measurement(lab.host, f"{PEER} -o /tmp/sched.data"):
            peer = instructions_per_switch() - unwatched
        with Measurement(lab.host, STAT):
            added = instructions_per_switch() - unwatched
        yield Figure("added to it by --attribute-steal", added, "instructions", PEER, peer, at_most=0.25)

        guest.start("loop forever", ready="ready")
        processes = "for i in $(seq {}); do loop 1000000; done"
        with Measurement(lab.host, f"{STAT} -I 100"):
            lab.host.run(processes.format(600))
            early = resident_kib(lab)
            lab.host.run(processes.format(1200))
            yield Figure("the collector's memory after 1,800 host processes have held the CPU",
                         resident_kib(lab),
                         "KiB", "after 600", early, at_most=1.05)

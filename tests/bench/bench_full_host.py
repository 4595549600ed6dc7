"""What the host side of `vmperf serve` costs for each VM, on up to 200 KVM VMs that have one halted vCPU.

It runs in the arm64 lab, where a nanosecond of CPU time is one instruction, the kernel's included. The
service starts from a soft limit of 1,024 descriptors.
"""

from dataclasses import dataclass
from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions
from service import Page, eventually

SECONDS = 10
SETTINGS = {"defaults": "", "host events, exit times": "--host-events cycles,instructions --exits time"}


@dataclass(frozen=True)
class Cost:
    instructions: float  # a second
    memory_kb: int
    fds: int


def add_vms(lab: Lab, first: int, count: int) -> None:
    loop = f"for i in $(seq {first} {count - 1}); do (exec tiny-vm -name vm$i &) | head -n 1; done"
    lab.host.start(f"{loop}; echo started; exec idle").wait_for_line("^started$", timeout=600)


def cost_of(lab: Lab, vms: int, flags: str) -> Cost:
    with lab.scope():
        service = lab.host.start(f"sh -c 'ulimit -S -n 1024; exec vmperf serve {flags}'")
        service.wait_for_line("serving http://", "stderr")

        def scrape() -> Page:
            return Page(lab.host.run("wget -q -O - http://127.0.0.1:9817/metrics").stdout)

        def is_measuring() -> bool:
            page = scrape()
            return page.total("vmperf_intervals_total") > 2 and all(
                len(page.labels(name, "vm_id")) == vms
                for name in ("vmperf_vcpu_run_seconds_total", "vmperf_vm_exits_total"))

        eventually(is_measuring, lambda: service.stderr, timeout=300)
        if "--host-events" in flags:
            assert scrape().total("vmperf_vm_event_status", status="counted") == 4 * vms, service.stderr
        each = f"for pid in {service.pid} $(pgrep -P {service.pid}); do %s; done"
        clock = "cut -d' ' -f1 /proc/uptime; " + each % "cut -d' ' -f1 /proc/$pid/schedstat"
        clocks = lab.host.run(f"{clock}; sleep {SECONDS}; echo /; {clock}").stdout
        before, after = (list(map(float, part.split())) for part in clocks.split("/"))
        memory = lab.host.run(each % "grep VmHWM /proc/$pid/status").stdout.split()[1::3]
        fds = lab.host.run(each % "ls /proc/$pid/fd").stdout.split()
    rate = (sum(after[1:]) - sum(before[1:])) / (after[0] - before[0])
    return Cost(rate, sum(map(int, memory)), len(fds))


def measure() -> Iterator[Figure]:
    costs = {}
    with Lab(LabOptions("arm64")) as lab:
        for first, count in ((0, 20), (20, 200)):
            add_vms(lab, first, count)
            for name, flags in SETTINGS.items():
                costs[name, count] = cost_of(lab, count, flags)
    for name in SETTINGS:
        few, many = costs[name, 20], costs[name, 200]
        title = f"host side, {name}"
        yield Figure(f"{title}: 200 VMs, a second", many.instructions / 1e6, "M instructions", "20 VMs",
                     few.instructions / 1e6, at_most=10)
        yield Figure(f"{title}: each further VM, a second", (many.instructions - few.instructions) / 180,
                     "instructions")
        yield Figure(f"{title}: its memory", (many.memory_kb - few.memory_kb) / 180, "KiB")
        yield Figure(f"{title}: its descriptors", (many.fds - few.fds) / 180, "fds")

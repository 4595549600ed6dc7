"""What the host side of `vmperf serve` costs for each VM, on up to 1,000 KVM VMs whose one vCPU wakes.

It runs in the arm64 lab, where a nanosecond of CPU time is one instruction, the kernel's included. The
service starts from systemd's default limits on descriptors: 1,024, which it may raise to 524,288.
"""

from dataclasses import dataclass
from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions
from service import Page

# After the start. In this span, the service looks at the threads of each VM once more.
FROM_SECONDS, TO_SECONDS = 12, 48
FEW, MANY = 100, 1000
SETTINGS = {
    "defaults": "vmperf serve",
    "host events, exit times": "vmperf serve --host-events cycles,instructions --exits time",
}


@dataclass(frozen=True)
class Cost:
    instructions: float  # a second
    memory_kb: int
    fds: int


def add_vms(lab: Lab, first: int, count: int) -> None:
    loop = f"for i in $(seq {first} {count - 1}); do (exec tiny-vm -name vm$i --wakes &) | head -n 1; done"
    lab.host.start(f"{loop}; echo started; exec idle").wait_for_line("^started$", timeout=600)


def read_clocks(lab: Lab, pids: dict[str, list[str]]) -> dict[str, tuple[float, int]]:
    """For each service, the time in seconds, and the CPU time of all its threads in nanoseconds."""
    clocks = {}
    for name, own in pids.items():
        files = " ".join(f"/proc/{pid}/task/*/schedstat" for pid in own)
        now, *times = lab.host.run(f"cut -d' ' -f1 /proc/uptime {files}").stdout.split()
        clocks[name] = float(now), sum(map(int, times))
    return clocks


def check_is_measuring(lab: Lab, port: int, vms: int, command: str) -> None:
    page = Page(lab.host.run(f"wget -q -O - http://127.0.0.1:{port}/metrics").stdout)
    for metric in ("vmperf_vcpu_run_seconds_total", "vmperf_vm_exits_total"):
        assert len(page.labels(metric, "vm_id")) == vms, f"{command}: {metric}"
    if "--host-events" in command:
        assert page.total("vmperf_vm_event_status", status="counted") == 4 * vms


def costs_at(lab: Lab, vms: int) -> dict[str, Cost]:
    """The services run side by side. Each is its main process, its broker and the broker's parser."""
    ports, pids, costs = {name: 9000 + number for number, name in enumerate(SETTINGS)}, {}, {}
    with lab.scope():
        for name, command in SETTINGS.items():
            service = lab.host.start("ulimit -H -n 524288; ulimit -S -n 1024; "
                                     f"exec {command} --listen 127.0.0.1:{ports[name]}")
            service.wait_for_line("serving http://", "stderr")
            (broker,) = lab.host.run(f"cat /proc/{service.pid}/task/*/children").stdout.split()
            parser = lab.host.run(f"cat /proc/{broker}/task/{broker}/children").stdout.split()
            pids[name] = [str(service.pid), broker, *parser]
        lab.host.run(f"sleep {FROM_SECONDS}", timeout=600)
        before = read_clocks(lab, pids)
        lab.host.run(f"sleep {TO_SECONDS - FROM_SECONDS}", timeout=600)
        for name, (now, cpu_ns) in read_clocks(lab, pids).items():
            check_is_measuring(lab, ports[name], vms, SETTINGS[name])
            each = f"for pid in {' '.join(pids[name])}; do %s; done"
            memory = lab.host.run(each % "grep VmHWM /proc/$pid/status").stdout.split()[1::3]
            fds = lab.host.run(each % "ls /proc/$pid/fd").stdout.split()
            rate = (cpu_ns - before[name][1]) / (now - before[name][0])
            costs[name] = Cost(rate, sum(map(int, memory)), len(fds))
    return costs


def measure() -> Iterator[Figure]:
    costs = {}
    with Lab(LabOptions("arm64")) as lab:
        for first, count in ((0, FEW), (FEW, MANY)):
            add_vms(lab, first, count)
            costs[count] = costs_at(lab, count)
    for name in SETTINGS:
        few, many = costs[FEW][name], costs[MANY][name]
        added = MANY - FEW
        title = f"host side, {name}"
        yield Figure(f"{title}: {MANY:,} VMs, a second", many.instructions / 1e6, "M instructions",
                     f"{FEW} VMs",
                     few.instructions / 1e6, at_most=MANY / FEW)
        yield Figure(f"{title}: each further VM, a second", (many.instructions - few.instructions) / added,
                     "instructions", at_most=30_000 if name == "defaults" else None)
        yield Figure(f"{title}: its memory", (many.memory_kb - few.memory_kb) / added, "KiB")
        yield Figure(f"{title}: its descriptors", (many.fds - few.fds) / added, "fds")

"""How long a running `vmperf stat` takes to reach the agent behind a vsock device that is plugged in.

It runs in the x86 lab, on its clock. The time includes the guest's own work to bring the device up.
"""

import json
import time
from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions
from harness.fake_libvirt import FakeLibvirt
from harness.guest import Guest

ROUNDS = 5
CID = 61


def slowest(lab: Lab, guest: Guest, libvirt: FakeLibvirt | None) -> float:
    stat = lab.host.start(f"exec vmperf stat --json --vm {guest.name} -I 100")
    stat.wait_for_line()

    def await_agent(is_connected: bool) -> None:
        while (json.loads(stat.stdout.rsplit("\n", 2)[-2])["agent"]["status"] == "connected") != is_connected:
            time.sleep(0.02)
            assert time.monotonic() < started + 60, stat.stderr

    seconds = []
    for number in range(ROUNDS):
        # At another point of the collector's one-second scan each time.
        time.sleep(3 + number / ROUNDS)
        started = time.monotonic()
        if libvirt:
            libvirt.plug("vsock0")
        else:
            guest.monitor("device_add", driver="vhost-vsock-pci", id="vsock", **{"guest-cid": CID})
        await_agent(True)
        seconds.append(time.monotonic() - started)
        if libvirt:
            libvirt.unplug()
        else:
            guest.monitor("device_del", id="vsock")
        await_agent(False)
    return max(seconds)


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("amd64")) as lab:
        guest = lab.guest("bare")
        guest.start("vmperf-agent serve").wait_for_line("listening on", "stderr")
        for source in ("QMP", "libvirt's status file"):
            with lab.scope():
                libvirt = None if source == "QMP" else FakeLibvirt(lab.host, guest, CID)
                yield Figure(f"from a hot-plug to connected, by {source}: the slowest of {ROUNDS}",
                             slowest(lab, guest, libvirt), "s", at_most=2)

"""`vmperf attach` beside the same steps by hand, in the libvirt lab. It needs root."""

import statistics
import time
from pathlib import Path
from typing import Iterator

from figure import Figure
from harness.system_lab import BOOT_TIMEOUT, Domain, SystemLab

ROUNDS = 3
# The script uses the same alias, folder and unit as vmperf, so `vmperf detach` undoes each way.
WAYS = {
    "vmperf": "vmperf attach web1 --yes --timeout 5m",
    "a script on libvirt's library": "attach-by-hand web1",
}


def measure() -> Iterator[Figure]:
    seconds: dict[str, list[float]] = {way: [] for way in WAYS}
    with SystemLab("libvirt") as lab:
        host = lab.host
        lab.install_vmperf()
        host.run("systemctl stop vmperf")
        host.write("/usr/local/bin/attach-by-hand",
                   Path(__file__).with_name("attach_by_hand.py").read_bytes(), 0o755)
        domain = Domain(host, "web1")
        domain.boot()
        domain.allow_vsock_in_apparmor()
        # The first round fills the caches and loads the guest's driver, and is not counted.
        for way in ["vmperf", *list(WAYS) * ROUNDS]:
            started = time.monotonic()
            host.run(WAYS[way], timeout=BOOT_TIMEOUT)
            seconds[way].append(time.monotonic() - started)
            host.run("vmperf detach web1 --yes --timeout 5m", timeout=BOOT_TIMEOUT)
    ours = statistics.median(seconds.pop("vmperf")[1:])
    for way, times in seconds.items():
        yield Figure("attach, until the agent answers", ours, "s", way, statistics.median(times), at_most=1)

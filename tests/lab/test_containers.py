"""Containers of Debian's Podman in a guest, and pods in the layout that the kubelet makes."""

import platform
from pathlib import Path

import pytest

from harness.cgroups import CGROUPS
from profiles import Folded
from programs import run

pytestmark = pytest.mark.lab(containers=True)

SETTINGS = """
[containers]
default_sysctls = []
default_ulimits = []
[network]
network_backend = "cni"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
no_pivot_root = true
runtime = "crun"
"""
ON_MUSL = """
#include <stdio.h>
volatile int sum;
__attribute__((noipa)) void format_price(void) { char text[99]; sum += sprintf(text, "%f", 1e60 * sum); }
__attribute__((noipa)) void print_bill(void) { format_price(); sum++; }
int main(void) { puts("ready"); fflush(stdout); for (;;) print_bill(); }
"""
UID = "0a1b2c3d-0000-4000-8000-00000000000"


def why(lab, arguments):
    return lab.host.run(f"vmperf why --json -d 2 {arguments}").json()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="musl-gcc builds only for this machine")
def test_a_container_at_its_limit_is_named_and_its_program_on_musl_has_callers(x86, tmp_path):
    guest = x86.start_guest("node", programs=("podman", ), memory_mb=512)
    run("musl-gcc", "-O2", "-x", "c", "-o", tmp_path / "billing", "-", stdin=ON_MUSL)
    guest.run("mkdir -p /etc/containers /dev/shm /var/tmp /image/lib; mount -t tmpfs shm /dev/shm; "
              f"echo +cpu +memory >{CGROUPS}/cgroup.subtree_control")
    guest.write("/etc/containers/containers.conf", SETTINGS)
    guest.copy_in(tmp_path / "billing", "/image/billing")
    guest.copy_in(Path("/lib/ld-musl-x86_64.so.1").resolve(), "/image/lib/ld-musl-x86_64.so.1")
    podman = guest.start("exec podman --storage-driver vfs run --name shop --cpus 0.2 --network host "
                         "--security-opt seccomp=unconfined --rootfs /image /billing")
    podman.wait_for_line("ready", timeout=300)

    for selector, name in (("--container shop", "shop"), ("", "container shop")):
        (target, ) = (one for one in why(x86, f"--vm node {selector}")["targets"] if one["name"] == name)
        cause = target["causes"][0]
        assert (cause["code"], cause["problem"]) == ("guest-throttled", True), cause
        assert cause["culprit"]["name"] == "container shop" and "on the container shop" in cause["message"]
    assert "shop" in x86.host.run("vmperf stat --vm node --container shpo -d 100ms").stderr

    x86.host.run("vmperf profile --vm node --container shop -e cpu-clock:u -F 499 -d 2 -o /tmp/shop.folded")
    stacks = Folded(x86.host.read("/tmp/shop.folded").decode())
    assert stacks.percent_in_order("main", "print_bill", "format_price") > 90, stacks.stacks


def test_a_pod_that_is_restarted_keeps_one_total(x86, method):
    guest = x86.guest("web1")
    guest.start_agent(counting=method)
    guest.run_afterwards("rm -r /var/log/pods /var/log/containers /run/containerd")
    guest.run("mkdir -p /var/log/pods /var/log/containers /run/containerd")

    def run_pod(number):
        """Returns the CPU time that the kernel gives its cgroup."""
        uid, container = f"{UID}{number}", f"{number}" * 64
        pod = f"{CGROUPS}/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice"
        scope = f"{pod}/cri-containerd-{container}.scope"
        usage = guest.run(f"""set -e; mkdir -p /var/log/pods/shop_web-0_{uid} {scope}
            touch /var/log/containers/web-0_shop_nginx-{container}.log; sleep 0.3
            sh -c 'echo $$ >{scope}/cgroup.procs; exec timeout 2 loop forever' >/dev/null || true
            grep usage_usec {scope}/cpu.stat; sleep 1.2; rmdir {scope} {pod}""").stdout
        return 1000 * int(usage.split()[1])

    with x86.measure("--vm web1 --pod shop/web-0 --container nginx -e task-clock -I 250") as stat:
        used_ns = run_pod(1) + run_pod(2)
    for name in ("shop/web-0", "nginx"):
        assert stat.target("web1", name)["cpu_ns"] == pytest.approx(used_ns, rel=0.15)

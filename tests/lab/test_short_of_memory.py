"""The agent in a guest that has little memory left, and beside processes whose memory cannot be read."""

import re

import pytest

from harness import Measurement
from harness.cgroups import make_cgroup
from profiles import Folded


def leave_available(guest, megabytes):
    available = int(re.search(rb"MemAvailable: +(\d+)", guest.read("/proc/meminfo"))[1])
    guest.run("[ -d /fill ] || { mkdir /fill && mount -t tmpfs -o size=100% fill /fill; }")
    guest.run(f"head -c {available * 1024 - (megabytes << 20)} /dev/zero >>/fill/file")


def killed_for_memory(guest):
    return re.findall(r"Killed process \d+ \((.*?)\)", guest.run("dmesg").stdout)


def profile(lab, arguments):
    result = lab.host.run(f"vmperf profile {arguments} -d 1.5 -o /tmp/out.folded")
    return Folded(lab.host.read("/tmp/out.folded").decode()), result


def test_profiles_do_less_in_a_guest_that_is_nearly_full(arm64):
    guest = arm64.start_guest("small", cid=51, memory_mb=128)
    # The kernel derives this limit from the memory that the initramfs leaves, which allows about 500.
    guest.run("sysctl -w kernel.threads-max=2000")
    guest.start("crowd 1 500 0", ready="ready")
    leave_available(guest, 26)
    asleep, _ = profile(arm64, "--vm small -n crowd --off-cpu")
    assert asleep.percent("live") >= 98
    assert asleep.total == pytest.approx(501 * 1.5e6, rel=0.25)

    guest.start("loop forever", ready="ready")
    with Measurement(arm64.host, "vmperf profile --vm small -n loop -F 2999 -o /tmp/out.folded") as running:
        # The ring overflows in this pause, however fast the agent reads it otherwise.
        agent = guest.agent.pid
        guest.run(f"sleep 0.5; kill -STOP {agent}; sleep 0.2; kill -CONT {agent}; sleep 0.5")
    assert Folded(arm64.host.read("/tmp/out.folded").decode()).percent("main") >= 90, running.result.stdout
    assert "its buffers were smaller than usual" in running.result.stderr

    leave_available(guest, 11)
    refused = arm64.host.run("vmperf profile --vm small -n loop -d 1", check=False)
    assert refused.status == 1 and "kB of memory available" in refused.stderr
    target = arm64.host.run("vmperf stat --vm small -n loop -d 300ms --json").json_lines()[-1]["targets"][0]
    assert target["cpu_ns"] > 0 and target["method"] == "per-task"
    assert killed_for_memory(guest) == []


def test_a_profile_stays_within_the_agents_cgroup(arm64):
    guest = arm64.start_guest("limited", cid=52)
    make_cgroup(guest, "agent")
    guest.run("echo +memory >/sys/fs/cgroup/cgroup.subtree_control; cd /sys/fs/cgroup/agent; "
              f"echo 18M >memory.max; echo {guest.agent.pid} >cgroup.procs")
    guest.start("crowd 1 500 0", ready="ready")
    asleep, _ = profile(arm64, "--vm limited -n crowd --off-cpu")
    assert asleep.percent("live") >= 98
    assert "\nmax 0\n" in guest.read("/sys/fs/cgroup/agent/memory.events").decode()


def test_a_process_whose_memory_does_not_answer_holds_up_nothing(arm64, method):
    """Reading a FIFO waits as reading these files does while the process swaps."""
    guest = arm64.start_guest("stuck", cid=53)
    guest.start_agent(counting=method)
    stuck = guest.start("idle swapping", ready="ready")
    guest.run(f"mkfifo /fifo; cd /proc/{stuck.pid}; for file in cmdline maps mem; do "
              "mount --bind /fifo $file; done")
    guest.start("loop forever", ready="ready")
    waiting = arm64.host.start("vmperf profile --vm stuck -n idle --off-cpu")
    waiting.wait_for_line("tracing", "stderr")

    lines = arm64.host.run("vmperf stat --vm stuck --match 'loop for' -d 1 -I 200 --json").json_lines()
    for line in lines:
        (target,) = line["targets"]
        assert target["processes"] == 1 and target["incomplete"] is None and target["cpu_ns"] > 0
    running, _ = profile(arm64, "--vm stuck -n loop")
    assert running.percent("main") >= 90

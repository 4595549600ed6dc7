"""The parts of a target's time and of a VM's steal, against the kernel's own figures and perf."""

import re

import pytest

from harness import Measurement
from harness.cgroups import CGROUPS, limit_cpu

WORK = 200_000_000


def schedstat(machine, pid):
    """Run time and wait time."""
    return [int(field) for field in machine.read(f"/proc/{pid}/schedstat").split()[:2]]


@pytest.mark.usefixtures("each_kernel")
def test_the_parts_agree_with_schedstat(arm64, method):
    guest = arm64.guest()
    guest.start_agent(counting=method)
    loop = guest.start(f"exec loop {WORK} --wait", ready="ready")
    guest.start("service hot forever", ready="ready")
    # A rival that never sleeps would switch in step with the guest's scheduler, and always hit one thread.
    arm64.host.start("renice -n -20 -p $$; exec service bursts forever", ready="ready")
    before = schedstat(guest, loop.pid)
    with arm64.measure(f"--vm web1 -p {loop.pid} --as it -e task-clock") as stat:
        loop.trigger()
        # It can be preempted after it has printed, and that wait is known only when it ends.
        guest.wait_until(f"grep -q '^State:.S' /proc/{loop.pid}/status")
    ran_ns, waited_ns = (now - earlier for now, earlier in zip(schedstat(guest, loop.pid), before))
    time = stat.target("web1", "it")["time"]
    # An instruction takes a nanosecond here.
    assert time["running_ns"] == pytest.approx(WORK, rel=0.1)
    assert 0.3 < time["stolen_ns"] / (time["running_ns"] + time["stolen_ns"]) < 0.7
    assert time["queued_ns"] == pytest.approx(waited_ns, rel=0.02)
    assert ran_ns in (pytest.approx(time["running_ns"], rel=0.02),
                      pytest.approx(time["running_ns"] + time["stolen_ns"], rel=0.02))
    assert time["throttled_ns"] == 0


@pytest.mark.usefixtures("each_kernel")
def test_sleep_is_not_taken_for_a_wait(arm64, method):
    guest = arm64.guest()
    guest.start_agent(counting=method)
    guest.start("service naps forever", ready="ready")
    total = arm64.host.run("vmperf stat --json --vm web1 -n service -e task-clock -d 1").json_lines()[-1]
    assert total["targets"][0]["time"]["queued_ns"] < 0.1e9 and total["host"]["vcpu_wait_ns"] < 0.1e9
    assert total["findings"] == []


def test_throttled_time_agrees_with_cpu_stat(arm64, method):
    guest = arm64.guest()
    guest.start_agent(counting=method)
    loop = guest.start(f"exec loop {WORK} --wait", ready="ready")
    limit_cpu(guest, "shop", loop.pid, 0.25)
    with arm64.measure("--vm web1 -n loop -e task-clock") as stat:
        loop.trigger()
    throttled_us = int(re.search(r"throttled_usec (\d+)",
                                 guest.run(f"cat {CGROUPS}/shop/cpu.stat").stdout)[1])
    # The cgroup can be throttled for one more period as the thread goes to sleep.
    assert stat.target("web1", "loop")["time"]["throttled_ns"] == pytest.approx(throttled_us * 1000, abs=60e6)
    assert "/shop" in stat.total("web1")["findings"][0]["message"]


def test_steal_is_charged_as_perf_sched_sees_it(arm64):
    """The vCPU is always runnable, so it waits for all the time that the host process runs."""
    arm64.guest().start("loop forever", ready="ready")
    arm64.host.run("cp -f $(which loop) /tmp/backup")
    with Measurement(arm64.host, "perf sched record -o /tmp/sched.data"):
        with arm64.measure("--vm web1 -n loop -e task-clock -I 100 --attribute-steal") as stat:
            arm64.host.run(f"/tmp/backup {WORK}")
    for record in [*stat.records("interval", "web1"), stat.total("web1")]:
        host = record["host"]
        assert sum(wait["wait_ns"] for wait in host["waited_for"]) == host["vcpu_wait_ns"]
    trace = arm64.host.run("perf script -i /tmp/sched.data -F event,trace | grep stat_runtime").stdout
    ran_ns = sum(map(int, re.findall(r"comm=backup pid=\d+ runtime=(\d+)", trace)))
    assert (host["waited_for"][0]["kind"], host["waited_for"][0]["name"]) == ("process", "backup")
    assert host["waited_for"][0]["wait_ns"] == pytest.approx(ran_ns, rel=0.05)

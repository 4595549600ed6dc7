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
    arm64.host.start("loop forever", ready="ready")
    before = schedstat(guest, loop.pid)
    with arm64.measure(f"--vm web1 -p {loop.pid} --as it -e task-clock") as stat:
        loop.trigger()
    ran_ns, waited_ns = (now - earlier for now, earlier in zip(schedstat(guest, loop.pid), before))
    time = stat.target("web1", "it")["time"]
    # An instruction takes a nanosecond here.
    assert time["running_ns"] == pytest.approx(WORK, rel=0.1)
    assert time["stolen_ns"] == pytest.approx(WORK, rel=0.25)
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
    assert stat.target("web1", "loop")["time"]["throttled_ns"] == pytest.approx(throttled_us * 1000, rel=0.05)
    assert "/shop" in stat.total("web1")["findings"][0]["message"]


def test_steal_is_charged_as_perf_sched_sees_it(arm64):
    loop = arm64.guest().start(f"loop {WORK} --wait", ready="ready")
    arm64.host.run("cp -f $(which loop) /tmp/backup")
    with Measurement(arm64.host, "perf sched record -o /tmp/sched.data"):
        with arm64.measure("--vm web1 -n loop -e task-clock -I 100 --attribute-steal") as stat:
            hog = arm64.host.start("exec /tmp/backup forever", ready="ready")
            loop.trigger()
            hog.kill()
    for record in [*stat.records("interval", "web1"), stat.total("web1")]:
        host = record["host"]
        assert sum(wait["wait_ns"] for wait in host["waited_for"]) == host["vcpu_wait_ns"]
    # The time for which the hog ran between the vCPU's preemption and its return.
    vmm = arm64.host.run(f"ls /proc/{arm64.guest().pid}/task").stdout.split()
    switches = arm64.host.run("perf script -i /tmp/sched.data -F time,event,trace | grep sched_switch").stdout
    charged, waiting, last = 0, set(), 0
    for now, previous, state, following in re.findall(
            r"([\d.]+): .* prev_pid=(\d+) .* prev_state=(.).* next_pid=(\d+)", switches):
        charged += (float(now) - last) * 1e9 if waiting and int(previous) == hog.pid else 0
        waiting = (waiting | {previous} if previous in vmm and state == "R" else waiting) - {following}
        last = float(now)
    assert (host["waited_for"][0]["kind"], host["waited_for"][0]["name"]) == ("process", "backup")
    assert host["waited_for"][0]["wait_ns"] == pytest.approx(charged, rel=0.1)

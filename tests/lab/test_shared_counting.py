"""Shared counters in a real guest: the budget, our own cost, and what is left behind."""

import pytest

from harness.cgroups import CGROUPS, inside, make_cgroup

LOOP = 100_000_000
REQUESTS = 4000

pytestmark = pytest.mark.usefixtures("each_kernel")


def codes(total):
    return [finding["code"] for finding in total["findings"]]


def open_descriptors(guest, kind):
    return int(guest.run(f"ls -l /proc/[0-9]*/fd 2>/dev/null | grep -c {kind}", check=False).stdout)


@pytest.mark.parametrize("how", ["requests", "waves"])
def test_a_switch_heavy_service_is_estimated_within_the_budget(arm64, how):
    service = arm64.guest().start(f"service {how} {REQUESTS} --wait", ready="ready")
    totals = {}
    for budget in ("none", "2"):
        with arm64.measure(f"--vm web1 -n server -e instructions:u,cycles,page-faults,cs "
                           f"--overhead {budget}") as stat:
            service.trigger()
        totals[budget == "none"] = stat.total("web1")
    exact, estimated = (totals[is_exact]["targets"][0]["events"] for is_exact in (True, False))

    assert exact["instructions:u"]["value"] >= REQUESTS * 30_000
    for event in ("instructions:u", "cycles"):
        assert (exact[event]["status"], estimated[event]["status"]) == ("counted", "scaled")
        assert estimated[event]["value"] == pytest.approx(exact[event]["value"], rel=0.05)
        assert 0 < estimated[event]["coverage"] < 0.8
    assert (estimated["cs"]["status"], estimated["page-faults"]["status"]) == ("counted", "counted")
    assert estimated["cs"]["value"] == pytest.approx(REQUESTS, rel=0.1)
    assert not {"exit-heavy", "multiplexed"} & {*codes(totals[True]), *codes(totals[False])}


def test_a_cpu_bound_process_is_counted_exactly_and_in_every_interval(arm64):
    loop = arm64.guest().start(f"loop {8 * LOOP} --wait", ready="ready")
    with arm64.measure("--vm web1 -n loop -I 100") as stat:
        loop.trigger()
    total = stat.total("web1")
    assert total["targets"][0]["events"]["instructions"]["status"] == "counted"
    assert total["findings"] == []
    busy = [record["targets"][0]["cpu_ns"] or 0 for record in stat.records("interval", "web1")]
    assert sum(cpu_ns > 50e6 for cpu_ns in busy) >= 6


def test_our_own_exits_are_reported_and_not_held_against_the_guest(arm64, method):
    guest = arm64.guest()
    guest.start_agent(counting=method)
    guest.start("service requests forever", ready="ready")

    def measure(events):
        command = f"vmperf stat --json --vm web1 -n server -e {events} --overhead none -d 1"
        return arm64.host.run(command).json_lines()[-1]

    without, total = measure("task-clock"), measure("cycles,instructions")
    with_ours, alone = (run["exits"]["reasons"].get("sys64", {"count": 0})["count"]
                        for run in (total, without))
    caused = with_ours - alone

    assert without["overhead"]["exits"] == 0
    assert total["overhead"]["exits"] == pytest.approx(caused, rel=0.15)
    assert "exit-heavy" not in codes(total)
    (finding,) = (finding for finding in total["findings"] if finding["code"] == "observer-effect")
    assert "--overhead" in finding["message"]


def test_all_collectors_open_each_counter_once(arm64):
    guest = arm64.guest()
    guest.wait_until("! ls -l /proc/[0-9]*/fd 2>/dev/null | grep -q perf_event")
    with arm64.measure("--vm web1 -n loop -e cycles,instructions"):
        with arm64.measure("--vm web1 --top 5 -a --unit web -e cycles,instructions"):
            # The third is the clock of their group.
            assert open_descriptors(guest, "perf_event") == 3


def test_short_processes_in_a_cgroup_that_is_gone_again_are_counted(arm64):
    guest = arm64.guest()
    make_cgroup(guest, "jobs")
    job = inside("jobs/one", f"exec loop {LOOP // 100}")
    with arm64.measure("--vm web1 --cgroup '/jobs/*' --as jobs -e instructions:u --overhead none") as stat:
        guest.run(f"for i in $(seq 20); do mkdir {CGROUPS}/jobs/one; sh -c '{job}'; "
                  f"rmdir {CGROUPS}/jobs/one; done")
    target = stat.target("web1", "jobs")
    assert target["events"]["instructions:u"]["value"] == pytest.approx(LOOP // 5, rel=0.02)
    assert target["incomplete"] is None


def test_a_kernel_without_btf_gets_the_fallback_and_the_reason(arm64):
    guest = arm64.guest()
    guest.run("mount -t tmpfs none /sys/kernel/btf")
    guest.run_afterwards("umount /sys/kernel/btf")
    guest.start_agent(counting="")
    loop = guest.start(f"loop {LOOP} --wait", ready="ready")
    with arm64.measure("--vm web1 -n loop -e instructions:u") as stat:
        loop.trigger()
    target = stat.target("web1", "loop")
    assert target["events"]["instructions:u"]["value"] == pytest.approx(LOOP, rel=0.001)
    assert target["method"] == "per-task" and "no BTF" in target["method_reason"]


def test_a_killed_agent_leaves_no_program_and_no_counter(arm64):
    guest = arm64.guest()
    guest.run("sysctl -w net.core.bpf_jit_enable=1 net.core.bpf_jit_kallsyms=1")
    is_loaded = "grep -q 'bpf_prog_.*_vmperf_' /proc/kallsyms"
    arm64.host.start("vmperf stat --vm web1 --json -I 100").wait_for_json(
        lambda record: record["targets"] and record["targets"][0]["method"] == "shared")
    guest.run(is_loaded)
    guest.agent.kill()
    guest.wait_until(f"! {is_loaded}")
    assert open_descriptors(guest, "perf_event") == 0


def test_a_pause_and_cpu_hotplug_give_no_spike(arm64):
    guest = arm64.guest("smp")
    online = "/sys/devices/system/cpu/cpu1/online"
    guest.run_afterwards(f"echo 1 >{online}")
    loop = guest.start("taskset 2 loop forever", ready="ready")
    with arm64.measure("--vm smp -n loop -I 200 -e instructions:u,task-clock") as stat:
        guest.pause()
        arm64.host.run("sleep 0.5")
        guest.resume()
        guest.run(f"echo 0 >{online}; echo 1 >{online}; sleep 0.2; taskset -p 2 {loop.pid}; sleep 0.5")
    read = [record["targets"][0] for record in stat.records("interval", "smp")
            if record["targets"][0]["seconds"]]
    # An instruction takes a nanosecond here.
    for target in read:
        assert (target["events"]["instructions:u"]["value"] or 0) <= 1.1e9 * target["seconds"] + 10e6
        assert target["cpu_ns"] <= 1.1e9 * target["seconds"] + 10e6
    assert read[-2]["events"]["instructions:u"]["status"] == "counted"
    assert read[-2]["events"]["instructions:u"]["value"] > 0


def test_events_that_threads_inherit_cannot_exhaust_the_guests_memory(arm64, method):
    guest = arm64.guest()
    guest.start_agent(counting=method)
    names = "page-faults minor-faults major-faults cs migrations alignment-faults emulation-faults cpu-clock"
    events = ",".join(f"{name}{modes}" for modes in ("", ":u", ":k", ":uk", ":I", ":uI", ":kI", ":ukI")
                      for name in names.split())
    shell = guest.start("echo ready; until [ -e /tmp/go ]; do sleep 0.1; done; crowd 1 400 0", ready="ready")
    guest.run_afterwards("rm /tmp/go")

    def kernel_kb():
        return int(guest.run("grep SUnreclaim /proc/meminfo").stdout.split()[1])

    before = kernel_kb()
    with arm64.measure(f"--vm web1 -p {shell.pid} --as it -e {events}") as stat:
        guest.run("touch /tmp/go")
        shell.wait_for_line(r"ready \d")
        guest.run("sleep 0.5")
        # The events alone would take 35 MB.
        assert kernel_kb() - before < 15_000
    assert stat.target("web1", "it")["incomplete"] == (None if method == "shared" else "limit")

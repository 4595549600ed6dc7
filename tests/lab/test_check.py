"""`vmperf check`, and the verdicts of the measuring commands, on a real host with real guests."""

import re
from datetime import datetime

import pytest


def check(lab, arguments="", **options):
    result = lab.host.run(f"vmperf check --json {arguments}", check=False, **options)
    assert result.stdout, result.stderr
    return result.status, result.json()


def outcome(lab, arguments=""):
    status, verdict = check(lab, arguments)
    return status, verdict["status"], verdict["reason"]


def listed(lab, name):
    return next(vm["vpmu"] for vm in lab.host.run("vmperf list --json").json_lines() if vm["name"] == name)


def test_a_normal_guest_works_and_lacks_cache_events(arm64):
    arm64.guest("web1")
    status, verdict = check(arm64, "--vm web1")
    assert (status, verdict["status"], verdict["scope"]) == (0, "working", "vm")
    assert verdict["platform"] == "qemu-kvm"
    assert (verdict["counters"], verdict["sampling"], verdict["needs_power_cycle"]) == (7, True, False)
    assert outcome(arm64, "--vm web1 --require cache-misses") == (12, "partial", "cpu-lacks-event")


def test_pmu_off_is_named(arm64):
    arm64.guest("web2")
    status, verdict = check(arm64, "--vm web2 --save-facts /tmp/web2.facts")
    assert (status, verdict["status"], verdict["reason"]) == (10, "absent", "vmm-pmu-off")
    assert verdict["needs_power_cycle"] and "pmu=on" in verdict["fix"]
    assert check(arm64, "--facts /tmp/web2.facts") == (status, verdict)
    assert listed(arm64, "web2")["reason"] == "vmm-pmu-off"


def test_stat_explains_once_and_obeys_require(arm64):
    arm64.guest("web1"), arm64.guest("web2")
    assert arm64.host.run("vmperf stat --vm web2 -n init -I 50 -d 200ms").stderr.count("pmu=on") == 1
    for arguments, status in [("web2 --require cycles", 10), ("web1 --require cache-misses", 12),
                              ("web1 --require no-such-event", 2), ("web1 --require cycles", 0)]:
        result = arm64.host.run(f"vmperf stat -n init --vm {arguments} -- echo measured", check=False)
        assert (result.status, "measured" in result.stdout) == (status, status == 0), result.stderr


def test_counters_that_the_host_has_taken(arm64):
    guest = arm64.guest("web1")
    assert listed(arm64, "web1")["status"] == "working"
    holder = arm64.host.start("hold-counters 1 6", ready="ready")
    assert listed(arm64, "web1")["status"] == "miscounting"
    status, verdict = check(arm64, "--vm web1")
    assert (status, verdict["status"], verdict["reason"]) == (14, "miscounting", "host-counters-taken")
    assert f"hold-counters (pid {holder.pid}," in verdict["fix"]
    assert outcome(arm64) == (13, "busy", "host-counters-taken")

    loop = guest.start("loop 50000000 --wait", ready="ready")
    with arm64.measure("--vm web1 -n loop") as stat:
        loop.trigger()
    events = stat.target("web1", "loop")["events"]
    assert [events[name]["status"] for name in ("cycles", "instructions", "task-clock")] == [
        "suspect", "suspect", "counted"]
    assert "hold-counters" in stat.result.stderr

    holder.kill()
    assert listed(arm64, "web1")["status"] == "working"


def test_counters_that_are_taken_during_a_run_turn_suspect(arm64):
    arm64.guest("web1").start("loop forever", ready="ready")
    stat = arm64.host.start("vmperf stat --vm web1 -n loop -I 50 --json --host-events none --exits off")

    def instructions(interval):
        return interval["targets"][0]["events"]["instructions"]["status"]

    stat.wait_for_json(lambda interval: instructions(interval) == "counted"
                       and interval["vpmu"]["status"] == "working")
    arm64.host.start("hold-counters 1 6", ready="ready")
    stat.wait_for_json(lambda interval: instructions(interval) == "suspect", limit=100)
    stat.wait_for_json(lambda interval: interval["vpmu"]["reason"] == "host-counters-taken", limit=100)
    assert "hold-counters" in stat.stop().stderr


def test_honest_slow_counts_are_not_suspect(arm64):
    """dd is all but always in the kernel, and the host takes the vCPU away for half of the time."""
    arm64.guest("web1").start("dd if=/dev/zero of=/dev/null bs=32M")
    arm64.host.start("loop forever", ready="ready")
    lines = arm64.host.run("vmperf stat --vm web1 -n dd -e instructions:u,instructions -I 20 -d 200ms --json")
    spans = [line["targets"][0]["events"] for line in lines.json_lines()]
    assert "suspect" not in {event["status"] for events in spans for event in events.values()}
    assert spans[-1]["instructions:u"]["value"] < spans[-1]["instructions"]["value"] / 1000


def test_a_guest_whose_own_counters_are_pinned_is_busy_until_they_are_freed(arm64):
    holder = arm64.guest("web1").start("hold-counters 0 6", ready="ready")
    status, verdict = check(arm64, "--vm web1")
    assert (status, verdict["status"], verdict["reason"]) == (13, "busy", "counters-taken")
    assert f"hold-counters (pid {holder.pid}, 6 events)" in verdict["fix"]
    waiting = arm64.host.start("vmperf check --vm web1 --wait 60s")
    waiting.wait_for_line("waiting for a free counter", stream="stderr")
    holder.kill()
    assert waiting.wait().status == 0


def test_a_guest_under_full_load_works_every_time(arm64):
    guest = arm64.guest("web1")
    for _ in range(2):
        guest.start("loop forever", ready="ready")
    verdicts = arm64.host.run("for i in $(seq 20); do vmperf check --vm web1 --json; done").json_lines()
    assert [(verdict["status"], verdict["counters"]) for verdict in verdicts] == [("working", 7)] * 20


def test_the_verdict_is_kept_until_check_asks(arm64):
    arm64.guest("web1")
    listed(arm64, "web1")
    first, second = (datetime_of(listed(arm64, "web1")) for _ in range(2))
    before_check = datetime_of({"checked_at": arm64.host.run("date -u +%Y-%m-%dT%H:%M:%SZ").stdout.strip()})
    check(arm64, "--vm web1")
    assert abs((second - first).total_seconds()) < 0.1
    assert datetime_of(listed(arm64, "web1")) >= max(before_check, second)


def datetime_of(vpmu):
    return datetime.fromisoformat(vpmu["checked_at"])


def test_wait_waits_for_the_vm_and_its_agent(arm64):
    waiting = arm64.host.start("vmperf check --vm latecomer --wait 10m --json")
    waiting.wait_for_line("waiting for the VM", stream="stderr")
    guest = arm64.start_guest("latecomer", cid=63, pmu=False, agent=False)
    status, verdict = check(arm64, "--vm latecomer")
    assert (status, verdict["status"], verdict["reason"]) == (15, "unknown", "agent-unreachable")
    assert (verdict["predicted"]["status"], verdict["predicted"]["reason"]) == ("absent", "vmm-pmu-off")
    assert (verdict["counters"], verdict["sampling"], verdict["events"]) == (None, None, {})
    guest.start_agent()
    result = waiting.wait()
    assert (result.status, result.json()["reason"]) == (10, "vmm-pmu-off")


def test_a_host_that_can_give_a_vpmu(arm64):
    status, verdict = check(arm64)
    assert (status, verdict["status"], verdict["scope"]) == (0, "working", "host")
    assert verdict["platform"] == "qemu-tcg"
    assert [verdict["host"][key] for key in ("kvm", "vhost_vsock", "tracepoints", "mediated")] == [
        True, True, True, False]


def test_a_hosts_probe_passes_shared_counters_and_takes_none_from_a_guest(arm64):
    """The kernel reports each attribute. An event on the probe's own thread is in no vCPU's way."""
    if arm64.host.kernel < (6, 1):
        pytest.skip("this kernel does not take the kprobe")
    arm64.guest("web1")
    host, tracing = arm64.host, "cd /sys/kernel/tracing"
    host.start("hold-counters 2 8 --flexible", ready="ready")
    probe = "p:opened __arm64_sys_perf_event_open type=+u0(+0($arg1)):u32 bits=+u40(+0($arg1)):u64"
    probe += " pid=+8($arg1):s32"
    host.run(f"{tracing} && echo '{probe}' >> kprobe_events")
    host.run_afterwards(f"{tracing}; echo 0 > events/kprobes/opened/enable; echo -:opened >> kprobe_events")
    host.run(f"{tracing} && echo > trace && echo 1 > events/kprobes/opened/enable")
    for where in ("", "--vm web1", "--local"):
        assert check(arm64, where)[0] == 0
    # All zeroes is the call with no event that looks for a seccomp filter.
    hardware = re.findall(r"type=0 bits=([1-9]\d*) pid=(\S+)", host.run(f"{tracing} && cat trace").stdout)
    exclude_guest = 1 << 20
    assert {(int(bits) & exclude_guest, pid) for bits, pid in hardware} == {(exclude_guest, "0")}


@pytest.mark.parametrize("arguments", ["", "--vm web1"])
def test_a_host_without_a_pmu_is_the_cause(x86, arguments):
    x86.guest("web1")
    status, verdict = check(x86, arguments)
    expected = (14, "miscounting") if arguments and x86.pretends_a_vpmu else (10, "absent")
    assert (status, verdict["status"], verdict["reason"]) == (*expected, "host-no-pmu")
    assert verdict["host"]["kvm"] and verdict["host"]["tracepoints"]
    assert "-cpu host" not in x86.host.run(f"vmperf check {arguments}", check=False).stdout

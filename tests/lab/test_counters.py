"""More events than counters, on a host that holds some of them. The lab's PMU has seven."""

import signal
from pathlib import Path

import pytest

import pmu_checks
import self_check
from harness import Measurement

INSTRUCTIONS = 200_000_000
# The same event under different numbers, so that no two of them share a counter.
SIX_EVENTS = [f"instructions/name=i{n},config2={n}/u" for n in range(6)]


def guest_counting_by(lab, method):
    guest = lab.guest("web1")
    guest.start_agent(counting=method)
    return guest


def stat(lab, events):
    return lab.measure(
        f"--vm web1 -n loop -e {','.join(events)} --overhead none --host-events none --exits off")


def assert_right(measurement, statuses):
    for name, count in measurement.target("web1", "loop")["events"].items():
        assert count["status"] in statuses, (name, count)
        assert count["value"] is None or count["value"] == pytest.approx(INSTRUCTIONS, rel=0.1), (name, count)


def test_events_beyond_the_counters_that_work_take_turns(arm64, method):
    loop = guest_counting_by(arm64, method).start(f"loop {INSTRUCTIONS} --wait", ready="ready")
    arm64.host.start("hold-counters 0 3", ready="ready")
    with stat(arm64, SIX_EVENTS[:3]) as few:
        loop.trigger()
    assert_right(few, {"counted"})
    with stat(arm64, SIX_EVENTS) as many:
        loop.trigger()
    assert_right(many, {"scaled"})
    assert "take turns" in many.result.stderr


def test_collectors_together_stay_within_the_counters_that_work(arm64, method):
    loop = guest_counting_by(arm64, method).start(f"loop {INSTRUCTIONS} --wait", ready="ready")
    arm64.host.start("hold-counters 0 3", ready="ready")
    with stat(arm64, SIX_EVENTS[:2]) as first, stat(arm64, SIX_EVENTS[2:4]) as second:
        with stat(arm64, SIX_EVENTS[4:]) as third:
            # The probe would find no counter beside those events.
            assert arm64.host.run("vmperf check --vm web1 --json").json()["counters"] == 4
            loop.trigger()
    assert_right(first, {"counted", "scaled"})
    for measurement in (second, third):
        assert_right(measurement, {"counted", "scaled", "not-counted"})
        target = measurement.target("web1", "loop")
        assert target["incomplete"] is None and target["cpu_ns"] >= INSTRUCTIONS
    assert {measurement.total("web1")["vpmu"]["status"]
            for measurement in (first, second, third)} == {"working"}


@pytest.mark.parametrize("event", ["instructions", "instructions:u"])
def test_counters_that_the_host_takes_in_mid_run_are_marked(arm64, method, event):
    guest_counting_by(arm64, method).start("loop forever", ready="ready")
    run = arm64.host.start(f"vmperf stat --json --vm web1 -n loop -e {event} --host-events none -I 300")
    run.wait_for_line('"type": "interval"')
    arm64.host.run("sleep 0.45")
    arm64.host.start("hold-counters 1 6", ready="ready")
    arm64.host.run("sleep 0.7")
    run.signal(signal.SIGINT)
    counts = [(line["targets"][0]["events"][event], line["targets"][0]["cpu_ns"])
              for line in run.wait().json_lines()]
    # The last interval can be so short that the loop did not run in it.
    counts = [(count, cpu_ns) for count, cpu_ns in counts if cpu_ns > 10e6]
    assert [counts[index][0]["status"] for index in (0, -2, -1)] == ["counted", "suspect", "suspect"]
    for count, cpu_ns in counts:
        assert count["status"] == "suspect" or count["value"] == pytest.approx(cpu_ns, rel=0.1), counts


def test_a_profile_leaves_the_working_counters_to_a_count(arm64, method):
    loop = guest_counting_by(arm64, method).start(f"loop {INSTRUCTIONS} --wait", ready="ready")
    arm64.host.start("hold-counters 0 3", ready="ready")
    with stat(arm64, SIX_EVENTS[:4]) as count:
        refused = arm64.host.run("vmperf profile --vm web1 -n loop -e cycles -d 1", check=False)
        with Measurement(arm64.host, "vmperf profile --vm web1 -n loop") as profile:
            loop.trigger()
    assert_right(count, {"counted", "scaled"})
    assert refused.status == 1 and "counts are using all" in refused.stderr
    assert "sampling cpu-clock" in profile.result.stderr and "counts are using all" in profile.result.stderr


@pytest.mark.parametrize("held", [0, 2])
def test_serve_top_and_stat_together_give_no_finding(arm64, held):
    """With two counters held, five are left, as on an x86 host with its NMI watchdog."""
    arm64.guest("web1").start("loop forever", ready="ready")
    arm64.host.start(f"hold-counters 0 {held}", ready="ready")
    arm64.host.start("vmperf serve --vm web1 -n loop").wait_for_line("serving http://", "stderr")
    arm64.host.copy_in(Path("/lib/terminfo/v/vt100"), "/run/vt100")
    arm64.host.run("mkdir -p /run/terminfo/v && mv /run/vt100 /run/terminfo/v")
    top = arm64.host.start(
        "exec env TERM=vt100 TERMINFO=/run/terminfo vmperf top --vm web1 <>/dev/console >&0")
    broker = f"$(tr -d ' ' </proc/{top.pid}/task/{top.pid}/children)"
    arm64.host.wait_until(f"ls -l /proc/{broker}/fd | grep -q perf_event")
    # Until top has probed the vPMU, which is a cost that all collectors report.
    arm64.host.run("sleep 1.5")
    total = arm64.host.run("vmperf stat --vm web1 -d 1500ms --json").json_lines()[-1]
    assert top.running and total["findings"] == [] and total["vpmu"]["status"] == "working"
    (target,) = (target for target in total["targets"] if target["name"] == "loop")
    assert target["events"]["instructions"]["value"] == pytest.approx(target["cpu_ns"], rel=0.1)


def test_default_host_events_take_only_what_is_left(arm64):
    loop = arm64.guest("web1").start(f"loop {INSTRUCTIONS} --wait", ready="ready")
    arm64.host.start("hold-counters 0 2", ready="ready")
    with Measurement(arm64.host, "vmperf stat --json --vm web1 -n loop") as measurement:
        loop.trigger()
    total = measurement.total("web1")
    cycles, instructions = (total["host"]["events"][name]["guest"] for name in ("cycles", "instructions"))
    assert cycles["status"] == "counted" and cycles["value"] == pytest.approx(INSTRUCTIONS, rel=0.1)
    assert instructions[
        "status"] == "not-counted" and "does not count instructions" in measurement.result.stderr
    assert total["findings"] == []


def test_events_finds_what_the_vpmu_counts(arm64):
    arm64.guest("web1"), arm64.guest("web2")

    def statuses(vm):
        return {
            row["name"]: row["status"]
            for row in arm64.host.run(f"vmperf events --vm {vm} --json").json_lines()}

    working, absent = statuses("web1"), statuses("web2")
    assert working["instructions"] == working["page-faults"] == "counted" and working[
        "cache-misses"] == "not-supported"
    assert [status for name, status in working.items() if name.endswith("/inst_retired/")] == ["counted"]
    assert absent["instructions"] == "not-supported" and absent["sched:sched_switch"] is None
    arm64.host.start("hold-counters 1 6", ready="ready")
    assert statuses("web1")["instructions"] == "suspect"


@pytest.fixture
def on_host(arm64):
    return lambda command: arm64.host.run(command).stdout


def test_the_checks_for_a_real_pmu_hold_for_counting(on_host, method):
    pmu_checks.check_default_budget(on_host, method)
    pmu_checks.check_more_events_than_counters(on_host, method)


def test_the_check_for_a_real_host_passes(on_host):
    lines = self_check.report(on_host, "/tmp")
    print(*lines, sep="\n")
    assert lines[-1] == "0 failed" and sum(line.startswith("ok") for line in lines) == 8, lines

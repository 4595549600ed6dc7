"""The main job over real vsock: a guest's process, merged with its VM's totals and exits."""

import pytest

import demo

LOOP = 200_000_000
CPUIDS = 20_000


def counted(event):
    assert event["status"] == "counted", event
    return event["value"]


def guest_mode_instructions(total):
    return counted(total["host"]["events"]["instructions"]["guest"])


@pytest.mark.main_job
def test_a_known_loop_is_counted_within_a_thousandth(arm64):
    guest = arm64.guest("web1")
    loop = guest.start(f"loop {LOOP} --wait", ready="ready")
    guest.start("idle", ready="ready")
    with arm64.measure("--vm web1 -n loop -n idle -e instructions:u") as stat:
        loop.trigger()

    busy, idle = stat.target("web1", "loop"), stat.target("web1", "idle")
    instructions = counted(busy["events"]["instructions:u"])
    assert instructions == pytest.approx(LOOP, rel=0.001)
    assert (busy["processes"], busy["incomplete"], idle["processes"]) == (1, None, 1)
    assert counted(idle["events"]["instructions:u"]) < LOOP / 1000
    total = stat.total("web1")
    assert instructions <= guest_mode_instructions(total) < 2 * instructions
    assert (total["agent"]["status"], total["vpmu"]["status"]) == ("connected", "working")


@pytest.mark.main_job
def test_without_a_vpmu_all_else_is_still_measured(arm64):
    loop = arm64.guest("web2").start(f"loop {LOOP} --wait", ready="ready")
    with arm64.measure("--vm web2 -n loop") as stat:
        loop.trigger()

    events = stat.target("web2", "loop")["events"]
    for name in ("cycles", "instructions"):
        assert (events[name]["value"], events[name]["status"]) == (None, "not-supported")
    # An instruction takes one nanosecond here. A guest's task-clock also holds what its host did meanwhile.
    assert LOOP <= counted(events["task-clock"]) < 1.5 * LOOP
    total = stat.total("web2")
    assert total["vpmu"]["status"] == "absent"
    assert LOOP <= guest_mode_instructions(total) < 2 * LOOP
    assert LOOP <= total["host"]["vcpu_run_ns"] < 2 * LOOP
    assert total["exits"]["total"] > 0


@pytest.mark.main_job
def test_host_totals_follow_the_guests_load(arm64):
    arm64.guest("web2")
    arm64.guest("web1").start("loop forever", ready="ready")
    records = arm64.host.run("vmperf stat --json --vm web1 --vm web2 -n loop -d 500ms").json_lines()

    totals = {record["vm"]["name"]: record for record in records if record["type"] == "total"}
    busy, idle = totals["web1"], totals["web2"]
    assert guest_mode_instructions(busy) >= 10 * guest_mode_instructions(idle) > 0
    assert busy["host"]["vcpu_run_ns"] >= 10 * idle["host"]["vcpu_run_ns"] > 0


def test_exits_go_to_the_vm_that_made_them(x86):
    x86.guest("web2")
    cpuid = x86.guest("web1").start(f"cpuid {CPUIDS} --wait", ready="ready")
    with x86.measure("--vm web1 --vm web2 -n cpuid") as stat:
        cpuid.trigger()

    noisy, quiet = stat.total("web1")["exits"], stat.total("web2")["exits"]
    assert noisy["reasons"]["cpuid"]["count"] == pytest.approx(CPUIDS, rel=0.02)
    assert quiet["reasons"].get("cpuid", {"count": 0})["count"] < 0.02 * CPUIDS
    for exits in (noisy, quiet):
        assert sum(reason["count"] for reason in exits["reasons"].values()) + exits["lost"] == exits["total"]


def test_the_demo_shows_a_guest_with_a_vpmu_and_one_without(arm64, capsys):
    demo.show(arm64, demo.Narrator())

    _, listing, with_vpmu, without = capsys.readouterr().out.split("host# ")
    assert "web1" in listing and "web2" in listing
    assert "instructions" in with_vpmu and "not supported" not in with_vpmu
    assert "not supported" in without and "pmu=on" in without
    assert "Exits:" in with_vpmu and "Exits:" in without
    assert "vmperf:" not in with_vpmu

"""--attribute-exits, and the beacon's proof of which VM an agent is in."""

import pytest


def checked_total(stat, vm):
    """A VM's total, after checking that the parts add up in it and in every interval."""
    for record in [*stat.records("interval", vm), stat.total(vm)]:
        exits, targets = record["exits"], [target["exits"] for target in record["targets"]]
        placed = sum(target["total"] for target in targets)
        assert placed + sum(exits["unattributed"].values()) == exits["total"]
        for name, reason in exits["reasons"].items():
            assert sum(count_of(target, name) for target in targets) <= reason["count"]
    return stat.total(vm)


def count_of(exits, reason):
    return exits["reasons"].get(reason, {"count": 0})["count"]


@pytest.mark.parametrize("name, cpus", [("web1", [0]), ("smp", [0, 1])])
def test_exits_go_to_the_process_that_made_them(x86, name, cpus):
    guest = x86.guest(name)
    for cpu in cpus:
        guest.start(f"taskset -c {cpu} loop forever", ready="ready")
    cpuid = guest.start(f"taskset -c {cpus[-1]} cpuid 20000 --wait", ready="ready")
    # One long interval: on a loaded machine a tick may not wait for the emulated guest's answer.
    with x86.measure(f"--vm {name} -n loop -n cpuid -e task-clock --attribute-exits -I 600000") as stat:
        cpuid.trigger()

    exits = checked_total(stat, name)["exits"]
    maker, bystander = (stat.target(name, target) for target in ("cpuid", "loop"))
    assert bystander["events"]["task-clock"]["value"] > maker["events"]["task-clock"]["value"] / 2
    assert count_of(bystander["exits"], "cpuid") < 0.01 * count_of(exits, "cpuid")
    made = count_of(maker["exits"], "cpuid")
    assert 0.95 * count_of(exits, "cpuid") <= made <= 20000 * 1.005, (
        exits["unattributed"], x86.host.run("dmesg | grep -i -e tsc -e clocksource").stdout)
    assert 0 < exits["clock_error_ns"] < 1_000_000


def test_round_trips_align_the_clocks_where_there_is_no_beacon(arm64):
    guest = arm64.guest("smp")
    loop = guest.start("taskset -c 1 loop 200000000 --wait", ready="ready")
    guest.start("idle", ready="ready")
    with arm64.measure("--vm smp -n idle -n loop -e task-clock --attribute-exits") as stat:
        loop.trigger()

    exits = checked_total(stat, "smp")["exits"]
    # 0.2 s of work is interrupted by the guest's timer 250 times a second.
    assert count_of(stat.target("smp", "loop")["exits"], "irq") >= 45
    assert stat.target("smp", "idle")["exits"]["total"] == 0
    assert exits["unattributed"]["idle"] > 0
    assert exits["clock_error_ns"] > 0


def test_swapped_cids_are_a_mismatch(x86):
    one, other = x86.guest("web1"), x86.guest("web2")
    one.start("idle", ready="ready")
    swapped = f"--agent web1=vsock:{other.cid} --agent web2=vsock:{one.cid}"
    with x86.measure(f"{swapped} -n idle") as stat:
        one.run("true")

    for name in ("web1", "web2"):
        total = stat.total(name)
        assert total["agent"]["status"] == "mismatch"
        assert all(target["processes"] is None for target in total["targets"])
        assert total["vpmu"]["status"] == "unknown"
    assert stat.total("web1")["exits"]["total"] > 0
    assert f"its beacon came from web2 (pid {other.pid})" in stat.result.stderr


def test_an_agent_that_sends_no_visible_beacon_is_no_mismatch(x86):
    x86.guest("web1")
    x86.host.start("vmperf-agent serve --listen unix:/tmp/host-agent 2>&1", ready="listening on")
    result = x86.host.run("vmperf stat --json --agent web1=unix:/tmp/host-agent -n none -d 10ms")
    assert result.json_lines()[-1]["agent"]["status"] == "connected"


@pytest.mark.parametrize("lab, owner, claimant", [("x86", "connected", "mismatch"),
                                                  ("arm64", "unreachable", "unreachable")], indirect=["lab"])
def test_only_a_beacon_settles_a_contested_cid(lab, owner, claimant):
    guest = lab.guest("web1")
    claim = f"-name claimant -machine accel=kvm -smp 1 -m 16 -device vhost-vsock-pci,guest-cid={guest.cid}"
    lab.host.start(f"tiny-vm {claim} 9<>/dev/vhost-vsock", ready="ready")
    result = lab.host.run("vmperf stat --json --vm web1 --vm claimant -n none -d 10ms")
    statuses = {record["vm"]["name"]: record["agent"]["status"] for record in result.json_lines()}
    assert statuses == {"web1": owner, "claimant": claimant}

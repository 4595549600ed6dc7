"""--exits detail, against workloads whose accesses are known."""

import pytest

DETAIL = "--vm web1 -n nothing -e task-clock --host-events none --exits detail"


def details(stat):
    reasons = stat.total("web1")["exits"]["reasons"]
    for reason in reasons.values():
        assert sum(detail["count"] for detail in reason.get("details", ())) <= reason["count"]
    return {(name, detail["address"]): (detail["name"], detail["count"])
            for name, reason in reasons.items() for detail in reason.get("details", ())}


def test_ports_and_addresses_on_amd(x86):
    guest = x86.guest()
    with x86.measure(DETAIL) as stat:
        guest.run("device-reads 300; for i in 1 2 3 4 5; do devmem 0xfed40000; done")
    found = details(stat)
    assert found["io", "0x3fe"] == ("serial", pytest.approx(300, abs=5))
    assert found["npf", "0xfed40000"][1] == 5
    assert all(name for (reason, _), (name, _) in found.items() if reason == "msr")


def test_ports_and_addresses_on_intel(intel):
    workload = intel.guest().start("known-exits 100 --wait", ready="ready")
    with intel.measure(DETAIL) as stat:
        workload.trigger()
    found = details(stat)
    assert found["io_instruction", "0x2f0"] == (None, 500)
    assert found["ept_misconfig", "0xfed40000"][1] == 400


def test_devices_and_system_registers_on_arm64(arm64):
    guest = arm64.guest()
    with arm64.measure(DETAIL.replace("-n nothing -e task-clock", "-a -e cycles")) as stat:
        guest.run("head -c 500 /dev/zero | tr '\\0' . >/dev/console")
    found = details(stat)
    name, count = found["dabt_low", "0x9000000"]
    assert "pl011" in name and count == pytest.approx(500, abs=5)
    assert any(name and name.startswith("PM") for (reason, _), (name, _) in found.items()
               if reason == "sys64")


def test_a_guest_cannot_make_the_list_of_addresses_grow(x86):
    guest = x86.guest()
    with x86.measure(DETAIL) as stat:
        guest.run("SWEEP=1 device-reads 1000")
    assert 100 < len(details(stat)) <= 140
    assert stat.total("web1")["exits"]["reasons"]["npf"]["count"] >= 1000

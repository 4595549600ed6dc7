"""Every release must read this recording, and it is never made anew.

It is from the arm64 lab: web1 has a vPMU, web2 has none, and each ran a loop of 200,000,000 instructions.
"""

import pytest

from programs import REPOSITORY
from recordings import query

FIXTURE = REPOSITORY / "tests/fixtures/recordings/format-1.vmperf"


def total_of(vmperf, vm):
    report = vmperf("report", FIXTURE, "--vm", vm, "--json")
    *intervals, total = report.json_lines()
    assert len(intervals) == 5 and report.stderr == ""
    return total


def test_each_guest_has_its_loop(vmperf):
    web1, web2 = total_of(vmperf, "web1"), total_of(vmperf, "pid:110")
    assert (web1["vm"]["uuid"], web2["vm"]["name"]) == ("3f6c1d0e-8a52-4b7e-9c14-5d2e7a90b001", "web2")
    assert web1["time"] == "2026-12-25T11:05:41.259Z"
    assert (web1["vpmu"]["status"], web2["vpmu"]["reason"]) == ("working", "vmm-pmu-off")
    counted, missing = (total["targets"][0] for total in (web1, web2))
    assert counted["events"]["instructions:u"] == {"value": 200_000_402, "status": "counted", "coverage": 1}
    assert missing["events"]["instructions:u"] == {"value": None, "status": "not-supported", "coverage": 0}
    assert counted["by_process"][0]["events"]["instructions:u"]["value"] == 200_000_402
    for total in (web1, web2):
        assert total["host"]["events"]["instructions"]["guest"]["value"] == pytest.approx(2e8, rel=0.01)
        assert total["host"]["by_vcpu"][0]["run_ns"] == pytest.approx(2e8, rel=0.03)  # 1 ns an instruction


@pytest.mark.parametrize("vm, exits, of_loop", [("web1", 410, 147), ("web2", 194, 103)])
def test_the_exits_are_those_that_were_worked_out_when_it_was_made(vmperf, vm, exits, of_loop):
    total = total_of(vmperf, vm)
    assert (total["exits"]["total"], total["targets"][0]["exits"]["total"]) == (exits, of_loop)
    assert total["exits"]["reasons"]["irq"]["p50_ns"] == pytest.approx(2300, rel=0.125)
    stored = query(FIXTURE, "SELECT reason, sum(count) AS count, sum(time_ns) AS time_ns FROM exit_reasons"
                   f" WHERE vm = '{vm}' GROUP BY reason")
    reasons = total["exits"]["reasons"]
    assert {name: (reason["count"], reason["time_ns"]) for name, reason in reasons.items()} == {
        row["reason"]: (row["count"], row["time_ns"]) for row in stored}


def test_the_heading_names_the_labs_host(vmperf):
    assert "1 CPU, aarch64, Linux 6.1.0-59-cloud-arm64" in vmperf("report", FIXTURE).stdout.splitlines()[0]

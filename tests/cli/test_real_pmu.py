"""This machine's own PMU, if it has one that perf can use."""

import os

import pytest

import pmu_checks
from programs import SANITIZED, WORKLOADS, run

METHODS = ["shared", "per-task"]


def shell(command):
    path = f"{SANITIZED}/bin:{WORKLOADS}:{os.environ['PATH']}"
    return run("env", f"PATH={path}", "sh", "-c", command).stdout


@pytest.fixture(scope="module", autouse=True)
def working_pmu():
    count = pmu_checks.perf_count(shell, "instructions:u")
    if count is None:
        pytest.skip("this machine has no PMU: perf cannot count instructions")
    if count != pytest.approx(pmu_checks.INSTRUCTIONS, rel=0.05):
        assert "vPMU: working" not in shell("vmperf-agent check || true")
        pytest.skip(
            f"this machine's PMU miscounts: perf read {count} for {pmu_checks.INSTRUCTIONS} instructions")
    if os.geteuid() != 0:
        pytest.skip("shared counters need root")


@pytest.mark.parametrize("method", METHODS)
def test_stat_counts_known_work_as_perf_does(method):
    pmu_checks.check_stat(shell, method)


@pytest.mark.parametrize("method", METHODS)
def test_more_events_than_counters_are_right_or_marked(method):
    pmu_checks.check_more_events_than_counters(shell, method)


@pytest.mark.parametrize("method", METHODS)
def test_the_default_budget_gives_right_counts_or_good_estimates(method):
    pmu_checks.check_default_budget(shell, method)


def test_a_profile_on_cycles_has_the_known_shares(tmp_path):
    pmu_checks.check_profile(shell, tmp_path)


def test_check_agrees_with_perf():
    pmu_checks.check_verdict(shell)

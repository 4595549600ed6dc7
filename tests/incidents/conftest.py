"""The lab of the incident suite, and its scorecard. See docs/testing.md."""

import functools

import pytest

from harness import Lab, LabOptions
from loads import Site

DISK = ["-drive", "file=/tmp/{name}.disk,format=raw,if=none,id=disk",
        "-device", "virtio-blk-device,drive=disk"]


@pytest.fixture(scope="session")
def incident_lab():
    # At 4 ns for each instruction, a second of a busy service takes a quarter of the time to emulate.
    with Lab(LabOptions("arm64", icount="shift=2", services=True)) as lab:
        yield lab


@pytest.fixture(scope="session")
def sites(incident_lab):
    """sites(VCPUS) is the guest with that many. Call it outside a test's scope, so that it stays."""
    @functools.cache
    def site_with(vcpus):
        name = f"shop{vcpus}"
        incident_lab.host.run(f"truncate -s 256M /tmp/{name}.disk")
        site = Site(incident_lab.start_guest(name, vcpus=vcpus, programs=("services",),
                                             extra_arguments=[word.format(name=name) for word in DISK]))
        site.start()
        return site

    return site_with


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "xpassed", "xfailed", "failed")
               for report in terminalreporter.getreports(outcome)]
    terminalreporter.section("scorecard")
    for report in reports:
        score = dict(report.user_properties).get("score", "")
        terminalreporter.line(f"{'right' if report.passed else 'WRONG'}  {report.head_line[5:]:<58} {score}")
    terminalreporter.line(f"{sum(report.passed for report in reports)} of {len(reports)} right")

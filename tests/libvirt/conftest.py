"""Fixtures for the libvirt lab. See docs/testing.md."""

import pytest

from harness.system_lab import SystemLab


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    lab = item.funcargs.get("system") if report.failed else None
    if lab:
        report.sections.append(("the lab's logs", lab.logs()))


@pytest.fixture(scope="module")
def system(request):
    """The host that the module's ROLE names, with vmperf's package installed."""
    with SystemLab(request.module.ROLE) as lab:
        lab.install_vmperf()
        yield lab


@pytest.fixture
def host(system):
    with system.scope():
        yield system.host

"""Fixtures for the libvirt lab. See docs/testing.md."""

import pytest

from harness.system_lab import BOOT_TIMEOUT, SystemLab
from release import released_build


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    lab = item.funcargs.get("system") if report.failed else None
    if lab:
        report.sections.append(("the lab's logs", lab.logs()))


@pytest.fixture(scope="module")
def system(request):
    """The host that the module's ROLE names, with vmperf's package. Under libvirt, that is an upgrade."""
    with SystemLab(request.module.ROLE) as lab:
        if request.module.ROLE == "libvirt":
            (package,) = released_build("packages").glob("packages/vmperf_*.deb")
            lab.host.copy_in(package, "/tmp/released.deb")
            lab.host.run("dpkg --install /tmp/released.deb", timeout=BOOT_TIMEOUT)
        lab.install_vmperf()
        yield lab


@pytest.fixture
def host(system):
    with system.scope():
        yield system.host

"""Fixtures for tests in the lab. See docs/testing.md."""

from contextlib import ExitStack, contextmanager

import pytest

from harness import INTEL_LAB, IntelLab, Lab, LabOptions

ARCHITECTURES = {"arm64": "arm64", "x86": "amd64"}


class Labs:
    """Keeps one lab running from test to test, until a test asks for another kind."""

    def __init__(self):
        self._running = ExitStack()
        self._lab = None
        self._failures = {}

    def get(self, options):
        if options in self._failures:
            pytest.fail(f"the lab did not start: {self._failures[options]}", pytrace=False)
        if self._lab and (self._lab.options != options or not self._lab.host.running):
            self.stop()
        if not self._lab:
            try:
                self._lab = self._running.enter_context((IntelLab if options.vmx else Lab)(options))
            except Exception as error:
                self._failures[options] = error
                raise
        return self._lab

    def stop(self):
        self._lab = None
        self._running.close()


def options_of(item):
    """The lab that a test needs, or None."""
    if "intel" in item.fixturenames:
        return INTEL_LAB
    names = [name for name in ARCHITECTURES if name in item.fixturenames]
    if "lab" in item.fixturenames:
        names.append(item.callspec.params["lab"])
    if not names:
        return None
    if len(names) > 1:
        raise pytest.UsageError(f"{item.nodeid} asks for two labs, and only one runs at a time")
    marker = item.get_closest_marker("lab")
    return LabOptions(ARCHITECTURES[names[0]], **(marker.kwargs if marker else {}))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Tests that need the same kind of lab run together, so that each kind boots once."""
    items.sort(key=lambda item: repr(options_of(item)))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed and report.when == "call" and hasattr(item, "lab"):
        report.sections.append(("the lab's logs", item.lab.logs()))


@pytest.fixture(scope="session")
def labs():
    labs = Labs()
    yield labs
    labs.stop()


@contextmanager
def lab_for(request, labs):
    request.node.lab = labs.get(options_of(request.node))
    with request.node.lab.scope():
        yield request.node.lab


@pytest.fixture
def arm64(request, labs):
    """The arm64 lab, whose guests have a vPMU."""
    with lab_for(request, labs) as lab:
        yield lab


@pytest.fixture
def x86(request, labs):
    """The x86-64 lab, which has no PMU."""
    with lab_for(request, labs) as lab:
        yield lab


@pytest.fixture
def intel(request, labs):
    """The lab with Intel's VMX, whose PMU miscounts."""
    with lab_for(request, labs) as lab:
        yield lab


@pytest.fixture(params=ARCHITECTURES)
def lab(request, labs):
    """Runs the test in each of the two."""
    with lab_for(request, labs) as lab:
        yield lab


KERNELS = [pytest.param(None, id="default"),
           pytest.param(None, id="6.12", marks=pytest.mark.lab(kernel="6.12"))]


@pytest.fixture(params=KERNELS)
def each_kernel():
    """Runs the test on Debian's default kernel and on Linux 6.12."""


@pytest.fixture(params=["shared", "per-task"])
def method(request):
    """Runs the test with each way of counting."""
    return request.param

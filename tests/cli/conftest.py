"""Fixtures for tests that run the sanitized programs on this machine. See docs/testing.md."""

import functools
import itertools
import os
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from programs import SANITIZED, WORKLOADS, Agent, Program, run
from release import released_build

# A report must end the program, and with no status that the contract gives a meaning.
os.environ.setdefault("ASAN_OPTIONS", "exitcode=99")
os.environ.setdefault("UBSAN_OPTIONS", "exitcode=99:halt_on_error=1:print_stacktrace=1")


@pytest.fixture(scope="session")
def vmperf_path():
    return SANITIZED / "bin/vmperf"


@pytest.fixture(scope="session")
def agent_path():
    return SANITIZED / "bin/vmperf-agent"


@pytest.fixture(scope="session")
def released():
    """A folder with the last release's bin/vmperf and bin/vmperf-agent."""
    return released_build()


@pytest.fixture(scope="session")
def workloads():
    return WORKLOADS


@pytest.fixture(scope="session")
def vmperf(vmperf_path):
    """vmperf(*arguments, check=True) runs it to its end."""
    return functools.partial(run, vmperf_path)


@pytest.fixture(scope="session")
def vmperf_agent(agent_path):
    """vmperf_agent(*arguments, check=True) runs it to its end."""
    return functools.partial(run, agent_path)


@pytest.fixture
def start():
    """start(*command, ready=None) gives a Program that is killed when the test ends."""
    with ExitStack() as cleanups:
        def start_program(*command, ready=None, **popen_options):
            program = Program(*command, **popen_options)
            cleanups.callback(program.kill)
            if ready is not None:
                program.wait_for_line(ready)
            return program

        yield start_program


@pytest.fixture
def socket_folder():
    """A folder whose path is short enough for Unix sockets, as tmp_path's often is not."""
    with tempfile.TemporaryDirectory(prefix="vmperf-") as folder:
        yield Path(folder)


def shut_down(agent):
    """Cleanly, so that the agent's leak check runs."""
    try:
        agent.signal(signal.SIGCONT)
        agent.stop(signal.SIGTERM)
    finally:
        agent.kill()


@pytest.fixture
def start_agent(socket_folder):
    """start_agent(*arguments, path=None, build=SANITIZED) gives a real agent, ready at its `address`."""
    numbers = itertools.count(1)
    with ExitStack() as cleanups:
        def start_one(*arguments, path=None, build=SANITIZED, **popen_options):
            path = path or socket_folder / f"agent{next(numbers)}.sock"
            agent = Agent(build, path, *arguments, **popen_options)
            cleanups.callback(shut_down, agent)
            return agent

        yield start_one


@pytest.fixture
def agent(start_agent):
    return start_agent()


@pytest.fixture
def screenshot(request):
    """screenshot(browser) keeps what it shows in build/screenshots/, to be looked at."""
    def keep(browser):
        folder = SANITIZED.parent / "screenshots"
        folder.mkdir(exist_ok=True)
        (folder / f"{request.node.name}.png").write_bytes(browser.screenshot())

    return keep

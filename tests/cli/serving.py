"""Fixtures for the tests of `vmperf serve`."""

import itertools
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Iterator

import pytest

from programs import SANITIZED
from service import Service


def stop_cleanly(service: Service) -> None:
    try:
        assert service.stop(signal.SIGTERM).status == 0, service.describe()
    finally:
        service.kill()


@pytest.fixture
def serve() -> Iterator[Callable[..., Service]]:
    """serve(*arguments, build=SANITIZED) gives a Service, which must end cleanly with the test."""
    with ExitStack() as cleanups:
        def start_service(*arguments: object, build: Path = SANITIZED) -> Service:
            service = Service(build, *arguments)
            cleanups.callback(stop_cleanly, service)
            return service

        yield start_service


@pytest.fixture
def own_copy(tmp_path: Path, workloads: Path) -> Callable[[str], Path]:
    """own_copy(WORKLOAD) gives it under a name that no other process of this machine has."""
    numbers = itertools.count()
    return lambda name: Path(shutil.copy(workloads / name, tmp_path / f"w{os.getpid()}-{next(numbers)}"))

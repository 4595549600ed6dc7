"""What the command-line tests of `vmperf profile` share."""

import os
import time
from pathlib import Path
from typing import Callable

import pytest

from profiles import Folded
from programs import SANITIZED, TIMEOUT, Program, run

PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
ROOT = os.geteuid() == 0

needs_sampling = pytest.mark.skipif(not ROOT and PARANOID > 2, reason="this user may not sample")
needs_root = pytest.mark.skipif(not ROOT, reason="needs root")


def profile(path: Path, *arguments: object, check: bool = True) -> Program:
    """Profiles this machine, by time, so that a machine with a PMU gives the same figures."""
    return run(SANITIZED / "bin/vmperf", "profile", "--local", "-e", "cpu-clock:u", "-F", 999, "-o", path,
               *arguments, check=check)


def folded(folder: Path, *arguments: object) -> tuple[Folded, str]:
    """The stacks, and the messages."""
    messages = profile(folder / "out.folded", *arguments).stderr
    return Folded((folder / "out.folded").read_text()), messages


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)

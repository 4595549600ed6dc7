"""What the command-line tests of `vmperf profile` share."""

import os
import re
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

# Spins for `ms` of CPU time. When the build machine is a VM whose host stops it, the CPU clock can jump by
# tens of milliseconds in which nothing was sampled, so one short turn counts as a millisecond at most.
SPIN = """
#include <time.h>
#define SPIN(ms) for (clock_t left = (ms) * 1000, last = clock(), turn; left > 0; \\
                      turn = clock() - last, last += turn, left -= turn < 1000 ? turn : 1000) \\
    for (volatile int i = 0; i < 100000; i++)
"""


def build(path: Path, source: str, *flags: object, language: str = "c") -> Path:
    run("gcc", "-x", language, "-O0", "-fno-stack-protector", "-o", path, "-", *flags, stdin=source)
    return path


def build_go(folder: Path, source: str, *flags: str) -> Path:
    (folder / "main.go").write_text(source)
    run("go", "build", *flags, "-o", "program", "main.go", cwd=folder, timeout=300)
    return folder / "program"


def profile(path: Path, *arguments: object, check: bool = True) -> Program:
    """Profiles this machine, by time, so that a machine with a PMU gives the same figures."""
    return run(SANITIZED / "bin/vmperf", "profile", "--local", "-e", "cpu-clock:u", "-F", 999, "-o", path,
               *arguments, check=check)


def folded(folder: Path, *arguments: object) -> tuple[Folded, str]:
    """The stacks, and the messages."""
    messages = profile(folder / "out.folded", *arguments).stderr
    return Folded((folder / "out.folded").read_text()), messages


def pprof_shares(path: Path, *options: object) -> dict[str, tuple[float, float]]:
    """Each function's own and total percentage, as `go tool pprof` lists them."""
    top = run("go", "tool", "pprof", "-top", "-nodefraction=0", *options, path, timeout=120)
    rows = re.findall(r"^ *\S+ +([\d.]+)% +[\d.]+% +\S+ +([\d.]+)%  (.+)$", top.stdout, re.M)
    return {name: (float(own), float(total)) for own, total, name in rows}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)

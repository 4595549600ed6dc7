"""The size of a recording and the cost of reading it, for the made-up host of tests/tools/simulation.h."""

import os
import tempfile
from pathlib import Path
from typing import Iterator

from figure import Figure
from programs import OPTIMISED, run

VMPERF = OPTIMISED / "bin/vmperf"
HOUR = 3600


def simulate(path: Path, seconds: int, *settings: str) -> Path:
    run(OPTIMISED / "tests/tools/simulate-recording", path, "vms=20", "targets=5", f"seconds={seconds}",
        *settings, timeout=900)
    return path


def cost_of(*arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of the quickest of three runs."""
    # GNU time, because a child's peak starts at the size of the process that forked it.
    runs = (run("time", "-f", "%e %M", VMPERF, *arguments, timeout=600).stderr.split() for _ in range(3))
    return min((float(words[-2]), int(words[-1]) * 1024 / 1e6) for words in runs)


def measure_why(folder: Path) -> Iterator[Figure]:
    """One VM is held up all the time, and its neighbour is named."""
    settings = ("steal=0.3", "neighbour=1", "queued=1.5")
    seconds, megabytes = cost_of("why", simulate(folder / "bad-hour", HOUR, *settings))
    yield Figure("why on an hour, 20 VMs of 5 targets: time", seconds, "s", at_most=2)
    long_seconds, long_megabytes = cost_of("why", simulate(folder / "bad-ten-hours", 10 * HOUR, *settings))
    yield Figure("why on ten hours: time", long_seconds, "s", "one hour", seconds, at_most=11)
    yield Figure("why on ten hours: memory", long_megabytes, "MB", "one hour", megabytes, at_most=1.05)


def measure_reports(folder: Path) -> Iterator[Figure]:
    hour = simulate(folder / "hour", HOUR)
    yield Figure("recording of an hour, 20 VMs of 5 targets", hour.stat().st_size / 1e6, "MB", at_most=100)
    seconds, megabytes = cost_of("report", hour)
    yield Figure("report of that hour: time", seconds, "s", at_most=2)
    yield Figure("report of that hour: memory", megabytes, "MB", at_most=64)

    ten_hours = simulate(folder / "ten-hours", 10 * HOUR)
    long_seconds, long_megabytes = cost_of("report", ten_hours)
    yield Figure("report of ten hours: time", long_seconds, "s", "one hour", seconds, at_most=11)
    # Two runs on one file differ by a few percent.
    yield Figure("report of ten hours: memory", long_megabytes, "MB", "one hour", megabytes, at_most=1.05)
    run(VMPERF, "report", ten_hours, "--html", folder / "page.html", timeout=600)
    yield Figure("page of ten hours", (folder / "page.html").stat().st_size / 1e6, "MB", at_most=5)


def longest_interval_ms(path: Path, environment: dict[str, str]) -> float:
    run(VMPERF, "record", "--local", "-I", "50", "-d", "5", "-o", path, env={**os.environ, **environment})
    lines = run(VMPERF, "report", path, "--json").json_lines()
    return float(max(1000 * line["seconds"] for line in lines if line["type"] == "interval"))


def measure_slow_disk(folder: Path) -> Figure:
    library = folder / "slow_disk.so"
    run("cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_disk.c"))
    return Figure("record -I 50, 1 s a sync: longest interval",
                  longest_interval_ms(folder / "slow", {"LD_PRELOAD": str(library)}), "ms",
                  "this disk", longest_interval_ms(folder / "quick", {}), at_most=1.5)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="vmperf-") as folder:
        yield from measure_reports(Path(folder))
        yield from measure_why(Path(folder))
        yield measure_slow_disk(Path(folder))

"""Checks of `--local` on a machine whose PMU works, against known work and perf.

They run on a build machine that has a PMU, and always in the arm64 lab, which tests the checks themselves.
`run` takes a shell command, with the programs and the workloads on its PATH, and returns its output.
"""

import json
from typing import Any, Callable

import pytest

from profiles import Folded

Run = Callable[[str], str]

INSTRUCTIONS = 200_000_000
# Starting a static program takes far fewer.
STARTING = 1_000_000


def perf_count(run: Run, event: str) -> int | None:
    """What perf counts for the known loop."""
    line = run(f"perf stat -x, -e {event} loop {INSTRUCTIONS} 2>&1 >/dev/null | tail -n 1")
    return int(line.split(",")[0]) if line[:1].isdigit() else None


def our_counts(run: Run, method: str, events: str, budget: str = "--overhead none",
               work: str = f"loop {INSTRUCTIONS}") -> Any:
    total = run(f"VMPERF_COUNTING={method} vmperf stat --local --json {budget} -e {events} -- {work} "
                "| tail -n 1")
    (target,) = json.loads(total)["targets"]
    assert target["method"] == method
    return target["events"]


def check_stat(run: Run, method: str) -> None:
    events = our_counts(run, method, "cycles:u,instructions:u")
    assert {count["status"] for count in events.values()} == {"counted"}
    assert INSTRUCTIONS <= events["instructions:u"]["value"] <= INSTRUCTIONS + STARTING
    assert events["instructions:u"]["value"] == pytest.approx(perf_count(run, "instructions:u"), abs=STARTING)
    # Another thread on the same core can double the cycles of one run and not of the next.
    assert 0.3 < events["cycles:u"]["value"] / (perf_count(run, "cycles:u") or 1) < 3


def check_default_budget(run: Run, method: str) -> None:
    """Work that never sleeps is within any budget. Work that switches often may be an estimate."""
    count = our_counts(run, method, "instructions:u", "")["instructions:u"]
    assert count["status"] == "counted" and INSTRUCTIONS <= count["value"] <= INSTRUCTIONS + STARTING

    work = "service requests 60000"
    line = run(f"perf stat -x, -e instructions:u {work} 2>&1 >/dev/null | tail -n 1")
    count = our_counts(run, method, "instructions:u", "", work)["instructions:u"]
    tolerance = {"counted": 0.001, "scaled": 0.03}[count["status"]]
    assert count["value"] == pytest.approx(int(line.split(",")[0]), rel=tolerance), count


def check_more_events_than_counters(run: Run, method: str) -> None:
    events = our_counts(run, method, ",".join(f"instructions/name=i{n},config2={n}/u" for n in range(12)))
    values = [count["value"] for count in events.values() if count["status"] in ("counted", "scaled")]
    assert len(values) >= 6 and values == pytest.approx([INSTRUCTIONS] * len(values), rel=0.5), events


def check_profile(run: Run, folder: str) -> None:
    run(f"vmperf profile --local -e cycles:u -F 1999 -o {folder}/out.folded -- shares 400000000")
    run(f"perf record -q -e cycles:u -F 1999 -o {folder}/perf.data shares 400000000")
    report = run(f"perf report -i {folder}/perf.data --stdio --sort symbol 2>/dev/null | grep three_quarters")
    ours = Folded(run(f"cat {folder}/out.folded")).percent("three_quarters")
    assert ours == pytest.approx(75, abs=6) and ours == pytest.approx(float(report.split("%")[0]), abs=8)


def check_verdict(run: Run) -> None:
    verdict = json.loads(run("vmperf check --local --json || true"))
    assert verdict["status"] == "working" and verdict["counters"] >= 2
    assert verdict["events"]["instructions"]["verified"] and verdict["sampling"]
    for name, event in verdict["events"].items():
        assert (event["status"] == "not-supported") == (perf_count(run, f"{name}:u") is None), name

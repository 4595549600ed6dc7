"""./dev selfcheck: holds vmperf against known work and perf on this KVM host, and prints a report.

It measures only its own processes, and its own VMs, which have no devices. tests/lab/ runs it in the lab.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any, Callable

import pytest

import pmu_checks
from pmu_checks import Run

EXITS = 20_000
FACTS = {
    "vmperf": "vmperf --version",
    "kernel": "uname -rm",
    "cpu": "grep -m1 -E 'model name|CPU part' /proc/cpuinfo | cut -d: -f2",
    "host": "vmperf check | head -n 1",
}


def with_vm(name: str, arguments: str, command: str) -> str:
    """A script that runs the command beside a small VM on CPU 0, whose pid is in $NAME."""
    return (f'{name}_out=$(mktemp); taskset -c 0 exiting-vm {arguments} >"${name}_out" & {name}=$!; '
            f'until grep -q ready "${name}_out"; do kill -0 ${name} || exit; sleep 0.1; done; '
            f'({command}); kill ${name}; rm "${name}_out"')


def last_object(text: str) -> Any:
    return json.loads([line for line in text.splitlines() if line.startswith("{")][-1])


def check_cpu_time(run: Run) -> None:
    text = run("vmperf stat --local --json -e task-clock -n loop -- "
               f"perf stat -x, -e task-clock loop {5 * pmu_checks.INSTRUCTIONS} 2>&1")
    (theirs, ) = (line.split(",")[0] for line in text.splitlines() if ",task-clock" in line)
    assert last_object(text)["targets"][0]["cpu_ns"] / 1e6 == pytest.approx(float(theirs), rel=0.05)


def check_exits(run: Run) -> None:
    one_round = 'sh -c "kill -USR1 $vm; until grep -q done $vm_out; do sleep 0.1; done"'
    text = run(with_vm("vm", f"{EXITS} --wait", "perf stat -x, -e kvm:kvm_exit -p $vm -- "
                       f"vmperf stat --vm pid:$vm --json --host-events none -- {one_round} 2>&1"))
    (theirs, ) = (int(line.split(",")[0]) for line in text.splitlines() if ",kvm:kvm_exit" in line)
    ours = last_object(text)["exits"]["total"]
    assert EXITS <= ours == pytest.approx(theirs, rel=0.01), f"{ours} exits; perf has {theirs}"


def check_neighbour(run: Run) -> None:
    text = run(with_vm("victim", "forever", with_vm("rival", "forever", "echo $rival; "
                                                    "vmperf why --vm pid:$victim --json -d 2")))
    (cause, ) = (cause for cause in last_object(text)["causes"] if cause["code"] == "host-contention")
    assert cause["share"] == pytest.approx(0.5, abs=0.1), cause
    assert cause["culprit"]["pid"] == int(text.split()[0]), cause


def report(run: Run, folder: str) -> list[str]:
    """Its last line says how many checks failed."""
    checks: dict[str, Callable[[Run], None]] = {
        "CPU time agrees with perf": check_cpu_time,
        "a VM's exits agree with known work and perf": check_exits,
        "why names a neighbour that takes half of a CPU": check_neighbour,
    }
    with_pmu: dict[str, Callable[[Run], None]] = {
        "shared counts agree with known work and perf": partial(pmu_checks.check_stat, method="shared"),
        "per-task counts agree with known work and perf": partial(pmu_checks.check_stat, method="per-task"),
        "estimates are within 3% of perf": partial(pmu_checks.check_default_budget, method="shared"),
        "a profile on cycles has the known shares": partial(pmu_checks.check_profile, folder=folder),
        "the verdict on the PMU agrees with perf": pmu_checks.check_verdict,
    }
    lines = [f"{name + ':':<8}{run(command).strip()}" for name, command in FACTS.items()]
    has_pmu = pmu_checks.perf_count(run, "instructions:u") is not None
    for name, check in (checks | with_pmu).items():
        try:
            if has_pmu or name in checks:
                check(run)
            lines.append(f"ok      {name}" if has_pmu or name in checks else f"skipped {name}: no PMU")
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            lines.append(f"FAILED  {name}: {error!r}")
    return [*lines, f"{sum(line.startswith('FAILED') for line in lines)} failed"]


def shell(command: str) -> str:
    return subprocess.run(["sh", "-c", command], stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="vmperf-") as scratch:
        print("\n".join(found := report(shell, scratch)))
    sys.exit(found[-1] != "0 failed")

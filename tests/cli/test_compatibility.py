"""The last release and today's programs work with each other."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from profiles import Folded
from programs import SANITIZED, run

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="following processes needs root")

FAULTS = 20_000
# More than a first round needs to touch its own code and stack.
START_UP = 150
GATE = ["--", "sh", "-c", "echo measuring >&2; read line; exit 0"]


@dataclass
class Pair:
    collector: Path
    agent: Path

    def vmperf(self, *arguments, **options):
        return run(self.collector / "bin/vmperf", *arguments, **options)


@pytest.fixture(params=["old-agent", "old-collector"])
def pair(request, released):
    """The builds that the collector and the agent come from."""
    return Pair(SANITIZED, released) if request.param == "old-agent" else Pair(released, SANITIZED)


@pytest.fixture
def guest(pair, start_agent):
    return f"--agent=guest={start_agent(build=pair.agent).address}"


@pytest.fixture
def one_round(start, pair, guest):
    """one_round(workload, *arguments) runs the pair's vmperf around a round of the workload."""
    def measure(workload, *arguments):
        collector = start(pair.collector / "bin/vmperf", *arguments, guest, *GATE)
        collector.wait_for_line("^measuring$", "stderr")
        workload.trigger()
        collector.close_stdin()
        assert collector.wait().status == 0, collector.describe()
        return collector

    return measure


@pytest.fixture
def faults(start, workloads, tmp_path):
    """It has a name that no other process of this machine has."""
    program = shutil.copy(workloads / "faults", tmp_path / f"faults{os.getpid()}")
    return start(program, "self", FAULTS, "--wait", ready="ready")


def assert_known_faults(counts):
    assert counts["events"]["page-faults"]["status"] == "counted"
    assert FAULTS <= counts["events"]["page-faults"]["value"] <= FAULTS + START_UP


def verdict(result):
    answer = result.json()
    events = {name: event["status"] for name, event in answer["events"].items()}
    return result.status, answer["status"], answer["reason"], answer["platform"], events


@needs_root
def test_each_works_with_the_others_peer(pair, guest, one_round, faults, start, workloads, vmperf, tmp_path):
    name = Path(faults.command[0]).name
    recording, facts, folded = tmp_path / "run.vmperf", tmp_path / "facts", tmp_path / "out.folded"
    one_round(faults, "record", "-o", recording, "-I", 50, "-e", "page-faults,task-clock", "--per-process",
              "--children", "-p", faults.pid, "-n", name, "--match", f"/{name} self")
    total = vmperf("report", recording, "--json").json_lines()[-1]
    assert total["agent"]["status"] == "connected" and len(total["targets"]) == 3
    for target in total["targets"]:
        assert_known_faults(target)
        assert (target["processes"], target["incomplete"]) == (1, None) and target["cpu_ns"] > 0
        assert (target["by_process"][0]["pid"], target["by_process"][0]["name"]) == (faults.pid, name)
        assert_known_faults(target["by_process"][0])

    own = run(pair.agent / "bin/vmperf-agent", "check", "--json", check=False)
    live = pair.vmperf("check", guest, "--json", "--save-facts", facts, check=False)
    assert verdict(own) == verdict(live) == verdict(vmperf("check", "--json", "--facts", facts, check=False))

    shares = start(workloads / "shares", 4_000_000_000, "--wait", ready="ready")
    one_round(shares, "profile", "-p", shares.pid, "-e", "cpu-clock:u", "-F", 999, "-o", folded)
    stacks = Folded(folded.read_text())
    assert stacks.percent("three_quarters") == pytest.approx(75, abs=3)
    assert stacks.percent("one_quarter") == pytest.approx(25, abs=3)
    assert stacks.stacks.most_common(1)[0][0][-3:] == ("main", "take_turns", "three_quarters")

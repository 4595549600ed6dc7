"""Release 0.1.0 and today's programs work with each other, and open each other's files."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from golden import released_json
from profiles import Folded
from programs import REPOSITORY, SANITIZED, run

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


@needs_root
def test_stat_gives_known_counts(one_round, faults):
    name = Path(faults.command[0]).name
    total = one_round(faults, "stat", "--json", "-I", 50, "-e", "page-faults,task-clock", "--per-process",
                      "-p", faults.pid, "-n", name, "--match", f"/{name} self").json_lines()[-1]
    assert total["agent"]["status"] == "connected" and len(total["targets"]) == 3
    for target in total["targets"]:
        assert_known_faults(target)
        assert (target["processes"], target["incomplete"]) == (1, None) and target["cpu_ns"] > 0
        assert (target["by_process"][0]["pid"], target["by_process"][0]["name"]) == (faults.pid, name)
        assert_known_faults(target["by_process"][0])


def test_local_starts_the_other_versions_agent(pair, tmp_path):
    shutil.copy(pair.collector / "bin/vmperf", tmp_path)
    shutil.copy(pair.agent / "bin/vmperf-agent", tmp_path)
    total = run(tmp_path / "vmperf", "stat", "--local", "--json", "--", "true").json_lines()[-1]
    assert total["agent"]["status"] == "connected"
    clock = total["targets"][0]["events"]["task-clock"]
    assert clock["status"] == "denied" if os.geteuid() and clock["value"] is None else clock["value"] > 0


def test_check_gives_the_agents_own_verdict(pair, guest):
    def summary(result):
        verdict = result.json()
        events = {name: event["status"] for name, event in verdict["events"].items()}
        return result.status, verdict["status"], verdict["reason"], verdict["platform"], events

    for required in ([], ["--require", "task-clock:u,page-faults:u"]):
        own = run(pair.agent / "bin/vmperf-agent", "check", "--json", *required, check=False)
        assert summary(pair.vmperf("check", guest, "--json", *required, check=False)) == summary(own)


@needs_root
def test_profile_gives_known_shares(one_round, start, workloads, tmp_path):
    shares = start(workloads / "shares", 1_000_000_000, "--wait", ready="ready")
    path = tmp_path / "out.folded"
    one_round(shares, "profile", "-p", shares.pid, "-e", "cpu-clock:u", "-F", 999, "-o", path)
    stacks = Folded(path.read_text())
    # The workload's shares of time move by a few points when a busy machine changes the CPU's speed.
    assert stacks.percent("three_quarters") == pytest.approx(75, abs=10)
    assert stacks.percent("one_quarter") == pytest.approx(25, abs=10)
    assert stacks.stacks.most_common(1)[0][0][-3:] == ("main", "take_turns", "three_quarters")


@pytest.mark.parametrize("flag", ["--off-cpu", "--per-thread", "--call-graph dwarf"])
def test_a_profile_flag_that_an_old_agent_lacks_is_named(vmperf, start_agent, released, flag):
    agent = start_agent(build=released)
    result = vmperf("profile", "--agent", agent.address, *flag.split(), "-d", 1, check=False)
    assert result.status == 1 and f"its agent is too old for {flag}: upgrade" in result.stderr


def test_both_versions_judge_saved_facts_alike(pair, guest, released, vmperf, tmp_path):
    path = tmp_path / "facts"
    live = pair.vmperf("check", guest, "--save-facts", path, check=False)
    old = run(released / "bin/vmperf", "check", "--json", "--facts", path, check=False)
    new = vmperf("check", "--json", "--facts", path, check=False)
    assert old.status == new.status == live.status
    for field in ("scope", "status", "reason", "platform", "counters", "sampling"):
        assert old.json()[field] == new.json()[field]


@needs_root
def test_both_versions_report_a_recording_alike(one_round, faults, released, vmperf, tmp_path):
    path = tmp_path / "run.vmperf"
    one_round(faults, "record", "-I", 50, "-p", faults.pid, "-e", "page-faults,task-clock", "--per-process",
              "-o", path)
    old, new = run(released / "bin/vmperf", "report", path, "--json"), vmperf("report", path, "--json")
    assert_known_faults(old.json_lines()[-1]["targets"][0])
    assert released_json(old.stdout, new.stdout) == released_json(old.stdout, old.stdout)


@pytest.mark.parametrize("name", ["detail", "many-exits", "ending"])
def test_the_release_reads_the_hosts_side_as_it_is_recorded_today(released, tmp_path, name):
    paths = REPOSITORY / f"tests/fixtures/recordings/{name}.vmperf", tmp_path / "copy.vmperf"
    run(SANITIZED / "tests/tools/replay-recording", *paths)
    original, copy = (run(released / "bin/vmperf", "report", path, "--json").stdout for path in paths)
    assert copy == original

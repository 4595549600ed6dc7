"""vmperf why on recordings and local processes. tests/lab/test_why.py plants causes in guests."""

import os

import pytest

from fake_agent import FakeAgent
from programs import REPOSITORY
from recordings import HOSTILE_NAME, query, simulate

RELEASED = REPOSITORY / "tests/fixtures/recordings"


def codes(causes):
    return [cause["code"] for cause in causes]


@pytest.fixture
def crowded(tmp_path):
    simulate(tmp_path / "run", seconds=5, steal=0.3, neighbour=1, queued=1.5)
    return tmp_path / "run"


def test_json_has_the_agreed_shape(vmperf, crowded):
    (answer,) = vmperf("why", crowded, "--vm", "web1", "--json").json_lines()
    assert (answer["schema"], answer["type"], answer["vm"]["name"]) == (1, "why", "web1")
    assert answer["seconds"] == pytest.approx(5, abs=0.01)
    assert answer["causes"][0]["culprit"] == {"kind": "vm", "name": "web2", "pid": 1002, "process": "nginx"}
    nginx = answer["targets"][0]
    assert nginx["time"]["queued_ns"] == pytest.approx(7.5e9, rel=0.01)
    assert set(nginx["causes"][0]) == {"code", "share", "estimate", "culprit", "message", "next"}
    assert codes(nginx["causes"])[0] == "guest-contention"
    assert nginx["causes"][0]["culprit"]["name"] == "updatedb"


def test_the_culprits_reach_every_output(vmperf, crowded):
    text = " ".join(vmperf("report", crowded, "--vm", "web1").stdout.split())
    assert "the VM web2" in text and "mostly behind updatedb" in text
    csv = vmperf("report", crowded, "--csv").stdout
    assert "waited_for.vm:web2" in csv and "waited_for.guest-process:updatedb" in csv
    total = vmperf("report", crowded, "--vm", "web1", "--json").json_lines()[-1]
    assert query(crowded, "SELECT kind, name, pid, sum(wait_ns) AS wait_ns FROM vm_waits GROUP BY name") == (
        total["host"]["waited_for"])
    assert query(crowded, "SELECT DISTINCT target, name FROM target_waits") == [{"target": "nginx",
                                                                                 "name": "updatedb"}]


def test_a_guests_text_stays_text(vmperf, tmp_path):
    simulate(tmp_path / "run", seconds=2, hostile=1, queued=1.5, steal=0.3, neighbour=1)
    text = vmperf("why", tmp_path / "run").stdout
    assert HOSTILE_NAME + "0 wanted" in text and "\x1b" not in text


@pytest.mark.parametrize("name, code", [("quiet", "own-work"), ("throttled", "host-throttled"),
                                        ("contended", "host-contention")])
def test_a_released_recording_gives_what_it_can_support(vmperf, name, code):
    (answer,) = vmperf("why", RELEASED / f"{name}.vmperf", "--vm", "web1", "--json").json_lines()
    for causes in (answer["causes"], answer["targets"][0]["causes"]):
        cause = next(cause for cause in causes if cause["code"] == code)
        assert cause["share"] > 0.45 and (cause["culprit"] or {"kind": "quota"})["kind"] == "quota"
    assert set(answer["targets"][0]["time"].values()) == {None}


@pytest.mark.skipif(os.geteuid() != 0, reason="following processes needs root")
def test_a_local_command_that_sleeps(vmperf):
    (answer,) = vmperf("why", "--local", "--json", "--", "sleep", "1").json_lines()
    # Only a busy machine can keep it waiting.
    assert codes(answer["targets"][0]["causes"])[0] in ("sleeping", "guest-contention")
    assert codes(answer["causes"]) == ["not-enough-evidence"]


class KeepsTheWatch(FakeAgent):
    def reading(self, watch, number):
        self.watch = watch
        return super().reading(watch, number)


@pytest.mark.parametrize("arguments, ppm", [(["why"], 50_000), (["why", "--overhead", "1"], 10_000),
                                            (["why", "--overhead", "none"], 0), (["stat"], 20_000)])
def test_it_has_a_larger_budget_than_the_other_commands(vmperf, socket_folder, arguments, ppm):
    with KeepsTheWatch(socket_folder / "agent") as agent:
        vmperf(*arguments, "--agent", agent.address, "-n", "nginx", "--", "true")
    assert agent.watch.overhead_ppm == ppm


@pytest.mark.parametrize("arguments, status, says", [
    ([RELEASED / "quiet.vmperf", "--overhead", "1"], 2, "with a recording, only --vm"),
    (["no-such-file"], 1, "no-such-file"),
    (["--from", "+1s"], 2, "--from and --to need a recording"),
    ([RELEASED / "quiet.vmperf", "-n", "loop"], 2, "with a recording, only --vm"),
    ([RELEASED / "quiet.vmperf", "--vm", "nobody"], 1, "nobody"),
])
def test_wrong_usage_is_explained(vmperf, arguments, status, says):
    result = vmperf("why", *arguments, check=False)
    assert (result.status, result.stdout) == (status, "") and says in result.stderr

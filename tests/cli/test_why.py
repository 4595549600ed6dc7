"""vmperf why on recordings and local processes. tests/lab/test_why.py plants causes in guests."""

import json
import os
import re
import shlex

import pytest

from fake_agent import FakeAgent
from programs import REPOSITORY
from recordings import HOSTILE_NAME, query, simulate

pytest_plugins = ["serving"]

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
    assert set(nginx["causes"][0]) == {"code", "share", "estimate", "culprit", "message", "next", "seconds",
                                       "problem", "layer", "evidence", "function", "setting", "because"}
    assert nginx["base"]["kind"] == "active" and answer["episodes"] == []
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


def test_the_verdict_comes_first_and_only_problems_get_advice(vmperf, crowded, tmp_path):
    lines = vmperf("why", crowded).stdout.splitlines()
    assert lines[0] == "1 of 2 VMs is held up, over 5.0 s."
    assert lines[2].startswith("web1: nginx spends") and sum("try:" in line for line in lines) == 2
    simulate(tmp_path / "quiet", seconds=5)
    text = vmperf("why", tmp_path / "quiet").stdout
    assert text.startswith("Nothing that was measured holds any of the 2 VMs up, over 5.0 s.\n")
    assert "try:" not in text and "Not measured:" in text


def test_an_episode_is_told_in_local_time_which_from_and_to_take(vmperf, tmp_path):
    simulate(tmp_path / "run", seconds=60, spike_at=31)
    in_tokyo = {"env": {**os.environ, "TZ": "JST-9"}}
    text = " ".join(vmperf("why", tmp_path / "run", **in_tokyo).stdout.split())
    assert "waiting for a host CPU, from 2026-12-25 18:00:30 to 18:00:31." in text
    for span in (["2026-12-25 18:00:30", "18:00:31"], ["-30s", "-29s"], ["18:00:30", "+31s"]):
        (answer,) = vmperf("why", tmp_path / "run", "--json", "--vm", "web1", "--from", span[0],
                           "--to", span[1], **in_tokyo).json_lines()
        assert answer["seconds"] == pytest.approx(1, abs=0.01) and answer["episodes"] == []
        assert (answer["causes"][0]["code"], answer["causes"][0]["problem"]) == ("host-contention", True)


def test_the_pages_chart_has_the_seconds_that_why_gives(vmperf, crowded):
    page = vmperf("report", crowded, "--vm", "web1", "--html", "/dev/stdout").stdout
    (vm,) = json.loads(re.search('<script type="application/json" id="data">(.*?)</script>', page)[1])["vms"]
    drawn = {series["column"]: sum(point[0] if isinstance(point, list) else point
                                   for point in series["points"])
             for series in vm["series"] if series["target"] == 0}
    causes = vmperf("why", crowded, "--vm", "web1", "--json").json_lines()[0]["targets"][0]["causes"]
    assert {"own-work", "guest-contention", "host-contention"} <= set(codes(causes))
    for cause in causes:
        assert drawn[cause["code"]] == pytest.approx(cause["seconds"], rel=0.002)


def test_why_the_findings_and_diff_agree_on_a_released_recording(vmperf):
    throttled = RELEASED / "throttled.vmperf"
    assert codes(vmperf("why", throttled, "--json").json_lines()[0]["causes"])[0] == "host-throttled"
    assert codes(vmperf("report", throttled, "--json").json_lines()[-1]["findings"]) == ["host-throttled"]
    assert vmperf("diff", RELEASED / "quiet.vmperf", throttled, "--json").json_lines()[0]["cause"] == (
        "host-throttled")


@pytest.mark.skipif(os.geteuid() != 0, reason="following processes needs root")
@pytest.mark.parametrize("selector", [["-n", "{name}", "--as", "shop"],
                                      ["--match", "{name} foreve[r]", "--as", "x"]])
def test_a_suggested_command_reaches_the_same_process(vmperf, start, start_agent, own_copy, selector):
    loop = own_copy("loop")
    start(loop, "forever")
    selector = [word.format(name=loop.name) for word in selector]
    (answer,) = vmperf("why", "--agent", f"web={start_agent().address}", *selector, "--json",
                       "-d", 0.5).json_lines()
    (advice,) = (cause["next"] for cause in answer["targets"][0]["causes"] if cause["code"] == "own-work")
    assert shlex.split(advice)[:2] == ["vmperf", "profile"]
    total = vmperf("stat", *shlex.split(advice)[2:], "--json", "-e", "task-clock", "-d", 0.1).json_lines()[-1]
    assert total["targets"][0]["processes"] == 1


def test_a_guests_text_stays_text(vmperf, tmp_path):
    simulate(tmp_path / "run", seconds=2, hostile=1, queued=1.5, steal=0.3, neighbour=1)
    text = vmperf("why", tmp_path / "run").stdout
    assert HOSTILE_NAME + "0 spends" in " ".join(text.split()) and "\x1b" not in text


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
    assert codes(answer["targets"][0]["causes"])[0] in ("sleeping", "guest-contention", "host-contention")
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
    ([RELEASED / "quiet.vmperf", "--overhead", "1"], 2, "with a recording or a history, only --vm"),
    (["no-such.vmperf"], 1, "cannot open no-such.vmperf"),
    ([RELEASED / "quiet.vmperf", "-I", "100"], 2, "with a recording or a history, only --vm"),
    ([RELEASED / "quiet.vmperf", "--at", "noon"], 2, "noon"),
    ([RELEASED / "quiet.vmperf", "-n", "loop"], 2, "with a recording or a history, only --vm"),
    ([RELEASED / "quiet.vmperf", "--vm", "nobody"], 1, "nobody"),
])
def test_wrong_usage_is_explained(vmperf, arguments, status, says):
    result = vmperf("why", *arguments, check=False)
    assert (result.status, result.stdout) == (status, "") and says in result.stderr

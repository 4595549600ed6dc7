"""`check` on this machine, whether it has a PMU or not."""

import signal

import pytest

from programs import run


@pytest.mark.parametrize("mode", ["EPERM", "EACCES", "ENOSYS", "kill"])
def test_a_seccomp_filter_is_named_and_says_nothing_of_the_pmu(agent_path, workloads, mode):
    result = run(workloads / "sandbox", mode, agent_path, "check", "--json", check=False)
    verdict = result.json()
    assert (result.status, verdict["status"], verdict["reason"]) == (11, "denied", "seccomp")
    assert (verdict["counters"], verdict["sampling"]) == (None, None)
    assert verdict["events"]["cycles"]["status"] == "denied"


def test_enodev_for_everything_is_gvisor(agent_path, workloads):
    result = run(workloads / "sandbox", "ENODEV", agent_path, "check", "--json", check=False)
    assert (result.status, result.json()["platform"]) == (10, "gvisor")


def summary(result):
    verdict = result.json()
    events = {name: event["status"] for name, event in verdict["events"].items()}
    return result.status, verdict["reason"], events


def test_every_way_to_ask_agrees(vmperf, vmperf_agent, agent):
    direct = summary(vmperf_agent("check", "--json", check=False))
    for where, scope in [(["--local"], "local"), (["--agent", f"db={agent.address}"], "vm")]:
        result = vmperf("check", *where, "--json", check=False)
        assert (summary(result), result.json()["scope"], result.json()["host"]) == (direct, scope, None)


def test_an_old_kernel_gets_the_same_verdict(agent_path, workloads):
    command = [agent_path, "check", "--json"]
    old = run(workloads / "sandbox", "rhel7", *command, check=False)
    assert summary(old) == summary(run(*command, check=False))


@pytest.mark.parametrize("where", [[], ["--local"]])
def test_saved_facts_give_the_same_verdict(vmperf, vmperf_agent, tmp_path, where):
    path = tmp_path / "facts"
    path.write_text("longer than the facts " * 10000)
    arguments = ["--require", "PERF_COUNT_HW_REF_CPU_CYCLES,task-clock"]
    live = vmperf("check", *where, *arguments, "--save-facts", path, check=False)
    replayed = vmperf_agent("check", *arguments, "--facts", path, check=False)
    assert "PERF_COUNT_HW_REF_CPU_CYCLES" in live.stdout
    assert (replayed.status, replayed.stdout) == (live.status, live.stdout)


def test_a_verdict_that_cannot_be_written_is_a_failure(agent_path, tmp_path):
    with open("/dev/full", "w") as full:
        result = run(agent_path, "check", "--require", "task-clock:u", "--save-facts", tmp_path / "facts",
                     stdout=full, check=False)
    if result.status == 11:
        pytest.skip("this user may not count")
    assert result.status == 1 and "No space left" in result.stderr


def test_an_unknown_event_is_no_verdict_and_costs_no_file(vmperf, vmperf_agent, agent, tmp_path):
    (tmp_path / "old").write_text("kept")
    for name in ("old", "new"):
        arguments = ["--require", "instrutions", "--save-facts", tmp_path / name]
        for result in (vmperf_agent("check", *arguments, check=False),
                       vmperf("check", "--agent", f"db={agent.address}", *arguments, check=False)):
            assert (result.status, result.stdout) == (2, "") and '"instructions"' in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}


@pytest.mark.parametrize("arguments, status, complaint", [
    ("--require cycles:G", 2, ":G"),
    ("--agent a=unix:/nonexistent/a --require cycels", 2, '"cycles"'),
    ("--min-counters many", 2, "--min-counters"),
    ("--wait soon", 2, "--wait"),
    ("--facts a --save-facts b", 2, "exclude"),
    ("--facts a --local", 2, "--facts"),
    ("--agent a=unix:/nonexistent/a --agent b=unix:/nonexistent/b", 2, "one guest"),
    ("--facts /nonexistent/a", 1, "No such file"),
    ("--save-facts /nonexistent/a", 1, "No such file"),
    ("--vm no-such-vm --wait 300ms", 1, "no-such-vm"),
])
def test_wrong_input(vmperf, arguments, status, complaint):
    result = vmperf("check", *arguments.split(), check=False)
    assert (result.status, result.stdout) == (status, "") and complaint in result.stderr


@pytest.mark.parametrize("wait", [[], ["--wait", "300ms"]])
def test_without_an_agent_the_status_is_unknown(vmperf, socket_folder, wait):
    result = vmperf("check", "--agent", f"db=unix:{socket_folder}/none", *wait, "--json", check=False)
    assert (result.status, result.json()["reason"], result.json()["events"]) == (15, "agent-unreachable", {})


def test_wait_ends_when_the_agent_comes(vmperf_path, start, start_agent, socket_folder):
    path = socket_folder / "late"
    waiting = start(vmperf_path, "check", "--agent", f"db=unix:{path}", "--wait", "10m", "--json")
    waiting.wait_for_line("waiting for the agent", "stderr")
    start_agent(path=path)
    assert "cycles" in waiting.wait().json()["events"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_leaves_no_empty_file(vmperf_path, start, socket_folder, tmp_path, number):
    waiting = start(vmperf_path, "check", "--agent", f"db=unix:{socket_folder}/none", "--wait", "10m",
                    "--save-facts", tmp_path / "facts")
    waiting.wait_for_line("waiting for the agent", "stderr")
    waiting.signal(number)
    assert waiting.wait().status == -number
    assert not list(tmp_path.iterdir())


def test_checks_at_once_each_get_their_own_answer(vmperf_path, start, agent):
    events = ["cycles:u", "cycles:k", "page-faults", "r11", "branches:u", "cs"]
    checks = [start(vmperf_path, "check", "--agent", f"db={agent.address}", "--json", "--require", event)
              for event in events]
    for event, check in zip(events, checks):
        assert [name for name, facts in check.wait().json()["events"].items() if facts["required"]] == [event]

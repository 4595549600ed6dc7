"""Wrong usage gets one line that names the mistake, and the right exit status."""

import pytest


@pytest.mark.parametrize("arguments, expected", [
    (["stats"], 'unknown command "stats"; the nearest is "stat"'),
    (["stat", "--jsno"], "unknown option --jsno; the nearest is --json"),
    (["stat", "--per-proc"], "the nearest is --per-process"),
    (["stat", "--json=yes"], "--json takes no value"),
    (["stat", "--json", "--csv"], "cannot be given together"),
    (["stat", "--vm"], "--vm needs a value"),
    (["stat", "--vm", "pid:x"], '"x"'),
    (["stat", "-x,"], "use --csv"),
    (["stat", "-G", "system.slice"], "--cgroup"),
    (["stat", "-d", "-e", "cycles"], "perf's -d"),
    (["stat", "-d", "/bin/true"], "-M cache"),
    (["stat", "-p", "1", "2"], "put commas"),
    (["record", "-F", "99", "-g"], '"vmperf profile"'),
    (["record", "--call-graph", "dwarf"], '"vmperf profile"'),
    (["kvm", "stat", "live"], '"vmperf top"'),
    (["stat", "--pod", "a/b/c"], "NAMESPACE/NAME"),
    (["stat", "-d", "soon"], '"soon" is not a duration'),
    (["stat", "-d", "0"], "longer than 0"),
    (["stat", "-I", "9"], "from 10 to"),
    (["stat", "sleep", "1"], '"-- sleep"'),
    (["stat", "--"], "a command must follow"),
    (["stat", "--agent", "vsok:42"], "the nearest is vsock:CID[:PORT]"),
    (["stat", "--agent", "/run/agent.sock"], "the nearest is unix:PATH"),
    (["stat", "--agent", "tcp:localhost:817"], "unknown form"),
    (["stat", "--agent", "vsock:2"], "from 3 to"),
    (["stat", "--agent", "unix:" + "x" * 200], "at most 107 bytes"),
    (["stat", "--local", "--vm", "web1"], "--local"),
    (["stat", "--local", "--per-vcpu"], "--per-vcpu needs the VM's host"),
    (["stat", "--local", "-e", "cylces", "-a"], '"cycles"'),
    (["stat", "--local", "-e", "cycles:G"], "--host-events"),
    (["stat", "--local", "-e", "{cycles,instructions"], "no closing brace"),
    (["stat", "--local", "-e", "cycles", "-e", "cycles"], "given twice"),
    (["stat", "--local", "--host-events", "instrucions"], '"instructions"'),
    (["stat", "-n", "a", "-n", "a"], 'two targets are named "a"'),
    (["stat", "-n", "a", "-n", "b", "--as", "a"], 'two targets are named "a"'),
    (["stat", "--as", "a"], "there is none"),
    (["stat", "-p", "1,two"], '"two"'),
    (["stat", "--match", "("], "not a regular expression"),
    (["stat", "--unit", "system.slice/web"], "--cgroup takes a path"),
    (["stat", "--cgroup", "../../etc"], '".."'),
    (["stat", "--top", "0"], "from 1 to"),
    (["stat", "--exits", "all"], "off, count, time or detail"),
    (["stat", "--exits", "off", "--attribute-exits"], "--exits is off"),
    (["stat", "--agent", "a=unix:/a", "--agent", "b=unix:/b", "-p", "1"], "exactly one guest"),
    (["list", "--csv"], "unknown option --csv"),
])
def test_the_collector_names_the_mistake(vmperf, arguments, expected):
    result = vmperf(*arguments, check=False)
    assert (result.status, result.stdout) == (2, "")
    assert expected in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments, expected", [
    (["serve", "--listen", "unx:/tmp/a"], "the nearest is unix:PATH"),
    (["serve", "--listen", "vsock:port"], '"port"'),
    (["serve", "--listen", "unix:/tmp/a", "--fd", "3"], "cannot be given together"),
    (["serve", "--any-port"], "unknown option --any-port"),
])
def test_the_agent_names_the_mistake(vmperf_agent, arguments, expected):
    result = vmperf_agent(*arguments, check=False)
    assert result.status == 2
    assert expected in result.stderr and result.stderr.count("\n") == 1


def test_both_programs_describe_themselves(vmperf, vmperf_agent):
    for name, program in (("vmperf", vmperf), ("vmperf-agent", vmperf_agent)):
        assert program("--version").stdout.startswith(f"{name} 0.")
        bare = program(check=False)
        assert bare.status == 2 and bare.stderr == program("--help").stdout
        table = bare.stderr.split("Commands:\n")[1].split("\n\n")[0]
        commands = [line.split()[0] for line in table.split("\n")]
        assert len(commands) >= 2
        for command in commands:
            assert program(command, "--help").stdout.startswith(f"usage: {name} {command}")


def test_an_unknown_vm_fails_and_costs_no_earlier_result(vmperf, tmp_path):
    output = tmp_path / "earlier.json"
    output.write_text("kept")
    result = vmperf("stat", "--agent", "web1=unix:/nowhere", "--vm", "wbe1", "-o", output, check=False)
    assert result.status == 1
    assert 'no VM matches "wbe1"; the nearest is "web1"' in result.stderr
    assert output.read_text() == "kept"


def test_an_unwritable_output_fails_before_the_command_runs(vmperf, tmp_path):
    result = vmperf("stat", "--local", "-o", tmp_path / "no/file", "--", "touch", tmp_path / "ran",
                    check=False)
    assert result.status == 1 and "cannot write to" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_wrong_usage_leaves_no_new_file(vmperf, tmp_path):
    assert vmperf("stat", "--local", "-e", "cycls", "-o", tmp_path / "new", check=False).status == 2
    assert not (tmp_path / "new").exists()


def test_an_event_that_only_a_guest_could_know_does_not_hide_a_missing_agent(vmperf):
    result = vmperf("stat", "--agent", "web1=unix:/nowhere", "-e", "xfs:xfs_invented", "-d", "10ms")
    assert "no agent answers" in result.stderr


def test_a_core_event_without_a_vpmu_is_not_wrong_usage(vmperf, vmperf_agent):
    if vmperf_agent("check", "--json", check=False).json()["status"] != "absent":
        pytest.skip("needs a machine with no PMU")
    total = vmperf("stat", "--local", "-e", "cpu/event=0x3c/", "--json", "--", "true").json_lines()[-1]
    assert total["targets"][0]["events"]["cpu/event=0x3c/"]["status"] == "not-supported"
    assert vmperf_agent("check", "--require", "cs").stdout.startswith("No vPMU. The required events: working")

"""`vmperf profile` on this machine: the figures, the targets and the output file."""

import os
import pty
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from profiles import Folded
from profiling import PARANOID, folded, needs_root, needs_sampling, profile, wait_until
from programs import run

pytestmark = needs_sampling
AS_NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def assert_shares(stacks):
    assert stacks.percent("three_quarters") == pytest.approx(75, abs=3)
    assert stacks.percent("one_quarter") == pytest.approx(25, abs=3)


def test_three_quarters_and_one_quarter(vmperf, workloads, tmp_path):
    path = tmp_path / "out.folded"
    result = vmperf("profile", "--local", "-F", 999, "-o", path, "--", workloads / "shares", 4_000_000_000)
    stacks = Folded(path.read_text())
    assert_shares(stacks)
    hottest = stacks.stacks.most_common(1)[0][0]
    assert hottest[:2] == ("shares", "_start")
    assert hottest[-4:] == ("main", "rounds_main", "take_turns", "three_quarters")
    assert re.search(r"sampling (cycles|cpu-clock) at \d+ Hz", result.stderr)
    assert "truncated" not in result.stderr
    assert re.search(r"function +file\n +7\d\.\d% +7\d\.\d% +[\d,]+ +three_quarters +shares\n", result.stdout)
    assert re.search(r"steal +not measured", result.stdout)
    assert list(tmp_path.iterdir()) == [path]


def test_the_hottest_functions_of_perl_are_those_that_perf_finds(tmp_path):
    script = "my ($i, $sum); while (++$i < 20_000_000) { $sum = ($sum * 31 + $i) % 1000003 }"
    data = tmp_path / "perf.data"
    # One run of perl, seen by both tools, at rates that do not keep in step.
    stacks, _ = folded(tmp_path, "-F", 2999, "--", "perf", "record", "-qNB", "--no-bpf-event", "-e",
                       "cpu-clock:u",
                       "-F", 2503, "-o", data, "perl", "-e", script)
    perl = stacks.under("perl")
    ours = {name: 100 * weight / perl.total for name, weight in perl.own().most_common() if "+0x" not in name}
    report = run("perf", "report", "-i", data, "--stdio", "--sort", "symbol").stdout
    theirs = {name: float(share) for share, name in re.findall(r"([\d.]+)% +\[\.\] (?!0x)(\S+)", report)}
    for one, other in ((ours, theirs), (theirs, ours)):
        fifth = list(other.values())[4]
        for name in list(one)[:5]:
            assert one[name] == pytest.approx(other[name], abs=4), (ours, theirs)
            assert other[name] > fifth - 3, (ours, theirs)  # sampling cannot order near ties


@needs_root
def test_the_default_is_everything_with_the_kernel_and_without_idle_time(vmperf, start, tmp_path):
    start("dd", "if=/dev/zero", "of=/dev/null", "bs=64k")
    vmperf("profile", "--local", "-e", "cpu-clock", "-F", 499, "-d", 1, "-o", tmp_path / "all.folded")
    stacks = Folded((tmp_path / "all.folded").read_text())
    assert stacks.under("dd").percent("vfs_read") > 30
    assert all("softirq" in " ".join(stack) for stack in stacks.under("swapper").stacks)


def test_each_target_has_its_own_root_and_an_empty_one_says_why(start, workloads, tmp_path):
    busy = start(workloads / "shares", "forever", ready="ready")
    asleep = start(workloads / "idle", ready="ready")
    stacks, messages = folded(tmp_path, "-d", 0.5, "-p", busy.pid, "--as", "one", "-p",
                              f"{busy.pid},{asleep.pid}",
                              "--as", "both", "-p", asleep.pid, "--as", "asleep", "-n", "no-such-process")
    assert {stack[0] for stack in stacks.stacks} == {"one", "both"}
    assert stacks.under("one").stacks == stacks.under("both").stacks
    assert 'the target "asleep" has no samples: it was idle' in messages
    assert 'the target "no-such-process" has no samples: it never matched a process' in messages


def test_a_process_belongs_to_a_name_from_its_exec_on(workloads, tmp_path):
    late = shutil.copy(workloads / "shares", tmp_path / f"late{os.getpid()}")
    stacks, _ = folded(tmp_path, "-n", late.name, "--", "sh", "-c",
                       f"i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; exec {late} 300000000")
    assert {stack[0] for stack in stacks.stacks} == {late.name}
    assert "three_quarters" in stacks.names


@needs_root
@pytest.mark.parametrize("flags, processes", [([], {"sh", "shares"}), (["--no-inherit"], {"sh"})])
def test_a_match_has_what_it_starts_unless_told_otherwise(start, workloads, tmp_path, flags, processes):
    script = f"echo ready; while :; do {workloads}/shares 1000000; for i in {'1 ' * 2000}; do :; done; done"
    start("sh", "-c", f"mark={os.getpid()}x; {script}", ready="ready")
    stacks, _ = folded(tmp_path, "--match", f"mark={os.getpid()}[x]", "-d", 1, *flags)
    assert {stack[0] for stack in stacks.stacks} == processes


@needs_root
def test_top_keeps_the_busiest_names(start, workloads, tmp_path):
    start(workloads / "shares", "forever", ready="ready")
    start(workloads / "loop", "forever", ready="ready")
    stacks, _ = folded(tmp_path, "--top", 1, "-d", 0.5)
    assert len({stack[0] for stack in stacks.stacks}) == 1


@needs_root
@pytest.mark.skipif(PARANOID != 2,
                    reason="needs kernel.perf_event_paranoid=2, where users may sample user space")
def test_an_unprivileged_user_gets_user_stacks(start, vmperf_path, agent_path, workloads, socket_folder):
    socket_folder.chmod(0o777)
    for program in (vmperf_path, agent_path, workloads / "shares"):
        shutil.copy(program, socket_folder)
    command = ["./vmperf", "profile", "--local", "-F", 999, "-o", "out.folded"]
    result = run(*command, "--", "sh", "-c", "./shares 2000000000; ./shares 2000000000", cwd=socket_folder,
                 **AS_NOBODY)
    assert "user stacks only" in result.stderr
    assert_shares(Folded((socket_folder / "out.folded").read_text()))
    result = run(*command, "-d", 1, cwd=socket_folder, check=False, **AS_NOBODY)
    assert result.status == 1 and "the whole machine needs root" in result.stderr
    roots = start(workloads / "idle", ready="ready")
    result = run(*command, "-p", roots.pid, "-d", 0.1, cwd=socket_folder, check=False, **AS_NOBODY)
    assert result.status == 1 and "has no samples: its processes may not be sampled" in result.stderr


def test_another_event_is_weighed_by_its_count(vmperf, tmp_path):
    pages = 40_000
    program = f"from mmap import *; mmap(-1, {pages} * PAGESIZE)[::PAGESIZE] = bytes({pages})"
    result = vmperf("profile", "--local", "-e", "page-faults:u", "-F", 4999, "-o", tmp_path / "out.folded",
                    "--",
                    "/usr/bin/python3", "-c", program)
    assert "sampling page-faults:u" in result.stderr
    assert Folded((tmp_path / "out.folded").read_text()).total > pages / 4


@needs_root
def test_lost_samples_are_stated(vmperf_path, agent, start, workloads, tmp_path):
    busy = start(workloads / "shares", 300_000_000, "--wait", ready="ready")
    collector = start(vmperf_path, "profile", "--agent", agent.address, "-p", busy.pid, "-F", 500, "-e",
                      "cpu-clock:u", "--call-graph", "fp", "-o", tmp_path / "out.folded", "--", "sh", "-c",
                      "read line")
    collector.wait_for_line("sampling", "stderr")
    agent.signal(signal.SIGSTOP)
    # Each mapping of code is a record, and they fill the ring in no time.
    run("/usr/bin/python3", "-c", "import mmap\nfor _ in range(20000): mmap.mmap(-1, 4096, prot=7).close()")
    agent.signal(signal.SIGCONT)
    busy.trigger()
    collector.write("\n")
    assert collector.wait().status == 0
    assert re.search(r"[\d,]+ samples were lost", collector.stderr)


def test_ctrl_c_ends_it_with_a_file_after_a_progress_bar(vmperf_path, start, workloads, tmp_path):
    busy = start(workloads / "shares", "forever", ready="ready")
    terminal, its_side = pty.openpty()
    collector = start(vmperf_path, "profile", "--local", "-p", busy.pid, "-d", "1m", "-o",
                      tmp_path / "out.folded",
                      stderr=its_side, env={**os.environ, "TERM": "xterm"})
    os.close(its_side)
    with open(terminal, "rb", buffering=0) as screen:
        shown = b""
        while not re.search(rb"\r\[#+\.+\] [\d.]+ of 60.0 s, \d+ samples", shown):
            shown += screen.read(4096)
        collector.signal(signal.SIGINT, group=True)
        with suppress(OSError):
            while screen.read(4096):
                continue
    assert collector.wait().status == 0
    assert "three_quarters" in Folded((tmp_path / "out.folded").read_text()).names


def test_the_status_of_the_command_is_passed_on(workloads, tmp_path):
    result = profile(tmp_path / "out.svg", "--", "sh", "-c", f"{workloads}/shares 200000000; exit 7",
                     check=False)
    assert result.status == 7 and (tmp_path / "out.svg").exists()


@needs_root
def test_a_hangup_ends_it_with_a_file_for_the_user_of_sudo(vmperf_path, start, workloads, tmp_path):
    busy = start(workloads / "shares", 200_000_000, "--wait", ready="ready")
    path = tmp_path / "out.svg"
    collector = start("env", "--default-signal=HUP", "SUDO_UID=1234", "SUDO_GID=5678", vmperf_path, "profile",
                      "--local", "-p", busy.pid, "-F", 999, "-o", path)
    collector.wait_for_line("sampling", "stderr")
    busy.trigger()
    assert collector.stop(signal.SIGHUP).status == 0
    assert list(tmp_path.iterdir()) == [path] and (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("name, cause",
                         [("missing/out.svg", "No such file"), ("folder.svg", "not a regular file")])
def test_an_unwritable_output_fails_before_measuring(tmp_path, name, cause):
    (tmp_path / "folder.svg").mkdir()
    result = profile(tmp_path / name, "--", "touch", tmp_path / "ran", check=False)
    assert result.status == 1 and cause in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["folder.svg"]


def test_a_file_is_replaced_only_by_a_complete_one(workloads, tmp_path):
    path = tmp_path / "out.folded"
    path.write_text("old")
    path.chmod(0o640)
    result = profile(path, "-n", "no-such-process", "-d", 0.1, check=False)
    assert result.status == 1 and "there are no samples" in result.stderr
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"

    link = tmp_path / "link.folded"
    link.symlink_to(path)
    profile(link, "--", workloads / "shares", 200_000_000)
    assert link.is_symlink() and "three_quarters" in path.read_text() and path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("arguments, cause", [
    (["--call-graph", "lbr"], "auto, fp or dwarf"),
    (["--call-graph", "fp,8192"], "takes no size"),
    (["--call-graph", "dwarf,70000"], "65528"),
    (["--off-cpu", "-e", "cycles"], "takes no -e"),
    (["-o", "out.png"], ".html, .svg, .folded or .pb.gz"),
    (["-o", "out.svg", "-F", "0"], "-F"),
    (["-o", "out.svg", "-e", "cycles,instructions"], "one event"),
    (["-o", "out.svg", "-e", "cpu-clok"], "cpu-clock"),
    (["-o", "out.svg", "-g"], "always taken"),
])
def test_wrong_usage(vmperf, tmp_path, arguments, cause):
    result = vmperf("profile", "--local", *arguments, check=False, cwd=tmp_path)
    assert result.status == 2 and cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_no_agent_points_to_perf_kvm(vmperf, tmp_path, socket_folder):
    result = vmperf("profile", "--agent", f"web1=unix:{socket_folder}/none", "-o", tmp_path / "out.svg",
                    check=False)
    assert result.status == 1 and "perf kvm" in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_agent_can_refuse_to_profile(vmperf, start_agent, tmp_path):
    agent = start_agent("--no-profile")
    result = vmperf("profile", "--agent", agent.address, "-o", tmp_path / "out.svg", check=False)
    assert result.status == 1 and "--no-profile" in result.stderr


def test_the_parser_has_no_rights_and_goes_with_its_collector(vmperf_path, agent, start, workloads, tmp_path):
    def perf_descriptors():
        links = []
        for name in os.listdir(f"/proc/{agent.pid}/fd"):
            with suppress(FileNotFoundError):
                links.append(os.readlink(f"/proc/{agent.pid}/fd/{name}"))
        return [link for link in links if "perf_event" in link or link.endswith("shares")]

    def children():
        return run("ps", "-o", "pid=", "--ppid", agent.pid, check=False).stdout.split()

    busy = start(workloads / "shares", "forever", ready="ready")
    collector = start(vmperf_path, "profile", "--agent", agent.address, "-p", busy.pid, "-o",
                      tmp_path / "out.svg")
    wait_until(lambda: children() and any(link.endswith("shares") for link in perf_descriptors()))
    status = Path(f"/proc/{children()[0]}/status")
    wait_until(lambda: re.search(r"Name:\tvmperf-symbols.*CapPrm:\t0+\n", status.read_text(), re.S))
    assert not re.search(r"^Uid:.*\b0\b", status.read_text(), re.M)
    collector.kill()
    wait_until(lambda: not perf_descriptors() and not children())

"""vmperf stat as its users and their scripts see it."""

import csv
import fcntl
import io
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from fake_agent import FakeAgent, count_pb2, counter
from programs import TIMEOUT
from recordings import query

SECOND = 1_000_000_000
WAITS = ("requests_ns", "unserved_ns", "unread_ns", "overdue_ns", "lock_ns", "upstream_ns")
TIMES = ("running_ns", "stolen_ns", "queued_ns", "throttled_ns", "io_wait_ns", "stopped_ns")


class Known(FakeAgent):
    """Its second reading is one second of work whose figures can be worked out by hand."""

    name = b"busy"

    def reading(self, watch, number):
        n = number - 1
        events = {
            "task-clock": counter(n * SECOND // 2, n * SECOND // 2),
            "cycles": counter(n * 1_000_000_000, n * SECOND // 2),
            "instructions": counter(n * 1_000_000_000, n * SECOND // 2, n * SECOND // 5, n * 2_500_000_000),
            "branches": counter(0, n * SECOND // 2, 0, unscheduled_ns=n * SECOND // 2),
            "cache-misses": counter(status=count_pb2.NOT_SUPPORTED),
            "page-faults": counter(0, n * SECOND // 2),
        }
        return count_pb2.Reading(targets=[count_pb2.Reading.Target(
            name=self.name, processes=3, threads=5, matched=True, watched_ns=n * SECOND, cpu_measured=True,
            cpu_ns=n * SECOND // 2, events=[events[event.name] for event in watch.events])])


@pytest.fixture
def known(vmperf, socket_folder):
    def stat(*arguments, name=b"busy"):
        with Known(socket_folder / "known") as agent:
            agent.name = name
            result = vmperf("stat", "--agent", f"web1={agent.address}", "-e",
                            "task-clock,cycles,instructions,branches,cache-misses,page-faults", *arguments,
                            "--", "true")
        agent.path.unlink()
        return result

    return stat


def test_json_has_the_agreed_shape(known):
    interval, total = known("-n", "nginx", "--json").json_lines()
    assert (interval.pop("type"), total.pop("type")) == ("interval", "total")
    assert [finding["code"] for finding in total.pop("findings")] == ["multiplexed"]
    assert interval.pop("findings") == []
    assert interval == total
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", total.pop("time"))
    assert total.pop("seconds") > 0
    assert total == {
        "schema": 1,
        "vm": {"name": "web1", "id": "agent-web1", "uuid": None, "pid": None, "exe": None, "vcpus": None,
               "state": None, "aliases": None},
        "agent": {"status": "connected"},
        "vpmu": {"status": "unknown", "reason": "agent-incompatible", "checked_at": None},
        "targets": [{
            "name": "nginx", "kind": "name", "processes": 3, "threads": 5, "seconds": 1.0,
            "cpu_ns": SECOND // 2, "incomplete": None,
            "events": {
                "task-clock": {"value": SECOND // 2, "status": "counted", "coverage": 1.0},
                "cycles": {"value": 1_000_000_000, "status": "counted", "coverage": 1.0},
                "instructions": {"value": 2_500_000_000, "status": "scaled", "coverage": 0.4},
                "branches": {"value": None, "status": "not-counted", "coverage": 0.0},
                "cache-misses": {"value": None, "status": "not-supported", "coverage": 0.0},
                "page-faults": {"value": 0, "status": "counted", "coverage": 1.0},
            },
            "derived": {"ipc": {"value": 2.5, "status": "scaled", "coverage": 0.4}},
            "method": None, "waited_for": None, "time": dict.fromkeys(TIMES), "unsampled_ns": None,
            "stolen_estimate_ns": None, "queued_estimate_ns": None, "sleep_estimate_ns": None,
            "method_reason": None, "kernel_ns": None, "queued_idle_ns": None, "queued_confined_ns": None,
            **dict.fromkeys(("cpu_quotas", "io_quotas", "memory_limits", "ports", "peers", "locks",
                             "functions")),
            "waits": dict.fromkeys(WAITS),
            **dict.fromkeys(("blocked_ns", "read_bytes", "write_bytes")),
        }],
        "guest": dict.fromkeys((
            "disk_requests", "disk_bytes", "disk_wait_ns", "refault_bytes", "memory_stall_ns", "oom_kills",
            "tcp_retransmits", "listen_overflows", "disks", "disk_users", "memory_holders", "interfaces",
            "wait_samples")),
        "overhead": {"busy_ns": None, "guest_ns": None, "exits": None, "counter_losses": None,
                     "idle_ns": None, "steal_ns": None,
                     "budgeted_ns": None},
        "host": None,
        "exits": None,
    }


def test_text_reads_like_perf_stat(known):
    text = re.sub(" +", " ", known("-n", "nginx", "--as", "front").stdout)
    assert text.count("web1:") == 1 and "web1: total of" in text
    for line in ["front: 3 processes, 5 threads", "500.00 ms task-clock # 0.500 CPUs",
                 "1,000,000,000 cycles # 1.0G/s",
                 "2,500,000,000 instructions # ~2.50 insn per cycle (estimate, from 40.0% of the time)",
                 "<not counted> branches\n", "<not supported> cache-misses\n", " 0 page-faults"]:
        assert line in text


def test_csv_has_one_number_a_row_and_nothing_for_null(known):
    reader = csv.DictReader(io.StringIO(known("-n", "nginx", "--csv").stdout))
    rows = {row["metric"]: row for row in reader if row["type"] == "total" and row["scope"] == "target"}
    assert reader.fieldnames == ["type", "time", "seconds", "vm", "vm_id", "scope", "target", "metric",
                                 "value", "unit", "status", "coverage"]
    assert {metric: tuple(row.values())[-4:] for metric, row in rows.items()} == {
        "processes": ("3", "count", "", ""), "threads": ("5", "count", "", ""),
        "cpu_ns": ("500000000", "ns", "", ""), "incomplete": ("0", "flag", "", ""),
        "task-clock": ("500000000", "ns", "counted", "1"), "cycles": ("1000000000", "count", "counted", "1"),
        "instructions": ("2500000000", "count", "scaled", "0.4"),
        "branches": ("", "count", "not-counted", "0"),
        "cache-misses": ("", "count", "not-supported", "0"), "page-faults": ("0", "count", "counted", "1"),
        "ipc": ("2.5", "ratio", "scaled", "0.4"),
        **dict.fromkeys((*TIMES, "unsampled_ns", "stolen_estimate_ns", "queued_estimate_ns",
                         "sleep_estimate_ns", "kernel_ns", "queued_idle_ns", "queued_confined_ns",
                         "blocked_ns", *WAITS), ("", "ns", "", "")),
        **dict.fromkeys(("read_bytes", "write_bytes"), ("", "count", "", "")),
    }


def test_a_guests_text_stays_text(known):
    name = b'=A1,"x";@B\n\x1b[2J\xff\xe2\x80\xae'
    clean = r'=A1,"x";@B\x0a\x1b[2J\xff\xe2\x80\xae'
    assert known("--json", name=name).json_lines()[-1]["targets"][0]["name"] == clean
    assert f"  {clean}: 3 processes" in known(name=name).stdout
    cells = {row["target"] for row in csv.DictReader(io.StringIO(known("--csv", name=name).stdout))}
    assert cells == {"", "'" + clean.replace(";@", ";'@")}


class FallsBack(FakeAgent):
    def reading(self, watch, number):
        reading = super().reading(watch, number)
        reading.targets[0].method = count_pb2.Reading.Target.PER_TASK
        reading.targets[0].method_reason = b"=no BTF\x1b[2J"
        return reading


def test_the_reason_for_a_method_reaches_every_output(vmperf, socket_folder, tmp_path):
    path, clean = tmp_path / "run", r"=no BTF\x1b[2J"
    with FallsBack(socket_folder / "agent") as agent:
        vmperf("record", "--agent", agent.address, "-n", "nginx", "-n", "sshd", "-o", path, "--", "true")
    total = vmperf("report", path, "--json").json_lines()[-1]
    assert [target["method_reason"] for target in total["targets"]] == [clean, None]
    assert f"    no shared counters: {clean}\n" in vmperf("report", path).stdout
    rows = csv.DictReader(io.StringIO(vmperf("report", path, "--csv").stdout))
    assert {(row["target"], row["status"]) for row in rows if row["metric"] == "method_reason"} == {
        ("nginx", "'" + clean)}
    assert query(path, "SELECT method_reason FROM target_intervals ORDER BY target") == [
        {"method_reason": clean}, {"method_reason": None}]


@pytest.mark.parametrize("command, status", [
    (["true"], 0), (["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1),
    (["no-such-program"], 127), (["/etc/passwd"], 126),
])
def test_the_commands_status_is_passed_on(vmperf, command, status):
    assert vmperf("stat", "--local", "--", *command, check=False).status == status


def test_the_command_keeps_the_users_rights_and_nothing_of_ours(vmperf, tmp_path):
    result = vmperf("stat", "--local", "-o", tmp_path / "out", "--", "sh", "-c",
                    "id -u; ls /proc/$$/fd; grep SigIgn /proc/$$/status")
    uid, *fds, _, ignored = result.stdout.split()
    assert (int(uid), fds) == (os.geteuid(), ["0", "1", "2"])
    assert not int(ignored, 16) & 1 << signal.SIGPIPE - 1
    assert re.search(r"sh: [123] process", (tmp_path / "out").read_text())


def test_a_duration_ends_the_command_too(vmperf):
    result = vmperf("stat", "--local", "-d", "200ms", "--json", "--", "sleep", "600", check=False)
    assert result.status == 128 + signal.SIGTERM and "stopping sleep" in result.stderr
    assert result.json_lines()[-1]["seconds"] >= 0.2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_with_totals_that_the_intervals_add_up_to(vmperf_path, start, workloads, number):
    loop = start(workloads / "loop", "forever", ready="ready")
    stat = start("env", "--default-signal", vmperf_path, "stat", "--local", "-p", loop.pid,
                 "-e", "task-clock", "-I", "20", "--json")
    for _ in range(5):
        stat.wait_for_line()
    stat.signal(number, group=True)
    *intervals, total = stat.wait().json_lines()

    def clock(record):
        return record["targets"][0]["events"]["task-clock"]["value"] or 0

    assert stat.status == 0 and total["type"] == "total" and total["targets"][0]["incomplete"] is None
    assert clock(total) == sum(map(clock, intervals)) > 0
    assert total["seconds"] == pytest.approx(sum(record["seconds"] for record in intervals))


def test_a_target_that_never_matches_is_shown_and_mentioned(vmperf, agent):
    result = vmperf("stat", "--agent", agent.address, "-n", "no-such-process", "--json", "--", "true")
    target = result.json_lines()[-1]["targets"][0]
    assert (target["processes"], target["events"]["task-clock"]["value"]) == (0, 0)
    assert '"no-such-process" never matched' in result.stderr and "running true on this host" in result.stderr


def test_a_full_disk_is_an_error(vmperf):
    result = vmperf("stat", "--local", "--json", "-o", "/dev/full", "--", "true", check=False)
    assert result.status == 1 and "No space left" in result.stderr


def test_a_repeated_signal_ends_it_while_nobody_reads_its_output(vmperf_path, start):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.write(writer, b"x" * 4096)
    stat = start(vmperf_path, "stat", "--local", "-p", os.getpid(), "-I", "10", "--json", stdout=writer)
    deadline = time.monotonic() + TIMEOUT
    while "pipe_write" not in Path(f"/proc/{stat.pid}/wchan").read_text() and time.monotonic() < deadline:
        time.sleep(0.01)
    while stat.status is None and time.monotonic() < deadline:
        stat.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            stat.popen.wait(0.3)
    os.close(reader)
    os.close(writer)
    assert stat.status == -signal.SIGTERM


class WideNames(FakeAgent):
    def reading(self, watch, number):
        reading = super().reading(watch, number)
        for pid, name in enumerate(["plain", "café", "数据库", "e\u0301"], 1):
            reading.targets[0].by_process.add(pid=pid, name=name.encode(), events=[counter(number, number)])
        return reading


def test_columns_line_up_whatever_a_name_is_written_in(vmperf, socket_folder):
    with WideNames(socket_folder / "wide") as agent:
        text = vmperf("stat", "--agent", agent.address, "-n", "x", "--per-process", "-e", "page-faults", "-d",
                      "0.1",
                      env={**os.environ, "LC_ALL": "C"}).stdout
    rows = [line for line in text.splitlines() if re.match(r" +[1-4]  \S", line)]
    narrowed = [row.replace("数据库", "------").replace("\u0301", "") for row in rows]
    assert len(rows) == 4 and len(set(map(len, narrowed))) == 1


def test_a_name_can_start_with_a_dash(vmperf, agent):
    arguments = ["stat", "--agent", agent.address, "-e", "task-clock", "-d", "0.1", "--json"]
    assert vmperf(*arguments, "--name=-bash").json_lines()[-1]["targets"][0]["name"] == "-bash"
    refused = vmperf(*arguments, "-n", "-bash", check=False)
    assert refused.status == 2 and "--name=-bash" in refused.stderr

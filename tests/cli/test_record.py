"""vmperf record, with a real agent, and what its file survives."""

import os
import random
import resource
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest

from fake_agent import FakeAgent
from programs import run
from recordings import fingerprint, of_type, query

USER = 1234
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")


@pytest.fixture
def record(agent, start, vmperf_path, workloads):
    """record(*arguments) starts recording an idle process."""
    idle = start(workloads / "idle", ready="ready")

    def start_recording(*arguments, **popen_options):
        return start(vmperf_path, "record", "--agent", f"guest={agent.address}", "-p", idle.pid, *arguments,
                     **popen_options)

    return start_recording


def recording(program):
    program.wait_for_line("recording to", "stderr")
    return program


def intervals_in(vmperf, path):
    return of_type("interval", vmperf("report", path, "--json", check=False).json_lines())


def wait_for_intervals(vmperf, path, count):
    """By reading it while it is being made."""
    deadline = time.monotonic() + 60
    while len(intervals_in(vmperf, path)) < count:
        assert time.monotonic() < deadline


def test_a_command_is_recorded_into_one_file(vmperf, workloads, tmp_path):
    path = tmp_path / "run"
    script = f"{workloads / 'loop'} 200000000; exit 7"
    result = vmperf("record", "--local", "-I", "50", "--per-process", "-o", path, "--", "sh", "-c", script,
                    check=False)
    assert result.status == 7 and f"{path} holds" in result.stderr
    assert os.listdir(tmp_path) == ["run"]
    assert query(path, "PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    assert query(path, "SELECT * FROM pragma_application_id, pragma_user_version, pragma_journal_mode") == [
        {"application_id": 0x766d7066, "user_version": 1, "journal_mode": "delete"}]
    about = {row["key"]: row["value"] for row in query(path, "SELECT * FROM about")}
    assert (about["kernel"], about["ending"]) == (os.uname().release, "complete")

    report = vmperf("report", path, "--json")
    cpu_ns = report.json_lines()[-1]["targets"][0]["events"]["task-clock"]["value"]
    assert cpu_ns > 5_000_000 and report.stderr == ""
    (row,) = query(path, "SELECT sum(value) AS ns FROM target_events WHERE event = 'task-clock'")
    assert row["ns"] == cpu_ns


def test_stat_and_a_report_agree_on_the_same_agents_readings(vmperf, socket_folder, tmp_path):
    def without_host_clock(result):
        return [{**line, "time": None, "seconds": None} for line in result.json_lines()]

    with FakeAgent(socket_folder / "fake.sock") as agent:
        watch = ["--agent", f"guest={agent.address}", "-n", "one", "-a", "-I", "60000"]
        live = without_host_clock(vmperf("stat", *watch, "--json", "--", "true"))
        vmperf("record", *watch, "-o", tmp_path / "run", "--", "true")
    assert without_host_clock(vmperf("report", tmp_path / "run", "--json")) == live
    assert live[-1]["targets"][0]["events"]["task-clock"]["value"] == 1_000_000


def test_an_old_file_goes_only_with_force_and_only_for_a_real_recording(vmperf, record, tmp_path):
    path = tmp_path / "run"
    path.write_text("old")
    before = fingerprint(tmp_path)
    refused = record("-o", path).wait()
    assert refused.status == 1 and "--force" in refused.stderr
    assert record("-o", path, "--force", "--", "no-such-program").wait().status != 0
    assert vmperf("record", "--vm", "no-such-vm", "-o", path, "--force", check=False).status == 1
    assert vmperf("record", "--vm", "no-such-vm", "-o", tmp_path / "new", check=False).status == 1
    assert fingerprint(tmp_path) == before

    assert record("-o", path, "--force", "-d", "100ms").wait().status == 0
    assert os.listdir(tmp_path) == ["run"] and len(intervals_in(vmperf, path)) == 1


@pytest.mark.parametrize("output, status, complaint", [
    ([], 2, "-o FILE"),
    (["-o", "/dev/null", "--force"], 1, "not a regular file"),
    (["-o", "missing/run"], 1, "No such file or directory"),
])
def test_a_place_that_cannot_hold_a_recording_is_refused(vmperf, tmp_path, output, status, complaint):
    result = vmperf("record", "--local", *output, check=False, cwd=tmp_path)
    assert result.status == status and complaint in result.stderr


@as_root
@pytest.mark.parametrize("mode, owner", [(0o700, USER), (0o1777, USER + 1)])
def test_under_sudo_it_records_in_any_folder_for_its_user(record, tmp_path, mode, owner):
    home = tmp_path / "home"
    home.mkdir()
    home.chmod(mode)
    os.chown(home, owner, owner)
    sudo = {"cwd": home, "umask": 0o077, "env": {**os.environ, "SUDO_UID": str(USER), "SUDO_GID": str(USER)}}
    for force in ([], ["--force"]):
        assert record("-o", "run", "-d", "100ms", *force, **sudo).wait().status == 0
        assert [(path.name, path.stat().st_uid) for path in home.iterdir()] == [("run", USER)]


def test_ctrl_c_finishes_a_recording_that_was_being_read(vmperf, record, tmp_path):
    recorder = recording(record("-I", "20", "-o", tmp_path / "run"))
    wait_for_intervals(vmperf, tmp_path / "run", 2)
    assert "not finished" in vmperf("report", tmp_path / "run").stderr
    recorder.signal(signal.SIGINT, group=True)
    assert recorder.wait().status == 0
    assert os.listdir(tmp_path) == ["run"] and vmperf("report", tmp_path / "run").stderr == ""


@pytest.mark.parametrize("rotated", [False, True])
def test_a_recorder_leaves_its_successors_files_alone(vmperf, record, socket_folder, rotated):
    folder = socket_folder / "open"
    folder.mkdir()
    socket_folder.chmod(0o755)
    folder.chmod(0o777)  # so that SQLite has the right to remove them
    first = recording(record("-I", "20", "-o", folder / "run"))
    wait_for_intervals(vmperf, folder / "run", 1)
    if rotated:
        (folder / "run").rename(folder / "old")
    second = recording(record("-I", "20", "-o", folder / "run", "--force"))
    while any(name.startswith(".vmperf-") for name in os.listdir(folder)) and second.status is None:
        wait_for_intervals(vmperf, folder / "run", 1)

    first.stop()
    assert (first.status, "is lost" in first.stderr) == ((0, False) if rotated else (1, True))
    assert {"run-wal", "run-shm"} < set(os.listdir(folder))
    assert second.stop().status == 0
    assert sorted(os.listdir(folder)) == (["old", "run"] if rotated else ["run"])
    assert all(vmperf("report", path).stderr == "" for path in folder.iterdir())


def test_a_reader_that_stays_costs_only_the_single_file(vmperf, record, tmp_path):
    recorder = recording(record("-I", "20", "-o", tmp_path / "run"))
    with closing(sqlite3.connect(f"file:{tmp_path / 'run'}?mode=ro", uri=True)) as reader:
        reader.executescript("BEGIN; SELECT * FROM about")
        wait_for_intervals(vmperf, tmp_path / "run", 20)
        assert "run-wal with it" in recorder.stop().stderr
    assert len(intervals_in(vmperf, tmp_path / "run")) >= 20

    # The log holds nearly all of it now, which makes this the hardest case of carrying one away.
    whole = vmperf("report", tmp_path / "run", "--json").stdout
    (tmp_path / "run-shm").unlink()
    assert vmperf("report", tmp_path / "run", "--html", tmp_path / "run-wal", check=False).status == 2
    before = fingerprint(tmp_path)
    assert vmperf("report", tmp_path / "run", "--json").stdout == whole and fingerprint(tmp_path) == before
    shutil.copy(tmp_path / "run", tmp_path / "alone")
    assert "came without its -wal file" in vmperf("report", tmp_path / "alone", check=False).stderr
    run("sqlite3", tmp_path / "run", "PRAGMA journal_mode = DELETE")
    assert sorted(os.listdir(tmp_path)) == ["alone", "run"]
    assert vmperf("report", tmp_path / "run", "--json").stdout == whole


@pytest.mark.slow
def test_kill_9_at_20_moments_loses_under_two_seconds(vmperf, vmperf_path, record, socket_folder):
    choices = random.Random(9)
    moments = [2.2 + choices.random() for _ in range(20)]

    def record_and_kill(number):
        folder = socket_folder / str(number)
        folder.mkdir()
        force = ["--force"] if number % 2 else []
        if force:
            (folder / "run").write_text("old")
        recorder = recording(record("-I", "50", "-o", folder / "run", *force))
        time.sleep(moments[number])  # the moment is the test's input
        killed_at = time.time()
        recorder.kill()
        return folder, killed_at

    with ThreadPoolExecutor(7) as pool:
        killed = list(pool.map(record_and_kill, range(len(moments))))

    # Root may write anywhere, so then the reader is another user, with a program that this user can reach.
    socket_folder.chmod(0o755)
    program = shutil.copy(vmperf_path, socket_folder)
    reader = {"user": USER, "group": USER} if os.geteuid() == 0 else {}
    for number, (folder, killed_at) in enumerate(killed):
        if number % 4 < 2:
            (folder / "run-shm").unlink()
        for path in [*folder.iterdir(), folder]:
            path.chmod(0o555)
        before = fingerprint(folder)
        report = run(program, "report", folder / "run", "--json", **reader)
        last = report.json_lines()[-1]
        assert killed_at - datetime.fromisoformat(last["time"]).timestamp() < 2
        assert "not finished" in report.stderr and fingerprint(folder) == before
        folder.chmod(0o755)


def test_a_limit_on_the_file_stops_it_and_leaves_it_readable(vmperf, record, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (130_000, 130_000))

    recorder = record("-I", "10", "--top", "8", "-o", tmp_path / "run", preexec_fn=limit).wait()
    assert recorder.status == 1 and "stopped recording" in recorder.stderr
    report = vmperf("report", tmp_path / "run", "--json")
    assert "stopped early" in report.stderr
    assert f"holds {len(of_type('interval', report.json_lines())):,} interval" in recorder.stderr
    assert os.listdir(tmp_path) == ["run"]

"""A history: what `serve --history` keeps, and how `why`, `report` and `diff` read it."""

import grp
import os
import signal
import stat
import time
from datetime import datetime
from pathlib import Path

import pytest

from programs import SANITIZED, run
from recordings import of_type, query, simulate
from service import Service, eventually

START = 1798189200  # of a simulation: 2026-12-25T09:00:00Z
DAY = 86400

pytest_plugins = ["serving"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "history"


def keep(folder, **settings):
    return simulate(folder, **{"history": 2048, "as_served": 1, "vms": 2, "targets": 2, **settings})


def files_in(folder):
    return sorted(folder.glob("*.vmperf"))


def seconds(text):
    return datetime.fromisoformat(text).timestamp() - START


def spans(objects):
    return [(round(seconds(one["from"])), round(seconds(one["to"]))) for one in objects]


def refusal(vmperf, status, *arguments):
    result = vmperf(*arguments, check=False)
    assert result.status == status, result.describe()
    return result.stderr


def why(vmperf, *arguments):
    return vmperf("why", "--json", *arguments).json_lines()[0]


@pytest.mark.parametrize("at", [1000, 1003, 1006, 1791])
def test_a_stall_of_two_seconds_is_an_episode_wherever_it_falls(vmperf, folder, at):
    keep(folder, seconds=2000, spike_at=at, spike_seconds=1, neighbour=1)
    answer = why(vmperf, folder, "--at", f"@{START + at}")
    (episode, ) = (one for one in answer["episodes"] if one["target"] is None)
    assert (episode["cause"]["code"], episode["cause"]["culprit"]["name"]) == ("host-contention", "web2")
    assert spans([episode]) == [(at - 1, at + 1)]
    assert answer["seconds"] == pytest.approx(300, abs=8) and answer["gaps"] == []


def test_files_read_as_one_recording_and_each_stands_alone(vmperf, folder, tmp_path):
    keep(folder, seconds=4000)
    simulate(tmp_path / "whole.vmperf", as_served=1, vms=2, targets=2, seconds=4000)

    def cpu_ns(path):
        return of_type("total", vmperf("report", path, "--json").json_lines())[0]["targets"][0]["cpu_ns"]

    assert [path.name[:7] for path in sorted(folder.iterdir())] == ["000001-", "000002-", "000003-"]
    assert cpu_ns(folder) == sum(map(cpu_ns, files_in(folder))) == cpu_ns(tmp_path / "whole.vmperf")
    assert query(files_in(folder)[1], "SELECT min(elapsed_ns) AS first FROM sample") == [{"first": 0}]


def test_a_restart_is_a_gap_in_every_output_and_an_excerpt_keeps_the_episodes(vmperf, folder, tmp_path):
    keep(folder, seconds=200, spike_at=100, spike_seconds=3)
    keep(folder, seconds=200, later=500, spike_at=100, spike_seconds=9)
    answer = why(vmperf, folder)
    assert spans(answer["gaps"]) == [(200, 500)] and answer["seconds"] == pytest.approx(400, abs=1)
    text = vmperf("why", folder, "--from", "-24h", env={"TZ": "UTC"}).stdout
    assert "There is no data from 2026-12-25 09:03:20 to 2026-12-25 09:08:20." in text
    assert 0 < text.index("09:10:09") < text.index("09:01:43"), "the worst comes first"
    assert "out of reach" not in text
    assert "no data from 2026-12-25T09:03:20" in vmperf("report", folder).stdout
    assert "no data in that span" in refusal(vmperf, 1, "why", folder, "--from", "+250s", "--to", "+400s")

    vmperf("report", folder, "--vm", "web1", "--from", "+48s", "--save", tmp_path / "cut.vmperf")
    (cut, ) = vmperf("why", tmp_path / "cut.vmperf", "--json").json_lines()
    assert cut["episodes"] == answer["episodes"] and cut["seconds"] == pytest.approx(352, abs=1)
    assert "exists" in refusal(vmperf, 1, "report", folder, "--save", tmp_path / "cut.vmperf")

    changes = vmperf("diff", folder, "--before", "..+90s", "--after", "+590s..+620s").stdout
    assert "09:00:00" in changes and "09:10:1" in changes


@pytest.mark.parametrize("step", [-3600, 400 * DAY])
def test_a_step_of_the_clock_loses_nothing(vmperf, folder, step):
    keep(folder, seconds=4000, step=step, step_at=2000, later=7200)
    assert why(vmperf, folder)["seconds"] == pytest.approx(4000, abs=1)


def test_a_local_time_that_came_twice_gets_a_message(vmperf, folder):
    change = int(datetime.fromisoformat("2027-10-31T01:00:00Z").timestamp())
    keep(folder, seconds=7200, tick_seconds=8, later=change - 3600 - START)
    zone = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    message = vmperf("why", folder, "--at", "02:30", env=zone).stderr
    assert "2027-10-31T02:30:00+0100" in message and "2027-10-31T02:30:00+0200" in message
    assert vmperf("why", folder, "--at", "2027-10-31T02:30:00+0200", env=zone).stderr == ""


@pytest.mark.parametrize("offset", [0, 60_000])
def test_a_damaged_file_is_named_and_costs_only_its_span(vmperf, folder, tmp_path, offset):
    keep(folder, seconds=5000)
    with files_in(folder)[1].open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 9000)
    result = vmperf("why", folder, "--json")
    answer = result.json_lines()[0]
    ((begin, end), ) = spans(answer["gaps"])
    assert result.stderr.count(files_in(folder)[1].name) == 1 and 1792 <= begin < end == 3584
    assert answer["seconds"] == pytest.approx(5000 - (end - begin), abs=1)
    vmperf("report", folder, "--html", tmp_path / "page.html")


@pytest.mark.slow
def test_a_month_stays_within_both_limits_and_other_files_stay(vmperf, tmp_path):
    for name, megabytes, days in (("aged", 2048, 7), ("sized", 16, 1000)):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "mine.vmperf").write_text("not the service's")
        (folder / "000000-20200101T000000Z.vmperf").symlink_to("mine.vmperf")
        # Writing its 1,400 files takes a minute on a slow machine, so a hang needs a later limit than usual.
        keep(folder, seconds=30 * DAY, tick_seconds=901, history=megabytes, days=days, vms=1, targets=1,
             timeout=300)
        assert (folder / "000000-20200101T000000Z.vmperf").read_text() == "not the service's"
        kept = why(vmperf, folder, "--from", "-8760h")["seconds"]
        size = sum(path.stat().st_size for path in folder.iterdir()) / 2**20
        assert 6.8 * DAY < kept <= 7 * DAY if name == "aged" else 12 < size <= 16, (name, kept / DAY, size)


def test_a_guest_that_invents_names_takes_only_its_share(vmperf, tmp_path):
    sizes = []
    for flood in (0, 1):
        keep(tmp_path / str(flood), seconds=3000, tick_seconds=8, flood=flood)
        sizes.append(sum(path.stat().st_size for path in files_in(tmp_path / str(flood))))
    assert sizes[1] - sizes[0] < 2 * (3000 * 400 + (256 << 10))
    _, other = vmperf("why", tmp_path / "1", "--json").json_lines()
    assert other["targets"][0]["seconds"] == pytest.approx(3000, abs=1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_full_disk_costs_the_oldest_files_and_keeps_its_reserve(tmp_path):
    script = f"""set -e; mount -t tmpfs -o size=4M none {tmp_path}; cd {tmp_path}
        keep() {{ {SANITIZED}/tests/tools/simulate-recording h history=16 as_served=1 tick_seconds=8 "$@"; }}
        keep seconds=40000 >/dev/null; df --output=avail . | tail -1; ls h | head -1
        head -c 4M /dev/zero >h/other 2>/dev/null || true; rm h/*.vmperf; cat /dev/zero >>h/other || true
        keep seconds=100"""
    free, oldest, message = run("unshare", "--mount", "sh", "-c", script).stdout.splitlines()
    assert int(free) >= 4096 // 20 and not oldest.startswith("000001")
    assert message == "the history has a gap from here on: the disk of h is nearly full"


def test_the_service_keeps_names_in_its_history_and_out_of_metrics(vmperf, serve, agent, start, own_copy,
                                                                   folder):
    loop = own_copy("loop")
    start(loop, "forever", ready="ready")
    group = grp.getgrgid(4 if os.geteuid() == 0 else os.getegid())
    arguments = ("--agent", f"web={agent.address}", "--history", folder, "-I", 200)
    killed = Service(SANITIZED, *arguments)
    try:
        assert "another vmperf" in refusal(vmperf, 1, "serve", "--listen", "127.0.0.1:0", *arguments)
        eventually(lambda: "web" in vmperf("why", folder, check=False).stdout, killed.describe)
        assert loop.name not in killed.scrape().text
    finally:
        killed.kill()
    killed_at = time.time()
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}

    eventually(lambda: run("flock", "-n", folder, "true", check=False).status == 0, killed.describe)
    service = serve(*arguments, "--history-group", group.gr_name)
    service.wait_for_intervals(10)
    assert service.stop(signal.SIGTERM).status == 0
    answer = why(vmperf, folder)
    (gap, ) = answer["gaps"]
    assert killed_at - (START + seconds(gap["from"])) < 10
    assert loop.name in [target["name"] for target in answer["targets"]]
    assert {(stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) for path in folder.iterdir()} == {
        (0o640, group.gr_gid)}
    assert not Path(f"{files_in(folder)[-1]}-wal").exists()


@pytest.mark.slow
def test_metrics_go_on_while_the_history_cannot_be_written(serve, agent, folder):
    service = serve("--agent", agent.address, "--history", folder, "-I", 50)
    eventually(lambda: files_in(folder), service.describe)
    owner = os.stat(f"/proc/{service.pid}/task")
    run("prlimit", "--pid", service.pid, "--fsize=1", user=owner.st_uid, group=owner.st_gid)
    service.wait_for_line("the history has a gap from here on", "stderr")
    service.wait_for_intervals(5)


@pytest.mark.parametrize("line, cause", [
    ("history = yes", "takes a folder"), ("history-size = 2", "with a unit"), ("history-days = 0",
                                                                               "history-days"),
    ("history-group = no-such-group", "there is no group")])
def test_a_bad_setting_is_named(vmperf, tmp_path, line, cause):
    (tmp_path / "vmperf.ini").write_text(f"[serve]\n{line}\n")
    assert cause in refusal(vmperf, 2, "serve", "--config", tmp_path / "vmperf.ini", "--check-config")

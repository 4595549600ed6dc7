"""vmperf report and diff, and the SQL views, on recordings of a made-up host."""

import csv
import io
import random
import re
import shutil

import pytest

from programs import REPOSITORY
from recordings import HOSTILE_NAME, alter, fingerprint, of_type, query, simulate


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Two VMs for 20 s from 09:00:00, and the JSON that was printed meanwhile."""
    path = tmp_path_factory.mktemp("plain") / "plain.vmperf"
    return path, simulate(path, live=1)


@pytest.fixture
def copy(plain, tmp_path):
    return shutil.copy(plain[0], tmp_path / "copy.vmperf")


@pytest.mark.parametrize("settings", [
    {"seconds": 650, "vms": 1, "targets": 1},  # past the second key sample
    {"gap_from": 3, "gap_to": 7, "multiplexed": 1, "steal": 0.3},
    {"no_host": 1, "no_vpmu": 1},
])
def test_a_report_equals_the_live_json(vmperf, tmp_path, settings):
    live = simulate(tmp_path / "run", live=1, **settings)
    report = vmperf("report", tmp_path / "run", "--json")
    assert report.stdout == live and report.stderr == ""
    assert of_type("total", report.json_lines())


def test_text_is_a_heading_and_the_totals(vmperf, plain):
    lines = vmperf("report", plain[0]).stdout.splitlines()
    assert lines[0] == "Recorded on simulated (no real CPU, 64 CPUs, x86_64, Linux 6.1.0)"
    assert lines[1] == "2026-12-25T09:00:00.000Z to 2026-12-25T09:00:20.000Z (20.0 s, 20 intervals)"
    assert sum("nginx" in line for line in lines) == 2


@pytest.mark.parametrize("choice", [
    "web2", "*2", "1002", "pid:1002", "uuid:5e1f0000-0000-4000-8000-000000000002",
])
def test_a_vm_is_picked_by_name_pid_or_uuid(vmperf, plain, choice):
    wanted = [line for line in plain[1].splitlines() if '"web2"' in line]
    assert vmperf("report", plain[0], "--vm", choice, "--json").stdout.splitlines() == wanted


@pytest.mark.parametrize("span", [
    ["--from", "+5s", "--to", "+8s"],
    ["--from", "2026-12-25T09:00:05Z", "--to", "2026-12-25T10:30:07.9+01:30"],
])
def test_a_span_has_its_intervals_and_their_total(vmperf, plain, span):
    report = vmperf("report", plain[0], "--vm", "web1", "--json", *span)
    *intervals, total = report.json_lines()
    assert report.stdout.splitlines()[:-1] == plain[1].splitlines()[10:16:2]
    assert total["exits"]["total"] == sum(interval["exits"]["total"] for interval in intervals)


def test_a_late_span_starts_from_a_key_sample(vmperf, tmp_path):
    live = simulate(tmp_path / "run", seconds=610, vms=1, targets=1, live=1).splitlines()
    alter(tmp_path / "run", "UPDATE sample SET readings = x'00' WHERE id = 300")
    report = vmperf("report", tmp_path / "run", "--from", "+605", "--json")
    assert report.stdout.splitlines()[:-1] == live[605:-1]


@pytest.mark.parametrize("arguments, status, complaint", [
    (["--vm", "wbe1"], 1, 'nearest is "web1"'),
    (["--from", "+1h"], 1, "it runs from 2026-12-25T09:00:00.000Z"),
    (["--from", "yesterday"], 2, "not a time"),
    (["--from", "2026-02-30T00:00:00Z"], 2, "not a time"),
    (["--from", "25:00"], 2, "not a time"),
    (["--from", "+5", "--to", "+2"], 2, "--from must be before --to"),
    (["--json", "--html", "page"], 2, "choose one"),
    (["--html", "copy.vmperf"], 2, "would overwrite a recording"),
    (["--html", "-"], 2, "/dev/stdout"),
    (["-o", "page"], 2, "--html OUT"),
    (["--html", "/dev/full"], 1, "No space left"),
])
def test_a_wrong_request_is_explained(vmperf, copy, arguments, status, complaint):
    before = fingerprint(copy.parent)
    result = vmperf("report", copy, *arguments, check=False, cwd=copy.parent)
    assert (result.status, result.stdout) == (status, "") and complaint in result.stderr
    assert fingerprint(copy.parent) == before


def test_a_page_replaces_a_page_and_never_another_recording(vmperf, plain, copy):
    before = fingerprint(copy.parent)
    assert vmperf("report", "--html", copy, plain[0], check=False).status == 2
    assert fingerprint(copy.parent) == before
    for _ in range(2):
        vmperf("report", copy, "--html", copy.with_name("page"))
    assert vmperf("report", copy, "--html", "/dev/stdout").stdout == copy.with_name("page").read_text()


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i AS key, i AS value FROM n"


@pytest.mark.parametrize("spoil, complaint", [
    (lambda path: path.write_bytes(path.read_bytes()[:-1]), "is truncated"),
    (lambda path: path.write_bytes(path.read_bytes()[:50]), "is truncated"),
    (lambda path: path.write_bytes(b""), "is not a vmperf recording"),
    (lambda path: path.write_text('{"schema": 1}\n'), "is not a vmperf recording"),
    (lambda path: alter(path, "PRAGMA application_id = 0; PRAGMA journal_mode = WAL"), "is not a vmperf"),
    (lambda path: alter(path, "PRAGMA user_version = 2"), "is from a newer vmperf"),
    (lambda path: alter(path, "DELETE FROM sample WHERE id = 7"), "is damaged: sample 7"),
    (lambda path: alter(path, "UPDATE sample SET size = 1 << 40"), "is damaged: sample 1"),
    (lambda path: alter(path, f"DROP TABLE about; CREATE VIEW about AS {ENDLESS}"), "is damaged"),
])
def test_a_bad_file_is_refused_by_name_and_unchanged(vmperf, plain, copy, spoil, complaint):
    spoil(copy)
    before = fingerprint(copy.parent)
    for command in (["report", copy], ["diff", plain[0], copy]):
        result = vmperf(*command, check=False)
        assert (result.status, result.stdout) == (1, "") and f"{copy} {complaint}" in result.stderr
    assert fingerprint(copy.parent) == before


def test_a_flipped_bit_gives_no_wrong_number(vmperf, plain, copy):
    original, choices, refused = plain[0].read_bytes(), random.Random(1), 0
    (row,) = query(copy, "SELECT hex(readings) AS bytes FROM sample WHERE id = 5")
    readings = original.index(bytes.fromhex(row["bytes"]))
    for round in range(30):
        damaged = bytearray(original)
        damaged[readings + choices.randrange(500) if round % 2 else choices.randrange(len(original))] ^= 16
        copy.write_bytes(damaged)
        result = vmperf("report", copy, "--json", check=False)
        if result.status == 0:
            assert result.stdout == plain[1]
        else:
            assert result.status == 1 and str(copy) in result.stderr
        refused += result.status
    assert refused >= 15


def test_what_a_later_release_adds_is_passed_over(vmperf, plain, copy):
    alter(copy, "CREATE TABLE more (x); ALTER TABLE sample ADD more; INSERT INTO about VALUES ('more', 1)")
    assert vmperf("report", copy, "--json").stdout == plain[1]


def test_any_file_name_is_only_a_name(vmperf, plain, tmp_path):
    for name in (":memory:", "file:a b?mode=rw#%41"):
        shutil.copy(plain[0], tmp_path / name)
        assert vmperf("report", name, "--json", cwd=tmp_path).stdout == plain[1]


def test_text_from_a_file_stays_text(vmperf, tmp_path):
    path = tmp_path / "hostile"
    simulate(path, hostile=1, steal=0.3, seconds=3)
    alter(path, "UPDATE about SET value = char(27) || '[2J' WHERE key IN ('host', 'ending')")
    for command in (["report", path], ["report", path, "--vm", "none"], ["diff", path, path]):
        result = vmperf(*command, check=False)
        assert "\x1b" not in result.stdout + result.stderr and HOSTILE_NAME in result.stdout + result.stderr
    assert vmperf("report", path, "--json").json_lines()[0]["targets"][0]["name"] == HOSTILE_NAME + "0"
    rows = list(csv.DictReader(io.StringIO(vmperf("report", path, "--csv").stdout)))
    assert any(HOSTILE_NAME in row["target"] for row in rows)
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row.values())


def rows_of(path, view, columns):
    rows = query(path, f"SELECT time, vm, {columns} FROM {view}")
    return sorted((tuple(row.values()) for row in rows), key=repr)


@pytest.mark.parametrize("settings", [
    {"gap_from": 2, "gap_to": 5, "steal": 0.3, "multiplexed": 1},
    {"no_host": 1, "no_vpmu": 1, "hostile": 1},
])
def test_the_views_agree_with_the_json_nulls_included(vmperf, tmp_path, settings):
    path = tmp_path / "run"
    simulate(path, seconds=8, **settings)
    intervals = of_type("interval", vmperf("report", path, "--json").json_lines())

    def expect(view, columns, rows):
        wanted = [(line["time"], line["vm"]["name"], *row) for line in intervals for row in rows(line)]
        assert rows_of(path, view, columns) == sorted(wanted, key=repr)

    def count(event):
        return event["value"], event["status"], round(float(event["coverage"]), 2)

    expect("vm_intervals", "agent, vpmu, vpmu_reason, vcpu_wait_ns, exits", lambda line: [(
        line["agent"]["status"], line["vpmu"]["status"], line["vpmu"]["reason"],
        (line["host"] or {}).get("vcpu_wait_ns"), (line["exits"] or {}).get("total"))])
    expect("target_intervals", "target, kind, processes, incomplete", lambda line: [
        (target["name"], target["kind"], target["processes"], target["incomplete"])
        for target in line["targets"]])
    expect("target_events", "target, event, value, status, round(coverage, 2)", lambda line: [
        (target["name"], name, *count(event))
        for target in line["targets"] for name, event in target["events"].items()])
    expect("host_events", "event, mode, value, status, round(coverage, 2)", lambda line: [
        (name, mode, *count(event[mode]))
        for name, event in (line["host"] or {"events": {}})["events"].items() for mode in ("guest", "host")])
    expect("exit_reasons", "reason, count, time_ns", lambda line: [
        (name, reason["count"], reason["time_ns"])
        for name, reason in (line["exits"] or {"reasons": {}})["reasons"].items()])
    assert query(path, "SELECT count(*) AS n FROM target_events WHERE value IS NULL")[0]["n"] > 0


def test_the_manuals_queries_run(plain):
    examples = re.findall(r"```sql\n(.*?)```", (REPOSITORY / "docs/figures.md").read_text(), re.S)
    assert examples and all(query(plain[0], example) for example in examples)


def test_diff_puts_the_changed_vm_and_rate_first(vmperf, plain, tmp_path):
    simulate(tmp_path / "after", seed=2, work=2)
    changed, same = vmperf("diff", plain[0], tmp_path / "after", "--json").json_lines()
    assert [(line["vm"]["name"], line["cause"]) for line in (changed, same)] == [
        ("web1", "application"), ("web2", "no-change")]
    assert [(target["name"], target["cause"]) for target in changed["targets"]] == [
        ("nginx", "application"), ("postgres", "no-change"), ("redis-server", "no-change")]
    cpus = changed["targets"][0]["rates"][0]
    assert (cpus["metric"], cpus["status"]) == ("cpus", "changed")
    assert (cpus["before"], cpus["after"]) == pytest.approx((0.6, 1.2), rel=0.05)

    text = vmperf("diff", plain[0], tmp_path / "after").stdout
    assert re.search(r"web1: the application's own work.*\* CPUs.*web2: no change", text, re.S)


def test_diff_marks_estimates_and_shows_nothing_unmeasured_as_zero(vmperf, tmp_path):
    simulate(tmp_path / "before", multiplexed=1, vms=1, targets=1)
    simulate(tmp_path / "after", no_vpmu=1, vms=1, targets=1)
    text = vmperf("diff", "before", "after", cwd=tmp_path).stdout
    assert re.search(r"instructions/s +~\d\.\dG +- +- +-\n", text)

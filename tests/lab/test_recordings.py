"""record, report and diff with real guests."""

import re

from harness.measurement import Measurement
from programs import OPTIMISED, run


def test_two_guests_are_reported_by_name_outside_the_lab(arm64, tmp_path):
    """tests/fixtures/recordings/format-1.vmperf came from this test."""
    guests = {name: arm64.guest(name) for name in ("web1", "web2")}
    loops = [guest.start("loop 200000000 --wait", ready="ready") for guest in guests.values()]
    arm64.host.run_afterwards("rm -f /tmp/two.vmperf")
    with Measurement(arm64.host, "vmperf record --vm 'web[12]' -n loop -I 100 --per-process --per-vcpu"
                     " --attribute-exits -e task-clock,cycles:u,instructions:u --host-events instructions"
                     " -o /tmp/two.vmperf"):
        for loop in loops:
            loop.trigger()
    assert arm64.host.run("ls /tmp/two.vmperf*").stdout == "/tmp/two.vmperf\n"
    arm64.host.copy_out("/tmp/two.vmperf", tmp_path / "two.vmperf")

    def report(*arguments):
        return run(OPTIMISED / "bin/vmperf", "report", tmp_path / "two.vmperf", "--json", *arguments)

    assert arm64.host.run("vmperf report /tmp/two.vmperf", user="user", check=False).status == 1
    arm64.host.run("chown user /tmp/two.vmperf")
    assert report().stdout == arm64.host.run("vmperf report /tmp/two.vmperf --json", user="user").stdout
    instructions = {}
    for name, guest in guests.items():
        *intervals, total = report("--vm", name).json_lines()
        assert {(line["vm"]["name"], line["vm"]["pid"]) for line in intervals} == {(name, guest.pid)}
        assert total["host"]["vcpu_run_ns"] >= 200_000_000 and total["exits"]["total"] > 0
        instructions[name] = total["targets"][0]["events"]["instructions:u"]
    assert 200_000_000 <= instructions["web1"]["value"] <= 201_000_000
    assert (instructions["web2"]["value"], instructions["web2"]["status"]) == (None, "not-supported")


def test_diff_tells_a_busy_host_from_no_change(arm64):
    host = arm64.host
    arm64.guest("web1").start("loop forever", ready="ready")
    host.run_afterwards("rm -f /tmp/quiet /tmp/again /tmp/busy")
    record = "vmperf record --vm web1 -n loop -I 100 -d 800ms -o"
    host.run(f"{record} /tmp/quiet && {record} /tmp/again")
    host.start("loop forever", ready="ready")
    host.run(f"{record} /tmp/busy")

    like = host.run("vmperf diff /tmp/quiet /tmp/again --json").json()
    assert like["cause"] == "no-change", like
    unlike = host.run("vmperf diff /tmp/quiet /tmp/busy --json").json()
    assert unlike["cause"] == "host-contention", unlike
    (steal,) = (rate for rate in unlike["rates"] if rate["metric"] == "steal")
    assert steal["before"] < 0.1 and 0.35 < steal["after"] < 0.65


def test_a_full_file_system_stops_it_and_leaves_one_readable_file(arm64):
    host = arm64.host
    arm64.guest("web1")
    host.run("mkdir /tmp/small && mount -t tmpfs -o size=8m,mode=700 small /tmp/small")
    host.run_afterwards("umount /tmp/small && rmdir /tmp/small")
    recorder = host.start("vmperf record --vm web1 -I 20 -o /tmp/small/run")
    recorder.wait_for_line("recording to", "stderr")
    host.wait_until("vmperf report /tmp/small/run --from +500ms")
    before = host.run("vmperf report /tmp/small/run --json | grep -c '\"interval\"'").stdout
    host.run("cat /dev/zero >/tmp/small/filler", check=False)

    result = recorder.wait()
    assert result.status == 1 and "disk is full" in result.stderr
    assert host.run("ls /tmp/small").stdout.split() == ["filler", "run"]
    kept = host.run("vmperf report /tmp/small/run --json | grep -c '\"interval\"'")
    assert int(re.search(r"holds (\d+) intervals", result.stderr)[1]) == int(kept.stdout) >= int(before)
    assert "stopped early" in kept.stderr

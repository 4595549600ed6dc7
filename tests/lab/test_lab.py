"""The lab itself, checked with perf: other tests take these things for granted."""

import random


def perf_count(output, event):
    (line,) = (line for line in output.splitlines() if f",{event}," in line)
    return line.split(",")[0]


def test_a_guest_counts_a_known_loop(arm64):
    result = arm64.guest("smp").run("perf stat -x, -e instructions:u loop 100000000")
    assert 100_000_000 <= int(perf_count(result.stderr, "instructions:u")) <= 100_100_000


def test_bytes_and_statuses_pass_unchanged(lab):
    guest = lab.guest()
    data = random.Random(1).randbytes(300_000)
    guest.write("/tmp/data", data)
    assert guest.read("/tmp/data") == data
    result = guest.run("id -un; echo complaint >&2; exit 3", user="user", check=False)
    assert (result.status, result.stdout, result.stderr) == (3, "user\n", "complaint\n")

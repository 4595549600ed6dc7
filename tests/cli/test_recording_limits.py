"""Recordings that later releases wrote, that were crafted, or that a guest filled with names."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing

import pytest

from bad_agents import varint
from fake_agent import FakeAgent, count_pb2, counter
from programs import OPTIMISED, REPOSITORY
from recordings import simulate

RELEASED = REPOSITORY / "tests/fixtures/recordings/quiet.vmperf"


def measure_memory(*arguments):
    """Runs the optimised vmperf, whose memory is not a sanitizer's. Gives status, stderr and MB."""
    with subprocess.Popen(["/usr/bin/time", "-qf", "%M", OPTIMISED / "bin/vmperf", *arguments], text=True,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        *messages, kilobytes = process.stderr.readlines()
    return process.returncode, "".join(messages), int(kilobytes) / 1024


def stream(numbers):
    """As host-collector/store/coder.h describes it."""
    runs = ((is_zero, list(run)) for is_zero, run in itertools.groupby(numbers, lambda number: number == 0))
    return b"".join(b"\0" + varint(len(run) - 1) if is_zero else b"".join(map(varint, run)) for is_zero,
                    run in runs)


def rise(number):
    return [2 * number]


def text(word):
    return [len(word) + 1, *word.encode()]


def crafted_vm(name, processes):
    """With one target whose processes have 64 events each, all zeros."""
    events = rise(64) + [0] * 6 * 64
    return (text(name) * 2 + [0] * 8 + rise(1) + [0, 0] + rise(1) * 3 + rise(64) +
            [number for event in range(64) for number in text(f"e{event}") + [0]] + [0] + rise(1) +
            [0] + text("t") + [0] * 12 + events + rise(processes) +
            [number for pid in range(processes) for number in rise(pid + 1) + [0, 0] + events])


def craft(path, samples):
    """Each sample is a list of VMs, and is a key."""
    shutil.copy(RELEASED, path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM sample")
        for number, vms in enumerate(samples, 1):
            data = stream(rise(number * 10**9) + [0] + rise(len(vms))) + b"".join(vms)
            database.execute("INSERT INTO sample VALUES (?, ?, ?, 1, ?, ?)",
                             (number, number * 10**9, number * 10**9, len(data), zlib.compress(data, 9)))
    return path


def test_a_small_crafted_sample_is_readable(vmperf, tmp_path):
    path = craft(tmp_path / "small", [[stream(crafted_vm("a", 3))]] * 2)
    assert len(vmperf("report", path, "--json").json_lines()[-1]["targets"][0]["by_process"]) == 4


@pytest.mark.parametrize("growth", ["in one sample", "from sample to sample"])
def test_a_small_file_cannot_take_much_memory(tmp_path, growth):
    vm = stream(crafted_vm("@@@", 2048))
    vms = [vm.replace(b"@@@", b"%03d" % number) for number in range(30)]
    samples = [vms[:15]] * 2 if growth == "in one sample" else [[vm] for vm in vms for _ in range(2)]
    path = craft(tmp_path / "crafted", samples)
    status, message, megabytes = measure_memory("report", path)
    assert status == 1 and "far more memory than a recording of this size" in message
    assert megabytes < 150 + 1400 * os.path.getsize(path) / 2**20


def test_a_section_of_a_later_release_is_skipped(vmperf, tmp_path):
    path = tmp_path / "later"
    simulate(path, vms=2, seconds=3)
    expected = vmperf("report", path, "--json").stdout
    with closing(sqlite3.connect(path)) as database, database:
        for number, is_key, packed in database.execute("SELECT id, is_key, sections FROM sample").fetchall():
            data, name, section = zlib.decompress(packed), b"\x0bhost.future", b"\x03abc"
            if is_key:  # the new one comes first
                count, first = (data[0], 1) if data[0] < 128 else (data[0] - 128 + 128 * data[1], 2)
                end = first
                for _ in range(count):
                    end += 1 + data[end]
                data = varint(count + 1) + name + data[first:end] + section + data[end:]
            else:
                data = section + data
            database.execute("UPDATE sample SET sections_size = ?, sections = ? WHERE id = ?",
                             (len(data), zlib.compress(data), number))
    assert vmperf("report", path, "--json").stdout == expected


class EverNewNames(FakeAgent):
    def reading(self, watch, number):
        ns = number * 1000
        return count_pb2.Reading(time_ns=ns, targets=[
            count_pb2.Reading.Target(name=b"%d-%d" % (number, index), matched=True, watched_ns=ns, cpu_ns=ns,
                                     cpu_measured=True, events=[counter(ns, ns)]) for index in range(64)])


@pytest.mark.slow
def test_diff_takes_bounded_memory_however_many_names_a_guest_makes_up(start, socket_folder, tmp_path):
    path = tmp_path / "names"
    with EverNewNames(socket_folder / "agent") as agent:
        recorder = start(OPTIMISED / "bin/vmperf", "record", "--agent", agent.address, "--top", 64, "-e",
                         "task-clock",
                         "-I", 10, "-d", 5, "-o", path)
        assert recorder.wait().status == 0
    status, _, megabytes = measure_memory("diff", path, path)
    assert status == 0 and megabytes < 32

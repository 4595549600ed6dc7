"""A bad guest, client or reader costs only itself, and a long life costs nothing.

Memory is judged on the optimised programs, since the sanitizer holds on to what is freed.
"""

import collections
import fcntl
import math
import os
import re
import select
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import bad_agents
from programs import OPTIMISED, SANITIZED, Agent
from service import Page, assert_valid, eventually, fd_count, http_get, memory_kb

pytest_plugins = ["serving"]

CPU = "vmperf_target_cpu_seconds_total"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ufffd]")
# What docs/metrics.md allows: for each guest's unfinished frame, and for the one message being decoded.
FRAME_KB, DECODING_KB = 1536, 16 * 1024
FLAT_KB, RESTING_KB = 512, 4096


@pytest.fixture
def start_bad(start, socket_folder):
    """start_bad(*kinds) gives the bad agents' process, and the flags that name them."""
    def start_kinds(*kinds):
        process = start(sys.executable, bad_agents.__file__, socket_folder, *kinds, ready="ready")
        return process, [f"--agent={kind}=unix:{socket_folder}/{kind}.sock" for kind in kinds]

    return start_kinds


@pytest.fixture
def lean_agent(socket_folder):
    agent = Agent(OPTIMISED, socket_folder / "lean.sock")
    yield agent
    agent.kill()


@pytest.mark.slow
def test_bad_agents_cost_only_their_own_rows(start_bad, lean_agent, serve, start, own_copy, vmperf_path):
    steady = own_copy("steady")
    start(steady, 1000, ready="ready")
    bad, bad_flags = start_bad(*bad_agents.KINDS)
    flags = ["--agent", f"well={lean_agent.address}", "-n", steady.name, "-n", "other"]
    alone = serve(*flags, build=OPTIMISED)
    lean, checked = serve(*flags, *bad_flags, build=OPTIMISED), serve(*flags, *bad_flags, "-I", 200)
    stat = start(OPTIMISED / "bin/vmperf", "stat", *flags, *bad_flags, "--json")
    [evil_flag] = [flag for flag in bad_flags if flag.endswith("/evil.sock")]
    top_names = start(vmperf_path, "stat", "--top", 1, evil_flag, "-I", 200)

    totals = collections.defaultdict(list)

    def well_rows():
        return [row for row in stat.json_lines() if row["vm"]["name"] == "well" and row["type"] == "interval"]

    def has_seen_enough(page):
        for labels, value in page.select(CPU):
            totals[labels["vm"], labels["target"]].append(value)
        return (len(well_rows()) >= 7 and set(bad.stdout.split()) > set(bad_agents.KINDS)
                and len(set(totals["backwards", "other"])) > 2)

    page = checked.wait_for_page(has_seen_enough)
    assert memory_kb(lean.pid, "VmHWM") - memory_kb(alone.pid, "VmHWM") < DECODING_KB + 2 * FRAME_KB
    for one in (page, lean.scrape()):
        assert_valid(one)
        assert one.labels("vmperf_target_up", "target") == {steady.name, "other"}
        assert one.value("vmperf_target_up", vm="well", target=steady.name) == 1
        assert one.value("vmperf_target_incomplete_intervals_total", vm="well", target=steady.name) == 0
        assert one.labels(CPU, "vm") <= {"well", "backwards", "bulky", "evil"}
    assert all(values == sorted(values) for values in totals.values())

    rows = well_rows()
    assert [row["seconds"] for row in rows] == [pytest.approx(1, abs=0.5)] * len(rows)
    assert [(row["targets"][0]["incomplete"], row["targets"][0]["events"]["page-faults"]["status"])
            for row in rows] == [(None, "counted")] * len(rows)
    assert r"\x1b[2J" in top_names.stop().stdout and r"\x1b[2J" in checked.stderr
    assert not CONTROL.search(top_names.stdout + top_names.stderr + checked.stderr + stat.stderr + page.text)


@pytest.fixture
def many_names(start_bad, start):
    """many_names(build, guests) gives a `stat --top 64`, and a function that waits for so many new names."""
    def start_stat(build, guests):
        bad, [flag] = start_bad("names")
        flags = (flag.replace("=names=", f"=g{i}=") for i in range(guests))
        stat = start(build / "bin/vmperf", "stat", *flags, "--top", 64, "-e", "task-clock", "-I", 10,
                     "-o", "/dev/null")

        def wait_for_names(count):
            for _ in range(math.ceil(count / 6400)):
                bad.wait_for_line("names")

        return stat, wait_for_names

    return start_stat


@pytest.mark.slow
def test_a_million_names_leave_memory_flat(many_names):
    """Memory has a ceiling, but when it is reached depends on timing.

    A late reading is merged with the next, so an interval can have up to twice as many names. With all guests
    late at once, that takes up to 30% more memory than with none. Keeping 16 bytes a name takes 70% more.
    """
    stat, wait_for_names = many_names(OPTIMISED, guests=16)
    wait_for_names(200_000)
    early = memory_kb(stat.pid, "RssAnon")
    wait_for_names(800_000)
    assert memory_kb(stat.pid, "RssAnon") < 1.5 * early and memory_kb(stat.pid) < 50 * 1024
    assert stat.stop().status == 0


def test_new_names_and_late_readings_leak_nothing(many_names):
    """The sanitizer finds a leak that is too small for the test above."""
    stat, wait_for_names = many_names(SANITIZED, guests=1)
    wait_for_names(6400)
    assert stat.stop().status == 0


@pytest.mark.slow
def test_stalled_clients_hold_no_page(serve, lean_agent):
    guests = [f"--agent=g{i}={lean_agent.address}" for i in range(30)]
    service = serve(*guests, *(f"--name={i}{'n' * 100}" for i in range(128)), "-I", 200, build=OPTIMISED)
    page = service.wait_for_page(lambda page: page.total("vmperf_target_up") == 30 * 128)
    assert len(page.text) > 20e6, "it must be more than the kernel will buffer"
    before = memory_kb(service.pid)
    host, port = service.address.split(":")
    with ExitStack() as stack:
        for number in range(20):
            client = stack.enter_context(socket.create_connection((host, int(port))))
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: h\r\n" + b"\r\n" * (number % 4 > 0))
            if number % 4:
                client.recv(1)
        assert service.wait_for_intervals(5).total("vmperf_target_up") > 0
        assert memory_kb(service.pid) - before < 20 * 256


def test_a_crowd_of_idle_clients_makes_way_for_a_scrape(serve):
    service = serve("--vm", "none-such")
    host, port = service.address.split(":")
    with ExitStack() as stack:
        crowd = [stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(200)]
        assert http_get(service.address, "/metrics")[0] == 200
        # Had the scrape waited for the idle limit, all of the first 128 would be gone.
        dropped, _, _ = select.select(crowd, [], [], 0)
        assert set(crowd[:70]) <= set(dropped) <= set(crowd[:80])
        assert fd_count(service.pid) < 200


def small_pipe(stack):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    return stack.enter_context(open(reader, "rb", 0)), stack.enter_context(open(writer, "wb", 0))


def test_a_blocked_stdout_holds_no_intervals(start, start_bad, lean_agent, serve):
    flags = ["--agent", f"well={lean_agent.address}", *(f"--name=n{i}" for i in range(20)), "-I", 10]
    clock = serve(*flags, build=OPTIMISED)
    with ExitStack() as stack:
        reader, writer = small_pipe(stack)
        _, [flood] = start_bad("flood")
        stat = start(OPTIMISED / "bin/vmperf", "stat", *flags, flood, "--json", stdout=writer)
        eventually(lambda: "pipe_write" in Path(f"/proc/{stat.pid}/wchan").read_text(), stat.describe)
        before = memory_kb(stat.pid)
        clock.wait_for_intervals(200)
        assert memory_kb(stat.pid) - before < FLAT_KB
        assert sum(len(reader.read(4096)) for _ in range(100)) > 100_000, "it goes on when it is read again"


def test_a_blocked_log_does_not_stop_the_service(start, start_agent, vmperf_path):
    agent = start_agent()
    with ExitStack() as stack:
        reader, writer = small_pipe(stack)
        service = start(vmperf_path, "serve", "--listen", "127.0.0.1:0", "--agent", f"a={agent.address}",
                        "-n", "n", "-I", 50, stderr=writer)
        address = reader.readline().decode().split("/")[2]

        def total(name):
            return Page(http_get(address, "/metrics")[1]).total(name)

        eventually(lambda: total("vmperf_target_up"), service.describe)
        start("yes", stdout=writer)
        eventually(lambda: not select.select([], [writer], [], 0)[1], service.describe)
        dropped = total("vmperf_messages_dropped_total")
        agent.stop()
        eventually(lambda: total("vmperf_messages_dropped_total") > dropped, service.describe)


class Flapper:
    """Passes connections on to an agent, and cuts each a few intervals after it has started counting."""

    def __init__(self, path, agent):
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=1024)
        self.agent = agent
        self.room = threading.Semaphore(24)  # an agent serves only so many
        self.cuts = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while self.room.acquire():
                threading.Thread(target=self.relay, args=(self.listener.accept()[0],), daemon=True).start()

    def relay(self, collector):
        """Calls and replies take turns."""
        def pass_frame(source, destination):
            header = source.recv(4, socket.MSG_WAITALL)
            body = source.recv(int.from_bytes(header, "big"), socket.MSG_WAITALL)
            if not body:
                raise ConnectionError
            destination.sendall(header + body)
            return body

        with collector, socket.socket(socket.AF_UNIX) as agent, suppress(OSError):
            agent.connect(str(self.agent.path))
            call = b""
            while not call.endswith(b"read"):
                call = pass_frame(collector, agent)
                pass_frame(agent, collector)
            self.cuts += 1
        self.room.release()


def assert_flat(programs, work):
    """`work` is done twice. It leaves the programs at rest."""
    def usage():
        work()
        return [(fd_count(program.pid), memory_kb(program.pid)) for program in programs]

    for (fds, memory), (fds_later, memory_later) in zip(usage(), usage()):
        assert fds_later <= fds and memory_later - memory < FLAT_KB


@pytest.mark.slow
def test_a_thousand_reconnects_leave_fds_and_memory_flat(serve, lean_agent, start, own_copy, socket_folder):
    idle = own_copy("idle")
    start(idle, ready="ready")
    path = socket_folder / "flapper.sock"
    # Many guests, since the collector waits ever longer before it dials one of them again.
    guests = [f"--agent=g{i}=unix:{path}" for i in range(400)]
    service = serve(*guests, "-n", idle.name, "-I", 20, build=OPTIMISED)
    resting_fds = fd_count(lean_agent.pid)

    def reconnect():
        flapper = Flapper(path, lean_agent)
        eventually(lambda: flapper.cuts >= 1000, service.describe)
        path.unlink()
        flapper.listener.shutdown(socket.SHUT_RDWR)
        flapper.listener.close()
        eventually(lambda: fd_count(service.pid) < 40 and fd_count(lean_agent.pid) <= resting_fds + 8,
                   lambda: f"{fd_count(service.pid)} and {fd_count(lean_agent.pid)} descriptors")
        service.wait_for_page(lambda page: page.total("vmperf_agent_up") == 0)
        service.wait_for_intervals(5)

    assert_flat([service, lean_agent], reconnect)
    # Loading BPF takes two copies of the kernel's types. Not even one may stay.
    assert memory_kb(lean_agent.pid, "RssAnon") < RESTING_KB


@pytest.mark.slow
def test_ten_thousand_process_starts_leave_fds_and_memory_flat(serve, lean_agent, start, own_copy):
    idle = own_copy("idle")
    service = serve("--agent", f"web={lean_agent.address}", "-n", idle.name, "-I", 10, build=OPTIMISED)
    script = f"trap : TERM; for i in $(seq 250); do {idle} & done >/dev/null; until wait; do :; done"

    def start_processes():
        """Each lives until the agent has counters on it."""
        for _ in range(20):
            batch = start("sh", "-c", script)
            service.wait_for_page(lambda page: page.value("vmperf_target_processes") == 250)
            batch.signal(signal.SIGTERM, group=True)
            batch.wait()
            service.wait_for_page(lambda page: page.value("vmperf_target_processes") == 0)
        service.wait_for_intervals(10)

    assert_flat([service, lean_agent], start_processes)

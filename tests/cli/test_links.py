"""The collector's side of the protocol: agents that are absent, late, wrong, restarted or behind a VMM."""

import os
import signal
import socket
import struct
import threading
from contextlib import suppress

import pytest

from fake_agent import Envelope, FakeAgent, envelope_pb2, frame, hello, receive

WHAT = ["-n", "app", "-e", "page-faults", "--json"]


def faults(record):
    return record["targets"][0]["events"]["page-faults"]["value"]


def has_status(status):
    return lambda record: record["agent"]["status"] == status


def has_count(record):
    return record["targets"] and faults(record) is not None


def test_no_agent_is_a_result_and_not_a_failure(vmperf, socket_folder):
    result = vmperf("stat", "--agent", f"web1=unix:{socket_folder}/none", *WHAT, "-d", "100ms")
    total = result.json_lines()[-1]
    assert (total["agent"], total["targets"], total["host"]) == ({"status": "unreachable"}, [], None)
    assert total["vpmu"] == {"status": "unknown", "reason": "agent-unreachable", "checked_at": None}
    assert result.stderr.count("no agent answers") == 1


@pytest.mark.parametrize("greeting, status, message", [
    (frame(hello(7, 9)), "incompatible", "speaks protocol 7 to 9"),
    (frame(Envelope(refusal=envelope_pb2.Refusal(cause=1, text="go \x1b[2Jaway"))), "refused",
     r"go \x1b[2Jaway"),
    (b"SSH-2.0-OpenSSH\r\n", "incompatible", "over the limit"),
    (frame(hello(methods=["watch"])) + struct.pack(">I", 0xFFFFFFFF), "lost", "over the limit"),
    (frame(hello(methods=["watch"])) + struct.pack(">I", 2) + b"\xff\xff", "lost", "malformed"),
    (frame(hello(methods=["watch"])) + frame(Envelope(reply={"id": 999})), "lost", "call that was not made"),
], ids=["version", "refusal", "other-protocol", "4-GB", "not-protobuf", "unbidden"])
def test_a_bad_agent_costs_its_own_rows_only(vmperf, socket_folder, greeting, status, message):
    class Bad(FakeAgent):
        def converse(self, connection):
            connection.sendall(greeting)
            while receive(connection):
                pass

    with Bad(socket_folder / "bad") as bad, FakeAgent(socket_folder / "good") as good:
        result = vmperf("stat", "--agent", f"bad={bad.address}", "--agent", f"good={good.address}", *WHAT,
                        "--", "true")
    totals = {record["vm"]["name"]: record for record in result.json_lines() if record["type"] == "total"}
    assert totals["bad"]["agent"]["status"] == status and totals["bad"]["targets"] == []
    assert faults(totals["good"]) == 1_000_000
    assert message in result.stderr and "\x1b" not in result.stderr


def test_a_late_reading_is_null_and_then_made_up_for(vmperf_path, start, socket_folder):
    go_on = threading.Event()

    class Late(FakeAgent):
        def reading(self, watch, number):
            if number == 3:
                go_on.wait()
            self.last = number
            return super().reading(watch, number)

    with Late(socket_folder / "late") as late:
        stat = start(vmperf_path, "stat", "--agent", late.address, *WHAT, "-I", "50")
        stat.wait_for_json(has_count)
        waiting = stat.wait_for_json(lambda record: not has_count(record))
        go_on.set()
        stat.wait_for_json(has_count)
        *intervals, total = stat.stop().json_lines()
    target = waiting["targets"][0]
    assert waiting["agent"]["status"] == "connected" and target["incomplete"] == "agent-late"
    assert (target["seconds"], target["processes"]) == (None, None)
    assert total["targets"][0]["incomplete"] is None
    assert faults(total) == sum(faults(record) for record in intervals if has_count(record))
    # The baseline's own million is in the total only if that reading was late too.
    assert faults(total) in ((late.last - 1) * 1_000_000, late.last * 1_000_000)


@pytest.fixture
def total_with_late_reading(vmperf_path, start, socket_folder):
    """Runs stat against an agent whose third reading is late, and has these fields in its first target."""
    def total(arguments, **fields):
        go_on = threading.Event()

        class Late(FakeAgent):
            def reading(self, watch, number):
                reading = super().reading(watch, number)
                if number == 3:
                    go_on.wait()
                    for name, value in fields.items():
                        setattr(reading.targets[0], name, value)
                return reading

        with Late(socket_folder / "late") as late:
            stat = start(vmperf_path, "stat", "--agent", late.address, *arguments, "-I", "200")
            stat.wait_for_json(has_count)
            stat.wait_for_json(lambda record: not has_count(record))
            go_on.set()
            stat.wait_for_json(has_count)
            return stat.stop().json_lines()[-1]

    return total


def test_a_top_name_that_leaves_after_a_late_reading_keeps_its_counts(total_with_late_reading):
    total = total_with_late_reading(["-e", "page-faults", "--json"], name=b"brief")
    targets = {target["name"]: target for target in total["targets"]}
    assert targets["brief"]["events"]["page-faults"]["value"] == 3_000_000


def test_the_peaks_of_a_late_reading_are_in_the_total(total_with_late_reading):
    (target, ) = total_with_late_reading(WHAT, peak_processes=4, peak_threads=9)["targets"]
    assert (target["processes"], target["threads"]) == (4, 9)


def test_a_guest_that_is_late_from_the_start_has_nulls(vmperf_path, start, socket_folder):
    go_on = threading.Event()

    class Late(FakeAgent):
        def reading(self, watch, number):
            go_on.wait()
            return super().reading(watch, number)

    with Late(socket_folder / "late") as late:
        stat = start(vmperf_path, "stat", "--agent", late.address, *WHAT, "-I", "20")
        first = stat.wait_for_json(lambda record: True)
        go_on.set()
        assert faults(stat.wait_for_json(has_count)) >= 1_000_000
    assert faults(first) is None and first["targets"][0]["incomplete"] == "agent-late"


def test_pids_are_not_looked_for_in_another_boot(vmperf_path, start, socket_folder):
    asked_for = []

    class Rebooting(FakeAgent):
        def answer(self, call, state):
            if call.method == "read" and len(asked_for) < 3:
                asked_for.append(state["watch"].selectors[0].argument)
                self.boot = "first" if len(asked_for) == 1 else "second"
                state["connection"].shutdown(socket.SHUT_RDWR)
            return super().answer(call, state)

    with Rebooting(socket_folder / "agent") as agent:
        stat = start(vmperf_path, "stat", "--agent", agent.address, "-p", "42", "-I", "20", "--json")
        stat.wait_for_json(lambda record: len(asked_for) == 3)
        stat.stop()
    assert asked_for == [b"42", b"42", b"2147483647"] and "has booted since" in stat.stderr


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
@pytest.mark.slow
def test_a_link_heals_without_a_spike(vmperf_path, start, start_agent, workloads, blow):
    loop = start(workloads / "loop", "forever", ready="ready")
    agent = start_agent()
    stat = start(vmperf_path, "stat", "--agent", f"web1={agent.address}", "-p", loop.pid, "-e", "task-clock",
                 "-I", "100", "--json")

    def clock(record):
        return record["targets"][0]["events"]["task-clock"]["value"] if record["targets"] else None

    stat.wait_for_json(clock)
    agent.signal(blow)
    away = stat.wait_for_json(has_status("lost"))
    if blow == signal.SIGKILL:
        agent.wait()
        start_agent(path=agent.path)
    else:
        agent.signal(signal.SIGCONT)
    stat.wait_for_json(lambda record: has_status("connected")(record) and clock(record))
    *intervals, total = stat.stop().json_lines()

    assert away["targets"][0]["incomplete"] == total["targets"][0]["incomplete"] == "link-lost"
    counted = [record for record in intervals if clock(record) is not None]
    assert clock(total) == sum(map(clock, counted))
    # One thread cannot use more CPU time than passed, give or take the moment between reading the two.
    assert all(0 <= clock(record) <= (record["targets"][0]["seconds"] + 0.1) * 1e9 for record in counted)
    assert "lost the agent" in stat.stderr and "the agent is connected" in stat.stderr


def test_heartbeats_keep_a_link_up_between_distant_ticks(vmperf_path, start, socket_folder):
    pinged = threading.Semaphore(0)

    class Counting(FakeAgent):
        def answer(self, call, state):
            if call.method == "ping":
                pinged.release()
            return super().answer(call, state)

    with Counting(socket_folder / "agent") as agent:
        stat = start(vmperf_path, "stat", "--agent", agent.address, *WHAT, "-I", "600000")
        assert pinged.acquire(timeout=60) and pinged.acquire(timeout=60)
        assert faults(stat.stop().json_lines()[-1]) in (1_000_000, 2_000_000)
        assert agent.connections == 1


class HybridSocket(FakeAgent):
    """Stands in for Firecracker's or Cloud Hypervisor's socket: CONNECT PORT, OK, the guest's bytes."""

    def __init__(self, path, ports):
        self.ports = ports
        super().__init__(path)

    def converse(self, connection):
        line = b""
        while not line.endswith(b"\n") and (byte := connection.recv(1)):
            line += byte
        guest_path = {b"CONNECT %d\n" % port: path for port, path in self.ports.items()}.get(line)
        if not guest_path:
            return
        with socket.socket(socket.AF_UNIX) as guest:
            guest.connect(os.fspath(guest_path))
            connection.sendall(b"OK 1073741824\n")
            threading.Thread(target=self.relay, args=(guest, connection), daemon=True).start()
            self.relay(connection, guest)

    @staticmethod
    def relay(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("port, suffix", [(817, ""), (5000, ":5000")])
def test_a_hybrid_address_reaches_the_agent(vmperf, agent, start, workloads, socket_folder, port, suffix):
    loop = start(workloads / "loop", "forever", ready="ready")
    with HybridSocket(socket_folder / "v.sock", {port: agent.path}) as vmm:
        total = vmperf("stat", "--agent", f"fc=hybrid:{vmm.path}{suffix}", "-p", loop.pid, "-d", "300ms",
                       "--json").json_lines()[-1]
    assert total["agent"]["status"] == "connected"
    assert total["targets"][0]["events"]["task-clock"]["value"] > 0


def test_a_hybrid_port_with_no_listener_is_unreachable(vmperf, socket_folder):
    with HybridSocket(socket_folder / "v.sock", {}) as vmm:
        result = vmperf("stat", "--agent", f"fc=hybrid:{vmm.path}", *WHAT, "-d", "50ms")
    assert result.json_lines()[-1]["agent"]["status"] == "unreachable"
    assert "nothing listening on port 817" in result.stderr

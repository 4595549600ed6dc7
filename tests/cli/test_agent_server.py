"""The agent's side of the protocol, against a client written from the schemas."""

import os
import signal
import socket
import struct
from contextlib import closing

import pytest

from fake_agent import Envelope, count_pb2, envelope_pb2, frame, hello, receive
from programs import TIMEOUT
from service import eventually

NOBODY = 65534


def connect(agent):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT)
    connection.connect(str(agent.path))
    return connection


def greeted(agent):
    connection = connect(agent)
    connection.sendall(frame(hello()))
    assert receive(connection).WhichOneof("content") == "hello"
    return connection


def call_frame(method, body=b""):
    return frame(Envelope(call=envelope_pb2.Call(id=7, method=method, body=body)))


def call(connection, method, body=b""):
    connection.sendall(call_frame(method, body))
    reply = receive(connection).reply
    assert reply.id == 7
    return reply


def watch_of(pid, kind=count_pb2.Watch.Selector.PID, event="page-faults"):
    return count_pb2.Watch(selectors=[{"kind": kind, "argument": b"%d" % pid}],
                           events=[{"name": event}]).SerializeToString()


def perf_descriptors(pid):
    links = []
    for fd in os.listdir(f"/proc/{pid}/fd"):
        try:
            links.append(os.readlink(f"/proc/{pid}/fd/{fd}"))
        except FileNotFoundError:
            pass
    return links.count("anon_inode:[perf_event]")


def test_a_newer_collector_is_served_in_the_version_that_both_have(agent):
    with connect(agent) as connection:
        connection.sendall(frame(hello(1, 40)))
        answer = receive(connection).hello
        assert (answer.oldest_version, answer.newest_version) == (1, 1)
        assert {"ping", "watch", "read"} <= set(answer.methods)
        assert "no such method" in call(connection, "invented-later").declined
        assert "upgrade" in call(connection, "watch", watch_of(1, kind=99)).declined
        assert not call(connection, "ping").declined


def test_a_collector_with_no_version_in_common_is_told_so(agent):
    with connect(agent) as connection:
        connection.sendall(frame(hello(5, 6)))
        refusal = receive(connection).refusal
        assert refusal.cause == refusal.VERSION and "5 to 6" in refusal.text
        assert receive(connection) is None


@pytest.mark.parametrize("garbage", [
    struct.pack(">I", 0xFFFFFFFF),
    struct.pack(">I", (1 << 20) + 1),
    struct.pack(">I", 0),
    struct.pack(">I", 3) + b"\xff\xff\xff",
    frame(hello()),
    call_frame("watch", b"\x0a\xff"),
], ids=["4-GB", "just-too-long", "empty", "not-protobuf", "second-hello", "bad-body"])
def test_a_bad_frame_ends_that_connection_only(agent, garbage):
    with greeted(agent) as bystander, greeted(agent) as offender:
        offender.sendall(garbage)
        assert receive(offender) is None
        assert not call(bystander, "ping").declined


def test_a_collector_that_never_reads_is_dropped(agent):
    with greeted(agent) as bystander, greeted(agent) as offender:
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                offender.sendall(call_frame("ping") * 1000)
        assert not call(bystander, "ping").declined


@pytest.mark.parametrize("method", ["shared", "per-task"])
def test_a_collectors_counters_stay_until_it_goes(start_agent, start, workloads, method):
    agent = start_agent(env=dict(os.environ, VMPERF_COUNTING=method))
    idle = start(workloads / "idle", ready="ready")
    assert perf_descriptors(agent.pid) == 0
    with greeted(agent) as onlooker:
        def await_descriptors(count):
            """Closing can take a grace period, so another thread does it."""
            eventually(lambda: perf_descriptors(agent.pid) == count, lambda: perf_descriptors(agent.pid), 30)

        def go(connection, left):
            connection.shutdown(socket.SHUT_WR)
            assert receive(connection) is None
            call(onlooker, "ping")
            await_descriptors(left)

        with greeted(agent) as first, greeted(agent) as second:
            # The kernel keeps no count of these two, so both methods need counters for them.
            call(first, "watch", watch_of(idle.pid, event="alignment-faults"))
            if method == "shared":
                await_descriptors(os.cpu_count())  # once the event that was only tried is closed
            with_one = perf_descriptors(agent.pid)
            call(second, "watch", watch_of(idle.pid, event="emulation-faults"))
            assert perf_descriptors(agent.pid) > with_one > 0
            go(second, left=with_one)
            assert count_pb2.Reading.FromString(call(first, "read").body).targets[0].processes == 1
            go(first, left=0)


def test_the_collector_past_the_limit_is_told_so(agent):
    connections = [greeted(agent) for _ in range(32)]
    with connect(agent) as extra:
        refusal = receive(extra).refusal
    for connection in connections:
        connection.close()
    assert refusal.cause == refusal.TOO_MANY and "32" in refusal.text


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to connect as another user")
def test_another_user_is_refused_on_a_unix_socket(agent):
    agent.path.parent.chmod(0o755)
    agent.path.chmod(0o777)
    os.seteuid(NOBODY)
    try:
        connection = connect(agent)
    finally:
        os.seteuid(0)
    with closing(connection):
        refusal = receive(connection).refusal
    assert refusal.cause == refusal.NOT_ALLOWED and f"uid {NOBODY}" in refusal.text


def test_only_a_dead_agents_socket_is_replaced(start_agent, vmperf_agent, socket_folder):
    first = start_agent()
    assert "taken" in vmperf_agent("serve", "--listen", first.address, check=False).stderr
    first.stop(signal.SIGKILL)
    greeted(start_agent(path=first.path)).close()

    precious = socket_folder / "precious"
    precious.write_text("kept")
    assert vmperf_agent("serve", "--listen", f"unix:{precious}", check=False).status == 1
    assert precious.read_text() == "kept"

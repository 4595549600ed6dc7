"""Whom the agent answers over real vsock, and with what rights the collector reads its answers."""

import re
import struct

import pytest

from programs import REPOSITORY, run

AGENT_PORT = 817
LOOPBACK_CID = 1
PRIVILEGED_PORT = 700
LENGTH = struct.Struct(">I")


def protoc(direction, data):
    return run("protoc", f"--{direction}=vmperf.Envelope", "envelope.proto", cwd=REPOSITORY / "proto",
               stdin=data)


def greet(machine, cid, source_port="", user="root"):
    """Says hello as a raw client, and returns the agent's first frame in protobuf's text form."""
    hello = protoc("encode", "hello { oldest_version: 1 newest_version: 1 }").raw_stdout
    client = machine.start(f"vsock-client {cid} {AGENT_PORT} {source_port}", user=user)
    client.write(LENGTH.pack(len(hello)) + hello)
    (size,) = LENGTH.unpack(client.read(LENGTH.size))
    return client, protoc("decode", client.read(size)).stdout


def assert_refused(client, answer):
    assert answer.startswith("refusal") and "NOT_ALLOWED" in answer
    assert client.wait().status == 0, "the agent closes the connection"


def test_the_hosts_root_is_answered(lab):
    _, answer = greet(lab.host, lab.guest().cid, PRIVILEGED_PORT)
    assert answer.startswith("hello")


def test_an_unprivileged_user_of_the_host_is_refused(lab):
    client, answer = greet(lab.host, lab.guest().cid, user="user")
    assert_refused(client, answer)
    assert "--any-host-port" in answer


@pytest.mark.parametrize("agent_arguments", ["", "--any-host-port"])
def test_a_process_of_the_guest_is_refused(lab, agent_arguments):
    guest = lab.guest()
    guest.run("grep -q vsock_loopback /proc/modules || insmod /lib/modules/vsock_loopback.ko")
    guest.start_agent(agent_arguments)
    for cid in (LOOPBACK_CID, guest.cid):
        assert_refused(*greet(guest, cid, user="user"))
    assert_refused(*greet(guest, LOOPBACK_CID, PRIVILEGED_PORT + len(agent_arguments)))


def test_any_host_port_lets_a_user_of_the_host_in(lab):
    guest = lab.guest()
    guest.start_agent("--any-host-port")
    _, answer = greet(lab.host, guest.cid, user="user")
    assert answer.startswith("hello")


def test_the_process_that_reads_guests_has_no_rights(lab):
    lab.guest("web1")
    stat = lab.host.start("vmperf stat --json --vm web1 -n idle -I 200")
    stat.wait_for_json(lambda record: record["agent"]["status"] == "connected")

    holders = lab.host.run("vsock-holders").stdout.split()
    assert holders
    for pid in holders:
        for status in lab.host.run(f"cat /proc/{pid}/task/*/status").stdout.split("Name:")[1:]:
            fields = dict(re.findall(r"^(\w+):\s*(.*)$", status, re.M))
            assert [int(fields[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")] == [0] * 4
            assert "0" not in fields["Uid"].split() + fields["Gid"].split()
            assert fields["NoNewPrivs"] == "1"

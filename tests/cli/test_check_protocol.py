"""The method "facts", with a scripted peer on either side."""

import importlib
import socket
import subprocess
import sys
import tempfile

import pytest

from fake_agent import Envelope, FakeAgent, envelope_pb2, frame, hello, receive
from programs import REPOSITORY

with tempfile.TemporaryDirectory() as generated:
    subprocess.run(["protoc", f"--python_out={generated}", "facts.proto"], cwd=REPOSITORY / "proto",
                   check=True)
    sys.path.append(generated)
    facts_pb2 = importlib.import_module("facts_pb2")
    sys.path.remove(generated)


def facts(instructions=500_000, **members):
    def event(name, kind, count):
        trial = {"rounds": 250_000, "count": count, "enabled_ns": 1000, "running_ns": 1000}
        return {"name": name, "kind": kind, "alone": trial}

    members.setdefault("events", [event("cycles", 3, 250_000), event("instructions", 2, instructions)])
    return facts_pb2.MachineFacts(**members).SerializeToString()


class ProbingAgent(FakeAgent):
    """Gives its replies in turn, and then the last one for ever."""

    def __init__(self, path, *replies):
        self.replies = list(replies)
        self.requests = []
        super().__init__(path)

    def converse(self, connection):
        receive(connection)
        connection.sendall(frame(hello(methods=["ping", "watch", "read", "facts"])))
        state = {}
        while envelope := receive(connection):
            call = envelope.call
            if call.method == "facts":
                self.requests.append(facts_pb2.FactsRequest.FromString(call.body))
                reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
            else:
                reply = {"body": self.answer(call, state)}
            if reply is None:
                return
            connection.sendall(frame(Envelope(reply=envelope_pb2.Reply(id=call.id, **reply))))


@pytest.mark.parametrize("reply, status, reason", [
    ({"body": facts()}, 0, None),
    ({"body": facts(facts=[{"name": "of a later release", "number": -5}])}, 0, None),
    ({"body": facts(0)}, 14, "counts-nothing"),
    ({"body": facts(2 ** 64 - 1)}, 15, "agent-incompatible"),
    ({"body": facts(events=[{"name": str(number)} for number in range(5000)])}, 15, "agent-incompatible"),
    ({"body": b""}, 15, "agent-incompatible"),
    ({"body": b"\xff" * 100}, 15, "agent-incompatible"),
    ({"declined": "\x1b[2Jno"}, 15, "agent-refused"),
    (None, 15, "agent-lost"),
])
def test_whatever_an_agent_answers(vmperf, socket_folder, reply, status, reason):
    with ProbingAgent(socket_folder / "agent", reply) as agent:
        result = vmperf("check", "--agent", f"db={agent.address}", "--json", check=False)
    assert (result.status, result.json()["reason"]) == (status, reason)
    assert "\x1b" not in result.json()["cause"]
    assert agent.requests[0].fresh and agent.requests[0].thorough


def test_an_agent_without_the_method(vmperf, socket_folder):
    with FakeAgent(socket_folder / "agent") as agent:
        result = vmperf("check", "--agent", f"db={agent.address}", "--json", check=False)
    assert (result.status, result.json()["reason"]) == (15, "agent-incompatible")


def test_doubts_cause_few_probes_and_the_new_verdict_shows(vmperf_path, start, socket_folder):
    with ProbingAgent(socket_folder / "agent", {"body": facts()}, {"body": facts(0)}) as agent:
        def reading(watch, number):
            dead = FakeAgent.reading(agent, watch, number * 100)
            dead.targets[0].events[0].raw = dead.targets[0].events[0].scaled = 0
            return dead

        agent.reading = reading
        stat = start(vmperf_path, "stat", "--agent", f"db={agent.address}", "-n", "busy",
                     "-e", "instructions:u", "-I", "10", "--json")
        stat.wait_for_json(lambda line: line["targets"][0]["events"]["instructions:u"]["status"] == "suspect")
        for _ in range(30):
            stat.wait_for_line()
        total = stat.stop().json_lines()[-1]
    assert total["vpmu"]["status"] == "miscounting"
    assert [request.fresh for request in agent.requests[:2]] == [False, True]
    assert len(agent.requests) <= 2 + total["seconds"] // 10
    assert stat.stderr.count("suspect") == 1


def connect(agent):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(str(agent.path))
    connection.sendall(frame(hello()))
    receive(connection)
    return connection


def call(number, **request):
    body = facts_pb2.FactsRequest(**request).SerializeToString()
    return frame(Envelope(call=envelope_pb2.Call(id=number, method="facts", body=body)))


def test_the_agent_bounds_its_queue_and_outlives_those_who_leave(agent):
    flood = b"".join(call(number, fresh=True, thorough=True) for number in range(1, 21))
    with connect(agent) as leaver:
        leaver.sendall(flood)
    with connect(agent) as connection:
        connection.sendall(flood)
        replies = [receive(connection).reply for _ in range(20)]
    assert sorted(reply.id for reply in replies) == list(range(1, 21))
    assert {bool(reply.declined) for reply in replies} == {False, True}


def test_the_agent_hangs_up_on_too_many_events(agent):
    with connect(agent) as connection:
        connection.sendall(call(1, required=[f"r{number}" for number in range(33)]))
        assert receive(connection) is None


class NeverProbes(FakeAgent):
    def converse(self, connection):
        receive(connection)
        connection.sendall(frame(hello(methods=["ping", "facts"])))
        while envelope := receive(connection):
            if envelope.call.method == "ping":
                connection.sendall(frame(Envelope(reply=envelope_pb2.Reply(id=envelope.call.id))))


def test_wait_is_a_limit_even_while_a_probe_is_unanswered(vmperf, socket_folder):
    """Without --wait the agent has 20 s to answer."""
    with NeverProbes(socket_folder / "slow") as agent:
        result = vmperf("check", "--agent", agent.address, "--wait", "100ms", "--json", check=False,
                        timeout=10)
    assert (result.status, result.json()["reason"]) == (15, "agent-lost")

"""The agent's timeline and beacons, on this machine's kernel, against a client written from the schema."""

import os
import time

import pytest

from fake_agent import load_schemas, receive
from test_agent_server import call, call_frame, greeted, perf_descriptors, watch_of

(timeline_pb2,) = load_schemas("timeline_pb2")
FIRST_TARGET = 3


def now_ns():
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def run_ns(pid):
    with open(f"/proc/{pid}/schedstat") as file:
        return int(file.read().split()[0])


def fetch(connection):
    reply = call(connection, "timeline")
    if "Permission denied" in reply.declined or "not permitted" in reply.declined:
        pytest.skip(f"recording context switches needs root: {reply.declined}")
    assert not reply.declined
    return timeline_pb2.Timeline.FromString(reply.body)


def test_a_targets_spans_add_up_to_its_run_time(agent, start, workloads):
    loop = start(workloads / "loop", "forever", ready="ready")
    with greeted(agent) as connection:
        call(connection, "watch", watch_of(loop.pid))
        began_ns = now_ns()
        timelines = [fetch(connection)]
        first_ns = run_ns(loop.pid)
        while run_ns(loop.pid) - first_ns < 300_000_000:
            timelines.append(fetch(connection))
        timelines.append(fetch(connection))
        ended_ns = now_ns()

    owned_ns, ends = 0, {}
    for timeline in timelines:
        for cpu in timeline.cpus:
            assert cpu.start_ns == ends.get(cpu.cpu, cpu.start_ns)
            ends[cpu.cpu] = cpu.start_ns + sum(cpu.durations_ns)
            assert began_ns <= cpu.start_ns <= ends[cpu.cpu] <= ended_ns
            owned_ns += sum(ns for ns, owner in zip(cpu.durations_ns, cpu.owners) if owner == FIRST_TARGET)
    # Time that a hypervisor steals from a running task is in its spans and not in its run time.
    assert 280_000_000 <= owned_ns <= ended_ns - began_ns


def test_the_recording_ends_with_its_collector(agent):
    with greeted(agent) as onlooker:
        with greeted(agent) as connection:
            cpus = len(fetch(connection).cpus)
            assert perf_descriptors(agent.pid) == cpus
            connection.sendall(call_frame("beacon", b"\xff"))
            assert receive(connection) is None
        call(onlooker, "ping")
        assert perf_descriptors(agent.pid) == 0


def test_the_time_is_the_raw_monotonic_clock(agent):
    with greeted(agent) as connection:
        affinity, before_ns = os.sched_getaffinity(agent.pid), now_ns()
        request = timeline_pb2.BeaconRequest(nonce=0, every_cpu=True).SerializeToString()
        reply = timeline_pb2.BeaconReply.FromString(call(connection, "beacon", request).body)
        assert before_ns <= reply.time_ns <= now_ns()
        assert not reply.stamps
        fetch(connection)
        assert os.sched_getaffinity(agent.pid) == affinity

"""Each incident is planted under a real service. `why` must put its cause first, with the share that the
service's own benchmark lost."""

import functools
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Callable

import pytest

from harness import Measurement
from harness.cgroups import CGROUPS, limit_cpu
from loads import LOADS, Outcome


@dataclass(frozen=True)
class Incident:
    # It may return a function that runs the load in its own way.
    plant: Callable
    code: str
    culprit: tuple = (None, None)
    # For a cause whose time is only a lower bound: the part of the slowdown that it must account for.
    least_part: float | None = None


def spin_as(machine, name, prefix="", nice=0):
    return machine.start(f"cp -f $(which loop) /tmp/{name}; renice -n {nice} -p $$; "
                         f"exec {prefix} /tmp/{name} forever", ready="ready")


def nice_to_beat(load):
    """The scheduler favours a task that also sleeps, so it takes a stronger rival to slow that down."""
    return -3 if load.cpus == 1 else -7


def host_process(lab, site, load):
    spin_as(lab.host, "backup", nice=nice_to_beat(load))


def neighbour(lab, site, load):
    other = lab.guest("web2")
    tasks = f"$(ls /proc/{other.pid}/task)"
    lab.host.run_afterwards(f"renice 0 -p {tasks}")
    lab.host.run(f"renice {nice_to_beat(load)} -p {tasks}")
    spin_as(other, "ffmpeg")


def host_quota(lab, site, load):
    limit_cpu(lab.host, "limited", site.guest.pid, 0.4 * load.cpus)


def guest_process(lab, site, load):
    spin_as(site.guest, "updatedb", site.pin, nice_to_beat(load))


def guest_quota(lab, site, load):
    limit_cpu(site.guest, "shop", site.pid_of(load), 0.4 * load.cpus)


def stop_and_go(lab, site, load):
    """As cpulimit does."""
    site.guest.run_afterwards(f"killall -CONT {load.process}")
    site.guest.start(f"renice -n -20 -p $$; while usleep 200000; do killall -STOP {load.process}; "
                     f"usleep 300000; killall -CONT {load.process}; done")


def pause(lab, site, load):
    """The guest's clock stands still, so the benchmark cannot see the pause. The host's clock is added."""
    def run():
        def now():
            return float(lab.host.read("/proc/uptime").split()[0])

        with site.in_background(load) as outcome:
            lab.host.run("sleep 1.2")
            site.guest.pause()
            start = now()
            lab.host.run("sleep 2.4")
            paused = now() - start
            site.guest.resume()
        return Outcome(outcome.result().requests, outcome.result().seconds + paused)

    return run


def console_log(lab, site, load):
    """PostgreSQL logs each statement to the serial console."""
    site.options = "-c log_statement=all"
    lab.afterwards(lambda: setattr(site, "options", ""))


def slow_disk(lab, site, load):
    def throttle(iops):
        site.guest.monitor("block_set_io_throttle", device="disk", bps=0, bps_rd=0, bps_wr=0, iops=iops,
                           iops_rd=0, iops_wr=0)

    lab.afterwards(lambda: throttle(0))
    throttle(30)


INCIDENTS = {
    "host-process": Incident(host_process, "host-contention", ("process", "backup")),
    "neighbour": Incident(neighbour, "host-contention", ("vm", "web2")),
    "host-quota": Incident(host_quota, "host-throttled", ("quota", None)),
    "guest-process": Incident(guest_process, "guest-contention", ("guest-process", "updatedb")),
    "guest-quota": Incident(guest_quota, "guest-throttled", ("cgroup", "/shop")),
    "stop-and-go": Incident(stop_and_go, "stopped"),
    "pause": Incident(pause, "paused"),
    # The guest's driver works for each character too, and the CPU's own switch to the host is not timed.
    "console-log": Incident(console_log, "exits", ("device", "pl011"), least_part=0.7),
    "slow-disk": Incident(slow_disk, "io-wait"),
}
ON_CPUS = [name for name in INCIDENTS if name != "slow-disk"]
CASES = [
    *(pytest.param(1, "postgres-30%", name, marks=pytest.mark.each_cause) for name in ON_CPUS),
    pytest.param(1, "postgres-commits", "slow-disk", marks=pytest.mark.each_cause),
    *((1, "postgres-busy", name) for name in ON_CPUS),
    *((1, load, name) for load in ("redis-busy", "nginx-busy") for name in ("neighbour", "guest-quota")),
    *((2, "postgres-30%", name) for name in ON_CPUS if name != "console-log"),
    pytest.param(2, "postgres-30%", "console-log", marks=pytest.mark.xfail(
        reason="a target gets the VM's exits by its share of the busy time, and the other vCPU is busy too")),
]


def why(lab, site, load, run, flags=""):
    """What the benchmark and `why` say of the same seconds."""
    command = f"vmperf why --json --vm {site.guest.name} -n {load.process} {flags}"
    with Measurement(lab.host, command) as measurement:
        outcome = run()
    return outcome, measurement.result.json()


def is_of_the_lab(cause):
    """The lab's host has one CPU, so the vCPUs of a larger guest really do wait for each other."""
    return (cause["culprit"] or {}).get("kind") == "own-vcpu"


def problems_in(answer):
    causes = [*answer["causes"], *answer["targets"][0]["causes"],
              *(one["cause"] for one in answer["episodes"])]
    return [cause for cause in causes if cause["problem"] and not is_of_the_lab(cause)]


@functools.cache
def when_healthy(lab, site, load):
    return why(lab, site, load, lambda: load.run(site))


@pytest.mark.parametrize("vcpus, load, name", CASES)
def test_incident(incident_lab, sites, record_property, vcpus, load, name):
    lab, site, load, incident = incident_lab, sites(vcpus), LOADS[load], INCIDENTS[name]
    healthy, answer = when_healthy(lab, site, load)
    assert problems_in(answer) == []
    with lab.scope():
        run = incident.plant(lab, site, load) or (lambda: load.run(site))
        slowed, answer = why(lab, site, load, run)
    cause, *others = answer["targets"][0]["causes"]
    share = cause["share"] + sum(other["share"] for other in others if is_of_the_lab(other))
    lost = 1 - healthy.latency / slowed.latency
    record_property("score", f"{1000 * healthy.latency:4.1f} to {1000 * slowed.latency:4.1f} ms: lost "
                             f"{lost:.0%}; why: {share:.0%} {cause['code']}")
    shown = json.dumps(answer["targets"][0])
    assert lost > 0.3
    kind, name = incident.culprit
    culprit = cause["culprit"] or {"kind": None, "name": None}
    assert (cause["code"], cause["problem"], culprit["kind"]) == (incident.code, True, kind), shown
    assert culprit["name"] == name or name in culprit["name"]
    least = incident.least_part * lost if incident.least_part else lost - 0.1
    assert least <= share <= lost + 0.1, shown


def test_a_stall_of_two_seconds_in_a_minute(incident_lab, sites, record_property):
    lab, site, load = incident_lab, sites(1), LOADS["postgres-30%"]

    def run():
        with site.in_background(load, seconds=58):
            lab.host.run("sleep 30")
            start, end = map(float, lab.host.run(
                f"cd {CGROUPS}/limited; date +%s; echo 1000 50000 >cpu.max; sleep 2; "
                "echo max >cpu.max; date +%s"
            ).stdout.split())
        return start, end

    with lab.scope():
        limit_cpu(lab.host, "limited", site.guest.pid, 2)
        (start, end), answer = why(lab, site, load, run)
    assert {episode["cause"]["code"] for episode in answer["episodes"]} == {"host-throttled"}
    (episode,) = (episode for episode in answer["episodes"] if episode["target"] == "postgres")
    found = [datetime.fromisoformat(episode[edge]).timestamp() for edge in ("from", "to")]
    record_property("score", f"{episode['seconds']:.1f} s, {episode['cause']['share']:.0%} lost")
    # `date` gives whole seconds, and an episode is made of whole intervals.
    assert start - 1 <= found[0] <= start + 2 and end - 1 <= found[1] <= end + 2
    assert 1.9 <= episode["seconds"] <= 3.1

"""Incidents of the CPUs, on the host and in the guest."""

import functools
from datetime import datetime

import pytest

from harness import Lab
from harness.cgroups import CGROUPS, limit_cpu
from loads import LOADS, Outcome, Site, spin_as
from scoring import LAB, Incident, score, why


@pytest.fixture(scope="module")
def lab():
    with Lab(LAB) as booted:
        yield booted


@pytest.fixture(scope="module")
def sites(lab):
    """sites(VCPUS) is the guest with that many. Call it outside a test's scope, so that it stays."""
    @functools.cache
    def site_with(vcpus):
        site = Site(lab.start_guest(f"shop{vcpus}", vcpus=vcpus, programs=("redis", "services")))
        site.start_postgres()
        site.start_redis()
        site.start_nginx()
        site.move_interrupts()
        return site

    return site_with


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
    # The client's backend may end in the middle of this.
    site.guest.run_afterwards(f"killall -CONT {load.process} || true")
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


INCIDENTS = {
    "host-process": Incident(host_process, "host-contention", ("process", "backup")),
    "neighbour": Incident(neighbour, "host-contention", ("vm", "web2")),
    "host-quota": Incident(host_quota, "host-throttled", ("quota", None)),
    "guest-process": Incident(guest_process, "guest-contention", ("guest-process", "updatedb")),
    "guest-quota": Incident(guest_quota, "guest-throttled", ("cgroup", "/shop")),
    "stop-and-go": Incident(stop_and_go, "stopped"),
    "pause": Incident(pause, "paused"),
    # The guest's driver works for each character too, and the CPU's own switch to the host is not timed.
    "console-log": Incident(console_log, "exits", ("device", "the serial port"), least_part=0.7),
}
IN_CI = {("postgres-busy", "console-log"),
         *(("postgres-30%", name) for name in INCIDENTS if name not in ("host-process", "console-log"))}
CASES = [
    *(pytest.param(1, load, name, marks=[pytest.mark.each_cause] * ((load, name) in IN_CI))
      for load in ("postgres-30%", "postgres-busy") for name in INCIDENTS),
    *((1, load, name) for load in ("redis-busy", "nginx-busy") for name in ("neighbour", "guest-quota")),
    *((2, "postgres-30%", name) for name in INCIDENTS if name != "console-log"),
    pytest.param(2, "postgres-30%", "console-log", marks=pytest.mark.xfail(
        reason="a target gets the VM's exits by its share of the busy time, and the other vCPU is busy too")),
]


@pytest.mark.parametrize("vcpus, load, name", CASES)
def test_cpus(lab, sites, record_property, vcpus, load, name):
    score(lab, sites(vcpus), LOADS[load], INCIDENTS[name], record_property)


def test_a_stall_of_two_seconds_in_a_minute(lab, sites, record_property):
    site, load = sites(1), LOADS["postgres-30%"]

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

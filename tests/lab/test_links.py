"""Agents and VMs that come and go in the middle of a run."""

import pytest

LOOP = 50_000_000
WATCH = "vmperf stat --json -I 200 -n loop -e instructions:u"


class Watch:
    """A running `vmperf stat`, followed interval by interval."""

    def __init__(self, lab, where):
        self.process = lab.host.start(f"{WATCH} {where}")

    def next_interval(self, vm, accept):
        return self.process.wait_for_json(lambda record: record["vm"]["name"] == vm and accept(record), 500)

    def wait_until_attached(self, vm):
        self.next_interval(vm, lambda record: instructions(record) is not None and loop(record)["processes"])

    def wait_for_instructions(self, vm, count):
        while count > 0:
            count -= instructions(self.next_interval(vm, instructions))

    def finish(self):
        result = self.process.stop()
        assert result.status == 0, result.stderr
        self._records = result.json_lines()

    def records(self, kind, vm):
        return [record for record in self._records if record["type"] == kind and record["vm"]["name"] == vm]

    def total(self, vm):
        (total,) = self.records("total", vm)
        return total


def loop(record):
    (target,) = record["targets"]
    return target


def instructions(record):
    return loop(record)["events"]["instructions:u"]["value"] if record["targets"] else None


def start_loop(guest, count=LOOP):
    return guest.start(f"loop {count} --wait", ready="ready")


def count_a_round(watch, vm, process, count=LOOP):
    watch.wait_until_attached(vm)
    process.trigger()
    watch.wait_for_instructions(vm, count)


def test_counts_go_on_after_the_agent_is_killed_and_restarted(arm64):
    guest = arm64.guest("web1")
    process = start_loop(guest)
    watch = Watch(arm64, "--vm web1")
    count_a_round(watch, "web1", process)

    guest.agent.kill()
    outage = watch.next_interval("web1", lambda record: record["agent"]["status"] == "lost")
    assert instructions(outage) is None
    assert outage["host"]["vcpu_run_ns"] is not None
    guest.start_agent()
    count_a_round(watch, "web1", process)
    watch.finish()

    total = watch.total("web1")
    assert instructions(total) == pytest.approx(2 * LOOP, rel=0.001)
    assert loop(total)["incomplete"] == "link-lost"
    intervals = watch.records("interval", "web1")
    assert sum(instructions(record) or 0 for record in intervals) == instructions(total)


def test_a_pid_that_is_reused_while_the_agent_is_away_is_another_process(arm64):
    guest = arm64.guest("web1")
    with_pid = "echo {} >/proc/sys/kernel/ns_last_pid; idle & wait".format
    guest.start(with_pid(20999), ready="ready")
    replaced = guest.start(with_pid(21999), ready="ready")
    stat = arm64.host.start("vmperf stat --vm web1 -p 21000 -p 22000 -e task-clock -I 200 --json")

    def next_census(accept):
        def census(record):
            return [target["processes"] for target in record["targets"]]
        return census(stat.wait_for_json(lambda record: record["targets"] and accept(census(record)), 500))

    assert next_census(all) == [1, 1]
    guest.agent.kill()
    next_census(lambda census: census == [None, None])
    guest.run("kill 22000")
    replaced.wait()
    guest.start(with_pid(21999), ready="ready")
    assert guest.read("/proc/22000/comm") == b"idle\n"
    guest.start_agent()
    assert next_census(any) == [1, 0]


def test_a_paused_guest_reads_null_delays_no_other_and_loses_nothing(arm64):
    guest = arm64.guest("web1")
    arm64.guest("web2")
    process = start_loop(guest)
    watch = Watch(arm64, "--vm web1 --vm web2")
    count_a_round(watch, "web1", process)

    guest.pause()
    watch.next_interval("web1", lambda record: instructions(record) is None)
    for _ in range(3):
        assert instructions(watch.next_interval("web1", bool)) is None
        other = watch.next_interval("web2", bool)
        assert other["agent"]["status"] == "connected" and loop(other)["seconds"] is not None
    guest.resume()
    count_a_round(watch, "web1", process)
    watch.finish()

    assert instructions(watch.total("web1")) == pytest.approx(2 * LOOP, rel=0.001)


def test_a_vm_started_in_mid_run_is_measured_and_keeps_its_total_when_killed(arm64):
    arm64.guest("web2")
    watch = Watch(arm64, "")
    watch.next_interval("web2", bool)

    guest = arm64.start_guest("passing")
    # The host has no counters in the interval in which the agent probes its vPMU. This outweighs that one.
    count = 20 * LOOP
    count_a_round(watch, "passing", start_loop(guest, count), count)
    guest.kill()
    arm64.host.start("tiny-vm", ready="ready")
    # Once a later VM shows, the collector has looked again since the kill.
    watch.next_interval("tiny-vm", bool)
    last_seen = watch.next_interval("web2", bool)
    watch.next_interval("web2", bool)
    watch.finish()

    total = watch.total("passing")
    assert instructions(total) == pytest.approx(count, rel=0.001)
    assert total["host"]["events"]["instructions"]["guest"]["value"] >= count
    assert watch.records("interval", "passing")[-1]["time"] <= last_seen["time"]
    assert watch.total("web2")["agent"]["status"] == "connected"

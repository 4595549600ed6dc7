"""The agent's counting where it needs a kernel of its own: cgroups, setuid, pid reuse, hotplug, a PMU."""

import signal

import pytest

from harness.cgroups import CGROUPS, inside, make_cgroup

FAULTS = 4000
START_UP = 200
LOOP = 100_000_000

pytestmark = pytest.mark.usefixtures("each_kernel")


def counting(lab, method, name="web1"):
    guest = lab.guest(name)
    guest.start_agent(counting=method)
    return guest


def value(target, event="page-faults"):
    return target["events"][event]["value"]


def wait_for_processes(stat, count):
    """Until two readings in a row from now have them, by when the agent has attached."""
    seen = stat.process.stdout.count("\n")

    def settled(_):
        recent = stat.process.stdout.split("\n")[seen:-1]
        return sum(f'"processes":{count},' in line.replace(" ", "") for line in recent) >= 2

    stat.process.wait_for_json(settled)


def test_a_cgroup_misses_no_short_process_and_takes_no_other(arm64, method):
    guest = counting(arm64, method)
    guest.run(f"echo +pids >{CGROUPS}/cgroup.subtree_control")
    make_cgroup(guest, "shop/cart")
    with arm64.measure("--vm web1 --cgroup /shop -e instructions:u,task-clock --overhead none") as stat:
        guest.run(inside("shop/cart", f"for i in $(seq 20); do loop {LOOP // 20}; done"))
        guest.run(f"loop {LOOP}")
        guest.run(inside("shop/cart", "switches 500"))
    target = stat.target("web1", "/shop")
    assert value(target, "instructions:u") == pytest.approx(LOOP, rel=0.01)
    assert [event["status"] for event in target["events"].values()] == ["counted", "counted"]
    assert target["incomplete"] is None


def test_a_unit_is_followed_through_restarts(arm64, method):
    guest = counting(arm64, method)
    guest.run(f"echo +pids >{CGROUPS}/cgroup.subtree_control")
    unit = "system.slice/web.service"
    with arm64.measure("--vm web1 --unit web -I 200 -e page-faults") as stat:
        for _ in range(2):
            make_cgroup(guest, unit)
            service = guest.start(inside(unit, f"exec faults self {FAULTS} --wait"), ready="ready")
            wait_for_processes(stat, 1)
            service.trigger()
            service.kill()
            guest.wait_until(f"rmdir {CGROUPS}/{unit}")
    assert 2 * FAULTS <= value(stat.target("web1", "web")) <= 2 * (FAULTS + START_UP)


def test_a_cgroup_that_perf_cannot_count_is_counted_by_its_processes(arm64, method):
    guest = counting(arm64, method)
    guest.run("mkdir -p /tmp/named && mount -t cgroup -o none,name=systemd none /tmp/named")
    guest.run("mkdir -p /tmp/named/system.slice/old.service")
    guest.run_afterwards("umount /tmp/named")
    service = guest.start(f"echo $$ >/tmp/named/system.slice/old.service/cgroup.procs; "
                          f"exec faults orphan {FAULTS} --wait", ready="ready")
    with arm64.measure("--vm web1 --unit old -e page-faults") as stat:
        service.trigger()
    assert FAULTS <= value(stat.target("web1", "old")) <= FAULTS + START_UP
    assert ("one by one" in stat.result.stderr) == (method == "per-task")


def test_counting_goes_on_after_a_setuid_exec(arm64, method):
    guest = counting(arm64, method)
    guest.run("cp $(which faults) /tmp/privileged && chmod 4755 /tmp/privileged")
    workload = guest.start(f"faults exec:/tmp/privileged {FAULTS} --wait", user="user", ready="ready")
    with arm64.measure(f"--vm web1 -p {workload.pid} --as it -I 200 -e page-faults") as stat:
        workload.signal(10)
        workload.wait_for_line("ready")
        wait_for_processes(stat, 1)
        workload.trigger()
    assert guest.run(f"grep Uid /proc/{workload.pid}/status").stdout.split()[2] == "0"
    target = stat.target("web1", "it")
    assert FAULTS <= value(target) <= FAULTS + START_UP
    assert target["incomplete"] == (None if method == "shared" else "detached")


@pytest.mark.parametrize("how", ["threads", "children", "orphan", "storm"])
def test_short_lived_tasks_are_counted_once(arm64, method, how):
    faults = counting(arm64, method).start(f"faults {how} {FAULTS} --wait", ready="ready")
    with arm64.measure("--vm web1 -n faults -a -e page-faults") as stat:
        faults.trigger()
    # Forking has faults of its own, so the truth is the whole guest's count, which no inheritance touches.
    everything = value(stat.target("web1", "all"))
    assert FAULTS <= value(stat.target("web1", "faults")) == pytest.approx(everything, rel=0.02)


def test_top_counts_a_child_of_the_same_name_once(arm64, method):
    """Before Linux 5.13 such a child inherits counters, though --top leaves children out."""
    guest = counting(arm64, method)
    guest.write("/tmp/spinner", "#!/bin/sh\ntrap 'while :; do :; done & wait' USR1\necho ready\n"
                "while :; do :; done\n", 0o755)
    spinner = guest.start("/tmp/spinner", ready="ready")
    with arm64.measure("--vm web1 --top 1 -e task-clock -I 200") as stat:
        spinner.signal(signal.SIGUSR1)
        wait_for_processes(stat, 2)
    target = stat.target("web1", "spinner")
    assert value(target, "task-clock") / 1e9 == pytest.approx(target["seconds"], rel=0.1)


def test_a_reused_pid_is_another_process(arm64, method):
    guest = counting(arm64, method)
    reuse = "echo 19999 >/proc/sys/kernel/ns_last_pid; faults self {} {} & wait"
    first = guest.start(reuse.format(FAULTS, "--wait"), ready="ready")
    with arm64.measure("--vm web1 -p 20000 -e page-faults") as stat:
        guest.run("kill -USR1 20000")
        first.wait_for_line("done")
        guest.run("kill 20000")
        first.wait()
        assert guest.run(reuse.format(FAULTS, "") + "; echo $!").stdout.split()[-1] == "20000"
    assert FAULTS <= value(stat.target("web1", "20000")) <= FAULTS + START_UP


def test_a_cpu_that_comes_back_is_counted_and_watched_again(arm64, method):
    guest = counting(arm64, method, "smp")
    online = "/sys/devices/system/cpu/cpu1/online"
    guest.run_afterwards(f"echo 1 >{online}")
    with arm64.measure("--vm smp -a -n faults -I 200 -e page-faults,task-clock") as stat:
        guest.run(f"echo 0 >{online}; echo 1 >{online}")
        before = len(stat.records("interval", "smp"))
        workload = guest.start(f"taskset 2 faults self {FAULTS} --wait", ready="ready")
        wait_for_processes(stat, 1)
        assert len(stat.records("interval", "smp")) - before < 15, "only the slow scan found the process"
        workload.trigger()
    assert FAULTS <= value(stat.target("smp", "faults")) <= FAULTS + START_UP
    assert FAULTS <= value(stat.target("smp", "all")) < 2 * FAULTS
    assert stat.target("smp", "all")["incomplete"] == "cpu-hotplug"


def test_more_events_than_counters_are_scaled(arm64, method):
    """Steal counts as running time of the events whose turn it is, so the loop is long."""
    # Events with equal attributes would share a counter. This PMU ignores config2.
    pmu = arm64.guest().run("ls /sys/bus/event_source/devices | grep armv8").stdout.strip()
    spellings = [f"{pmu}/config=8,config2={number}/u" for number in range(9)]
    guest = counting(arm64, method)
    workload = guest.start(f"loop {15 * LOOP} --wait", ready="ready")
    with arm64.measure(f"--vm web1 -n loop -e {','.join(spellings)},task-clock") as stat:
        workload.trigger()
    assert stat.target("web1", "loop")["method"] == method
    events = stat.target("web1", "loop")["events"]
    for spelling in spellings:
        assert events[spelling]["status"] == "scaled"
        assert 0.5 < events[spelling]["coverage"] < 0.9
        assert events[spelling]["value"] == pytest.approx(15 * LOOP, rel=0.03)
    assert events["task-clock"]["status"] == "counted"


def test_a_start_is_picked_up_within_50_ms_by_per_task_events(arm64):
    """An instruction takes a nanosecond here, so what is missing from the count is the delay."""
    guest = counting(arm64, "per-task")
    with arm64.measure("--vm web1 -n loop -I 60000 -e instructions:u") as stat:
        guest.run(f"loop {LOOP}")
    assert LOOP - 50_000_000 <= value(stat.target("web1", "loop"), "instructions:u") <= LOOP * 1.001


def test_an_idle_guest_is_not_shown_as_working(arm64, method):
    counting(arm64, method)
    total = arm64.host.run("vmperf stat --vm web1 -a -e task-clock -d 1 --json").json_lines()[-1]
    (target,) = total["targets"]
    assert value(target, "task-clock") < 0.2 * target["seconds"] * 1e9


def test_a_user_who_may_count_nothing_is_told_so(arm64):
    before = arm64.host.run("sysctl -n kernel.perf_event_paranoid").stdout
    arm64.host.run_afterwards(f"sysctl -w kernel.perf_event_paranoid={before}")
    arm64.host.run("sysctl -w kernel.perf_event_paranoid=3")
    result = arm64.host.run("vmperf stat --local --json -e task-clock,instructions:u -- true", user="user")
    (target,) = result.json_lines()[-1]["targets"]
    assert {(event["value"], event["status"]) for event in target["events"].values()} == {(None, "denied")}
    assert "perf_event_paranoid is 3" in result.stderr


def test_known_instructions_are_exact_under_thread_churn_across_cpus(arm64, method):
    """Each collector's targets overlap, and so do the two collectors."""
    guest = counting(arm64, method, "smp")
    service = guest.start(f"service churn {2 * LOOP} --wait", ready="ready")
    flags = (f"--vm smp -n service -p {service.pid} --as pid -e instructions:u --overhead none "
             "--host-events none")
    with arm64.measure(flags) as first, arm64.measure(flags) as second:
        service.trigger()
    for target in [*first.total("smp")["targets"], *second.total("smp")["targets"]]:
        assert value(target, "instructions:u") == pytest.approx(2 * LOOP, rel=0.001)
        assert (target["events"]["instructions:u"]["status"], target["method"]) == ("counted", method)


def test_a_unit_takes_its_template_instances_and_globs(arm64, method):
    guest = counting(arm64, method)
    guest.run(f"echo +pids >{CGROUPS}/cgroup.subtree_control")
    units = [f"system.slice/system-db.slice/db@{name}.service" for name in ("15-main", "16-test")]
    for unit in units:
        make_cgroup(guest, unit)
    services = [guest.start(inside(unit, f"exec faults self {FAULTS} --wait"), ready="ready")
                for unit in units]
    with arm64.measure("--vm web1 --unit db --unit 'db@15*' --as one "
                       "--cgroup '/system.slice/*/db@*' --as glob "
                       "--unit dbb -e page-faults") as stat:
        for service in services:
            service.trigger()
    for name, copies in {"db": 2, "one": 1, "glob": 2, "dbb": 0}.items():
        assert copies * FAULTS <= value(stat.target("web1", name)) <= copies * (FAULTS + START_UP)
    assert '"dbb" never matched a process' in stat.result.stderr

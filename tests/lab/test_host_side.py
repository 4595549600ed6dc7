"""A VM's times, hardware totals and findings, against loads that the test sets."""

import re
import sqlite3
import statistics
from contextlib import closing

import pytest

from harness import Measurement
from harness.cgroups import CGROUPS

HOST_ONLY = "-n nothing --exits off"


def total_of(lab, vm, arguments="", seconds=0.3):
    return lab.host.run(f"vmperf stat --json --vm {vm} -d {seconds} {HOST_ONLY} {arguments}").json_lines()[-1]


def codes(total):
    return [finding["code"] for finding in total["findings"]]


def share(total, field):
    return total["host"][field] / 1e9 / total["seconds"]


def vhost_worker(lab, guest):
    """Its folder in /proc. It is a process before Linux 6.4, and since then a thread of the VMM."""
    return lab.host.run(f"dirname $(grep -lx vhost-{guest.pid} /proc/*/task/*/comm | head -1)").stdout.strip()


def test_a_quiet_run_gives_no_finding(arm64):
    arm64.guest("web1")
    total = arm64.host.run("vmperf stat --json --vm web1 -d 1 -a").json_lines()[-1]
    assert codes(total) == []
    assert share(total, "vcpu_run_ns") < 0.1


def test_a_busy_host_cpu_gives_contention(arm64):
    arm64.guest("web1").start("loop forever", ready="ready")
    alone = total_of(arm64, "web1")
    assert codes(alone) == []
    assert share(alone, "vcpu_run_ns") > 0.9
    assert share(alone, "vmm_run_ns") < 0.05

    arm64.host.start("loop forever", ready="ready")
    shared = total_of(arm64, "web1")
    assert codes(shared) == ["host-contention"]
    assert share(shared, "vcpu_run_ns") == pytest.approx(0.5, abs=0.1)
    assert share(shared, "vcpu_wait_ns") == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("limited", ["slice/vm", "slice"])
def test_a_quota_gives_throttling(arm64, limited):
    guest = arm64.guest("web1")
    root = "/sys/fs/cgroup"
    arm64.host.run(f"cd {root} && echo +cpu >cgroup.subtree_control && mkdir -p slice/vm && "
                   f"echo +cpu >slice/cgroup.subtree_control && echo {guest.pid} >slice/vm/cgroup.procs")
    arm64.host.run_afterwards(f"cd {root} && cat slice/vm/cgroup.procs | while read pid; do "
                              "echo $pid >cgroup.procs; done; rmdir slice/vm slice")
    guest.start("loop forever", ready="ready")
    arm64.host.run(f"echo 10000 50000 >{root}/{limited}/cpu.max")
    total = total_of(arm64, "web1", seconds=0.6)
    assert codes(total) == ["host-throttled"]
    assert share(total, "vcpu_run_ns") == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("moved", [False, True])
def test_a_quota_that_comes_late_in_a_run_is_measured(arm64, moved):
    guest = arm64.guest("web1")
    join = f"echo {guest.pid} >{CGROUPS}/late/cgroup.procs"
    arm64.host.run(f"cd {CGROUPS} && echo +cpu >cgroup.subtree_control && mkdir late")
    arm64.host.run_afterwards(f"cd {CGROUPS} && echo {guest.pid} >cgroup.procs; rmdir late")
    arm64.host.run("true" if moved else join)
    guest.start("loop forever", ready="ready")
    # One interval, so that no routine survey of the VM's cgroups can come in time.
    limit = f"echo 10000 50000 >{CGROUPS}/late/cpu.max; {join}; sleep 0.6; cat {CGROUPS}/late/cpu.stat >&2"
    result = arm64.host.run(
        f"vmperf stat --json --vm web1 -I 60000 {HOST_ONLY} -- sh -c 'sleep 0.1; {limit}'")
    total = result.json_lines()[-1]
    throttled_us = int(re.search(r"throttled_usec (\d+)", result.stderr)[1])
    assert total["host"]["throttled_ns"] == pytest.approx(throttled_us * 1000, rel=0.15)
    assert codes(total) == ["host-throttled"]


@pytest.mark.parametrize("starved", ["main", "broker"])
def test_a_vm_that_starts_during_a_shortage_of_descriptors_is_measured_afterwards(arm64, starved):
    arm64.guest("web1")
    stat = arm64.host.start("exec vmperf stat --json -I 100 -n nothing")
    stat.wait_for_json(lambda record: record["vm"]["name"] == "web1")
    pid = stat.pid if starved == "main" else f"$(cat /proc/{stat.pid}/task/{stat.pid}/children)"
    arm64.host.run(f"limit-fds 3 {pid}")
    arm64.host.start("exec tiny-vm -accel kvm -name newcomer", ready="ready")
    if starved == "main":
        short = stat.wait_for_json(lambda record: record["vm"]["name"] == "newcomer")
        assert (short["host"]["vcpu_run_ns"], short["host"]["throttled_ns"]) == (None, None)
    else:
        stat.wait_for_line("new VMs are not noticed for now", "stderr")

    arm64.host.run(f"limit-fds 1024 {pid}")
    stat.wait_for_json(lambda record: record["vm"]["name"] == "newcomer" and record["exits"] and None not in (
        record["host"]["vcpu_run_ns"], record["host"]["throttled_ns"],
        record["host"]["events"]["cycles"]["guest"]["value"]))
    assert stat.stop().status == 0


def test_each_vcpu_has_its_own_times_with_no_names_and_no_debugfs(arm64):
    guest = arm64.guest("smp")
    assert "KVM" not in arm64.host.run(f"cat /proc/{guest.pid}/task/*/comm").stdout
    arm64.host.run("umount /sys/kernel/debug")
    arm64.host.run_afterwards("mount -t debugfs debugfs /sys/kernel/debug")
    files = " ".join(f"/proc/{guest.pid}/task/{cpu['thread-id']}/schedstat"
                     for cpu in guest.monitor("query-cpus-fast"))

    def run_times():
        return list(map(int, arm64.host.run(f"cut -d' ' -f1 {files}").stdout.split()))

    for busy in (1, 0):
        loop = guest.start(f"taskset -c {busy} loop 200000000 --wait", ready="ready")
        # The guest's kernel and agent run on either vCPU, and one vCPU spins while it waits for the other, so
        # only the host's own figures tell how long each has run.
        before = run_times()
        with arm64.measure(f"--vm smp --per-vcpu {HOST_ONLY}") as stat:
            first = run_times()
            loop.trigger()
            last = run_times()
        after = run_times()
        host = stat.total("smp")["host"]
        times = {row["vcpu"]: row["run_ns"] for row in host["by_vcpu"]}
        for vcpu in (0, 1):
            assert last[vcpu] - first[vcpu] <= times[vcpu] <= after[vcpu] - before[vcpu]
        # In this lab an instruction takes a nanosecond.
        assert times[busy] >= 200_000_000 > times[1 - busy]
        assert sum(times.values()) == host["vcpu_run_ns"]


def test_a_thread_that_never_sleeps_is_known_for_a_vcpus(x86):
    x86.guest("web1").start("loop forever", ready="ready")
    x86.host.run("umount /sys/kernel/debug")
    x86.host.run_afterwards("mount -t debugfs debugfs /sys/kernel/debug")
    result = x86.host.run(f"vmperf stat --json --vm web1 -d 1 --per-vcpu {HOST_ONLY}")
    host = result.json_lines()[-1]["host"]
    assert host["by_vcpu"][0]["run_ns"] == host["vcpu_run_ns"] > 10 * host["vmm_run_ns"]

    # This host has no PMU.
    assert host["events"]["cycles"]["guest"] == {"value": None, "status": "not-supported", "coverage": 0.0}
    assert result.stderr.count("host events are not counted") == 1


def test_threads_that_come_and_go_are_the_vmms(arm64):
    vmm = arm64.host.start("exec busy-vmm 20000000 --wait", ready="ready")
    with arm64.measure(f"--vm pid:{vmm.pid} --host-events instructions:u {HOST_ONLY}") as stat:
        for _ in range(5):
            vmm.trigger()
    host = stat.total("busy-vmm")["host"]
    assert host["events"]["instructions:u"]["host"]["value"] == pytest.approx(100_000_000, rel=0.001)
    assert host["events"]["instructions:u"]["guest"]["value"] == host["vcpu_run_ns"] == 0
    assert host["vmm_run_ns"] == pytest.approx(100_000_000, rel=0.1)


def test_a_vhost_worker_is_the_vmms(arm64):
    guest = arm64.guest("web1")
    worker = f"cut -d' ' -f1 {vhost_worker(arm64, guest)}/schedstat"
    with arm64.measure(f"--vm web1 -I 10 {HOST_ONLY}") as stat:
        before = int(arm64.host.run(worker).stdout)
        for _ in range(30):
            stat.process.wait_for_line()
        worked_ns = int(arm64.host.run(worker).stdout) - before
    assert 0 < worked_ns <= stat.total("web1")["host"]["vmm_run_ns"]


def test_a_user_measures_the_times_of_their_own_vm(arm64):
    arm64.host.run("chmod 666 /dev/kvm")
    arm64.host.run_afterwards("chmod 600 /dev/kvm")
    vmm = arm64.host.start("exec tiny-vm", ready="ready", user="user")
    result = arm64.host.run(f"vmperf stat --json --vm pid:{vmm.pid} -d 0.1 {HOST_ONLY}", user="user")
    host = result.json_lines()[-1]["host"]
    assert host["vcpu_run_ns"] is not None
    assert host["events"]["cycles"]["guest"]["status"] == "denied"
    assert "CAP_PERFMON" in result.stderr


def test_totals_agree_with_perf_over_the_vmm_and_its_vhost_worker(arm64):
    guest = arm64.guest("web1")
    # perf starts first, and would also count the loading of the agent's BPF program.
    guest.start_agent(counting="per-task")
    # Long enough to outweigh the attaching, which only perf counts.
    loop = guest.start("loop 400000000 --wait", ready="ready")
    pids = {str(guest.pid), vhost_worker(arm64, guest).split("/")[2]}
    command = f"perf stat -x, -e instructions:G,instructions:H -p {','.join(pids)}"
    with Measurement(arm64.host, command) as perf:
        with arm64.measure(f"--vm web1 -I 20 --host-events instructions {HOST_ONLY}") as stat:
            loop.trigger()
    rows = [line.split(",") for line in perf.result.stderr.splitlines() if ",instructions" in line]
    truth = {row[2]: int(row[0]) for row in rows}
    ours = stat.total("web1")["host"]["events"]["instructions"]
    assert 400_000_000 <= ours["guest"]["value"] <= truth["instructions:G"]
    assert ours["guest"]["value"] > 0.8 * truth["instructions:G"]
    assert 0.3 * truth["instructions:H"] < ours["host"]["value"] <= truth["instructions:H"]


@pytest.mark.parametrize("load", ["loop 300000000", "service requests 4000"])
def test_the_cpus_counters_agree_with_events_on_the_threads(arm64, each_kernel, load):
    guest = arm64.guest("web1")
    guest.agent.kill()
    arm64.guest("web2").start("loop forever", ready="ready")
    work = guest.start(f"{load} --wait", ready="ready")
    # While the VMM is stopped nothing counts, so both tools cover the same span.
    arm64.host.run_afterwards(f"kill -CONT {guest.pid}")
    arm64.host.run(f"kill -STOP {guest.pid}")
    pids = {str(guest.pid), vhost_worker(arm64, guest).split("/")[2]}
    command = f"perf stat -x, -e instructions:G,instructions:H -p {','.join(pids)}"
    with Measurement(arm64.host, command) as perf:
        with arm64.measure(f"--vm web1 --agent unix:/none --host-events instructions {HOST_ONLY}") as stat:
            arm64.host.run(f"kill -CONT {guest.pid}")
            work.trigger()
            arm64.host.run(f"kill -STOP {guest.pid}")
    rows = [line.split(",") for line in perf.result.stderr.splitlines() if ",instructions" in line]
    truth = {row[2]: int(row[0]) for row in rows}
    ours = stat.total("web1")["host"]["events"]["instructions"]
    assert ours["guest"]["status"] == ours["host"]["status"] == "counted"
    assert ours["guest"]["value"] == pytest.approx(truth["instructions:G"], rel=0.01)
    assert ours["guest"]["value"] + ours["host"]["value"] == pytest.approx(sum(truth.values()), rel=0.01)


def test_a_broker_that_hangs_holds_up_no_tick(arm64):
    arm64.guest("web1").start("loop forever", ready="ready")
    stat = arm64.host.start("exec vmperf stat --json --vm web1 -I 100 -n loop --attribute-steal")

    def status(record):
        return record["host"]["events"]["instructions"]["guest"]["status"]

    stat.wait_for_json(lambda record: status(record) == "counted")
    broker = f"$(cat /proc/{stat.pid}/task/{stat.pid}/children)"
    arm64.host.run(f"kill -STOP {broker}")
    for _ in range(4):
        record = stat.wait_for_json(lambda record: status(record) == "not-counted")
    assert record["seconds"] < 0.15 and record["host"]["vcpu_run_ns"] > 50e6
    assert record["targets"][0]["cpu_ns"] > 50e6
    arm64.host.run(f"kill -CONT {broker}")
    record = stat.wait_for_json(lambda record: status(record) == "counted")
    assert record["host"]["events"]["instructions"]["guest"]["value"] < 1.1e9 * record["seconds"]


def test_host_events_give_way_to_a_guest_that_uses_every_counter(arm64):
    loop = arm64.guest("web1").start("loop 100000000 --wait", ready="ready")
    names = ["instructions:u", "instructions", "r8:u", "r08:u", "r008:u", "r0008:u"]
    with arm64.measure(f"--vm web1 -n loop -e cycles,{','.join(names)} --exits off") as stat:
        loop.trigger()
    events = stat.target("web1", "loop")["events"]
    for name in names:
        assert events[name]["status"] == "counted"
        assert events[name]["value"] == pytest.approx(100_000_000, rel=0.02)
    outside = stat.total("web1")["host"]["events"]["instructions"]
    assert outside["guest"]["status"] == "not-counted"


def test_the_modes_are_right_or_not_counted(arm64):
    loop = arm64.guest("web1").start("loop 100000000 --wait", ready="ready")

    def measure(arguments):
        with arm64.measure(f"--vm web1 -n loop --exits off {arguments}") as stat:
            loop.trigger()
        return stat.total("web1")["host"]["events"]["instructions"], stat.result.stderr

    # The default events of both sides fit the counters.
    counts, _ = measure("")
    assert counts["guest"]["status"] == "counted"
    assert counts["guest"]["value"] > 100_000_000 > 5 * counts["host"]["value"]

    # These take turns, after which an older kernel counts the guest's loop as the host's.
    counts, messages = measure("--host-events cycles,instructions,r08,r008")
    if arm64.host.kernel < (6, 6):
        assert counts["guest"]["value"] is counts["host"]["value"] is None
        assert "before Linux 6.6" in messages
    else:
        assert counts["guest"]["status"] == "scaled"
        assert counts["guest"]["value"] == pytest.approx(100_000_000, rel=0.05)
        assert counts["host"]["value"] < 20_000_000


def test_a_mediated_vpmu_leaves_guest_mode_uncounted(arm64):
    arm64.guest("web1")
    parameters = "/sys/module/kvm_intel/parameters"
    arm64.host.run_afterwards("umount /sys/module")
    arm64.host.run(f"mount -t tmpfs none /sys/module && mkdir -p {parameters}")
    arm64.host.write(f"{parameters}/enable_mediated_pmu", "Y\n")
    result = arm64.host.run(f"vmperf stat --json --vm web1 -d 0.2 {HOST_ONLY}")
    instructions = result.json_lines()[-1]["host"]["events"]["instructions"]
    assert (instructions["guest"]["value"], instructions["host"]["status"]) == (None, "counted")
    assert result.stderr.count("mediated vPMU") == 1


def test_a_vm_that_is_killed_shows_no_idle_time_that_it_never_had(arm64):
    guest = arm64.start_guest("doomed")
    guest.start("loop forever", ready="ready")
    stat = arm64.host.start("vmperf stat --vm doomed -n loop --per-vcpu -I 500 --json")
    stat.wait_for_json(lambda record: record["host"]["vcpu_run_ns"])
    guest.kill()
    stat.wait_for_line("the VM has ended", "stderr")
    *intervals, total = stat.stop().json_lines()

    last = intervals[-1]["host"]
    assert last["seconds"] is last["vcpu_run_ns"] is last["by_vcpu"][0]["run_ns"] is None
    assert total["host"]["vcpu_run_ns"] == sum(record["host"]["vcpu_run_ns"] or 0 for record in intervals)
    assert total["host"]["seconds"] < total["seconds"]
    assert total["host"]["vcpu_run_ns"] / 1e9 / total["host"]["seconds"] > 0.8


def test_a_named_figure_reaches_every_output_and_agrees_with_the_kernel(arm64, tmp_path):
    guest = arm64.guest("web1")
    guest.start("while usleep 2000; do :; done")
    slices = f"cat /proc/{guest.pid}/task/*/schedstat | cut -d' ' -f3 | sort -n | tail -1"
    result = arm64.host.run(f"vmperf record --vm web1 {HOST_ONLY} --force -o /tmp/slices -- "
                            f"sh -c \"{slices}; sleep 1; {slices}\"")
    before, after = map(int, result.stdout.split())
    total = arm64.host.run("vmperf report /tmp/slices --json").json_lines()[-1]["host"]["vcpu_timeslices"]
    assert total == pytest.approx(after - before, rel=0.1)
    assert f",vcpu_timeslices,{total},count," in arm64.host.run("vmperf report /tmp/slices --csv").stdout
    arm64.host.copy_out("/tmp/slices", tmp_path / "slices")
    with closing(sqlite3.connect(tmp_path / "slices")) as database:
        assert database.execute("SELECT sum(vcpu_timeslices) FROM vm_intervals").fetchone() == (total,)


@pytest.mark.lab(cpus=2, memory_mb=1024, icount=None, kernel_arguments="nohz_full=1")
def test_a_vcpu_on_a_tickless_cpu_has_a_run_time_in_every_interval(arm64):
    """There the scheduler's statistics advance once a second, which would give 0 or four times too much.
    Under -icount, the busy emulated CPU can starve the other one for good."""
    assert arm64.host.run("cat /sys/devices/system/cpu/nohz_full").stdout == "1\n"
    vm = arm64.host.start("taskset -c 1 exiting-vm forever", ready="ready")
    lines = arm64.host.run(
        f"taskset -c 0 vmperf stat --vm pid:{vm.pid} --host-events none --exits off -I 250 -d 2s "
        "--json").json_lines()
    spans = [line["host"] for line in lines if line["type"] == "interval" and line["seconds"] > 0.2]
    assert len(spans) >= 3
    # A busy build machine can stop the emulator between a tick's time stamp and its reading, which moves run
    # time from one interval to the next. Without the fix, most intervals have none.
    shares = [host["vcpu_run_ns"] / 1e9 / host["seconds"] for host in spans]
    assert statistics.median(shares) == pytest.approx(1, abs=0.05) and min(shares) > 0

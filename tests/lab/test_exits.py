"""Exits, from both sources, against known counts and against perf."""

import re
import signal
from contextlib import ExitStack, contextmanager

import pytest

from harness import Measurement

BPF = "VMPERF_EXITS_SOURCE=bpf"
RING = "VMPERF_EXITS_SOURCE=ring"
TINY_RING = f"{RING} VMPERF_EXITS_RING_KB=4"
MIXED_EXITS = {"amd64": "cpuid 5000", "arm64": "for i in $(seq 100); do usleep 5000; done; loop 200000000"}
DEVICE_WRITE = {"amd64": "io", "arm64": "dabt_low"}


def measure(lab, environment, arguments):
    return Measurement(lab.host, f"env {environment} vmperf stat --json --host-events none {arguments}")


def host_side_of(guest):
    """Arguments that leave the agent alone, so that the guest can be paused."""
    return f"--agent {guest.name}=unix:/no-agent"


@contextmanager
def same_span(guest, *measurements):
    """The guest runs only while all of them measure."""
    guest.pause()
    with ExitStack() as stack:
        for measurement in measurements:
            stack.enter_context(measurement)
        guest.resume()
        yield
        guest.pause()
    guest.resume()


@contextmanager
def stopped(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def checked_exits(stat, vm):
    """A VM's total, after checking that it and every interval add up."""
    intervals = [record["exits"] for record in stat.records("interval", vm)]
    total = stat.total(vm)["exits"]
    for exits in [*intervals, total]:
        assert sum(reason["count"] for reason in exits["reasons"].values()) + exits["lost"] == exits["total"]
    assert sum(exits["total"] for exits in intervals) == total["total"]
    return total


def count_of(exits, reason):
    return exits["reasons"].get(reason, {"count": 0})["count"]


def perf_kvm_report(lab):
    """Each reason's count and mean time in nanoseconds."""
    result = lab.host.run("perf kvm -i /tmp/kvm.data stat report; rm /tmp/kvm.data")
    rows = re.findall(r"^\s*(\S.*?)\s+(\d+)\s+[\d.]+%\s+[\d.]+%\s+\S+us\s+\S+us\s+([\d.]+)us",
                      result.stdout + result.stderr, re.MULTILINE)
    return {name.lower(): (int(count), float(mean) * 1000) for name, count, mean in rows}


def assert_times_agree(reason, perfs_mean_ns):
    mean_ns = reason["time_ns"] / reason["count"]
    # Each tool reads the clock at another point among the handlers of the two tracepoints.
    assert 0.4 < mean_ns / perfs_mean_ns < 2.5
    assert 0 < reason["p50_ns"] <= reason["p99_ns"]
    assert reason["p50_ns"] < 2.25 * mean_ns


def test_the_total_is_perfs_even_when_the_ring_overflows(x86):
    guest = x86.guest("web1")
    cpuid = guest.start("cpuid 20000 --wait", ready="ready")
    perf = Measurement(x86.host, f"perf stat -x, -e kvm:kvm_exit -p {guest.pid}")
    bpf = measure(x86, BPF, f"--exits count {host_side_of(guest)}")
    ring = measure(x86, TINY_RING, host_side_of(guest))
    with same_span(guest, perf, bpf, ring), stopped(ring.process):
        cpuid.trigger()

    truth = int(re.search(r"^(\d+),,kvm:kvm_exit", perf.result.stderr, re.MULTILINE)[1])
    counted, overflowed = checked_exits(bpf, "web1"), checked_exits(ring, "web1")
    assert truth > 20000
    assert counted["total"] == pytest.approx(truth, rel=0.01)
    assert counted["lost"] == 0
    assert counted["reasons"]["cpuid"]["count"] == pytest.approx(20000, rel=0.02)
    assert counted["reasons"]["cpuid"]["time_ns"] is None
    assert overflowed["total"] == pytest.approx(truth, rel=0.01)
    assert overflowed["lost"] > 0
    assert "ring overflowed" in ring.result.stderr


def test_reasons_agree_with_perf_kvm_stat(lab):
    guest = lab.guest("web1")
    perf = Measurement(lab.host, f"perf kvm -o /tmp/kvm.data stat record -p {guest.pid}")
    sources = [measure(lab, source, host_side_of(guest)) for source in (BPF, RING)]
    with same_span(guest, perf, *sources):
        guest.run(MIXED_EXITS[lab.arch])

    report = perf_kvm_report(lab)
    assert report.keys() >= ({"cpuid", "msr"} if lab.arch == "amd64" else {"irq", "wfx", "dabt_low"})
    for stat in sources:
        exits = checked_exits(stat, "web1")
        assert exits["lost"] == 0
        for name in report.keys() | exits["reasons"].keys():
            # perf counts an exit when its entry comes, and the last one's never does.
            assert count_of(exits, name) == pytest.approx(report.get(name, (0, 0))[0], rel=0.01, abs=1), name
        # On arm64, perf times the stay in the guest before an exit.
        if lab.arch == "amd64":
            assert_times_agree(exits["reasons"]["cpuid"], report["cpuid"][1])


@pytest.mark.parametrize("source", [BPF, RING])
def test_each_vm_has_its_own_exits_from_threads_made_later(lab, source):
    busy, quiet = (lab.host.start(f"exiting-vm {count} --wait", ready="ready") for count in (1000, 7))
    with measure(lab, source, f"--vm pid:{busy.pid} --vm pid:{quiet.pid}") as stat:
        for vm in (busy, quiet, busy):
            vm.trigger()
    totals = {record["vm"]["pid"]: record["exits"] for record in stat.records("total", "exiting-vm")}
    assert count_of(totals[busy.pid], DEVICE_WRITE[lab.arch]) == 2000
    assert count_of(totals[quiet.pid], DEVICE_WRITE[lab.arch]) == 7
    writes = totals[busy.pid]["reasons"][DEVICE_WRITE[lab.arch]]
    span_ns = stat.records("total", "exiting-vm")[0]["seconds"] * 1e9
    assert 0 < 1000 * writes["p50_ns"] * 0.875 < writes["time_ns"] < span_ns


def test_a_vmm_that_churns_its_threads_costs_only_its_own_reasons(x86):
    churning, other = (x86.host.start("exiting-vm 10 --wait", ready="ready") for _ in range(2))
    with measure(x86, BPF, f"--vm pid:{churning.pid} --vm pid:{other.pid}") as stat:
        for _ in range(70):
            churning.trigger()
        other.trigger()
    totals = {record["vm"]["pid"]: record["exits"] for record in stat.records("total", "exiting-vm")}
    assert totals[churning.pid]["total"] == pytest.approx(700, rel=0.2)
    assert count_of(totals[churning.pid], "io") + totals[churning.pid]["lost"] >= 700
    assert totals[churning.pid]["lost"] > 0
    assert (count_of(totals[other.pid], "io"), totals[other.pid]["lost"]) == (10, 0)


def test_counters_are_added_and_used_again_as_vms_come_and_go(x86):
    """Five VMs of 15 threads need a second bank of rows, and the next five get the rows of the first."""
    def start_vms():
        return [x86.host.start("exiting-vm 3 --wait", ready="ready") for _ in range(5)]

    def next_interval(vm):
        return stat.process.wait_for_json(lambda record: record["vm"]["pid"] == vm.pid)

    first, second = start_vms(), start_vms()
    keeper = x86.host.start("exiting-vm 1 --wait", ready="ready")
    with measure(x86, BPF, "--vm exiting-vm -I 200") as stat:
        for vms in (first, second):
            for vm in vms:
                for _ in range(15):
                    vm.trigger()
                seen = 0
                while seen < 45:
                    seen += count_of(next_interval(vm)["exits"], "io")
            for vm in vms:
                vm.kill()
            for vm in vms:
                stat.process.wait_for_line("the VM has ended", "stderr")
    totals = {record["vm"]["pid"]: record["exits"] for record in stat.records("total", "exiting-vm")}
    for vm in first + second:
        assert (count_of(totals[vm.pid], "io"), totals[vm.pid]["lost"]) == (45, 0)
    assert totals[keeper.pid]["total"] == 0


def test_in_a_pid_namespace_the_ring_takes_over(x86):
    x86.host.write("/tmp/inside", b"""
        mkfifo /tmp/lines; exec 3<>/tmp/lines; rm /tmp/lines
        exiting-vm 500 --wait >&3 &
        read ready <&3
        vmperf stat --json --host-events none -- sh -c "kill -USR1 $!; read done </proc/1/fd/3"
    """)
    result = x86.host.run("unshare --pid --fork --mount-proc sh /tmp/inside")
    assert count_of(result.json_lines()[-1]["exits"], "io") == 500
    assert "from perf's ring" in result.stderr and "pid namespace" in result.stderr


def test_each_vcpu_has_its_own_exits(x86):
    cpuid = x86.guest("smp").start("taskset -c 1 cpuid 5000 --wait", ready="ready")
    sources = [measure(x86, source, f"--per-vcpu {host_side_of(x86.guest('smp'))}") for source in (BPF, RING)]
    with sources[0], sources[1]:
        cpuid.trigger()
    for stat in sources:
        total = stat.total("smp")
        exits = {vcpu["vcpu"]: vcpu["exits"] for vcpu in total["host"]["by_vcpu"]}
        assert exits[0] + exits[1] == total["exits"]["total"]
        assert exits[1] >= 5000
        assert exits[0] < 2500


def test_a_pause_is_not_exit_overhead(arm64):
    guest = arm64.guest("web1")
    guest.start("loop forever", ready="ready")
    with Measurement(arm64.host, "vmperf stat --vm web1 -n nothing") as stat:
        arm64.host.run("sleep 0.1")
        guest.pause()
        arm64.host.run("sleep 1")
        guest.resume()
        arm64.host.run("sleep 0.1")
    assert float(re.search(r"overhead took ~([\d.]+)%", stat.result.stdout)[1]) < 2
    assert "The VM was paused or held up for about" in stat.result.stdout

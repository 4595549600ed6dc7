"""Profiles of real guests, over vsock."""

import re

import pytest

from harness.cgroups import inside, make_cgroup
from harness.measurement import Measurement
from profiles import Folded

# About a thousand samples at 999 Hz in the arm64 lab, and three hundred at 199 Hz in the x86 one.
TURNS = 250_000_000


def profile(lab, arguments, *workloads):
    with Measurement(lab.host, f"vmperf profile {arguments} -o /tmp/out.folded") as run:
        for workload in workloads:
            workload.trigger()
    return Folded(lab.host.read("/tmp/out.folded").decode()), run.result


def assert_shares(stacks, hot="three_quarters", cold="one_quarter"):
    assert stacks.percent(hot) == pytest.approx(75, abs=3), stacks.own()
    assert stacks.percent(cold) == pytest.approx(25, abs=3), stacks.own()


@pytest.mark.main_job
def test_shares_on_cycles_headed_by_steal_and_exits(arm64):
    shares = arm64.guest("web1").start(f"shares {TURNS} --wait", ready="ready")
    stacks, result = profile(arm64, "--vm web1 -n shares -F 999", shares)
    assert "web1: sampling cycles at 999 Hz" in result.stderr
    assert_shares(stacks)
    assert stacks.stacks.most_common(1)[0][0][-3:] == ("rounds_main", "take_turns", "three_quarters")
    assert re.search(r"steal +[\d.]+% \(vCPUs waited", result.stdout)
    # Each sample is an interrupt that the host injects.
    samples, exits = (int(re.search(rf"{label} +([\d,]+)", result.stdout)[1].replace(",", ""))
                      for label in ("samples", "exits"))
    assert exits >= samples > 500


def test_shares_on_cpu_clock_without_a_vpmu(x86):
    """With 2,000 samples, three points are three standard deviations."""
    shares = x86.guest("web1").start(f"shares {36 * TURNS} --wait", ready="ready")
    stacks, result = profile(x86, "--vm web1 -n shares -F 199", shares)
    assert "web1: sampling cpu-clock at 199 Hz, since no PMU" in result.stderr
    assert_shares(stacks)


def test_callers_are_found_without_frame_pointers(lab):
    # Over a thousand samples in either lab.
    sorts, rate = (3200, 999) if lab.arch == "arm64" else (6400, 199)
    callers = lab.guest("web1").start(f"callers {sorts} --wait", ready="ready")
    stacks, result = profile(lab, f"--vm web1 -n callers -F {rate}", callers)
    assert stacks.percent("main") >= 98, result.stdout
    assert_shares(stacks, "audit", "render")


def test_through_the_vdso_a_signal_frame_and_to_the_start_of_a_thread(lab):
    detours = lab.guest("web1").start("detours 500 --wait", ready="ready")
    stacks, result = profile(lab, "--vm web1 -n detours -F 199 --per-thread", detours)
    assert stacks.percent("[truncated]") <= 2, result.stdout
    assert stacks.percent_in_order("main", "read_clock") > 15
    assert stacks.percent_in_order("main", "interrupt_self", "raise", "handle_signal") > 15
    assert stacks.percent_in_order("helper", "start_thread", "run_thread") > 15


def test_time_asleep(lab):
    sleeps = lab.guest("web1").start("sleeps 50 --wait", ready="ready")
    stacks, result = profile(lab, "--vm web1 -n sleeps --off-cpu", sleeps)
    # Before and after its round, it sleeps until a signal comes.
    assert stacks.percent("main") >= 98, result.stdout
    assert any("sigtimedwait" in name for name in stacks.names)
    long, short = (stacks.percent_in_order(name, "do_nanosleep") for name in ("long_sleep", "short_sleep"))
    assert 100 * long / (long + short) == pytest.approx(75, abs=3 if lab.arch == "arm64" else 10)


def test_cycles_are_sampled_at_a_fixed_period(arm64):
    shares = arm64.guest("web1").start(f"shares {TURNS} --wait", ready="ready")
    _, result = profile(arm64, "--vm web1 -n shares -F 99", shares)
    period = int(re.search(r"a sample every ([\d,]+), about 99 Hz", result.stdout)[1].replace(",", ""))
    # The lab's CPU runs a cycle a nanosecond.
    assert period == pytest.approx(1e9 / 99, rel=0.1)


def test_the_largest_rings_fit_a_guest_of_256_mb(arm64):
    guest = arm64.guest("web1")
    callers = guest.start("callers 640 --wait", ready="ready")
    with Measurement(arm64.host, "vmperf profile --vm web1 -n callers -F 2000 --call-graph auto,65528"):
        callers.trigger()
        maps = guest.run(f"cat /proc/{guest.agent.pid}/maps").stdout
    rings = [int(end, 16) - int(start, 16)
             for start, end in re.findall(r"(?m)^(\w+)-(\w+) .*perf_event", maps)]
    assert 1 << 20 < sum(rings) < 10 << 20


def test_two_guests_keep_their_own_symbols(arm64):
    one, other = arm64.guest("web1"), arm64.guest("web2")
    # The same path and the same addresses in both guests, with other names in one.
    program = one.read(one.run("which shares").stdout.strip())
    one.write("/tmp/app", program, 0o755)
    renamed = program.replace(b"three_quarters", b"other_guest_75").replace(b"one_quarter", b"other_is_25")
    other.write("/tmp/app", renamed, 0o755)
    apps = [guest.start(f"/tmp/app {TURNS} --wait", ready="ready") for guest in (one, other)]
    stacks, result = profile(arm64, "--vm web1 --vm web2 -n app -F 999", *apps)
    assert "web1: sampling cycles" in result.stderr and "web2: sampling cpu-clock" in result.stderr
    assert_shares(stacks.under("web1"))
    assert_shares(stacks.under("web2"), "other_guest_75", "other_is_25")


@pytest.mark.parametrize("selector", ["--unit shop", "--cgroup /system.slice/shop.service"])
def test_a_cgroup_has_its_short_processes_and_no_others(arm64, selector):
    guest, unit = arm64.guest("web1"), "system.slice/shop.service"
    make_cgroup(guest, unit)
    guest.start("loop forever", ready="ready")
    with Measurement(arm64.host, f"vmperf profile --vm web1 {selector} -F 1999 -o /tmp/out.folded") as run:
        guest.run(inside(unit, f"for i in $(seq 10); do shares {TURNS // 5}; done"))
    stacks = Folded(arm64.host.read("/tmp/out.folded").decode())
    assert "loop" not in {stack[0] for stack in stacks.stacks}
    assert_shares(stacks.under("shares"))
    assert int(re.search(r"samples +([\d,]+)", run.result.stdout)[1].replace(",", "")) > 3600


def test_the_whole_guest_with_its_kernel(arm64):
    guest = arm64.guest("web2")
    guest.start("dd if=/dev/zero of=/dev/null bs=4k")
    result = arm64.host.run("vmperf profile --vm web2 -F 499 -d 500ms -o /tmp/out.folded")
    stacks = Folded(arm64.host.read("/tmp/out.folded").decode())
    assert stacks.under("dd").percent("vfs_read") > 20
    assert "[kernel]" in result.stdout


def test_a_tracepoint_in_a_module(arm64):
    arm64.guest("web2")
    # The agent's own reply, that it has started, is such a packet.
    result = arm64.host.run("vmperf profile --vm web2 -e vsock:virtio_transport_alloc_pkt -d 100ms "
                            "-o /tmp/out.folded")
    in_module = r"virtio_transport_\S+ +\[vmw_vsock_virtio_transport_common\]"
    assert re.search(in_module, result.stdout), result.stdout


def test_a_vm_without_an_agent_points_to_perf_kvm(x86):
    vm = x86.host.start("tiny-vm -name bare", ready="ready")
    result = x86.host.run(f"vmperf profile --vm pid:{vm.pid} -d 1 -o /tmp/bare.svg", check=False)
    assert result.status == 1 and f"perf kvm --guest record -p {vm.pid}" in result.stderr
    assert x86.host.run("ls -A /tmp | grep -e bare.svg -e ^.vmperf-", check=False).stdout == ""

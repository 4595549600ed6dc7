"""What stays exact within --overhead, how good the estimates are beyond it, and what measuring costs."""

import pytest

from harness import Measurement

REQUEST = 30_000

pytestmark = pytest.mark.usefixtures("each_kernel")


def elapsed_ns(workload):
    workload.signal(10)
    return int(workload.wait_for_line("elapsed_ns").split()[1])


def test_a_load_whose_period_is_the_interval_is_estimated_within_3_percent(arm64):
    """The service switches in half of each second and computes in the other half, for ten seconds."""
    units = 280_000
    service = arm64.guest().start(f"exec service tides {units} --wait", ready="ready")
    with arm64.measure("--vm web1 -n server -e instructions:u,task-clock --host-events none") as stat:
        assert elapsed_ns(service) > 9e9
    count = stat.target("web1", "server")["events"]["instructions:u"]
    assert count["status"] == "scaled" and count["coverage"] < 0.3
    assert count["value"] == pytest.approx(units * REQUEST, rel=0.03)


def test_a_steady_load_is_estimated_within_3_percent_on_two_vcpus(arm64):
    """Both share the host's one CPU, so a task spins for milliseconds if it needs a lock of the other."""
    requests = 25_000
    guest = arm64.guest("smp")
    guest.run(f"taskset -a -p 1 {guest.agent.pid}")
    guest.run_afterwards(f"taskset -a -p 3 {guest.agent.pid}")
    service = guest.start(f"exec taskset 1 service requests {requests} --wait", ready="ready")
    with arm64.measure("--vm smp -n server -e instructions:u --host-events none") as stat:
        service.trigger()
    count = stat.target("smp", "server")["events"]["instructions:u"]
    assert (count["status"], count["value"]) == ("scaled", pytest.approx(requests * REQUEST, rel=0.03))


def test_a_switching_service_is_hardly_slowed_and_the_cost_is_reported(arm64, method):
    """An instruction takes a nanosecond here, so this is a count and not a race against the clock.

    The service keeps the VM busy, so a round takes the VM's CPU time. The time on the clock would include the
    collector and the other guests, which share the lab's one CPU.
    """
    requests = 60_000
    guest = arm64.guest()
    guest.start_agent(counting=method)
    service = guest.start(f"exec service requests {requests} --wait", ready="ready")

    def cpu_ns():
        lines = arm64.host.run(f"cat /proc/{guest.pid}/task/*/schedstat").stdout.splitlines()
        return sum(int(line.split()[0]) for line in lines)

    def round_ns():
        start_ns = cpu_ns()
        service.trigger()
        return cpu_ns() - start_ns

    # The kernel frees what the last agent had some time after that has ended.
    guest.run("sleep 1")
    alone_ns = round_ns()
    with arm64.measure("--vm web1 -n server -e instructions:u,cycles,cs --host-events none") as stat:
        added_ns = round_ns() - alone_ns
    total = stat.total("web1")
    events = total["targets"][0]["events"]
    assert added_ns < (0.02 if method == "shared" else 0.2) * alone_ns
    factor = 2 if method == "shared" else 1.25
    assert added_ns / factor < total["overhead"]["guest_ns"] < added_ns * factor
    assert (events["instructions:u"]["status"], events["cs"]["status"]) == ("scaled", "counted")
    # In so short a run, per-task counting has only a few windows.
    error = 0.03 if method == "shared" else 0.06
    assert events["instructions:u"]["value"] == pytest.approx(requests * REQUEST, rel=error)


def test_counts_are_exact_again_when_the_switching_has_stopped(arm64):
    guest = arm64.guest()
    loop = guest.start("exec loop 100000000 --wait", ready="ready")
    switches = guest.start("exec switches 5000 --wait", ready="ready")
    with arm64.measure("--vm web1 -n switches -e instructions:u") as first:
        switches.trigger()
        # The overdraft is repaid first, and then two seconds must be cheap. An idle guest has few windows.
        guest.run("sleep 16")
        with arm64.measure("--vm web1 -n loop -e instructions:u") as second:
            loop.trigger()
    assert first.target("web1", "switches")["events"]["instructions:u"]["status"] == "scaled"
    count = second.target("web1", "loop")["events"]["instructions:u"]
    assert (count["status"], count["value"]) == ("counted", pytest.approx(100_000_000, rel=0.001))


@pytest.mark.parametrize("name, overhead",
                         [("web1", "none"), ("web1", "0.5"), ("smp", "none"), ("smp", "0.1")])
def test_times_switches_and_faults_agree_with_the_kernel_under_churn(arm64, name, overhead):
    guest = arm64.guest(name)
    service = guest.start("exec service visits 120 --wait", ready="ready")

    def main_threads_cpu_and_wait_ns():
        guest.wait_until(f"grep -q '^State:.S' /proc/{service.pid}/status")
        return map(int, guest.read(f"/proc/{service.pid}/schedstat").split()[:2])

    cpu_before_ns, wait_before_ns = main_threads_cpu_and_wait_ns()
    with arm64.measure(f"--vm {name} -p {service.pid} --as it -e instructions:u,cs,page-faults "
                       f"--overhead {overhead} -I 100") as stat:
        service.signal(10)
        cpu_ns, switches, faults, wait_ns, main_ns = map(int, service.wait_for_line("usage").split()[1:])
        # A vCPU can lose milliseconds to the other just before and after the service reads its figures.
        cpu_after_ns, wait_after_ns = main_threads_cpu_and_wait_ns()
    cpu_ns += cpu_after_ns - cpu_before_ns - main_ns
    wait_ns += wait_after_ns - wait_before_ns
    target = stat.target(name, "it")
    events, time = target["events"], target["time"]
    assert events["instructions:u"]["status"] == ("counted" if overhead == "none" else "scaled")
    assert events["cs"]["status"] == events["page-faults"]["status"] == "counted"
    assert target["incomplete"] is None
    # The service reads its figures a moment after it wakes and a moment before it sleeps.
    assert events["cs"]["value"] == pytest.approx(switches, rel=0.01)
    assert events["page-faults"]["value"] == pytest.approx(faults, abs=10)
    # Only some kernels leave steal out of a thread's run time.
    assert cpu_ns in (pytest.approx(time["running_ns"], rel=0.01), pytest.approx(target["cpu_ns"], rel=0.01))
    assert time["queued_ns"] == pytest.approx(wait_ns, rel=0.03)


def test_an_ordinary_metric_set_shares_counters(arm64):
    loop = arm64.guest().start("exec loop 100000000 --wait", ready="ready")
    with Measurement(arm64.host, "vmperf stat --json --vm web1 -n loop --host-events none "
                                 "-e cycles,instructions,cycles:u,instructions:u") as stat:
        loop.trigger()
    target = stat.target("web1", "loop")
    assert (target["method"], target["method_reason"]) == ("shared", None)
    assert {event["status"] for event in target["events"].values()} == {"counted"}

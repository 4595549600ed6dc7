"""VMs that are paused, and vCPUs that are plugged in and out."""

import pytest

from programs import OPTIMISED, run

HOST_ONLY = "--exits off --host-events none"


def state_of(lab, name):
    return next(row["state"] for row in lab.host.run("vmperf list --json").json_lines()
                if row["name"] == name)


def test_a_paused_vm_says_so(lab):
    guest = lab.guest("web1")
    assert state_of(lab, "web1") == "running"
    guest.pause()
    assert state_of(lab, "web1") == "paused"
    result = lab.host.run(f"vmperf stat --vm web1 -n idle -d 0.1 {HOST_ONLY}")
    assert "1 vCPU, paused, agent" in result.stdout
    assert "the VM is paused" in result.stderr and "fix:" not in result.stderr


def test_a_stopped_or_frozen_vmm_is_paused_and_an_idle_one_is_not(x86):
    vmm = x86.host.start("exec tiny-vm -accel kvm -name held", ready="ready")
    group = "/sys/fs/cgroup/held"
    x86.host.run(f"mkdir {group} && echo {vmm.pid} >{group}/cgroup.procs")
    x86.host.run_afterwards(f"echo {vmm.pid} >/sys/fs/cgroup/cgroup.procs; rmdir {group}")
    for command, state in (
        (":", "running"),
        (f"kill -STOP {vmm.pid}", "paused"),
        (f"kill -CONT {vmm.pid}", "running"),
        (f"echo 1 >{group}/cgroup.freeze", "paused"),
        (f"echo 0 >{group}/cgroup.freeze", "running"),
    ):
        x86.host.run(command)
        assert state_of(x86, "held") == state, command


def test_the_state_is_followed_and_recorded_with_the_aliases(x86, tmp_path):
    guest = x86.guest("web1")
    x86.host.start("exec tiny-vm -accel kvm -name mail -id 104", ready="ready")
    x86.host.run_afterwards("rm -f /tmp/state.vmperf*")
    recorder = x86.host.start(f"exec vmperf record --vm web1 --vm 104 -I 200 {HOST_ONLY} "
                              "-o /tmp/state.vmperf")
    recorder.wait_for_line("recording to", "stderr")
    x86.host.start("exec vmperf serve --vm web1 --vm 104 -I 200").wait_for_line("serving http", "stderr")

    def await_metric(pattern):
        x86.host.wait_until(f"wget -q -O - http://127.0.0.1:9817/metrics | grep -q '{pattern}'")
        x86.host.run("sleep 2.5")  # the recorder scans at its own times

    await_metric('vmperf_vm_alias_info{vm="mail".*alias="104"} 1')
    guest.pause()
    await_metric('vmperf_vm_paused{vm="web1".* 1$')
    guest.resume()
    await_metric('vmperf_vm_paused{vm="web1".* 0$')
    recorder.stop()
    x86.host.copy_out("/tmp/state.vmperf", path := tmp_path / "state.vmperf")

    def report(*arguments):
        return run(OPTIMISED / "bin/vmperf", "report", path, *arguments)

    states = [line["vm"]["state"] for line in report("--vm", "web1", "--json").json_lines()]
    assert [state for state, after in zip(states, [*states[1:], None]) if state != after] == [
        "running", "paused", "running"]
    assert report("--vm", "104", "--json").json_lines()[-1]["vm"]["aliases"] == ["104"]
    assert ",host,,paused,1,flag,paused," in report("--csv").stdout
    queries = ("SELECT aliases FROM vms ORDER BY name; "
               "SELECT count(*) FROM vm_intervals WHERE state = 'paused'")
    assert run("sqlite3", path, queries).stdout.split() == ['["104"]', "[]", str(states.count("paused"))]


@pytest.mark.parametrize("names", ["off", "on"])
def test_vcpu_times_survive_hot_plug(x86, names):
    guest = x86.start_guest("elastic", cid=None, extra_arguments=["-smp", "1,maxcpus=2,sockets=2,cores=1",
                                                                  "-name", f"debug-threads={names}"])

    def plug():
        guest.monitor("device_add", driver="host-x86_64-cpu", id="second",
                      **{"socket-id": 1, "core-id": 0, "thread-id": 0})
        guest.wait_until("echo 1 >/sys/devices/system/cpu/cpu1/online")

    def unplug():
        guest.monitor("device_del", id="second")
        x86.host.wait_until(f"! grep -q kvm-vcpu:1 /proc/{guest.pid}/maps")

    plug()
    unplug()
    with x86.measure(f"--vm elastic {HOST_ONLY}") as stat:
        guest.run("loop 1000000")
    total = stat.total("elastic")
    assert total["vm"]["vcpus"] == 1 and total["host"]["vcpu_run_ns"] > 0
    assert "not measured" not in stat.result.stderr

    # The new thread takes the old one's place, so the VMM never has more threads than it had before.
    plug()
    with x86.measure(f"--vm elastic -I 100 {HOST_ONLY}") as stat:
        unplug()
        plug()
        guest.run("timeout 4 taskset -c 1 loop forever", check=False)
    host = stat.total("elastic")["host"]
    assert host["vcpu_run_ns"] > 2e9 and host["vmm_run_ns"] < host["vcpu_run_ns"] / 3

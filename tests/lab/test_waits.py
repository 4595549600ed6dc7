"""Waits that do not end, and threads that change their cgroup, in the kernel's own accounting."""

import pytest

from harness.cgroups import CGROUPS, inside, make_cgroup

pytestmark = pytest.mark.usefixtures("each_kernel")

SLOW_DISK = ["-drive", "driver=null-co,if=none,id=slow,size=1048576",
             "-device", "virtio-blk-device,drive=slow"]


def targets(lab, flags):
    records = lab.host.run(f"vmperf stat --json -e task-clock {flags}").json_lines()
    return [record["targets"][0] for record in records]


def usage_ns(guest, cgroup):
    return 1000 * int(guest.read(f"{CGROUPS}/{cgroup}/cpu.stat").split()[1])


def test_io_is_a_wait_when_it_hangs_and_an_estimate_in_windows(arm64):
    guest = arm64.start_guest("disk", cid=50, extra_arguments=SLOW_DISK)
    guest.limit_disk("slow", bps=50 * 4096)
    guest.start("SERVICE_FILE=/dev/vda exec service syncs forever", ready="ready")
    switches = guest.start("exec switches forever", ready="ready")
    total = targets(arm64, "--vm disk -n service -d 1")[-1]
    assert total["time"]["io_wait_ns"] + total["time"]["queued_ns"] == pytest.approx(1e9, rel=0.1)
    assert total["sleep_estimate_ns"] > 0.5e9

    switches.kill()
    guest.limit_disk("slow", bps=2000)
    guest.run("sleep 0.3")
    total = targets(arm64, "--vm disk -n service -d 500ms")[-1]
    assert total["time"]["io_wait_ns"] == pytest.approx(total["seconds"] * 1e9, rel=0.01)
    assert total["sleep_estimate_ns"] == 0


def test_a_starved_thread_is_queued_in_each_interval_and_only_while_it_is_in_the_target(arm64):
    guest = arm64.guest()
    make_cgroup(guest, "shop")
    make_cgroup(guest, "other")
    victim = guest.start(inside("shop", "renice -n 19 -p $$; exec loop forever"), ready="ready")
    guest.start("renice -n -5 -p $$; exec service hot forever", ready="ready")
    with arm64.measure("--vm web1 --cgroup /shop -e task-clock -I 100"):
        *intervals, total = targets(arm64, "--vm web1 --cgroup /shop -I 100 -d 700ms")
        for target in [*intervals, total]:
            waited_ns = target["time"]["queued_ns"] + target["cpu_ns"]
            assert waited_ns == pytest.approx(target["seconds"] * 1e9, abs=10e6)
        assert total["waited_for"][0]["name"] == "service"
        assert total["waited_for"][0]["wait_ns"] > 0.8 * total["time"]["queued_ns"]
    with arm64.measure("--vm web1 --cgroup /shop -e task-clock -I 100") as stat:
        guest.run(f"echo {victim.pid} >{CGROUPS}/other/cgroup.procs; sleep 0.4")
    last = stat.records("interval", "web1")[-2]["targets"][0]
    assert (last["processes"], last["time"]["queued_ns"]) == (0, 0)


def test_processes_that_are_born_into_a_cgroup_are_counted(arm64):
    guest = arm64.guest()
    make_cgroup(guest, "jobs/one")
    service = guest.start(f"SERVICE_FILE={CGROUPS}/jobs/one exec service spawns 100 --wait", ready="ready")
    with arm64.measure("--vm web1 --cgroup /jobs -e task-clock") as stat:
        service.trigger()
        guest.run("sleep 0.2")
    target = stat.target("web1", "/jobs")
    assert usage_ns(guest, "jobs") in (pytest.approx(target["cpu_ns"], rel=0.03),
                                       pytest.approx(target["time"]["running_ns"], rel=0.03))
    assert target["incomplete"] is None


def test_a_threaded_cgroup_has_its_threads_and_no_others(arm64):
    guest = arm64.guest()
    make_cgroup(guest, "app/fast")
    make_cgroup(guest, "app/slow")
    guest.run(f"cd {CGROUPS}/app; echo threaded >fast/cgroup.type; echo threaded >slow/cgroup.type")
    service = guest.start(inside("app", "exec service hot forever"), ready="ready")
    guest.wait_until(f"grep -qx hot /proc/{service.pid}/task/*/comm")
    hot = guest.run(f"grep -lx hot /proc/{service.pid}/task/*/comm").stdout.split("/")[4]
    guest.run(f"cd {CGROUPS}/app; echo {hot} >fast/cgroup.threads; echo {service.pid} >slow/cgroup.threads")
    fast, slow = (targets(arm64, f"--vm web1 --cgroup /app/{name} -d 400ms")[-1] for name in ("fast", "slow"))
    assert fast["cpu_ns"] == pytest.approx(fast["seconds"] * 1e9, rel=0.05)
    assert (fast["processes"], fast["threads"], slow["threads"], slow["cpu_ns"]) == (1, 1, 1, 0)

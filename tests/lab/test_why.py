"""`vmperf why` against causes that are planted in real guests."""

import pytest

from harness import Measurement
from harness.cgroups import CGROUPS, inside, limit_cpu, make_cgroup

SLOW_DISK = ["-blockdev", "null-co,node-name=slow,size=1048576,latency-ns=20000000",
             "-device", "virtio-blk-device,drive=slow"]


def why(lab, selector="-n loop", vm="web1", seconds=1):
    return lab.host.run(f"vmperf why --json --vm {vm} {selector} -d {seconds}").json()


def causes_of(answer):
    (target,) = answer["targets"]
    return target["causes"]


def first(causes):
    culprit = causes[0]["culprit"] or {}
    return causes[0]["code"], culprit.get("kind"), culprit.get("name")


def shares(causes):
    return {cause["code"]: cause["share"] for cause in causes}


def spin_as(machine, name):
    return machine.start(f"cp -f $(which loop) /tmp/{name}; exec /tmp/{name} forever", ready="ready")


@pytest.fixture
def loop(arm64):
    return arm64.guest().start("exec loop forever", ready="ready")


@pytest.mark.main_job
def test_nothing_wrong(arm64, loop):
    answer = why(arm64)
    assert shares(causes_of(answer)) == {"own-work": pytest.approx(1, abs=0.05)}
    assert first(answer["causes"]) == first(causes_of(answer)) == ("own-work", None, None)
    assert causes_of(answer)[0]["next"] == "vmperf profile --vm web1 -n loop"


def test_a_service_that_mostly_sleeps(arm64):
    arm64.guest().start("service naps forever", ready="ready")
    assert first(causes_of(why(arm64, "-n service"))) == ("sleeping", None, None)


def test_sleep_does_not_hide_a_wait_for_a_cpu(arm64):
    guest = arm64.guest()
    guest.start("renice -n 19 -p $$; exec service naps forever", ready="ready")
    spin_as(guest, "updatedb")
    assert first(causes_of(why(arm64, "-n service", seconds=1.5))) == ("guest-contention", "guest-process",
                                                                       "updatedb")


def test_busy_processes_in_the_guest(arm64, loop, method):
    """Only the scheduler program can tell who they are."""
    arm64.guest().start_agent(counting=method)
    spin_as(arm64.guest(), "updatedb")
    arm64.guest().start("/tmp/updatedb forever", ready="ready")
    causes = causes_of(why(arm64))
    assert first(causes) == ("guest-contention",
                             *(("guest-process", "updatedb") if method == "shared" else (None, None)))
    assert causes[0]["share"] == pytest.approx(2 / 3, abs=0.05)


def test_short_lived_processes_count_by_their_name(arm64, loop):
    guest = arm64.guest()
    guest.start("cp -f $(which loop) /tmp/cc; while :; do /tmp/cc 3000000 >/dev/null; done")
    assert first(causes_of(why(arm64))) == ("guest-contention", "guest-process", "cc")
    assert "cc" in [target["name"] for target in why(arm64, "--top 3", seconds=1.5)["targets"]]


def test_a_service_is_not_told_to_make_way_for_itself(arm64):
    guest = arm64.guest()
    make_cgroup(guest, "shop")
    for name in ("java", "worker"):
        guest.start(inside("shop", f"cp -f $(which loop) /tmp/{name}; exec /tmp/{name} forever"),
                    ready="ready")
    cause = causes_of(why(arm64, "--cgroup /shop"))[0]
    assert "behind its own threads" in cause["message"]
    assert cause["next"] == "run fewer of its threads at once, or give the VM more vCPUs"


def test_threads_that_are_held_to_one_of_two_vcpus(arm64):
    for _ in range(2):
        arm64.guest("smp").start("exec taskset 2 loop forever", ready="ready")
    cause = causes_of(why(arm64, vm="smp"))[0]
    assert (cause["code"], cause["share"]) == ("guest-contention", pytest.approx(0.5, abs=0.1))
    assert "affinity" in cause["next"] and "more vCPUs" not in cause["next"]


def test_many_cgroups_with_a_quota_each(arm64):
    guest = arm64.guest()
    guest.run(f"echo +cpu >{CGROUPS}/cgroup.subtree_control")
    for period in (89, 97, 101, 107, 113, 127):
        make_cgroup(guest, f"c{period}")
        limit = f"echo 5000 {period}000 >{CGROUPS}/c{period}/cpu.max"
        guest.start(inside(f"c{period}", f"{limit}; exec loop forever"), ready="ready")
    cause = causes_of(why(arm64, seconds=2))[0]
    assert (cause["code"], cause["share"]) == ("guest-throttled", pytest.approx(0.93, abs=0.1))
    assert "6 cgroups were throttled" in cause["evidence"][-1]


@pytest.mark.usefixtures("each_kernel")
def test_a_frozen_cgroup(arm64):
    guest = arm64.guest()
    make_cgroup(guest, "shop")
    guest.start(inside("shop", "exec loop forever"), ready="ready")
    guest.run(f"echo 1 >{CGROUPS}/shop/cgroup.freeze")
    assert shares(causes_of(why(arm64, seconds=0.5))) == {"stopped": pytest.approx(1, abs=0.01)}


def test_time_that_is_mostly_in_the_kernel(arm64):
    arm64.guest().start("exec dd if=/dev/zero of=/dev/null bs=1M")
    assert "of it in the kernel" in causes_of(why(arm64, "-n dd", seconds=0.5))[0]["message"]


def test_a_vm_can_be_named_without_the_flag(arm64):
    arm64.guest()
    text = arm64.host.run("vmperf why web1 -d 0.3").stdout
    assert text.startswith("Nothing that was measured holds web1 up")
    assert "web1" in arm64.host.run("vmperf why web7 -d 0.3", check=False).stderr


def test_a_quota_in_the_guest(arm64, loop, method):
    arm64.guest().start_agent(counting=method)
    limit_cpu(arm64.guest(), "shop", loop.pid, 0.2)
    causes = causes_of(why(arm64))
    assert first(causes) == ("guest-throttled", "cgroup", "/shop")
    assert causes[0]["share"] == pytest.approx(0.8, abs=0.08)


@pytest.mark.main_job
def test_a_slow_disk(arm64):
    guest = arm64.start_guest("disk", cid=50, extra_arguments=SLOW_DISK)
    guest.start("SERVICE_FILE=/dev/vda service syncs forever", ready="ready")
    answer = why(arm64, "-n service", "disk")
    assert first(causes_of(answer)) == ("io-wait", None, None)
    time = answer["targets"][0]["time"]
    active_ns = time["io_wait_ns"] + time["running_ns"] + time["queued_ns"]
    assert active_ns == pytest.approx(answer["targets"][0]["seconds"] * 1e9, rel=0.03)


def test_one_saturated_thread(arm64):
    arm64.guest().start("service hot forever", ready="ready")
    assert first(causes_of(why(arm64, "-n service"))) == ("own-work", "thread", "hot")


def test_a_busy_host_process(arm64, loop):
    hog = spin_as(arm64.host, "backup")
    arm64.host.run(f"renice -n -5 -p {hog.pid}")
    answer = why(arm64)
    assert first(answer["causes"]) == first(causes_of(answer)) == ("host-contention", "process", "backup")
    assert answer["causes"][0]["culprit"]["pid"] == hog.pid


def favour(lab, guest):
    tasks = f"$(ls /proc/{guest.pid}/task)"
    # Newer kernels put each session in a group of its own.
    lab.host.run(f"renice -n -5 -p {tasks}; echo -5 >/proc/{guest.pid}/autogroup || true")
    lab.host.run_afterwards(f"renice -n 5 -p {tasks}; echo 0 >/proc/{guest.pid}/autogroup || true")


@pytest.mark.main_job
def test_a_busy_neighbour(arm64, loop):
    neighbour = arm64.guest("web2")
    favour(arm64, neighbour)
    spin_as(neighbour, "ffmpeg")
    causes = causes_of(why(arm64))
    assert causes[0]["code"] == "host-contention"
    assert causes[0]["culprit"] == {"kind": "vm", "name": "web2", "pid": neighbour.pid, "process": "ffmpeg"}
    assert "just afterwards" in causes[0]["message"]


def test_a_quota_on_the_vm(arm64, loop):
    limit_cpu(arm64.host, "limited", arm64.guest().pid, 0.25)
    answer = why(arm64)
    for causes in (answer["causes"], causes_of(answer)):
        assert first(causes) == ("host-throttled", "quota", None)
        assert causes[0]["share"] == pytest.approx(0.75, abs=0.1)


def test_a_starved_agent_still_reports_its_target(arm64):
    """The agent gets a fifth of 8% of a CPU, so attaching takes it several seconds."""
    guest = arm64.guest()
    guest.start_agent()
    spin_as(guest, "postgres")
    for _ in range(3):
        guest.start("/tmp/postgres forever", ready="ready")
    limit_cpu(arm64.host, "limited", guest.pid, 0.08)
    answer = why(arm64, "-n postgres", seconds=2)
    assert shares(answer["causes"])["host-throttled"] == pytest.approx(0.92, abs=0.05)
    found = shares(causes_of(answer))
    assert found["guest-contention"] + found["host-throttled"] > 0.9


def causes_of_a_storm(lab):
    lab.guest().start("device-reads forever", ready="ready")
    answer = why(lab, "-n device-reads", seconds=0.5)
    assert first(answer["causes"]) == first(causes_of(answer))
    return causes_of(answer)


def test_a_storm_of_port_io(intel):
    assert first(causes_of_a_storm(intel)) == ("exits", "device", "the serial port (serial)")


def test_a_storm_of_mmio(arm64):
    code, kind, name = first(causes_of_a_storm(arm64))
    assert (code, kind) == ("exits", "device") and name.startswith("the serial port") and "pl011" in name


def test_halt_polling_is_a_finding_and_no_cause(arm64):
    setting = "/sys/module/kvm/parameters/halt_poll_ns"
    arm64.host.run_afterwards(f"echo {arm64.host.read(setting).decode().strip()} >{setting}")
    arm64.host.run(f"echo 10000000 >{setting}")
    arm64.guest().start("service naps forever", ready="ready")
    answer = why(arm64, "-n service")
    assert first(answer["causes"]) == first(causes_of(answer)) == ("sleeping", None, None)
    total = arm64.host.run("vmperf stat --json --vm web1 -n service -d 0.5").json_lines()[-1]
    assert [finding["code"] for finding in total["findings"]] == ["halt-polling"]
    assert 0.5 * total["host"]["vcpu_run_ns"] < total["host"]["halt_poll_ns"] <= total["host"]["vcpu_run_ns"]


def test_two_causes_together_live_and_from_a_recording(arm64, loop):
    """The loop has half of a vCPU, which has half of a host CPU."""
    spin_as(arm64.guest(), "updatedb")
    spin_as(arm64.guest("web2"), "ffmpeg")
    live = causes_of(why(arm64))
    arm64.host.run("vmperf record --attribute-steal -n loop -n ffmpeg -e task-clock -d 1 -o /tmp/two --force")
    recorded = arm64.host.run("vmperf why /tmp/two --json --vm web1").json()["targets"][0]["causes"]
    for causes in (live, recorded):
        assert shares(causes) == pytest.approx(
            {"host-contention": 0.5, "guest-contention": 0.25, "own-work": 0.25}, abs=0.1)
        culprits = {cause["culprit"]["process"] or cause["culprit"]["name"] for cause in causes
                    if cause["culprit"]}
        assert culprits == {"updatedb", "ffmpeg"}


@pytest.mark.lab(cpus=2, memory_mb=1024, icount=None)
def test_a_busy_vm_on_another_host_cpu_is_not_blamed(arm64):
    """Under -icount, one busy emulated CPU starves the other."""
    victim, _, beside = (arm64.host.start(f"exec taskset -c {cpu} exiting-vm forever", ready="ready")
                         for cpu in (1, 0, 1))
    host = arm64.host.run(f"taskset -c 0 vmperf stat --json --vm pid:{victim.pid} --host-events none "
                          "--exits off --attribute-steal -d 0.6").json_lines()[-1]["host"]
    (holder,) = (wait for wait in host["waited_for"] if wait["kind"] == "vm")
    assert holder["pid"] == beside.pid and holder["wait_ns"] > 0.8 * host["vcpu_wait_ns"]


def test_diff_calls_a_starved_loop_guest_contention(arm64, loop):
    record = "vmperf record --vm web1 -n loop -I 100 -d 0.8 --force -o"
    arm64.host.run(f"{record} /tmp/alone")
    spin_as(arm64.guest(), "updatedb")
    arm64.host.run(f"{record} /tmp/crowded")
    assert arm64.host.run("vmperf diff /tmp/alone /tmp/crowded --json").json()["targets"][0]["cause"] == (
        "guest-contention")


def test_a_vmm_that_exits_in_mid_run_gives_what_was_measured(arm64):
    guest = arm64.start_guest("brief", cid=50)
    guest.start("loop forever", ready="ready")
    with Measurement(arm64.host, "vmperf why --vm brief -n loop") as measurement:
        arm64.host.run("sleep 1.3")
        guest.kill()
    text = " ".join(measurement.result.stdout.split())
    assert "running its own code" in text and "may be low" in text


def test_without_an_agent_the_vm_itself_is_explained(arm64):
    arm64.guest("bare").start("loop forever", ready="ready")
    spin_as(arm64.host, "backup")
    text = " ".join(arm64.host.run("vmperf why --vm bare -d 1").stdout.split())
    assert "held by the host process backup" in text and "for want of an agent" in text

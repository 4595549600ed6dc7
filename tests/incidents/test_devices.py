"""Incidents of disks, of the VMM's threads and of the network."""

import json

import pytest

from harness import Lab, Measurement
from harness.cgroups import CGROUPS, inside
from loads import GUEST_ADDRESS, LOADS, Site, spin_as
from scoring import LAB_WITHOUT_PSI, Incident, score, when_healthy, why

# Each of the host's two disks takes one request at a time, in 3 ms. db has a volume on the first.
DISKS = "nr_devices=2 gb=1 memory_backed=1 irqmode=2 completion_nsec=3000000 hw_queue_depth=1"
VOLUME = "0 1048576 linear /dev/nullb0 0"
DIRECT = "format=raw,if=none,cache=none,aio=native,file.locking=off"
LIMIT = 17


def drive(name, file, options="", device_options=""):
    return ["-drive", f"file={file},{DIRECT},id={name}{options}",
            "-device", f"virtio-blk-device,drive={name},serial={name}{device_options}"]


@pytest.fixture(scope="module")
def lab():
    with Lab(LAB_WITHOUT_PSI) as booted:
        booted.host.run(f"""set -e; insmod /lib/modules/null_blk.ko {DISKS}
            for queue in /sys/block/nullb*/queue; do
                echo mq-deadline >$queue/scheduler; echo 64 >$queue/nr_requests
            done
            /sbin/dmsetup create db --table '{VOLUME}'; /sbin/mke2fs -q -t ext4 -E nodiscard /dev/dm-0
            tunctl -t tap0; ip address add 10.0.0.1/24 dev tap0; ip link set tap0 up
            echo +io >{CGROUPS}/cgroup.subtree_control; mkdir {CGROUPS}/db""")
        yield booted


@pytest.fixture(scope="module")
def site(lab):
    """Its command line has a limit, which the monitor lifts."""
    guest = lab.start_guest(
        "db", programs=("redis", "services", "fio"), memory_mb=384, kernel_arguments="psi=0",
        wrapper=("sh", "-c", inside("db", 'exec "$@"'), "sh"), extra_arguments=[
            "-name", "db,debug-threads=on", "-object", "iothread,id=disks,poll-max-ns=0",
            *drive("disk", "/dev/dm-0", f",throttling.iops-total={LIMIT}", ",iothread=disks"),
            "-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no",
            "-device", "virtio-net-device,netdev=net,guest_csum=off"])
    guest.limit_disk(iops=0)
    guest.run(f"mount -o noinit_itable /dev/vda /mnt && dd if=/dev/zero of=/mnt/scratch bs=1M count=8 && "
              f"ip address add {GUEST_ADDRESS}/24 dev eth0 && ip link set eth0 up")
    site = Site(guest, lab.host)
    site.start_postgres()
    site.start_redis("--appendonly yes --appendfsync always")
    guest.run("sync")
    return site


@pytest.fixture(scope="module")
def batch(lab):
    """A second VM, with a part of each of the host's disks."""
    return lab.start_guest("batch", extra_arguments=[
        word for number in (0, 1)
        for word in drive(f"disk{number}", f"/dev/nullb{number}", f",offset={600 << 20},size={64 << 20}")])


def write_as(machine, name, file, first_block=0, count=100):
    """Eight writers of one name, each with one request at a time. A process makes `count` of them."""
    machine.start(f"mkdir -p /tmp/{name}.d; cp -f /bin/busybox /tmp/{name}.d/{name}; for job in $(seq 8); do "
                  f"(while :; do (exec -a dd /tmp/{name}.d/{name} if=/dev/zero of={file} bs=8k "
                  f"count={count} seek=$(({first_block} + 120 * job - 120)) oflag=direct conv=notrunc "
                  "2>/dev/null); done) & done; wait")


def disk_of(guest, serial):
    return "/dev/" + guest.run(f"grep -l {serial} /sys/block/*/serial").stdout.split("/")[3]


def qemu_throttle(lab, site, load):
    lab.afterwards(lambda: site.guest.limit_disk(iops=0))
    site.guest.limit_disk(iops=LIMIT)


def limit_io(machine, cgroup, device):
    setting = f"echo $(cat /sys/block/{device}/dev) wiops=%s >{CGROUPS}/{cgroup}/io.max"
    machine.run_afterwards(setting % "max")
    machine.run(setting % 30)


def host_io_max(lab, site, load):
    limit_io(lab.host, "db", "dm-0")


def guest_io_max(lab, site, load):
    site.guest.run(f"echo {site.pid_of(load)} >{CGROUPS}/services/cgroup.procs")
    limit_io(site.guest, "services", "vda")


def other_vm(lab, site, load):
    write_as(site.neighbour, "loader", disk_of(site.neighbour, "disk0"))


def host_process(lab, site, load):
    """Each of its processes lives for about one interval."""
    write_as(lab.host, "backup", "/dev/nullb0", first_block=100_000, count=40)


def guest_process(lab, site, load):
    write_as(site.guest, "updatedb", "/mnt/scratch")


def set_table(lab, table):
    lab.host.run(f"/sbin/dmsetup reload db --table '{table}' && /sbin/dmsetup resume db")


def slow_device(lab, site, load, delay_ms=25):
    lab.afterwards(lambda: set_table(lab, VOLUME))
    set_table(lab, VOLUME.replace("linear", "delay") + f" {delay_ms}")


def slow_device_beside_a_busy_one(lab, site, load):
    write_as(site.neighbour, "loader", disk_of(site.neighbour, "disk1"))
    slow_device(lab, site, load, 100)


def hung_device(lab, site, load):
    def run():
        slow_device(lab, site, load, 60_000)
        with site.in_background(load) as outcome:
            lab.host.run("sleep 5")
            set_table(lab, VOLUME)
        return outcome.result()

    return run


def backup_job(lab, site, load):
    guest = site.guest
    guest.monitor("blockdev-add", driver="null-co", size=512 << 20, **{"node-name": "copy"})
    lab.afterwards(lambda: guest.monitor("block-job-cancel", device="backup"))
    guest.monitor("blockdev-backup", device="disk", target="copy", sync="full",
                  **{"job-id": "backup", "x-perf": {"max-chunk": 65536, "max-workers": 3}})


def starved_io_thread(lab, site, load):
    tasks = f"/proc/{site.guest.pid}/task"
    lab.host.run_afterwards(f"renice 0 -p $(ls {tasks})")
    lab.host.run(f"renice -20 -p $(ls {tasks}); "
                 f"renice 19 -p $(grep -l ^IO.disks {tasks}/*/comm | cut -d/ -f5)")
    spin_as(lab.host, "encoder", nice=-3)


def tap_drops(lab, site, load):
    lab.host.run_afterwards("ip link set tap0 qlen 1000")
    lab.host.run("ip link set tap0 qlen 1")


def on_disk(plant, culprit, layer, **more):
    return Incident(plant, "io-wait", culprit, layer, without_agent=layer != "guest", **more)


INCIDENTS = {
    "qemu-throttle": on_disk(qemu_throttle, ("limit", f"iops-total={LIMIT}"), "vmm"),
    "host-io.max": on_disk(host_io_max, ("limit", "wiops"), "host"),
    "guest-io.max": on_disk(guest_io_max, ("limit", "/services"), "guest"),
    "other-vm": on_disk(other_vm, ("vm", "batch"), "host", busiest_process="loader"),
    "host-process": on_disk(host_process, ("process", "backup"), "host"),
    "guest-process": on_disk(guest_process, ("guest-process", "updatedb"), "guest"),
    "slow-device": on_disk(slow_device, ("device", "dm-0"), "host"),
    "innocent-vm": on_disk(slow_device_beside_a_busy_one, ("device", "dm-0"), "host"),
    "hung-device": on_disk(hung_device, ("device", "dm-0"), "host"),
    "backup-job": Incident(backup_job, "io-wait", ("job", None), "vmm"),
    "starved-io-thread": Incident(starved_io_thread, "vmm", ("thread", "IO disks"), "vmm",
                                  without_agent=True),
    "tap-drops": Incident(tap_drops, "network", ("device", "tap0"), "host", without_agent=True),
}
IN_CI = ("other-vm", "starved-io-thread")
CASES = [
    *(pytest.param("postgres-commits", name, marks=[pytest.mark.each_cause] * (name in IN_CI))
      for name in INCIDENTS if name != "tap-drops"),
    ("redis-appends", "slow-device"),
    pytest.param("redis-uploads", "tap-drops", marks=pytest.mark.each_cause),
]


@pytest.mark.parametrize("load, name", CASES)
def test_devices(lab, site, batch, record_property, load, name):
    site.neighbour = batch
    score(lab, site, LOADS[load], INCIDENTS[name], record_property)


def test_two_causes_together_are_both_named(lab, site):
    load = LOADS["postgres-commits"]
    when_healthy(lab, site, load)
    with lab.scope():
        # Beside a larger delay, a cause needs 20% of the time. This gives it about 30%.
        slow_device(lab, site, load, 110)
        spin_as(lab.host, "encoder", nice=-7)
        _, answer = why(lab, site, load, lambda: load.run(site))
    found = {(cause["code"], cause["culprit"]["name"]) for cause in answer["targets"][0]["causes"]
             if cause["problem"]}
    assert found == {("io-wait", "dm-0"), ("host-contention", "encoder")}, json.dumps(answer["targets"])


@pytest.mark.each_cause
def test_a_disks_rate_and_latency_agree_with_fio(lab, site, record_property):
    with Measurement(lab.host, "vmperf stat --json --vm db -n fio") as stat:
        job = site.guest.run("fio --name=job --filename=/mnt/scratch --rw=randread --bs=4k --direct=1 "
                             "--ioengine=libaio --iodepth=4 --time_based --runtime=3 --thread "
                             "--output-format=json").json()["jobs"][0]["read"]
    total = stat.total("db")
    (disk,) = total["guest"]["disks"]
    (device,) = (row for row in total["host"]["storage"] if row["name"] == "nullb0")
    record_property("score", f"fio: {job['lat_ns']['mean'] / 1e6:.2f} ms; vda: "
                             f"{disk['wait_ns'] / disk['reads'] / 1e6:.2f} ms")
    for row in (disk, device):
        assert row["reads"] == pytest.approx(job["total_ios"], rel=0.1)
        assert row["read_bytes"] == pytest.approx(job["io_bytes"], rel=0.1)
    assert disk["wait_ns"] / disk["reads"] == pytest.approx(job["lat_ns"]["mean"], rel=0.1)
    # The kernel does not call a wait in libaio an I/O wait.
    time = stat.target("db", "fio")["time"]
    assert time["io_wait_ns"] > 0.7 * job["runtime"] * 1e6

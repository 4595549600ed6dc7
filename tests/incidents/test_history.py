"""Incidents that are over before anybody asks, under the packaged settings of `vmperf serve`."""

import re
import signal

from harness import Lab
from harness.cgroups import CGROUPS, inside
from loads import LOADS, Site, spin_as
from programs import REPOSITORY
from scoring import LAB_WITHOUT_PSI

DISKS = "nr_devices=2 gb=1 memory_backed=1 irqmode=2 completion_nsec=1000000"
DRIVE = "file=/dev/nullb1,format=raw,if=none,cache=none,aio=native,id=disk,throttling.iops-total=8"


def start_site(lab):
    lab.host.run(f"""set -e; insmod /lib/modules/null_blk.ko {DISKS}; mkswap /dev/nullb0; swapon /dev/nullb0
        /sbin/mke2fs -q -t ext4 -E nodiscard -O ^has_journal /dev/nullb1 128M; mkdir -p /etc/vmperf /var/lib
        echo +memory >{CGROUPS}/cgroup.subtree_control; mkdir {CGROUPS}/cache""")
    guest = lab.start_guest("cache", programs=("redis", ), memory_mb=128,
                            wrapper=("sh", "-c", inside("cache", 'exec "$@"'), "sh"),
                            extra_arguments=["-drive", DRIVE, "-device", "virtio-blk-device,drive=disk"])
    guest.limit_disk(iops=0)
    guest.run("mount -o noinit_itable /dev/vda /mnt")
    site = Site(guest)
    site.start_redis("--appendonly yes --appendfsync always")
    site.fill_redis()
    return site


def noisy_neighbour(lab, site):
    other = lab.guest("web2")
    lab.host.run_afterwards(f"renice 0 -p $(ls /proc/{other.pid}/task)")
    lab.host.run(f"renice -10 -p $(ls /proc/{other.pid}/task)")
    spin_as(other, "ffmpeg")
    site.guest.run("timeout 4 redis-benchmark -c 1 -n 100000 ping", check=False)


def throttled_disk(lab, site):
    lab.afterwards(lambda: site.guest.limit_disk(iops=0))
    site.guest.limit_disk(iops=8)
    LOADS["redis-appends"].run(site)


def host_swap(lab, site):
    LOADS["redis-reads"].run(site)


def test_three_short_incidents_are_found_afterwards_and_no_others(record_property):
    with Lab(LAB_WITHOUT_PSI) as lab:
        site = start_site(lab)
        lab.guest("web2")
        lab.host.copy_in(REPOSITORY / "host-collector/package/vmperf.ini", "/etc/vmperf/vmperf.ini")
        unit = (REPOSITORY / "host-collector/package/vmperf.service").read_text()
        for plant in (noisy_neighbour, throttled_disk, host_swap):
            if plant is host_swap:  # whoever lowers a limit does the swapping out, which is another incident
                lab.host.run(f"echo 100M >{CGROUPS}/cache/memory.max", timeout=600)
            service = lab.host.start("exec " + re.search("^ExecStart=(.*)", unit, re.M)[1])
            service.wait_for_line("serving http", "stderr")
            lab.host.run("sleep 15")
            with lab.scope():
                plant(lab, site)
            lab.host.run("sleep 15")
            assert service.stop(signal.SIGTERM).status == 0
        print(lab.host.run("vmperf why --from -24h").stdout)
        answers = lab.host.run("vmperf why --from -24h --json").json_lines()
    found = [(answer["vm"]["name"], episode["cause"]["code"], (episode["cause"]["culprit"] or {}).get("name"))
             for answer in answers for episode in sorted(answer["episodes"], key=lambda one: one["from"])
             if episode["target"] is None]
    record_property("score", f"{len(found)} episodes")
    assert found == [("cache", "host-contention", "web2"), ("cache", "io-wait", "iops-total=8"),
                     ("cache", "host-memory", "/cache")]
    assert {episode["cause"]["code"] for answer in answers for episode in answer["episodes"]} == {
        code for _, code, _ in found}
    assert [len(answer["gaps"]) for answer in answers] == [2, 2]

"""Incidents of memory. Each test has a guest of its own, because swapping outlasts its cause."""

from dataclasses import replace

import pytest

from harness import Lab
from harness.cgroups import CGROUPS, inside
from loads import LOADS, Site
from scoring import LAB_WITHOUT_PSI, Incident, problems_in, score, why

# The host swaps to the first, and the guest to the second.
DISKS = "nr_devices=2 gb=1 memory_backed=1 irqmode=2 completion_nsec=1000000"


@pytest.fixture(scope="module")
def lab(request):
    options = replace(LAB_WITHOUT_PSI, arch=request.param)
    with Lab(options if request.param == "arm64" else replace(options, icount=None)) as booted:
        booted.host.run(f"""set -e; insmod /lib/modules/null_blk.ko {DISKS}
            mkswap /dev/nullb0; echo +memory >{CGROUPS}/cgroup.subtree_control; mkdir {CGROUPS}/cache""")
        yield booted


@pytest.fixture
def site(lab):
    bus = "device" if lab.arch == "arm64" else "pci"
    with lab.scope():
        lab.host.run_afterwards("swapoff /dev/nullb0")
        lab.host.run("swapon /dev/nullb0")
        guest = lab.start_guest(
            "cache", programs=("redis", ), memory_mb=128,
            wrapper=("sh", "-c", inside("cache", 'exec "$@"'), "sh"), extra_arguments=[
                "-drive", "file=/dev/nullb1,format=raw,if=none,cache=none,aio=native,id=swap,size=512M",
                "-device", f"virtio-blk-{bus},drive=swap", "-device", f"virtio-balloon-{bus}"])
        guest.run("insmod /lib/modules/virtio_balloon.ko && mkswap /dev/vda && swapon /dev/vda")
        site = Site(guest)
        site.start_redis()
        site.fill_redis()
        yield site


def set_limit(machine, cgroup, file, value):
    machine.run_afterwards(f"echo max >{CGROUPS}/{cgroup}/{file}")
    machine.run(f"echo {value} >{CGROUPS}/{cgroup}/{file}", timeout=600)


def megabytes(machine, *fields):
    words = machine.read("/proc/meminfo").decode().split()
    return sum(int(words[words.index(f"{field}:") + 1]) for field in fields) // 1024


def hold_memory_as(machine, name, size_mb):
    process = machine.start(f"cp -f $(which hold-memory) /tmp/{name}; exec /tmp/{name} {size_mb}")
    process.wait_for_line("ready", timeout=600)


def vm_limit(lab, site, load):
    set_limit(lab.host, "cache", "memory.max", "100M")


def host_hog(lab, site, load):
    """The disk that the host swaps to is in its memory, so that is filled first."""
    lab.host.run("swapoff /dev/nullb0; dd if=/dev/zero of=/dev/nullb0 bs=1M count=1024 oflag=direct; "
                 "mkswap /dev/nullb0; swapon /dev/nullb0", timeout=600)
    hold_memory_as(lab.host, "indexer", megabytes(lab.host, "MemFree", "Shmem", "AnonPages") - 190)


def memory_max(lab, site, load):
    set_limit(site.guest, "services", "memory.max", "50M")


def memory_high(lab, site, load):
    """Without swap, the kernel can only make it sleep. The limit is lifted so that the load can end."""
    def run():
        guest = site.guest
        set_limit(guest, "services", "memory.swap.max", 0)
        set_limit(guest, "services", "memory.high", f"$(($(cat {CGROUPS}/services/memory.current) * 9 / 10))")
        with site.in_background(load) as outcome:
            guest.run(f"sleep 5; echo max >{CGROUPS}/services/memory.high")
        return outcome.result()

    return run


def balloon(lab, site, load):
    guest = site.guest
    size = (384 - megabytes(guest, "MemFree") - 90) << 20
    guest.monitor("balloon", value=size)
    while guest.monitor("query-balloon")["actual"] > size:
        lab.host.run("sleep 0.5")


def guest_hog(lab, site, load):
    hold_memory_as(site.guest, "indexer", megabytes(site.guest, "MemFree") + 70)


INCIDENTS = {
    "vm-limit": Incident(vm_limit, "host-memory", ("limit", "/cache"), "host", without_agent=True),
    "host-hog": Incident(host_hog, "host-memory", ("process", "indexer"), "host", without_agent=True),
    "memory.max": Incident(memory_max, "guest-memory", ("cgroup", "/services"), "guest"),
    "memory.high": Incident(memory_high, "guest-memory", ("cgroup", "/services"), "guest"),
    "balloon": Incident(balloon, "guest-memory", ("balloon", "balloon"), "vmm"),
    "guest-hog": Incident(guest_hog, "guest-memory", ("guest-process", "indexer"), "guest"),
}
IN_CI = ("vm-limit", "memory.max")
CASES = [*(pytest.param("arm64", name, marks=[pytest.mark.each_cause] * (name in IN_CI))
           for name in INCIDENTS),
         ("amd64", "vm-limit")]


@pytest.mark.parametrize("lab", ["arm64"], indirect=True)
def test_swapped_pages_that_nobody_touches_are_no_problem(lab, site):
    load = LOADS["redis-busy"]
    with lab.scope():
        vm_limit(lab, site, load)
    why(lab, site, load, lambda: load.run(site))
    _, answer = why(lab, site, load, lambda: load.run(site))
    assert int(lab.host.read(f"{CGROUPS}/cache/memory.swap.current")) > 100 << 20
    assert problems_in(answer) == []


@pytest.mark.parametrize("lab", ["arm64"], indirect=True)
def test_a_large_cache_without_pressure_is_no_problem(lab, site):
    load, guest = LOADS["redis-reads"], site.guest
    guest.start(inside("services", "exec 3</dev/vda; dd if=/dev/vda of=/dev/null bs=1M count=100; "
                       "echo ready; exec sleep 600"), ready="ready")
    set_limit(guest, "services", "memory.max", f"$(($(cat {CGROUPS}/services/memory.current) + 2000000))")
    _, answer = why(lab, site, load, lambda: load.run(site))
    assert problems_in(answer) == []


@pytest.mark.parametrize("lab", ["arm64"], indirect=True)
def test_an_oom_kill_on_either_side_is_reported(lab, site):
    with lab.measure("--vm cache") as stat:
        for machine in (lab.host, site.guest):
            machine.run(f"cd {CGROUPS}; mkdir small; echo 4M >small/memory.max; "
                        f"sh -c '{inside('small', 'exec hold-memory 50')}'; rmdir small")
    codes = {finding["code"] for finding in stat.total("cache")["findings"]}
    assert {"guest-oom-kill", "host-oom-kill"} <= codes


@pytest.mark.parametrize("lab, name", CASES, indirect=["lab"])
def test_memory(lab, site, record_property, name):
    load = LOADS["redis-grows" if name == "memory.high" else "redis-reads"]
    # The x86 lab runs on the real clock, where a fault also costs the emulator its translations.
    incident = replace(INCIDENTS[name], least_part=0.5) if lab.arch == "amd64" else INCIDENTS[name]
    score(lab, site, load, incident, record_property)

"""A VM with four slow settings. `why` cites each under a load that pays for it, and none under another."""

import pytest

from harness import Lab, LabOptions, Measurement
from loads import GUEST_ADDRESS

CLOCK = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
BENCHMARK = "redis-benchmark -q"


@pytest.fixture(scope="module")
def lab():
    with Lab(LabOptions("amd64", kernel="generic", services=True)) as booted:
        booted.host.run("set -e; tunctl -t tap0; ip address add 10.0.0.1/24 dev tap0; ip link set tap0 up; "
                        "truncate -s 16M /tmp/old.raw")
        yield booted


@pytest.fixture(scope="module")
def old(lab):
    guest = lab.start_guest("old", programs=("redis", "openssl"), extra_arguments=[
        "-cpu", "host,-aes,-pclmulqdq", "-drive", "if=ide,file=/tmp/old.raw,format=raw",
        "-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "e1000,netdev=net,romfile="])
    guest.run("for name in $(cat /etc/modules.emulated); do insmod /lib/modules/$name.ko; done", check=False)
    guest.wait_until("test -b /dev/sda")
    guest.run(f"ip address add {GUEST_ADDRESS}/24 dev eth0 && ip link set eth0 up")
    guest.start("exec redis-server --protected-mode no --save '' --dir /tmp", ready=".*Ready to acc.*")
    lab.host.wait_until(f"ping -c 1 -W 1 {GUEST_ADDRESS}")
    return guest


@pytest.fixture(autouse=True)
def scope(lab, old):
    with lab.scope():
        yield


def use_hpet(guest):
    guest.run_afterwards(f"echo {guest.run(f'cat {CLOCK}').stdout.strip()} >{CLOCK}")
    guest.run(f"echo hpet >{CLOCK}")


def cited(lab, process):
    """The advice for each setting that is cited."""
    with Measurement(lab.host, f"vmperf why --json --vm old -n {process}") as measurement:
        lab.host.run("sleep 5")
    answer = measurement.result.json()
    causes = [*answer["targets"][0]["causes"], *answer["causes"]]
    print(*((cause["code"], cause["share"], cause["message"], cause["evidence"]) for cause in causes),
          sep="\n")
    return {cause["setting"]: cause["next"] for cause in causes if cause["setting"]}


def test_the_hpet_as_clock_source(lab, old):
    use_hpet(old)
    old.start(f"exec {BENCHMARK} -c 1 -P 16 -n 100000000 -t get")
    advice = cited(lab, "redis-server")
    assert list(advice) == ["clocksource"] and "kvm-clock" in advice["clocksource"]


def test_an_e1000(lab, old):
    lab.host.start(f"exec {BENCHMARK} -h {GUEST_ADDRESS} -c 1 -n 100000000 -d 20000 -t set")
    advice = cited(lab, "redis-server")
    assert list(advice) == ["emulated-nic"] and "virtio-net" in advice["emulated-nic"]


def test_an_ide_disk(lab, old):
    old.start("while dd if=/dev/sda of=/dev/null bs=512 iflag=direct; do :; done")
    advice = cited(lab, "dd")
    assert list(advice) == ["emulated-disk"] and "if=virtio" in advice["emulated-disk"]


def test_a_cpu_model_without_aes(lab, old):
    old.start("exec openssl speed -seconds 600 -bytes 16384 -evp aes-128-gcm")
    advice = cited(lab, "openssl")
    assert list(advice) == ["cpu-features"] and "-cpu host" in advice["cpu-features"]


def test_a_load_that_touches_none_of_them(lab, old):
    """Without the HPET, which each of the kernel's ticks reads: here that takes a quarter of the time."""
    old.start("loop forever", ready="ready")
    assert cited(lab, "loop") == {}

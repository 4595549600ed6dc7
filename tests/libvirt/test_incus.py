"""A guest of the real Incus daemon, on Debian 13. Its vsock device is in a file that only root can read."""

from harness.platforms import KERNEL_ARGUMENTS
from harness.system_lab import BOOT_TIMEOUT

ROLE = "incus"


def test_an_incus_guest_is_connected_with_no_flags(host):
    incus = "incus --project shop"
    boot = f'-kernel /srv/kernel -initrd /srv/initramfs -append "console=ttyS0 {KERNEL_ARGUMENTS} role=guest"'
    for command in (
        "incus storage create pool dir",
        "incus project create shop",
        f"{incus} init web1 --empty --vm --storage pool -c limits.memory=512MiB -c security.secureboot=false "
        f"-c raw.apparmor='/srv/* rk,' -c raw.qemu='{boot}'",
        f"{incus} start web1",
    ):
        host.run(command, timeout=BOOT_TIMEOUT)
    host.run("until vmperf list | grep -q connected; do sleep 5; done", timeout=300)

    cid = int(host.run(f"{incus} config get web1 volatile.vsock_id").stdout)
    (row,) = host.run("vmperf list --json").json_lines()
    assert (row["name"], row["cid"], row["aliases"]) == ("web1", cid, ["shop/web1"])
    total = host.run("vmperf stat --vm shop/web1 -n vmperf-agent -d 2s --json").json_lines()[-1]
    assert total["targets"][0]["processes"] == 1

    host.run(f"{incus} pause web1")
    assert host.run("vmperf list --json").json()["state"] == "paused"

"""The fixes that `doctor` prints, under real libvirt. The domain has no operating system."""

import re

from harness.system_lab import BOOT_TIMEOUT

ROLE = "libvirt"
DOMAIN = """<domain type='kvm'><name>slow</name><memory unit='MiB'>64</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <cpu mode='custom' check='none'><model>qemu64</model></cpu>
  <devices>
    <disk type='file' device='disk'><driver name='qemu' type='raw'/><target dev='hda' bus='ide'/>
      <source file='/var/lib/libvirt/images/slow.raw'/></disk>
    <interface type='udp'><source address='127.0.0.1' port='7001'><local address='127.0.0.1' port='7002'/>
      </source><model type='e1000'/><rom enabled='no'/></interface>
  </devices></domain>"""


def test_the_printed_commands_cure_a_domain(host):
    def warnings():
        host.run("virsh start slow", timeout=BOOT_TIMEOUT)
        (answer, ) = host.run("vmperf doctor --vm slow --json", check=False,
                              timeout=BOOT_TIMEOUT).json_lines()
        host.run("virsh destroy slow", timeout=BOOT_TIMEOUT)
        return {one["code"]: one["fix"] for one in answer["findings"] if one["severity"] == "warning"}

    host.run("truncate -s 8M /var/lib/libvirt/images/slow.raw; virsh define /dev/stdin", stdin=DOMAIN,
             timeout=BOOT_TIMEOUT)
    fixes = warnings()
    assert sorted(fixes) == ["cpu-features", "emulated-disk", "emulated-nic"]
    for fix in fixes.values():
        host.run(re.search("`(.*?)`", fix)[1], timeout=BOOT_TIMEOUT)
    assert warnings() == {}

"""The libvirt lab: an emulated host that boots a whole Debian from a disk, with systemd and AppArmor."""

import base64
import json
import shlex
import subprocess
import tarfile
import time
from pathlib import Path
from typing import Any

from .channel import LabError, Result
from .image import REPOSITORY, Image
from .lab import Lab, LabOptions
from .machine import Machine
from .platforms import KERNEL_ARGUMENTS, boot_arguments

BUILD = REPOSITORY / "build/amd64"
IMAGES = "/var/lib/libvirt/images"
FROM_DISK = "root=/dev/vda rw fsck.mode=skip nowatchdog systemd.show_status=0"
# A guest with systemd boots slowly inside an emulator.
BOOT_TIMEOUT = 900.0

DOMAIN = f"""
<domain type='kvm'>
  <name>{{name}}</name>
  <memory unit='MiB'>384</memory>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>{IMAGES}/kernel</kernel>
    <initrd>{IMAGES}/initramfs</initrd>
    <cmdline>console=ttyS0 {KERNEL_ARGUMENTS} {FROM_DISK}</cmdline>
  </os>
  <features><acpi/></features>
  <cpu mode='host-passthrough'/>
  <devices>
    <disk type='block'><driver type='raw' cache='unsafe'/><source dev='/dev/vdc'/><target dev='vda'/></disk>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <serial type='file'><source path='/var/log/libvirt/qemu/{{name}}.console'/></serial>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
  </devices>
</domain>
"""


def disk_folder(role: str) -> Path:
    made = subprocess.run([REPOSITORY / "tests/support/make-disk", role], check=True, stdout=subprocess.PIPE,
                          text=True)
    return Path(made.stdout.strip())


class SystemLab(Lab):
    """`role` is "libvirt" or "incus". vmperf's packages are in the host's /root, not yet installed."""

    def __init__(self, role: str):
        super().__init__(LabOptions("amd64"))
        self._role = role

    def install_vmperf(self) -> None:
        self.host.run("apt-get install --yes /root/vmperf_*.deb", timeout=BOOT_TIMEOUT)

    def logs(self) -> str:
        if not self.host.running:
            return super().logs()
        guests = "tail -n 15 /var/log/libvirt/qemu/* /var/log/incus/*/*.log; journalctl -n 30"
        return f"{super().logs()}\n{self.host.run(guests, check=False).stdout}"

    def _prepare_boot(self) -> list[str]:
        host = disk_folder(self._role)
        files = {f"usr/local/bin/{path.name}": path
                 for path in (BUILD / "tests/lab-runner", *BUILD.glob("tests/workloads/*"))}
        files |= {f"root/{path.name}": path for path in BUILD.glob("packages/vmperf*")}
        disks = [host / "disk", self._folder / "files.tar"]
        if self._role == "libvirt":
            guest = disk_folder("guest")
            files |= {f"{IMAGES[1:]}/{name}": guest / name for name in ("kernel", "initramfs")}
            disks.append(guest / "disk")
        else:
            image = Image(self.arch)
            (self._folder / "initramfs").write_bytes(image.agent_initramfs())
            files |= {"srv/kernel": image.kernel, "srv/initramfs": self._folder / "initramfs"}
        with tarfile.open(disks[1], "w", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, name)
        drives = [word for disk in disks
                  for word in ("-drive", f"file={disk},format=raw,if=virtio,snapshot=on")]
        return [*drives, "-device", "virtio-rng-pci",
                *boot_arguments(self._platform, "host", str(host / "kernel"), str(host / "initramfs"),
                                str(self._folder / "console"), FROM_DISK)]


class Domain:
    """The libvirt lab's one guest with systemd. It has qemu-guest-agent, but no vsock device or login."""

    def __init__(self, host: Machine, name: str):
        self.name = name
        self._host = host
        host.run("virsh define /dev/stdin", stdin=DOMAIN.format(name=name), timeout=BOOT_TIMEOUT)

    def virsh(self, command: str, arguments: str = "", **options: Any) -> Result:
        return self._host.run(f"virsh -q {command} {self.name} {arguments}", **options)

    def boot(self) -> None:
        self.virsh("start", timeout=BOOT_TIMEOUT)
        self.wait_for_boot()

    def wait_for_boot(self) -> None:
        # Asking takes the one CPU from the guest, and reading the status file does not.
        status = f"/run/libvirt/qemu/{self.name}.xml"
        self._host.run(f"until grep -q \"state='connected'\" {status}; do sleep 2; done",
                       timeout=BOOT_TIMEOUT)
        self.run("systemctl is-system-running --wait || true")

    def ask(self, command: str, **arguments: Any) -> Any:
        request = shlex.quote(json.dumps({"execute": command, "arguments": arguments}))
        return self.virsh("qemu-agent-command", f"--timeout 120 {request}").json()["return"]

    def start(self, script: str) -> int:
        started = self.ask("guest-exec", path="/bin/sh", arg=["-c", script], **{"capture-output": True})
        return int(started["pid"])

    def run(self, script: str) -> str:
        """Runs a shell script in the guest, as root, and returns its stdout."""
        pid, deadline = self.start(script), time.monotonic() + BOOT_TIMEOUT
        while not (status := self.ask("guest-exec-status", pid=pid))["exited"]:
            if time.monotonic() > deadline:
                raise LabError(f"`{script}` has not ended in {self.name}")
            time.sleep(1)
        stdout, stderr = (base64.b64decode(status.get(key, "")).decode() for key in ("out-data", "err-data"))
        if status.get("exitcode") != 0:
            raise LabError(f"`{script}` failed in {self.name}:\n{stdout}\n{stderr}")
        return stdout

    def allow_vsock_in_apparmor(self) -> None:
        uuid = self.virsh("domuuid").stdout.strip()
        self._host.run("echo '/dev/vhost-vsock rw,' >>/etc/apparmor.d/local/abstractions/libvirt-qemu && "
                       f"apparmor_parser -r /etc/apparmor.d/libvirt/libvirt-{uuid}")

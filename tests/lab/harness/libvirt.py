"""The command line that Debian's libvirt gives QEMU, without a libvirt daemon or a running domain."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

EMULATOR = "/usr/bin/qemu-system-x86_64"
DOMAIN = """
<domain type='qemu'>
  <name>{name}</name>
  <uuid>{uuid}</uuid>
  <memory unit='MiB'>256</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <features><acpi/></features>
  <devices>
    <emulator>{emulator}</emulator>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <vsock model='virtio'><cid auto='no' address='{cid}'/></vsock>
  </devices>
</domain>
"""


def libvirt_arguments(name: str, uuid: str, cid: int) -> list[str]:
    """For GuestOptions.arguments in the x86 lab."""
    words = _ask_virsh(DOMAIN.format(name=escape(name), uuid=uuid, cid=cid, emulator=EMULATOR))
    return _stand_alone(words[words.index(EMULATOR) + 1:])


def _ask_virsh(domain: str) -> list[str]:
    # As root, the embedded driver wants the accounts of a full libvirt installation.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="vmperf-libvirt-") as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "domain.xml").write_text(domain)
        command = ["virsh", "-c", f"qemu:///embed?root={folder}/root", "domxml-to-native", "qemu-argv",
                   "domain.xml"]
        virsh = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=folder, user=user,
                               env={"HOME": folder, "PATH": "/usr/bin"})
    return shlex.split(virsh.stdout)


def _stand_alone(arguments: list[str]) -> list[str]:
    """Takes out what the daemon would have supplied, and asks for KVM, which a build machine may lack."""
    result: list[str] = []
    for word in arguments:
        if "master-key.aes" in word or "charmonitor" in word:
            result.pop()
        elif "vhostfd" in word:
            device = json.loads(word)
            del device["vhostfd"]
            result.append(json.dumps(device, separators=(",", ":")))
        elif word != "-S":
            result.append("kvm" if word == "tcg" else word)
    return result

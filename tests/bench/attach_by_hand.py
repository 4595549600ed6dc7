#!/usr/bin/python3
"""Usage: attach_by_hand.py DOMAIN

The peer of bench_attach.py: what an operator would script in place of `vmperf attach`, with no checks
and no undoing. It talks to the guest through libvirt's library, and sends pieces of the same size.
"""

import base64
import ctypes
import gzip
import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable

FOLDER = "/run/vmperf-attach"
CHUNK_SIZE = 48 << 10
DEVICE = "<vsock model='virtio'><cid auto='yes'/><alias name='ua-vmperf'/></vsock>"

Sender = Callable[[str], bytes]


def through_library(name: str) -> Sender:
    libvirt, send = ctypes.CDLL("libvirt.so.0"), ctypes.CDLL("libvirt-qemu.so.0").virDomainQemuAgentCommand
    libvirt.virConnectOpen.restype = libvirt.virDomainLookupByName.restype = ctypes.c_void_p
    send.restype = ctypes.c_char_p
    connection = ctypes.c_void_p(libvirt.virConnectOpen(b"qemu:///system"))
    domain = ctypes.c_void_p(libvirt.virDomainLookupByName(connection, name.encode()))
    return lambda request: bytes(send(domain, request.encode(), 300, 0))


def ask(send: Sender, command: str, **arguments: Any) -> Any:
    return json.loads(send(json.dumps({"execute": command, "arguments": arguments})))["return"]


def run_in_guest(send: Sender, script: str) -> None:
    pid = ask(send, "guest-exec", path="/bin/sh", arg=["-ec", script])["pid"]
    while not (status := ask(send, "guest-exec-status", pid=pid))["exited"]:
        time.sleep(1)
    if status.get("exitcode") != 0:
        sys.exit(f"failed in the guest: {script}")


def main(domain: str) -> None:
    send = through_library(domain)
    subprocess.run(["virsh", "attach-device", domain, "/dev/stdin", "--live"], input=DEVICE, text=True,
                   check=True)
    run_in_guest(send, f"mkdir {FOLDER}; mount -t tmpfs -o mode=700 vmperf-attach {FOLDER}")

    agent = Path("/usr/libexec/vmperf/vmperf-agent").read_bytes()
    packed = gzip.compress(agent, compresslevel=6)
    handle = ask(send, "guest-file-open", path=f"{FOLDER}/vmperf-agent.gz", mode="wb")
    for offset in range(0, len(packed), CHUNK_SIZE):
        chunk = base64.b64encode(packed[offset:offset + CHUNK_SIZE]).decode()
        ask(send, "guest-file-write", handle=handle, **{"buf-b64": chunk})
    ask(send, "guest-file-close", handle=handle)

    run_in_guest(send, f"cd {FOLDER}; gzip -d vmperf-agent.gz; "
                 f"echo '{hashlib.sha256(agent).hexdigest()}  vmperf-agent' | sha256sum -c; "
                 "chmod 755 vmperf-agent; "
                 f"systemd-run --collect --unit=vmperf-attach {FOLDER}/vmperf-agent serve")
    while b" connected " not in subprocess.check_output(["vmperf", "list"]):
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])

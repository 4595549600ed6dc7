"""A stand-in for libvirt and qemu-guest-agent, in front of a real guest of the x86 lab.

The host's `virsh` hands each call to the test, which plugs a real device through QEMU's monitor and runs the
commands for the guest agent in the real guest. A test can step in at any call.
tests/libvirt/ has the real things.
"""

import base64
import json
import shlex
from dataclasses import dataclass
from typing import Any, Callable
from xml.sax.saxutils import escape

from .channel import Process, Result
from .guest import Guest
from .machine import Machine

STATUS_FOLDER = "/run/libvirt/qemu"
VIRSH = """#!/bin/sh
printf '%s\\n' "$4" >/run/virsh/call
cp /run/virsh/reply /run/virsh/$$ && . /run/virsh/$$
"""
GUEST_COMMANDS = ("guest-info", "guest-exec", "guest-exec-status", "guest-file-open", "guest-file-write",
                  "guest-file-close")


class VirshError(Exception):
    """virsh prints it, and fails."""


@dataclass(frozen=True)
class Script:
    """What virsh does in place of answering, as lines for sh."""

    text: str


def write_status(host: Machine, name: str, pid: int, domain: str, state: str = "running") -> None:
    """As the daemon does: under another name first."""
    path = f"{STATUS_FOLDER}/{name}.xml"
    host.run(f"mkdir -p {STATUS_FOLDER} && umask 077 && cat >{path}.new && mv {path}.new {path}",
             stdin=f"<domstatus state='{state}' pid='{pid}'>{domain}</domstatus>")
    host.run_afterwards(f"rm -f {path}")


def domain_xml(name: str, uuid: str, devices: str = "", other: str = "") -> str:
    return (f"<domain type='kvm'><name>{escape(name)}</name><uuid>{uuid}</uuid>{other}"
            f"<devices>{devices}</devices></domain>")


def vsock_xml(cid: int, alias: str = "vsock0") -> str:
    return f"<vsock model='virtio'><cid auto='yes' address='{cid}'/><alias name='{alias}'/></vsock>"


class FakeLibvirt:
    """`steps` names each call so far: "plug", "unplug", "guest-file-open", "prepare" and so on."""

    def __init__(self, host: Machine, guest: Guest, cid: int):
        self.channel_state: str | None = "connected"
        self.other_xml = ""
        self.forbidden: set[str] = set()
        self.machine_name: str | None = None  # in place of the guest's own
        self.is_defined = True
        self.steps: list[str] = []
        # Called before each step. It may raise a VirshError, or return a Script.
        self.before: Callable[[str], Script | None] = lambda step: None
        self.vmperf: Process
        self._host, self._guest, self._cid = host, guest, cid
        self._alias: str | None = None
        self._processes: list[Process] = []
        self._file = ("", bytearray())
        host.write("/usr/bin/virsh", VIRSH, 0o755)
        host.run("mkdir /run/virsh && mkfifo /run/virsh/call /run/virsh/reply")
        host.run_afterwards("rm -r /run/virsh /usr/bin/virsh")
        self.publish()

    def run(self, arguments: str, stdin: str = "") -> Result:
        """Runs vmperf to its end, and answers its calls meanwhile."""
        self.steps.clear()
        self.vmperf = self._host.start(f"trap : INT; printf %s {shlex.quote(stdin)} | vmperf {arguments}; "
                                       "s=$?; : >/run/virsh/call; exit $s")
        while line := self._host.read("/run/virsh/call").decode():
            self._host.run("cat >/run/virsh/reply", stdin=self._answer(line))
        return self.vmperf.wait()

    def publish(self, state: str = "running") -> None:
        write_status(self._host, "fake", self._guest.pid, self._xml(), state)

    def plug(self, alias: str) -> None:
        self._guest.monitor("device_add", driver="vhost-vsock-pci", id="vsock", **{"guest-cid": self._cid})
        self._alias = alias
        self.publish()

    def unplug(self) -> None:
        if self._alias:
            self._guest.monitor("device_del", id="vsock")
            self._host.wait_until(f"! ls -l /proc/{self._guest.pid}/fd | grep -q vhost-vsock")
        self._alias = None
        self.publish()

    def _xml(self, live: bool = True) -> str:
        target = f"<target type='virtio' name='org.qemu.guest_agent.0' state='{self.channel_state}'/>"
        devices = f"<channel type='unix'>{target}</channel>" if self.channel_state else ""
        devices += vsock_xml(self._cid, self._alias) if self._alias and live else ""
        return domain_xml(self._guest.name, str(self._guest.options.uuid), devices, self.other_xml)

    def _answer(self, line: str) -> str:
        script = ""
        # JSON for the guest agent has no single quote, so only these end a command.
        for command in filter(None, line.strip().split("';")):
            start, _, request = command.partition("'")
            try:
                output = self._guest_command(json.loads(request)) if request else self._command(start.split())
            except VirshError as error:
                script += f"echo {shlex.quote(f'error: {error}')} >&2; false\n"
                continue
            script += f"{output.text}\n" if isinstance(output, Script) else f"echo {shlex.quote(output)}\n"
        return script

    def _begin(self, step: str) -> Script | None:
        self.steps.append(step)
        return self.before(step)

    def _command(self, words: list[str]) -> str | Script:
        step = {"attach-device": "plug", "detach-device-alias": "unplug"}.get(words[0], words[0])
        assert words[0] == "list" or words[1] == self._guest.options.uuid
        if script := self._begin(step):
            return script
        if step == "plug":
            self.plug("ua-vmperf")
        elif step == "unplug":
            assert words[2] == self._alias
            self.unplug()
        elif step == "list":
            return str(self._guest.options.uuid) if self.is_defined else ""
        return self._xml("--inactive" not in words) if step == "dumpxml" else ""

    def _guest_command(self, request: dict[str, Any]) -> str | Script:
        name, arguments = request["execute"], request.get("arguments", {})
        if script := self._begin(arguments["arg"][3] if name == "guest-exec" else name):
            return script
        if name in self.forbidden:
            raise VirshError(f"internal error: Command {name} has been disabled")
        return json.dumps({"return": self._execute(name, arguments)})

    def _execute(self, name: str, arguments: dict[str, Any]) -> Any:
        if name == "guest-info":
            return {"supported_commands": [{"name": command, "enabled": command not in self.forbidden}
                                           for command in GUEST_COMMANDS]}
        if name == "guest-exec":
            self._processes.append(self._guest.start(shlex.join([arguments["path"], *arguments["arg"]])))
            return {"pid": len(self._processes) - 1}
        if name == "guest-exec-status":
            result = self._processes[arguments["pid"]].wait()
            stdout = result.stdout.replace("x86_64", self.machine_name or "x86_64")
            return {"exited": True, "exitcode": result.status, "out-data": _encode(stdout),
                    "err-data": _encode(result.stderr)}
        if name == "guest-file-open":
            self._file = (arguments["path"], bytearray())
            return 1000
        path, contents = self._file
        if name == "guest-file-write":
            contents += base64.b64decode(arguments["buf-b64"])
        else:
            self._guest.write(path, bytes(contents), 0o666)
        return {}


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()

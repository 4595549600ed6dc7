"""A stand-in for libvirt and qemu-guest-agent, in front of a real guest of the x86 lab.

The host's libvirt, which is fake-libvirt.c, hands each call to the test. That plugs a real device through
QEMU's monitor, and runs the commands for the guest agent in the real guest. A test can step in at any call.
tests/libvirt/ has the real things.
"""

import base64
import json
import re
import shlex
from contextlib import suppress
from typing import Any, Callable
from xml.sax.saxutils import escape

from .channel import Process, Result
from .guest import Guest
from .image import REPOSITORY
from .machine import Machine

STATUS_FOLDER = "/run/libvirt/qemu"
LIBRARY = "/lib/libvirt-qemu.so.0"
FOLDER = "/run/fake-libvirt"
INTERNAL_ERROR, CONFIG_UNSUPPORTED, AGENT_UNRESPONSIVE = 1, 67, 86
GUEST_COMMANDS = ("guest-info", "guest-exec", "guest-exec-status", "guest-file-open", "guest-file-write",
                  "guest-file-close")


class LibvirtError(Exception):
    def __init__(self, message: str, code: int = INTERNAL_ERROR):
        super().__init__(message)
        self.code = code


class Hang(Exception):
    """libvirt never answers."""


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
        self.is_frozen = False
        self.other_devices = ""
        self.guest_says: tuple[str, str] = ("", "")  # a pattern in a script's output, and its replacement
        self.is_defined = True
        self.steps: list[str] = []
        # Called before each step. It may raise a LibvirtError or Hang, or return the answer.
        self.before: Callable[[str], str | None] = lambda step: None
        self.vmperf: Process
        self._host, self._guest, self._cid = host, guest, cid
        self._alias: str | None = None
        self._processes: list[Process] = []
        self._file = ("", bytearray())
        host.copy_in(REPOSITORY / "build/amd64/tests/libfake-libvirt.so", LIBRARY)
        host.run(f"mkdir {FOLDER} && mkfifo {FOLDER}/call {FOLDER}/reply")
        host.run_afterwards(f"rm -rf {FOLDER} {LIBRARY}")
        self.publish()

    def run(self, arguments: str, stdin: str = "") -> Result:
        """Runs vmperf to its end, and answers its calls meanwhile."""
        self.steps.clear()
        self.vmperf = self._host.start(f"trap : INT; printf %s {shlex.quote(stdin)} | vmperf {arguments}; "
                                       f"s=$?; : >{FOLDER}/call; exit $s")
        while line := self._host.read(f"{FOLDER}/call").decode():
            with suppress(Hang):
                self._host.run(f"cat >{FOLDER}/reply", stdin=self._answer(line))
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
        devices += self.other_devices
        devices += vsock_xml(self._cid, self._alias) if self._alias and live else ""
        return domain_xml(self._guest.name, str(self._guest.options.uuid), devices, self.other_xml)

    def _answer(self, line: str) -> str:
        uuid, name, argument = line.rstrip("\n").split(" ", 2)
        assert uuid == self._guest.options.uuid
        request = json.loads(argument) if name == "guest" else {"execute": name}
        step = request["arguments"]["arg"][3] if request["execute"] == "guest-exec" else request["execute"]
        self.steps.append(step)
        try:
            answer = self.before(step)
            if answer is None:
                answer = self._guest_command(request) if name == "guest" else self._command(name, argument)
        except LibvirtError as error:
            return f"{error.code} {error}"
        return f"0 {answer}"

    def _command(self, name: str, argument: str) -> str:
        if name == "plug":
            assert "ua-vmperf" in argument
            self.plug("ua-vmperf")
        elif name == "unplug":
            assert argument == self._alias
            self.unplug()
        elif name == "is-defined":
            return str(int(self.is_defined))
        return self._xml(argument == "live") if name == "dumpxml" else "0"

    def _guest_command(self, request: dict[str, Any]) -> str:
        name = request["execute"]
        if name in self.forbidden:
            raise LibvirtError(f"internal error: Command {name} has been disabled")
        return json.dumps({"return": self._execute(name, request.get("arguments", {}))})

    def _execute(self, name: str, arguments: dict[str, Any]) -> Any:
        if name == "guest-info":
            return {"supported_commands": [{"name": command, "enabled": command not in self.forbidden}
                                           for command in GUEST_COMMANDS]}
        if name == "guest-fsfreeze-status":
            return "frozen" if self.is_frozen else "thawed"
        if name == "guest-exec":
            self._processes.append(self._guest.start(shlex.join([arguments["path"], *arguments["arg"]])))
            return {"pid": len(self._processes) - 1}
        if name == "guest-exec-status":
            result = self._processes[arguments["pid"]].wait()
            stdout = re.sub(*self.guest_says, result.stdout, count=1)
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

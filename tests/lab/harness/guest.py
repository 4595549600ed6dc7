"""A KVM guest of the lab's host."""

import itertools
import json
import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from .channel import Channel, LabError, Process
from .image import GUEST_INITRAMFS, GUEST_KERNEL, MANIFESTS
from .machine import Machine
from .platforms import Platform, boot_arguments


# perf and its libraries are unpacked into the guest's memory.
PROGRAMS_MB = 256


@dataclass(frozen=True)
class GuestOptions:
    name: str
    cid: int | None = None  # None: no vsock device
    uuid: str | None = None
    vcpus: int = 1
    memory_mb: int = 256
    pmu: bool = True
    agent: bool = True  # start `vmperf-agent serve`; without a CID there is none
    programs: Sequence[str] = ()  # dynamic programs of the host that the guest gets too: "perf", "vmperf"
    binary: str | None = None  # run a copy of QEMU with this file name
    wrapper: Sequence[str] = ()  # a command that execs QEMU, such as "unshare -n"
    extra_arguments: Sequence[str] = ()
    # In place of all that the options above give QEMU. What boots and controls the guest is still added.
    arguments: Sequence[str] | None = None
    kernel_arguments: str = ""

    def qemu_arguments(self, platform: Platform) -> list[str]:
        if self.arguments is not None:
            return [*self.arguments, *self.extra_arguments]
        arguments = ["-name", self.name, *platform.guest_machine, "-accel", "kvm",
                     "-cpu", f"host,pmu={'on' if self.pmu else 'off'}",
                     "-smp", str(self.vcpus), "-m", str(self.memory_mb + PROGRAMS_MB * bool(self.programs))]
        if self.uuid:
            arguments += ["-uuid", self.uuid]
        if self.cid is not None:
            arguments += ["-device", f"vhost-vsock-{platform.bus},guest-cid={self.cid}"]
        return [*arguments, *self.extra_arguments]


class Guest(Machine):
    """Lab.start_guest() and Lab.guest() make these."""

    def __init__(self, host: Machine, host_channel: Channel, platform: Platform, options: GuestOptions,
                 cleanups: list[ExitStack]):
        self.options = options
        self.name = options.name
        self.cid = options.cid
        self.agent: Process | None = None
        self.paused = False
        self._host = host
        self._folder = host.run("mktemp -d /run/guest.XXXXXX").stdout.strip()
        self._monitor_ids = itertools.count(1)
        self.qemu, channel = host_channel.start_machine(f"guest {self.name}", self._prepare(platform))
        self.pid = self.qemu.pid
        super().__init__(channel, cleanups)

    def wait_for_boot(self) -> None:
        try:
            self._channel.wait_for_boot()
        except LabError as error:
            raise LabError(f"{error}\n{self.qemu.describe()}\n--- console\n{self.console()}") from None

    def console(self) -> str:
        if not self._host.running:
            return ""
        return self._host.run(f"cat {self._folder}/console", check=False).stdout

    def start_agent(self, arguments: str = "", program: Path | None = None, counting: str = "") -> Process:
        """Replaces a running agent, with today's or with a copy of another static `program`.

        `counting` is the method that it must use. With any of these it ends with the test, and else with
        the guest.
        """
        if self.agent:
            self.agent.kill()
        command = "vmperf-agent"
        if program:
            command = "/run/vmperf-agent"
            self.run(f"rm -f {command}")
            self.copy_in(program, command)
        self.agent = self._channel.start(f"VMPERF_COUNTING={counting} {command} serve {arguments}", 0)
        if arguments or program or counting:
            self._cleanups[-1].callback(self.agent.kill)
        self.agent.wait_for_line("listening on", "stderr")
        return self.agent

    def monitor(self, command: str, **arguments: Any) -> Any:
        """Runs a QMP command and returns its result."""
        tag = f"request-{next(self._monitor_ids)}-"
        requests = [{"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments, "id": tag}]
        reply = self._host.run(f"cat >{self._folder}/qmp.in; grep -m1 {tag} {self._folder}/qmp.out",
                               stdin="".join(json.dumps(request) + "\n" for request in requests)).json()
        if "error" in reply:
            raise LabError(f"guest {self.name}: {command}: {reply['error']}")
        return reply["return"]

    def limit_disk(self, drive: str = "disk", iops: int = 0, bps: int = 0) -> None:
        """Sets QEMU's limits on a drive. 0 is none."""
        self.monitor("block_set_io_throttle", device=drive, iops=iops, bps=bps, iops_rd=0, iops_wr=0,
                     bps_rd=0, bps_wr=0)

    def pause(self) -> None:
        self.monitor("stop")
        self.paused = True
        # Registered last, so it runs before the cleanups that need the guest awake.
        self._cleanups[-1].callback(lambda: self.resume() if self.paused and self.running else None)

    def resume(self) -> None:
        self.monitor("cont")
        self.paused = False

    def kill(self) -> None:
        """Pulls the plug: SIGKILL to QEMU."""
        self.qemu.kill()

    def _prepare(self, platform: Platform) -> str:
        """Makes the guest's files on the host, and returns the command that starts it."""
        folder, options = self._folder, self.options
        steps = [f"mkfifo {folder}/qmp.in {folder}/qmp.out"]
        qemu, initramfs = f"/usr/bin/{platform.qemu}", GUEST_INITRAMFS
        if options.binary:
            steps.append(shlex.join(["ln", "-f", qemu, f"/usr/bin/{options.binary}"]))
            qemu = f"/usr/bin/{options.binary}"
        if options.programs:
            initramfs = f"{folder}/initramfs"
            manifests = " ".join(f"{MANIFESTS}/{program}" for program in options.programs)
            steps.append(f"cp {GUEST_INITRAMFS} {initramfs}")
            steps.append(f"sort -u {manifests} | cpio -o -H newc >>{initramfs}")
        self._host.run(" && ".join(steps))
        boot = boot_arguments(platform, "guest", GUEST_KERNEL, initramfs, f"{folder}/console",
                              options.kernel_arguments)
        monitor = ["-qmp", f"pipe:{folder}/qmp"]
        arguments = [*options.qemu_arguments(platform), *boot, *monitor]
        return shlex.join(["exec", *options.wrapper, qemu, *arguments])

"""The lab: an emulated machine that is a KVM host, and its guests."""

import itertools
import os
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Callable, Iterator, Self

from .channel import Channel, LabError
from .guest import Guest, GuestOptions
from .image import Image
from .machine import Machine
from .measurement import Measurement
from .platforms import PLATFORMS, boot_arguments
from .turns import take_turn

STANDING_GUESTS = {
    "web1": GuestOptions("web1", cid=42, uuid="3f6c1d0e-8a52-4b7e-9c14-5d2e7a90b001"),
    "web2": GuestOptions("web2", cid=43, pmu=False),
    "smp": GuestOptions("smp", cid=44, vcpus=2, programs=("perf",)),
    "bare": GuestOptions("bare", uuid="3f6c1d0e-8a52-4b7e-9c14-5d2e7a90b002",
                         extra_arguments=("-qmp", "unix:/run/bare.qmp,server=on,wait=off")),
}
FIRST_FREE_CID = 100


@dataclass(frozen=True)
class LabOptions:
    arch: str  # "amd64" or "arm64"
    cpus: int = 1
    memory_mb: int = 3072
    icount: str | None = "default"  # the value of QEMU's -icount; None runs on the real clock
    kernel_arguments: str = ""
    # A series that Debian packages, such as "6.12", or "generic" for the kernel with all drivers.
    kernel: str = ""
    lifetime_seconds: int = 3600
    vmx: bool = False  # it is an IntelLab
    services: bool = False  # the host has what services.py lists, and guests can have it
    containers: bool = False  # the same for Podman


class Lab:
    """A context manager: entering waits for this machine's one turn at a lab, and boots the host."""

    host: Machine

    def __init__(self, options: LabOptions):
        self.options = options
        self.arch = options.arch
        self._platform = PLATFORMS[options.arch]
        self._resources = ExitStack()
        self._cleanups = [ExitStack()]
        self._standing: dict[str, Guest] = {}
        self._guests: list[Guest] = []
        self._cids = itertools.count(FIRST_FREE_CID)

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="vmperf-lab-")))
            boot = self._prepare_boot()
            resources.enter_context(take_turn())
            self._channel = resources.enter_context(self._emulator(boot))
            try:
                self._channel.wait_for_boot()
            except LabError as error:
                raise LabError(f"{error}\n{self._host_log()}") from None
            self.host = Machine(self._channel, self._cleanups)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Ends the processes and guests started within it, standing guests and their agents apart."""
        self._cleanups.append(ExitStack())
        try:
            yield
        finally:
            try:
                self._cleanups[-1].close()
            finally:
                self._cleanups.pop()

    def afterwards(self, undo: Callable[[], object]) -> None:
        """Calls it when the innermost scope ends."""
        self._cleanups[-1].callback(undo)

    @property
    def pretends_a_vpmu(self) -> bool:
        """Whether guests see counters that the host does not have, as under an older KVM on AMD."""
        return self.arch == "amd64" and self.host.kernel < (6, 1)

    def guest(self, name: str = "web1") -> Guest:
        """A standing guest, awake and with its agent running. It is booted at its first use."""
        if name not in self._standing or not self._standing[name].running:
            self._standing[name] = self._launch(STANDING_GUESTS[name])
        return self._bring_up(self._standing[name])

    def start_guest(self, name: str, **options: Any) -> Guest:
        """Boots a guest for this scope alone. See GuestOptions; the CID defaults to a free one."""
        options.setdefault("cid", next(self._cids))
        guest = self._launch(GuestOptions(name, **options))
        self._cleanups[-1].callback(guest.kill)
        return self._bring_up(guest)

    def measure(self, arguments: str, user: str = "root") -> Measurement:
        """`vmperf stat --json ARGUMENTS` on the host, for as long as a `with` block runs."""
        return Measurement(self.host, f"vmperf stat --json {arguments}", user)

    def logs(self) -> str:
        """The consoles, and what the agents have said."""
        parts = [self._host_log()]
        for guest in self._guests:
            if guest.running or guest in self._standing.values():
                with suppress(LabError):
                    parts.append(f"--- {guest.name}: QEMU and console\n{guest.qemu.stderr}{guest.console()}")
                if guest.agent:
                    parts.append(f"--- {guest.name}: agent\n{guest.agent.stderr[-4000:]}")
        return "\n".join(parts)

    def _launch(self, options: GuestOptions) -> Guest:
        self._guests.append(Guest(self.host, self._channel, self._platform, options, self._cleanups))
        return self._guests[-1]

    def _bring_up(self, guest: Guest) -> Guest:
        guest.wait_for_boot()
        if guest.options.agent and guest.cid is not None and not (guest.agent and guest.agent.running):
            guest.start_agent()
        return guest

    def _host_log(self) -> str:
        logs = (self._folder / "qemu.log", self._folder / "console")
        text = "".join(log.read_text(errors="replace") for log in logs if log.exists())
        return f"--- the lab's host: QEMU and console\n{text[-8000:]}"

    def _prepare_boot(self) -> list[str]:
        """Makes the host's files, and returns the emulator's arguments that boot from them."""
        image = Image(self.arch, kernel=self.options.kernel)
        image.write_initramfs(self._folder / "initramfs", self.options.services, self.options.containers)
        return boot_arguments(self._platform, "host", str(image.kernel), str(self._folder / "initramfs"),
                              str(self._folder / "console"), self.options.kernel_arguments)

    def _emulator_command(self, boot: list[str]) -> list[str]:
        options, platform = self.options, self._platform
        icount = platform.icount if options.icount == "default" else options.icount
        return [
            # Whatever happens to the harness, the emulator does not outlive it.
            "setpriv", "--pdeathsig", "TERM", "timeout", "--kill-after=5", str(options.lifetime_seconds),
            platform.qemu, "-accel", "tcg", *platform.machine, *(("-icount", icount) if icount else ()),
            "-smp", str(options.cpus), "-m", str(options.memory_mb),
            *boot,
        ]

    @contextmanager
    def _emulator(self, boot: list[str]) -> Iterator[Channel]:
        with (self._folder / "qemu.log").open("w") as log:
            qemu = subprocess.Popen(self._emulator_command(boot), stdin=subprocess.PIPE,
                                    stdout=subprocess.PIPE, stderr=log, start_new_session=True)
        favour_session(qemu.pid)
        channel = Channel(f"the {self.arch} lab", partial(_write, qemu.stdin), threading.Condition())
        reader = threading.Thread(target=_read, args=(qemu.stdout, channel), daemon=True)
        with qemu:
            reader.start()
            try:
                yield channel
            finally:
                qemu.terminate()
                reader.join()


def favour_session(pid: int) -> None:
    """Other labs wait for this one, so it should get a whole core. Only root may ask for that."""
    with suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text("-15")


def _write(pipe: IO[bytes] | None, data: bytes) -> None:
    assert pipe
    # When QEMU has gone, the reader closes the channel, and that is what gets reported.
    with suppress(BrokenPipeError):
        while data:
            data = data[os.write(pipe.fileno(), data):]


def _read(pipe: IO[bytes], channel: Channel) -> None:
    try:
        while data := os.read(pipe.fileno(), 1 << 16):
            channel.feed(data)
    finally:
        channel.close()

"""A KVM host with Intel's VMX, which Bochs emulates and QEMU does not. Its PMU miscounts."""

import fcntl
import os
import pty
import re
import select
import shutil
import struct
import subprocess
import termios
import threading
import tty
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterator, Self

from .channel import Channel
from .image import Image
from .lab import Lab, LabOptions, favour_session
from .platforms import INTEL, kernel_command_line

# An instruction takes the same emulated time whatever the build machine does.
NS_PER_INSTRUCTION = 10
INTEL_LAB = LabOptions("amd64", memory_mb=1536, vmx=True)

INITRAMFS_AT = 0x10000000
MEMORY_BLOCK = 128 << 10
# With these MSRs keeping what is written to them, Linux accepts the PMU. The counters read 0 or nonsense.
PMU_MSRS = [*range(0xc1, 0xc9), *range(0x4c1, 0x4c9), *range(0x309, 0x30d), *range(0x38d, 0x391)]

# No network, and no display but curses: the others open a window or listen on a socket.
SETTINGS = """\
memory: guest={memory}, host={memory}
cpu: model=corei7_haswell_4770, count=1, ips={ips}, reset_on_triple_fault=0, ignore_bad_msrs=1, msrs="msrs"
clock: sync=none, time0=utc
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
optramimage1: file=initramfs, address={address:#x}
display_library: term
vga: update_freq=1, realtime=0
plugin_ctrl: speaker=0, parallel=0, gameport=0
sound: driver=dummy
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=term, dev={port}
log: qemu.log
panic: action=fatal
error: action=ignore
info: action=ignore
"""


class IntelLab(Lab):
    """The harness reaches its host over a serial port of 11 kB/s, so commands there should print little."""

    def __init__(self, options: LabOptions = INTEL_LAB):
        super().__init__(options)
        self._platform = INTEL

    def __enter__(self) -> Self:
        super().__enter__()
        with ExitStack() as on_failure:
            on_failure.callback(self._resources.close)
            self.fixed_counter_holder = self.host.start("hold-fixed", ready="ready")
            on_failure.pop_all()
        return self

    def _prepare_boot(self) -> list[str]:
        """The BIOS reads a CD slowly, so only the kernel is on one. Bochs loads the initramfs itself."""
        folder, disc = self._folder, self._folder / "disc"
        image = Image(self.arch, INTEL)
        image.write_initramfs(folder / "initramfs")
        size = (folder / "initramfs").stat().st_size
        kernel = bytearray(image.kernel.read_bytes())
        struct.pack_into("<II", kernel, 0x218, INITRAMFS_AT, size)  # ramdisk_image and ramdisk_size
        disc.mkdir()
        (disc / "kernel").write_bytes(kernel)
        shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", disc)
        shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", disc)
        arguments = kernel_command_line(INTEL, "host", f"lab_port=/dev/ttyS1 {self.options.kernel_arguments}")
        (disc / "isolinux.cfg").write_text(f"default lab\nlabel lab\n kernel /kernel\n append {arguments}\n")
        subprocess.run([
            "xorriso", "-as", "mkisofs", "-quiet", "-o", "boot.iso", "-b", "isolinux.bin", "-no-emul-boot",
            "-boot-load-size", "4", "-boot-info-table", "disc"], cwd=folder, check=True, capture_output=True)
        (folder / "msrs").write_text("".join(f"{msr:#05x} 0{' 00000000' * 6}\n" for msr in PMU_MSRS))
        # Debian's Bochs starts in its debugger. It allocates memory in blocks, as each is first used,
        # but loads an image in one piece, so the blocks are touched in order before the machine starts.
        touches = (f"xp /1bx {INITRAMFS_AT + at:#x}\n" for at in range(0, size, MEMORY_BLOCK))
        (folder / "debugger").write_text("".join(touches) + "continue\nquit\n")
        return ["bochs-bin", "-q", "-f", "bochsrc", "-rc", "debugger"]

    @contextmanager
    def _emulator(self, boot: list[str]) -> Iterator[Channel]:
        with ExitStack() as resources:
            port, their_port, screen, their_screen = terminals = [*pty.openpty(), *pty.openpty()]
            for terminal in terminals:
                resources.callback(os.close, terminal)
            fcntl.ioctl(their_screen, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
            (self._folder / "bochsrc").write_text(SETTINGS.format(
                memory=self.options.memory_mb, ips=10**9 // NS_PER_INSTRUCTION, address=INITRAMFS_AT,
                port=os.ttyname(their_port)))
            bochs = resources.enter_context(
                subprocess.Popen([
                    "setpriv", "--pdeathsig", "TERM", "timeout", "--kill-after=1",
                    str(self.options.lifetime_seconds), *boot], cwd=self._folder, stdin=their_screen,
                                 stdout=their_screen, stderr=their_screen,
                                 env={**os.environ, "TERM": "vt100"}, start_new_session=True))
            favour_session(bochs.pid)
            channel = Channel("the Intel lab", lambda data: _write(port, their_port, data),
                              threading.Condition())
            reader = threading.Thread(target=_read, args=(bochs, port, screen, channel), daemon=True)
            reader.start()
            try:
                yield channel
            finally:
                bochs.terminate()
                reader.join()


def _write(port: int, their_port: int, data: bytes) -> None:
    # Bochs sets its end up for a person, with control characters that a frame may contain.
    tty.setraw(their_port, termios.TCSANOW)
    while data:
        data = data[os.write(port, data):]


def _read(bochs: "subprocess.Popen[bytes]", port: int, screen: int, channel: Channel) -> None:
    """Bochs stops while a screen is full, so those are drained too. It opens a second one, and says which."""
    screens, said = [screen], b""
    try:
        while bochs.poll() is None:
            for terminal in select.select([port, *screens], [], [], 0.2)[0]:
                with suppress(OSError):
                    data = os.read(terminal, 1 << 16)
                    if terminal == port:
                        channel.feed(data)
                    elif len(screens) == 1:
                        said = said[-100:] + data
                        for name in re.findall(rb'connected to screen "(/dev/pts/\d+)"', said):
                            screens.append(os.open(Path(name.decode()), os.O_RDONLY | os.O_NOCTTY))
                            tty.setraw(screens[-1])
    finally:
        channel.close()
        for terminal in screens[1:]:
            os.close(terminal)

"""How the lab differs between the two architectures."""

import os
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Platform:
    qemu: str
    qemu_package: str
    triplet: str
    console: str
    bus: str  # the suffix of virtio devices' names
    serial: str
    machine: tuple[str, ...]
    guest_machine: tuple[str, ...]
    icount: str | None
    modules: tuple[str, ...]
    host_modules: tuple[str, ...]
    firmware: tuple[str, ...]
    kernel_arguments: str = ""
    unpacks_guest_kernel: bool = False  # so that guests need not, which is slow


PLATFORMS = {
    "amd64": Platform(
        qemu="qemu-system-x86_64",
        qemu_package="qemu-system-x86",
        triplet="x86_64-linux-gnu",
        console="ttyS0",
        bus="pci",
        serial="virtio-serial-pci,addr=0x1e",  # clear of the slots that libvirt gives out
        machine=("-M", "pc", "-cpu", "max"),
        guest_machine=("-M", "pc"),
        icount=None,
        modules=("virtio_pci", "virtio_console"),
        host_modules=("kvm_amd",),
        firmware=("seabios/bios-256k.bin", "qemu/linuxboot_dma.bin", "qemu/kvmvapic.bin"),
    ),
    "arm64": Platform(
        qemu="qemu-system-aarch64",
        qemu_package="qemu-system-arm",
        triplet="aarch64-linux-gnu",
        console="ttyAMA0",
        bus="device",
        serial="virtio-serial-device",
        machine=("-M", "virt,virtualization=on,gic-version=3", "-cpu", "max,pauth=off,sve=off"),
        guest_machine=("-M", "virt,gic-version=3"),
        # Without -icount, QEMU's PMU does not count instructions.
        icount="shift=0",
        modules=("virtio_mmio", "virtio_console"),
        host_modules=(),
        firmware=(),
    ),
}

INTEL = replace(PLATFORMS["amd64"], host_modules=("kvm_intel", ),
                firmware=(*PLATFORMS["amd64"].firmware, "qemu/pvh.bin"),
                kernel_arguments="tsc=reliable nmi_watchdog=0", unpacks_guest_kernel=True)

# Mostly to skip work that is slow under emulation. init.sh undoes maxcpus.
KERNEL_ARGUMENTS = ("quiet panic=-1 maxcpus=1 cryptomgr.notests mitigations=off nokaslr init_on_alloc=0 "
                    "no_timer_check")


def kernel_command_line(platform: Platform, role: str, extra: str) -> str:
    parts = [
        f"console={platform.console}", KERNEL_ARGUMENTS, platform.kernel_arguments, f"role={role}", extra,
        os.environ.get("VMPERF_LAB_ARGUMENTS", "")]
    return " ".join(filter(None, parts))


def boot_arguments(platform: Platform, role: str, kernel: str, initramfs: str, console_log: str,
                   extra: str) -> list[str]:
    """QEMU's arguments that boot a lab machine, with the runner's port on QEMU's stdin and stdout."""
    return [
        "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", f"file:{console_log}",
        "-chardev", "stdio,id=runner,signal=off", "-device", f"{platform.serial},max_ports=2",
        "-device", "virtserialport,chardev=runner,nr=1", "-kernel", kernel, "-initrd", initramfs,
        "-append", kernel_command_line(platform, role, extra),
    ]

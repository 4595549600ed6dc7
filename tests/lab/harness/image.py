"""Assembles the lab host's initramfs, which holds the guests' kernel and initramfs too."""

import functools
import lzma
import os
import re
import struct
import subprocess
from pathlib import Path

from . import services
from .archive import Archive
from .platforms import PLATFORMS, Platform

REPOSITORY = Path(__file__).resolve().parents[3]
GUEST_KERNEL = "/boot/kernel"
GUEST_INITRAMFS = "/boot/guest.cpio"
# For each dynamic program, a file that lists it and its libraries: what a guest needs to run it.
MANIFESTS = "/boot/manifests"

ACCOUNTS = {
    "/etc/passwd": b"root:x:0:0::/tmp:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n"
                   b"nobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": b"root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
}


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _unpack(arch: str, series: str, *packages: str) -> tuple[Path, Path]:
    """The folder that holds the packages, and the one that holds the kernel."""
    chosen = series or os.environ.get("VMPERF_LAB_KERNEL", "")
    if "/" not in chosen:
        kernel = f"linux-image-{chosen}-cloud-{arch}" if chosen else f"linux-image-cloud-{arch}"
        packages = (f"linux-image-{arch}" if chosen == "generic" else kernel, *packages)
    tree = Path(_output(REPOSITORY / "tests/support/unpack", arch, *packages).strip())
    return tree, Path(chosen, arch) if "/" in chosen else tree


def _module_name(path: str) -> str:
    return Path(path).name.split(".")[0].replace("-", "_")


def _unpacked_kernel(bz_image: Path) -> bytes:
    """The ELF file inside an x86 kernel, which QEMU starts by PVH."""
    data = bz_image.read_bytes()
    offset, length = struct.unpack_from("<II", data, 0x248)
    payload = data[(data[0x1f1] + 1) * 512 + offset:][:length - 4]
    tool = {b"\x02\x21": "lz4", b"\x28\xb5": "zstd", b"\xfd\x37": "xz"}[payload[:2]]
    return subprocess.run([tool, "-dc"], input=payload, stdout=subprocess.PIPE, check=True).stdout


@functools.cache
def _needed_by(program: Path) -> list[str]:
    """The dynamic loader's path and the libraries' names that an ELF file asks for."""
    headers = _output("env", "LC_ALL=C", "readelf", "--dynamic", "--program-headers", "--wide", program)
    return re.findall(r"(?:program interpreter: |Shared library: \[)(.+)\]", headers)


class Image:
    """Made from Debian's packages, and from what `./dev` has built in build/ARCH."""

    def __init__(self, arch: str, platform: Platform | None = None, kernel: str = ""):
        self._platform = platform or PLATFORMS[arch]
        self._arch = arch
        self._build = REPOSITORY / "build" / arch
        self._tree, kernel_tree = _unpack(arch, kernel, "busybox-static", self._platform.qemu_package,
                                          "linux-perf")
        cross_root = re.search(r"^CROSS_ROOT:\w+=(.*)", (self._build / "CMakeCache.txt").read_text(), re.M)
        self._library_folders = [root / folder / self._platform.triplet
                                 for root in (self._tree, Path(cross_root[1] if cross_root else "/"))
                                 for folder in ("lib", "usr/lib")]
        built_in = next(kernel_tree.glob("**/modules/*/modules.builtin"))
        self._built_in = set(map(_module_name, built_in.read_text().split()))
        self._modules = {_module_name(path.name): path for path in built_in.parent.glob("**/*.ko*")}
        self.kernel = next(kernel_tree.glob("**/vmlinuz*"))

    def write_initramfs(self, path: Path, with_services: bool = False, with_containers: bool = False) -> None:
        guest = self._common_files()
        self._add_modules(guest, "guest", ("vmw_vsock_virtio_transport", "virtio_blk", "virtio_net"))
        if with_services and "e1000" in self._modules:
            self._add_modules(guest, "emulated", ("e1000", "ata_piix", "sd_mod"))
        for name in ("vsock_loopback", "virtio_balloon"):
            guest.add_file(f"/lib/modules/{name}.ko", self._module(name))

        host = self._common_files()
        self._add_modules(host, "host", (*self._platform.host_modules, "vhost_vsock", "tcp_diag",
                                         *(services.HOST_MODULES if with_services else ())))
        unpack = self._platform.unpacks_guest_kernel
        host.add_file(GUEST_KERNEL, _unpacked_kernel(self.kernel) if unpack else self.kernel.read_bytes())
        host.add_file(GUEST_INITRAMFS, guest.to_bytes())
        for name in self._platform.firmware:
            host.add_copy(f"/usr/share/qemu/{Path(name).name}", self._tree / "usr/share" / name)
        for name in (self._platform.qemu, "perf"):
            self._add_program(host, f"/usr/bin/{name}", self._tree / "usr/bin" / name)
        for program in (*self._build.glob("bin/vmperf"), *self._build.glob("bin/vmperf-libvirt")):
            self._add_program(host, f"/usr/local/bin/{program.name}", program)
        if "fuse" not in self._built_in:
            host.add_file("/lib/modules/fuse.ko", self._module("fuse"))
        if with_services:
            self._add_services(host)
        if with_containers:
            self._add_sets(host, services.CONTAINER_PACKAGES, ("podman", ))
        path.write_bytes(host.to_bytes())

    def agent_initramfs(self) -> bytes:
        """For a guest that the harness cannot talk to. It runs the agent and nothing else."""
        guest = self._common_files("vmperf-agent serve")
        self._add_modules(guest, "guest", ("vmw_vsock_virtio_transport",))
        return guest.to_bytes()

    def _common_files(self, first_process: str = "lab-runner") -> Archive:
        archive = Archive()
        for folder in ("/dev", "/proc", "/sys", "/run", "/mnt"):
            archive.add_folder(folder)
        archive.add_folder("/tmp", 0o1777)
        init = Path(__file__).with_name("init.sh").read_text()
        init = init.replace("exec lab-runner", f"exec {first_process}")
        archive.add_file("/init", init.encode(), 0o755)
        archive.add_file("/etc/vmperf-lab", b"")
        for path, text in ACCOUNTS.items():
            archive.add_file(path, text)
        archive.add_copy("/bin/busybox", self._tree / "bin/busybox")
        archive.add_link("/bin/sh", "busybox")
        for program in (self._build / "tests/lab-runner", *self._build.glob("bin/vmperf-agent"),
                        *self._build.glob("tests/workloads/*")):
            archive.add_copy(f"/usr/local/bin/{program.name}", program)
        return archive

    def _add_services(self, archive: Archive) -> None:
        self._add_sets(archive, services.PACKAGES, services.SETS)
        archive.add_file("/lib/modules/null_blk.ko", self._module("null_blk"))

    def _add_sets(self, archive: Archive, packages: tuple[str, ...], names: tuple[str, ...]) -> None:
        tree = Path(_output(REPOSITORY / "tests/support/unpack", self._arch, *packages).strip())
        for folder in ("lib", "usr/lib"):
            libraries = tree / folder / self._platform.triplet
            self._library_folders += [libraries, libraries / "ceph"]
        for name in names:
            programs = services.programs_in(tree, name)
            paths = (*programs, *services.data_in(tree, name))
            files = {f"/{path.relative_to(tree)}": path for path in paths}
            self._add_with_libraries(archive, name, files, programs)

    def _add_program(self, archive: Archive, path: str, program: Path) -> None:
        self._add_with_libraries(archive, program.name, {path: program}, [program])

    def _add_with_libraries(self, archive: Archive, name: str, files: dict[str, Path],
                            pending: list[Path]) -> None:
        while pending:
            for needed in _needed_by(pending.pop()):
                inside = needed if needed.startswith("/") else f"/lib/{needed}"
                if inside not in files:
                    files[inside] = self._library(Path(needed).name)
                    pending.append(files[inside])
        for inside, source in files.items():
            if inside not in archive:
                archive.add_copy(inside, source)
        folders = {str(folder) for inside in files for folder in Path(inside).parents[:-1]}
        archive.add_file(f"{MANIFESTS}/{name}", "\n".join([*sorted(folders), *files, ""]).encode())

    def _library(self, name: str) -> Path:
        for folder in self._library_folders:
            if (folder / name).exists():
                return folder / name
        raise FileNotFoundError(f"no {name} in {', '.join(map(str, self._library_folders))}")

    def _module(self, name: str) -> bytes:
        """Without its signature and type information, whose checks take seconds under emulation."""
        path = self._modules[name]
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        return data.removesuffix(b"~Module signature appended~\n").replace(b".BTF\0", b".off\0")

    def _add_modules(self, archive: Archive, role: str, names: tuple[str, ...]) -> None:
        order: list[str] = []

        def add(name: str) -> None:
            if name in order or name in self._built_in:
                return
            data = self._module(name)
            for dependency in re.findall(rb"\0depends=([^\0]*)", data)[0].decode().split(","):
                if dependency:
                    add(_module_name(dependency))
            archive.add_file(f"/lib/modules/{name}.ko", data)
            order.append(name)

        for name in (*self._platform.modules, *names):
            add(name)
        archive.add_file(f"/etc/modules.{role}", "\n".join([*order, ""]).encode())

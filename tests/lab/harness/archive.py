"""Writes the uncompressed cpio archives that Linux takes as an initramfs."""

import posixpath
import stat
from pathlib import Path


class Archive:
    """Paths are absolute. Missing folders are made."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._paths = {"/"}

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    def add_folder(self, path: str, mode: int = 0o755) -> None:
        self._add(path, stat.S_IFDIR | mode, b"")

    def add_file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self._add(path, stat.S_IFREG | mode, data)

    def add_copy(self, path: str, source: Path) -> None:
        self.add_file(path, source.read_bytes(), 0o755)

    def add_link(self, path: str, target: str) -> None:
        self._add(path, stat.S_IFLNK | 0o777, target.encode())

    def to_bytes(self) -> bytes:
        return b"".join(self._parts + _entry("TRAILER!!!", 0, b""))

    def _add(self, path: str, mode: int, data: bytes) -> None:
        if (parent := posixpath.dirname(path)) not in self:
            self.add_folder(parent)
        self._paths.add(path)
        self._parts += _entry(path.lstrip("/"), mode, data)


def _entry(name: str, mode: int, data: bytes) -> list[bytes]:
    encoded = name.encode() + b"\0"
    # inode, mode, uid, gid, links, mtime, size, two device numbers in halves, the name's size, checksum
    fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(encoded), 0]
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + encoded
    return [header, bytes(-len(header) % 4), data, bytes(-len(data) % 4)]

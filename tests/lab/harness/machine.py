"""What can be done alike on the lab's host and in a guest."""

import shlex
from contextlib import ExitStack
from pathlib import Path

from .channel import TIMEOUT, Channel, LabError, Process, Result

UIDS = {"root": 0, "user": 1000}


class Machine:
    """Commands are lines for busybox's sh. A simple command replaces the shell, and so has its pid."""

    def __init__(self, channel: Channel, cleanups: list[ExitStack]):
        self._channel = channel
        self._cleanups = cleanups

    @property
    def running(self) -> bool:
        return not self._channel.closed

    @property
    def kernel(self) -> tuple[int, int]:
        major, minor, *_ = self.run("uname -r").stdout.split(".")
        return int(major), int(minor)

    def run(self, command: str, *, check: bool = True, user: str = "root", stdin: bytes | str = b"",
            timeout: float = TIMEOUT) -> Result:
        """Runs a command to its end. With `check`, any status but 0 is an error."""
        return self._run(command, check, user, stdin, timeout).wait()

    def start(self, command: str, *, user: str = "root", ready: str | None = None) -> Process:
        """Starts a command that is killed when the test ends, and waits for a line `ready` on its stdout."""
        process = self._channel.start(command, UIDS[user])
        self._cleanups[-1].callback(process.kill)
        if ready is not None:
            process.wait_for_line(ready)
        return process

    def run_afterwards(self, command: str) -> None:
        """Runs a command when the test ends, to undo a change to a machine that other tests share."""
        self._cleanups[-1].callback(lambda: self.running and self.run(command))

    def wait_until(self, command: str, timeout: float = TIMEOUT) -> None:
        """Repeats a command until it succeeds."""
        self.run(f"until {command}; do usleep 20000; done", timeout=timeout)

    def read(self, path: str) -> bytes:
        return bytes(self._run(f"cat {shlex.quote(path)}").output["stdout"])

    def write(self, path: str, data: bytes | str, mode: int = 0o644) -> None:
        quoted = shlex.quote(path)
        self.run(f"cat >{quoted} && chmod {mode:o} {quoted}", stdin=data)

    def copy_in(self, local: Path, path: str) -> None:
        self.write(path, local.read_bytes(), local.stat().st_mode & 0o7777)

    def copy_out(self, path: str, local: Path) -> None:
        local.write_bytes(self.read(path))

    def _run(self, command: str, check: bool = True, user: str = "root", stdin: bytes | str = b"",
             timeout: float = TIMEOUT) -> Process:
        process = self._channel.start(command, UIDS[user])
        self._cleanups[-1].callback(lambda: process.kill() if process.running else None)
        process.write(stdin)
        process.close_stdin()
        if process.wait(timeout).status != 0 and check:
            raise LabError(f"failed on {self._channel.name}: {process.describe()}")
        return process

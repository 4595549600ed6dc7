"""Runs the built programs on this machine, for the command-line tests and the benchmarks."""

import json
import os
import platform
import re
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGUSR1
from typing import IO, Any, Callable

REPOSITORY = Path(__file__).resolve().parents[2]
SANITIZED = REPOSITORY / "build/sanitize"
OPTIMISED = REPOSITORY / "build" / {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
WORKLOADS = OPTIMISED / "tests/workloads"

# Only a hang should reach it, even on a loaded machine.
TIMEOUT = 60.0
SANITIZER_REPORT = re.compile(r"^(==\d+==ERROR: \w+Sanitizer|\S+:\d+:\d+: runtime error: )", re.M)


class Program:
    """A child in a session of its own. Its output gathers here while it runs."""

    def __init__(self, *command: object, **popen_options: Any):
        self.command = [str(word) for word in command]
        for stream in ("stdin", "stdout", "stderr"):
            popen_options.setdefault(stream, subprocess.PIPE)
        self.popen = subprocess.Popen(self.command, start_new_session=True, **popen_options)
        self.pid = self.popen.pid
        self._changed = threading.Condition()
        self._lines: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
        self._scanned = {"stdout": 0, "stderr": 0}
        self._open = {stream for stream in self._lines if getattr(self.popen, stream)}
        for stream in list(self._open):
            threading.Thread(target=self._gather, args=(stream, getattr(self.popen, stream)),
                             daemon=True).start()

    @property
    def raw_stdout(self) -> bytes:
        return b"".join(self._lines["stdout"])

    @property
    def stdout(self) -> str:
        return self.raw_stdout.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return b"".join(self._lines["stderr"]).decode(errors="replace")

    @property
    def status(self) -> int | None:
        """None while it runs; negative for the signal that ended it."""
        return self.popen.poll()

    def describe(self) -> str:
        return (f"`{' '.join(self.command)}` (status {self.status})\n"
                f"--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-8000:]}")

    def json(self) -> Any:
        return json.loads(self.stdout)

    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self._lines["stdout"]]

    def write(self, data: bytes | str) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(data.encode() if isinstance(data, str) else data)
        self.popen.stdin.flush()

    def close_stdin(self) -> None:
        if self.popen.stdin:
            with suppress(BrokenPipeError):
                self.popen.stdin.close()

    def signal(self, number: int, group: bool = False) -> None:
        """Signals the program, or with `group` all that it started too, as a terminal does."""
        if not group:
            self.popen.send_signal(number)
        # Once it is reaped and nothing holds its output open, the number may be somebody else's.
        elif self.popen.returncode is None or self._open:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def wait(self, timeout: float = TIMEOUT) -> "Program":
        """Waits for its end and for all its output. A sanitizer's report is a failure."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._open, timeout):
                raise TimeoutError(f"the output is still open after {timeout:g} s: {self.describe()}")
        self.popen.wait(timeout)
        if SANITIZER_REPORT.search(self.stderr):
            raise AssertionError(f"a sanitizer objects to {self.describe()}")
        return self

    def stop(self, number: int = SIGINT) -> "Program":
        self.signal(number)
        return self.wait()

    def kill(self) -> None:
        """Ends the program and all that it started."""
        self.signal(SIGKILL, group=True)
        self.close_stdin()
        self.wait()

    def wait_for_line(self, pattern: str = "", stream: str = "stdout", timeout: float = TIMEOUT) -> str:
        """Returns the next line in which the regular expression is found; earlier ones are used up."""
        found: list[str] = []

        def scan() -> bool:
            while not found and self._scanned[stream] < len(self._lines[stream]):
                line = self._lines[stream][self._scanned[stream]].decode(errors="replace").rstrip("\n")
                self._scanned[stream] += 1
                if re.search(pattern, line):
                    found.append(line)
            return bool(found) or stream not in self._open

        with self._changed:
            self._changed.wait_for(scan, timeout)
        if not found:
            raise AssertionError(f"no {pattern!r} on {stream} of {self.describe()}")
        return found[0]

    def wait_for_json(self, accept: Callable[[Any], object], limit: int = 1000) -> Any:
        """Returns the next JSON line of stdout that `accept` is true of, within `limit` lines."""
        for _ in range(limit):
            if accept(record := json.loads(self.wait_for_line())):
                return record
        raise AssertionError(f"none of {limit} lines was the awaited one, from {self.describe()}")

    def trigger(self) -> None:
        """Has a workload that was started with --wait do one round, and waits until it is done."""
        self.signal(SIGUSR1)
        self.wait_for_line("^done$")

    def _gather(self, stream: str, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                with self._changed:
                    self._lines[stream].append(line)
                    self._changed.notify_all()
        with self._changed:
            self._open.remove(stream)
            self._changed.notify_all()


def run(*command: object, check: bool = True, stdin: bytes | str = b"", timeout: float = TIMEOUT,
        **popen_options: Any) -> Program:
    """Runs a program to its end. With `check`, any status but 0 is a failure."""
    program = Program(*command, **popen_options)
    try:
        with suppress(BrokenPipeError):
            program.write(stdin)
        program.close_stdin()
        program.wait(timeout)
    finally:
        program.signal(SIGKILL, group=True)
    if check and program.status != 0:
        raise AssertionError(f"failed: {program.describe()}")
    return program


class Agent(Program):
    """`vmperf-agent serve` on a Unix socket, ready for connections at `address`."""

    def __init__(self, build: Path, path: Path, *arguments: object, **popen_options: Any):
        self.path = path
        self.address = f"unix:{path}"
        super().__init__(build / "bin/vmperf-agent", "serve", "--listen", self.address, *arguments,
                         **popen_options)
        try:
            self.wait_for_line("listening on", "stderr")
        except AssertionError:
            self.kill()
            raise


def unpacked(*packages: str) -> Path:
    """A tree of Debian packages for this machine that are not installed, so that no service of theirs is."""
    unpack = run(REPOSITORY / "tests/support/unpack", OPTIMISED.name, *packages, timeout=600)
    return Path(unpack.stdout.strip())


def unpacked_command(tree: Path, program: str) -> list[str]:
    """The words that run a program of an unpacked tree, such as "usr/bin/NAME", with its libraries."""
    triplet = f"{platform.machine()}-linux-gnu"
    folders = [tree / prefix / triplet / inner for prefix in ("lib", "usr/lib") for inner in ("", "systemd")]
    loader = next((tree / "lib" / triplet).glob("ld-linux-*"))
    return [str(loader), "--library-path", ":".join(map(str, folders)), str(tree / program)]

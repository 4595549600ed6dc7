"""The harness's end of the conversation with a machine's lab-runner (runner.c)."""

import enum
import itertools
import json
import re
import struct
import threading
from dataclasses import dataclass
from signal import SIGINT, SIGKILL, SIGUSR1
from typing import Any, Callable

# Real seconds. Only a hang should reach it, even on a loaded machine.
TIMEOUT = 180.0

HEADER = struct.Struct("<IIiI")
MAX_PAYLOAD = 32768


class Frame(enum.IntEnum):
    START = 0
    INPUT = 1
    SIGNAL = 2
    READY = 3
    STARTED = 4
    OUTPUT = 5
    EXITED = 6


class LabError(Exception):
    """A machine or a command in the lab did not do what was expected of it."""


@dataclass(frozen=True)
class Result:
    """A finished command. A negative status is the signal that ended it."""

    status: int
    stdout: str
    stderr: str

    def json(self) -> Any:
        return json.loads(self.stdout)

    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.splitlines()]


class Process:
    """A shell command in a lab machine. Its output gathers here while it runs."""

    def __init__(self, channel: "Channel", job: int, command: str):
        self.command = command
        self.pid = 0
        self.status: int | None = None
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        self._channel = channel
        self._job = job
        self._scanned = {"stdout": 0, "stderr": 0}
        self._guest_channel: Channel | None = None

    @property
    def stdout(self) -> str:
        return self.output["stdout"].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.output["stderr"].decode(errors="replace")

    @property
    def running(self) -> bool:
        return self.status is None and not self._channel.closed

    def describe(self) -> str:
        return (f"`{self.command}` (status {self.status})\n"
                f"--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-4000:]}")

    def write(self, data: bytes | str) -> None:
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), MAX_PAYLOAD):
            self._channel.send(Frame.INPUT, self._job, payload=data[start:start + MAX_PAYLOAD])

    def close_stdin(self) -> None:
        self._channel.send(Frame.INPUT, self._job)

    def signal(self, number: int, group: bool = False) -> None:
        """Signals the command, or with `group` all that it started too, as a terminal does."""
        self._channel.send(Frame.SIGNAL, self._job, -number if group else number)

    def wait(self, timeout: float = TIMEOUT) -> Result:
        self._channel.wait_until(lambda: self.status is not None, timeout,
                                 lambda: f"the end of {self.describe()}")
        assert self.status is not None
        return Result(self.status, self.stdout, self.stderr)

    def stop(self, number: int = SIGINT) -> Result:
        self.signal(number)
        return self.wait()

    def kill(self) -> None:
        """Ends the command and all that it started, and waits for that."""
        if not self._channel.closed:
            self.signal(SIGKILL, group=True)
            self.wait()

    def wait_for_line(self, pattern: str = "", stream: str = "stdout", timeout: float = TIMEOUT) -> str:
        """Returns the next line in which the regular expression is found; earlier ones are used up."""
        found: list[str] = []

        def scan() -> bool:
            output = self.output[stream]
            while not found and (end := output.find(b"\n", self._scanned[stream])) >= 0:
                line = output[self._scanned[stream]:end].decode(errors="replace")
                self._scanned[stream] = end + 1
                if re.search(pattern, line):
                    found.append(line)
            return bool(found) or self.status is not None

        self._channel.wait_until(scan, timeout, lambda: f"{pattern!r} on {stream} of {self.describe()}")
        if not found:
            raise LabError(f"no {pattern!r} on {stream} before the end of {self.describe()}")
        return found[0]

    def read(self, size: int) -> bytes:
        """Returns the next `size` bytes of stdout."""
        start = self._scanned["stdout"]
        output = self.output["stdout"]
        self._channel.wait_until(lambda: len(output) >= start + size or self.status is not None, TIMEOUT,
                                 lambda: f"{size} bytes from {self.describe()}")
        if len(output) < start + size:
            raise LabError(f"fewer than {size} more bytes before the end of {self.describe()}")
        self._scanned["stdout"] += size
        return bytes(output[start:start + size])

    def wait_for_json(self, accept: Callable[[Any], object], limit: int = 1000) -> Any:
        """Returns the next JSON line of stdout that `accept` is true of, within `limit` lines."""
        for _ in range(limit):
            if accept(record := json.loads(self.wait_for_line())):
                return record
        raise LabError(f"none of {limit} lines was the awaited one, from {self.describe()}")

    def trigger(self) -> None:
        """Has a workload that was started with --wait do one round, and waits until it is done."""
        self.signal(SIGUSR1)
        self.wait_for_line("^done$")

    def _receive(self, kind: int, value: int, payload: bytes) -> None:
        if kind == Frame.STARTED:
            self.pid = value
        elif kind == Frame.EXITED:
            self.status = value
            if self._guest_channel:
                self._guest_channel.close()
        elif value == 1 and self._guest_channel:
            self._guest_channel.feed(payload)
        else:
            self.output["stdout" if value == 1 else "stderr"] += payload


class Channel:
    """Frames to and from one runner. Whoever reads from the machine calls feed(), and at the end close()."""

    def __init__(self, name: str, write: Callable[[bytes], None], changed: threading.Condition):
        self.name = name
        self.closed = False
        self._ready = False
        self._write = write
        self._write_lock = threading.Lock()
        self._changed = changed
        self._unread = bytearray()
        self._processes: dict[int, Process] = {}
        self._job_numbers = itertools.count(1)

    def feed(self, data: bytes) -> None:
        with self._changed:
            self._unread += data
            while len(self._unread) >= HEADER.size:
                kind, job, value, size = HEADER.unpack_from(self._unread)
                end = HEADER.size + size
                if len(self._unread) < end:
                    break
                if kind == Frame.READY:
                    self._ready = True
                else:
                    self._processes[job]._receive(kind, value, bytes(self._unread[HEADER.size:end]))
                del self._unread[:end]
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            for process in self._processes.values():
                if process._guest_channel:
                    process._guest_channel.close()
            self._changed.notify_all()

    def send(self, kind: Frame, job: int, value: int = 0, payload: bytes = b"") -> None:
        if self.closed:
            raise LabError(f"{self.name} has stopped")
        with self._write_lock:
            self._write(HEADER.pack(kind, job, value, len(payload)) + payload)

    def wait_until(self, done: Callable[[], bool], timeout: float, what: Callable[[], str]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.closed or done(), timeout)
            if not done():
                problem = "stopped" if self.closed else f"took over {timeout:g} s"
                raise LabError(f"{self.name} {problem} while we waited for {what()}")

    def wait_for_boot(self) -> None:
        self.wait_until(lambda: self._ready, 2 * TIMEOUT, lambda: "it to boot")

    def start(self, command: str, uid: int) -> Process:
        return self._launch(Process(self, next(self._job_numbers), command), uid)

    def start_machine(self, name: str, command: str) -> tuple[Process, "Channel"]:
        """Starts a QEMU whose stdin and stdout lead to the runner of another machine."""
        process = Process(self, next(self._job_numbers), command)
        channel = process._guest_channel = Channel(name, process.write, self._changed)
        return self._launch(process, 0), channel

    def _launch(self, process: Process, uid: int) -> Process:
        command = process.command.encode()
        if len(command) > MAX_PAYLOAD:
            raise LabError(f"a command is at most {MAX_PAYLOAD} bytes: write this one to a file")
        with self._changed:
            self._processes[process._job] = process
        self.send(Frame.START, process._job, uid, command)
        self.wait_until(lambda: process.pid != 0, TIMEOUT, lambda: f"the start of `{process.command}`")
        if process.pid < 0:
            raise LabError(f"{self.name} cannot start `{process.command}`: errno {-process.pid}")
        return process

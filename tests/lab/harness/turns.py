"""One lab at a time on a machine, first come first served: two labs would starve each other of CPU."""

import fcntl
import os
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator


def _wait_for(ticket: Path) -> None:
    with suppress(FileNotFoundError), ticket.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"lab: waiting for {file.read()}", file=sys.stderr, flush=True)
            fcntl.flock(file, fcntl.LOCK_SH)
        ticket.unlink()


@contextmanager
def take_turn() -> Iterator[None]:
    """Each user locks a ticket of its own and waits for all earlier ones. Dying gives the ticket up."""
    queue = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vmperf/lab-queue"
    queue.mkdir(parents=True, exist_ok=True)
    with (queue / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        earlier = sorted(queue.glob("*.ticket"))
        path = queue / f"{time.time_ns()}.ticket"
        ticket = path.open("w")
        fcntl.flock(ticket, fcntl.LOCK_EX)
        print(f"the lab of process {os.getpid()} in {os.getcwd()}", end="", file=ticket, flush=True)
    with ticket:
        try:
            for other in earlier:
                _wait_for(other)
            yield
        finally:
            path.unlink()

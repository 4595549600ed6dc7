"""`vmperf serve` as its clients see it, for the tests and the benchmarks."""

import http.client
import os
import re
import time
from pathlib import Path
from typing import Callable, TypeVar

from programs import TIMEOUT, Program, run, unpacked, unpacked_command

T = TypeVar("T")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def eventually(attempt: Callable[[], T], describe: Callable[[], str], timeout: float = TIMEOUT) -> T:
    """Repeats `attempt` until it gives something true."""
    deadline = time.monotonic() + timeout
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still not so after {timeout:g} s: {describe()}")
        time.sleep(0.03)
    return result


def http_get(address: str, path: str, method: str = "GET") -> tuple[int, str]:
    """Straight to HOST:PORT, whatever proxy the environment names."""
    connection = http.client.HTTPConnection(address, timeout=TIMEOUT)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class Page:
    """One scrape. Label values are left as they are quoted."""

    def __init__(self, text: str):
        self.text = text
        self.families = set(re.findall(r"^# TYPE (\w+)", text, re.M))

    def select(self, name: str, **wanted: str) -> list[tuple[dict[str, str], float]]:
        found = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.text, re.M)
        series = [(dict(LABEL.findall(labels)), float(value)) for labels, value in found]
        return [(labels, value) for labels, value in series if wanted.items() <= labels.items()]

    def value(self, name: str, **wanted: str) -> float | None:
        """Of the one series that has these labels; None if there is none."""
        series = self.select(name, **wanted)
        assert len(series) <= 1, series
        return series[0][1] if series else None

    def total(self, name: str, **wanted: str) -> float:
        return sum(value for _, value in self.select(name, **wanted))

    def labels(self, name: str, label: str, **wanted: str) -> set[str]:
        return {labels[label] for labels, _ in self.select(name, **wanted)}


class Service(Program):
    """`vmperf serve` on a free port of loopback, ready for scrapes at `address`."""

    def __init__(self, build: Path, *arguments: object):
        super().__init__(build / "bin/vmperf", "serve", "--listen", "127.0.0.1:0", *arguments)
        try:
            self.address = self.wait_for_line("serving http://", "stderr").split("/")[2]
        except AssertionError:
            self.kill()
            raise

    def scrape(self) -> Page:
        status, text = http_get(self.address, "/metrics")
        assert status == 200, text
        return Page(text)

    def wait_for_page(self, accept: Callable[[Page], object], timeout: float = TIMEOUT) -> Page:
        def attempt() -> list[Page]:
            page = self.scrape()
            return [page] if accept(page) else []

        return eventually(attempt, lambda: f"{self.describe()}\n{self.scrape().text[-6000:]}", timeout)[0]

    def wait_for_intervals(self, count: int) -> Page:
        """Returns the page after so many more of them."""
        goal = self.scrape().total("vmperf_intervals_total") + count
        return self.wait_for_page(lambda page: page.total("vmperf_intervals_total") >= goal)


def prometheus_command(program: str) -> list[str]:
    return unpacked_command(unpacked("prometheus"), f"usr/bin/{program}")


def assert_valid(page: Page) -> None:
    """promtool does not look for a series that comes twice."""
    run(*prometheus_command("promtool"), "check", "metrics", stdin=page.text)
    series = [line.rpartition(" ")[0] for line in page.text.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))


def with_children(pid: int) -> list[int]:
    """The collector is two processes."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def memory_kb(pid: int, field: str = "VmRSS") -> int:
    """A field of /proc/PID/status, summed over a process and its children."""
    texts = [Path(f"/proc/{one}/status").read_text() for one in with_children(pid)]
    return sum(int(text.split(f"{field}:")[1].split()[0]) for text in texts)


def cpu_seconds(pid: int) -> float:
    """Of a process and its children."""
    files = [file for one in with_children(pid) for file in Path(f"/proc/{one}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def fd_count(pid: int) -> int:
    """Of a process and its children. The least of several looks, to leave out files that are being read."""
    counts = []
    for _ in range(5):
        counts.append(sum(len(os.listdir(f"/proc/{one}/fd")) for one in with_children(pid)))
        time.sleep(0.013)
    return min(counts)

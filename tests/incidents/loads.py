"""Real services in a guest, each under its own benchmark with one client.

The client is light and has the higher priority, so what slows a request down is what slows the service down.
"""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Callable, Iterator

from harness import Guest

SECONDS = 3
POSTGRES = ("export TZ=GMT PGHOST=/tmp PGUSER=user PGDATA=/tmp/db "
            "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin);")
QUERY = f"SELECT count(*) /* {'as an ORM would comment it ' * 4}*/ FROM generate_series(1, 2000);"
NGINX_SETTINGS = """
daemon off; master_process off; error_log stderr; pid /tmp/nginx.pid; user root;
events {}
http {
    access_log off; gzip on; gzip_types *; gzip_http_version 1.0; gzip_comp_level 9;
    client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp;
    scgi_temp_path /tmp;
    server { listen 127.0.0.1:80; root /tmp; }
}
"""


def _number(pattern: str, text: str) -> float:
    found = re.search(pattern, text)
    assert found, text
    return float(found[1])


@dataclass(frozen=True)
class Outcome:
    requests: float
    seconds: float  # that they took together, by the benchmark's own figure, without its pauses between them

    @property
    def latency(self) -> float:
        return self.seconds / self.requests


class Site:
    """A guest with the three services. They, their clients and the interrupts use its last vCPU."""

    def __init__(self, guest: Guest):
        self.guest = guest
        self._cpu_mask = 1 << (guest.options.vcpus - 1)
        self.pin = f"taskset {self._cpu_mask}"
        self.options = ""  # of the client's sessions with PostgreSQL
        self._pids: dict[str, int] = {}
        self._seconds = SECONDS
        self._think_seconds = 0.0
        self._redis_requests = 200

    def start(self) -> None:
        guest = self.guest
        guest.run("mke2fs /dev/vda && mount /dev/vda /mnt && chmod 777 /mnt /dev/ttyAMA0")
        guest.run(f"{POSTGRES} initdb --no-sync --no-locale --wal-segsize=1 --waldir=/mnt/wal", user="user",
                  timeout=600)
        self._pids["postgres"] = guest.start(
            f"{POSTGRES} exec {self.pin} postgres -k /tmp -h '' -c shared_buffers=8MB -c jit=off "
            "-c dynamic_shared_memory_type=mmap -c autovacuum=off 2>/dev/ttyAMA0", user="user").pid
        self._pids["redis-server"] = guest.start(f"exec {self.pin} redis-server --bind 127.0.0.1 --save ''",
                                                 ready=".*Ready to accept.*").pid
        guest.run(f"for irq in /proc/irq/*/smp_affinity; do echo {self._cpu_mask} >$irq; done; true")
        guest.write("/tmp/nginx.conf", NGINX_SETTINGS)
        guest.run("seq 4000 >/tmp/page")
        self._pids["nginx"] = guest.start(f"exec {self.pin} /usr/sbin/nginx -e stderr -c /tmp/nginx.conf").pid
        guest.wait_until(f"({POSTGRES} echo 'CREATE TABLE orders (id int);' | pgbench -n -f - -t 1 postgres)")
        self._think_seconds = self.postgres_busy().latency * 7 / 3

    def pid_of(self, load: "Load") -> int:
        """Of the service's first process, whose cgroup its later ones inherit."""
        return self._pids[load.process]

    @contextmanager
    def in_background(self, load: "Load", seconds: int = SECONDS) -> Iterator[Future[Outcome]]:
        self._seconds = seconds
        try:
            with ThreadPoolExecutor() as executor:
                yield (outcome := executor.submit(load.run, self))
            outcome.result()
        finally:
            self._seconds = SECONDS

    def _client(self, command: str, stdin: str = "") -> str:
        return self.guest.run(f"{POSTGRES} renice -n -20 -p $$; PGOPTIONS='{self.options}' "
                              f"exec {self.pin} {command}", stdin=stdin).stdout

    def _pgbench(self, script: str, think_seconds: float = 0) -> Outcome:
        pause = f"\\sleep {round(think_seconds * 1e6)} us\n" if think_seconds else ""
        text = self._client(f"pgbench -n -f - -T {self._seconds} postgres", f"{script}\n{pause}")
        requests = _number(r"actually processed: (\d+)", text)
        return Outcome(requests, requests * (1 / _number(r"tps = ([\d.]+)", text) - think_seconds))

    def postgres_busy(self) -> Outcome:
        return self._pgbench(QUERY)

    def postgres_30(self) -> Outcome:
        """It keeps the service busy for 30% of the time."""
        return self._pgbench(QUERY, self._think_seconds)

    def postgres_commits(self) -> Outcome:
        return self._pgbench(f"WITH new AS (INSERT INTO orders VALUES (1)) {QUERY}")

    def redis_busy(self) -> Outcome:
        text = self._client(f"redis-benchmark -c 1 -n {self._redis_requests} --csv "
                            "eval 'local x = 0 for i = 1, 30000 do x = x + i end' 0")
        rate = float(text.splitlines()[-1].split('","')[1])
        return Outcome(self._redis_requests, self._redis_requests / rate)

    def nginx_busy(self) -> Outcome:
        text = self._client(f"ab -q -t {self._seconds} -H 'Accept-Encoding: gzip' http://127.0.0.1/page")
        return Outcome(_number(r"Complete requests: +(\d+)", text), _number(r"for tests: +([\d.]+)", text))


@dataclass(frozen=True)
class Load:
    process: str
    run: Callable[[Site], Outcome]
    cpus: float  # that the healthy service uses, roughly


LOADS = {
    "postgres-busy": Load("postgres", Site.postgres_busy, 1),
    "postgres-30%": Load("postgres", Site.postgres_30, 0.3),
    "postgres-commits": Load("postgres", Site.postgres_commits, 1),
    "redis-busy": Load("redis-server", Site.redis_busy, 1),
    "nginx-busy": Load("nginx", Site.nginx_busy, 1),
}

"""Real services in a guest, each under its own benchmark with one client.

The client is light and has the higher priority, so what slows a request down is what slows the service down.
"""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Callable, Iterator

from harness import Guest, Machine
from harness.cgroups import CGROUPS, inside

SECONDS = 3
GUEST_ADDRESS = "10.0.0.2"
KEYS = 30_000  # of 4 KB
POSTGRES = ("export TZ=GMT PGHOST=/tmp PGUSER=user PGDATA=/tmp/db "
            "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin);")
QUERY = f"SELECT count(*) /* {'as an ORM would comment it ' * 4}*/ FROM generate_series(1, 2000);"
COMPUTE = "local x = 0 for i = 1, 30000 do x = x + i end"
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


def spin_as(machine: Machine, name: str, prefix: str = "", nice: int = 0) -> None:
    machine.start(f"cp -f $(which loop) /tmp/{name}; renice -n {nice} -p $$; "
                  f"exec {prefix} /tmp/{name} forever", ready="ready")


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
    """A guest with services. They and their clients use its last vCPU. They keep their logs in /mnt."""

    def __init__(self, guest: Guest, host: Machine | None = None):
        self.guest = guest
        self._host = host or guest  # where a client over the network runs
        self._cpu_mask = 1 << (guest.options.vcpus - 1)
        self.pin = f"taskset {self._cpu_mask}"
        self.options = ""  # of the client's sessions with PostgreSQL
        self._pids: dict[str, int] = {}
        self._seconds = SECONDS
        self._think_seconds = 0.0
        guest.run(f"chmod 777 /mnt; chmod 777 /dev/ttyAMA0; mkdir {CGROUPS}/services; "
                  f"echo +memory +io >{CGROUPS}/cgroup.subtree_control")

    def start_postgres(self) -> None:
        guest = self.guest
        guest.run(f"{POSTGRES} initdb --no-sync --no-locale --wal-segsize=1 --waldir=/mnt/wal", user="user",
                  timeout=600)
        self._pids["postgres"] = guest.start(
            f"{POSTGRES} exec {self.pin} postgres -k /tmp -h '' -c shared_buffers=8MB -c jit=off "
            "-c dynamic_shared_memory_type=mmap -c autovacuum=off 2>/dev/ttyAMA0", user="user").pid
        guest.wait_until(f"({POSTGRES} echo 'CREATE TABLE orders (id int);' | pgbench -n -f - -t 1 postgres)")
        self._think_seconds = self.postgres_busy().latency * 7 / 3

    def start_redis(self, arguments: str = "") -> None:
        """In the cgroup /services. The guest's only network is the one to the lab's host."""
        self._pids["redis-server"] = self.guest.start(inside(
            "services", f"exec {self.pin} redis-server --bind 127.0.0.1 -{GUEST_ADDRESS} --protected-mode no "
            f"--save '' --enable-debug-command local --dir /mnt {arguments}"), ready=".*Ready to acc.*").pid

    def fill_redis(self) -> None:
        self.guest.run(f"redis-benchmark -c 1 -n 1 debug populate {KEYS} key 4000", timeout=600)

    def start_nginx(self) -> None:
        guest = self.guest
        guest.write("/tmp/nginx.conf", NGINX_SETTINGS)
        guest.run("seq 4000 >/tmp/page")
        self._pids["nginx"] = guest.start(f"exec {self.pin} /usr/sbin/nginx -e stderr -c /tmp/nginx.conf").pid

    def move_interrupts(self) -> None:
        self.guest.run(f"for irq in /proc/irq/*/smp_affinity; do echo {self._cpu_mask} >$irq; done",
                       check=False)

    @contextmanager
    def without_agent(self) -> Iterator[None]:
        assert self.guest.agent
        self.guest.agent.kill()
        try:
            yield
        finally:
            self.guest.start_agent()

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

    def _redis(self, requests: int, script: str, remote: bool = False) -> Outcome:
        command = f"redis-benchmark -c 1 -n {requests} --csv"
        if remote:
            text = self._host.run(f"{command} -h {GUEST_ADDRESS} eval '{script}' 0 {'x' * 30000}").stdout
        else:
            text = self._client(f"{command} eval '{script}' 0")
        return Outcome(requests, requests / float(text.splitlines()[-1].split('","')[1]))

    def redis_busy(self) -> Outcome:
        return self._redis(200, COMPUTE)

    def redis_appends(self) -> Outcome:
        return self._redis(40, f"{COMPUTE} {COMPUTE} redis.call([[set]], [[key]], x)")

    def redis_reads(self) -> Outcome:
        get = f"redis.call([[get]], [[key:]] .. math.random({KEYS - 1}))"
        return self._redis(80, f"{COMPUTE} for i = 1, 60 do {get} end")

    def redis_grows(self) -> Outcome:
        return self._redis(60, f"{COMPUTE} redis.call([[rpush]], [[list]], string.rep([[x]], 50000))")

    def redis_uploads(self) -> Outcome:
        return self._redis(40, f"{COMPUTE} {COMPUTE}", remote=True)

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
    "redis-appends": Load("redis-server", Site.redis_appends, 1),
    "redis-reads": Load("redis-server", Site.redis_reads, 1),
    "redis-grows": Load("redis-server", Site.redis_grows, 1),
    "redis-uploads": Load("redis-server", Site.redis_uploads, 1),
    "nginx-busy": Load("nginx", Site.nginx_busy, 1),
}

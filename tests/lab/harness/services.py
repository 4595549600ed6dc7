"""Debian's PostgreSQL, Redis and nginx with their benchmarks, as files for a guest."""

from pathlib import Path

PACKAGES = ("postgresql", "redis-server", "nginx", "apache2-utils")

_PROGRAMS = ("usr/bin/redis-server", "usr/bin/redis-benchmark", "usr/sbin/nginx", "usr/bin/ab",
             *(f"usr/lib/postgresql/*/bin/{name}" for name in ("postgres", "initdb", "pgbench")),
             *(f"usr/lib/postgresql/*/lib/{name}.so" for name in ("plpgsql", "dict_snowball")))
_DATA = tuple(f"usr/share/postgresql/*/{pattern}" for pattern in (
    "*.*", "timezonesets/Default", "tsearch_data/*.stop", "extension/plpgsql*"))


def programs_in(tree: Path) -> list[Path]:
    return [next(tree.glob(pattern)) for pattern in _PROGRAMS]


def data_in(tree: Path) -> list[Path]:
    return [path for pattern in _DATA for path in sorted(tree.glob(pattern)) if path.is_file()]

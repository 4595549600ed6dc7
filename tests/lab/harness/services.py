"""Debian's PostgreSQL, Redis and nginx with their benchmarks, and the tools that plant incidents."""

from pathlib import Path

PACKAGES = ("postgresql", "redis-server", "nginx", "libnginx-mod-stream", "apache2-utils", "fio",
            "dmsetup", "e2fsprogs")
CONTAINER_PACKAGES = ("podman", "crun")
# The host loads these. null_blk is in its /lib/modules too, for a test to load with its own parameters.
HOST_MODULES = ("configfs", "dm_delay", "tun", "llc", "stp", "bridge")

# Each is a name for the `programs` of a guest. The host has them all.
_PROGRAMS = {
    "redis": ("usr/bin/redis-server", "usr/bin/redis-benchmark"),
    "services": ("usr/sbin/nginx", "usr/lib/nginx/modules/ngx_stream_module.so", "usr/bin/ab",
                 *(f"usr/lib/postgresql/*/bin/{name}" for name in ("postgres", "initdb", "pgbench")),
                 *(f"usr/lib/postgresql/*/lib/{name}.so" for name in ("plpgsql", "dict_snowball"))),
    "fio": ("usr/bin/fio", ),
    "openssl": ("usr/bin/openssl", ),
    "disk-tools": ("sbin/dmsetup", "sbin/mke2fs"),
    "podman": ("usr/bin/podman", "usr/bin/crun", "usr/bin/conmon"),
}
_DATA = {"services": tuple(f"usr/share/postgresql/*/{pattern}" for pattern in (
    "*.*", "timezonesets/Default", "tsearch_data/*.stop", "extension/plpgsql*"))}
SETS = tuple(name for name in _PROGRAMS if name != "podman")


def programs_in(tree: Path, name: str) -> list[Path]:
    return [next(tree.glob(pattern)) for pattern in _PROGRAMS[name]]


def data_in(tree: Path, name: str) -> list[Path]:
    return [path for pattern in _DATA.get(name, ()) for path in sorted(tree.glob(pattern)) if path.is_file()]

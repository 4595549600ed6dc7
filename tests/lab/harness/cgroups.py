"""Cgroups of a lab machine, for one test."""

from harness.machine import Machine

CGROUPS = "/sys/fs/cgroup"


def make_cgroup(machine: Machine, path: str) -> None:
    machine.run(f"mkdir -p {CGROUPS}/{path}")
    machine.run_afterwards(f"cd {CGROUPS}; echo 1 >{path}/cgroup.kill; for try in 1 2 3; do "
                           f"rmdir -p {path} && break; sleep 0.1; done; true")


def inside(path: str, command: str) -> str:
    return f"echo $$ >{CGROUPS}/{path}/cgroup.procs; {command}"

"""Cgroups of a lab machine, for one test."""

from harness.machine import Machine

CGROUPS = "/sys/fs/cgroup"


def make_cgroup(machine: Machine, path: str) -> None:
    machine.run(f"mkdir -p {CGROUPS}/{path}")
    machine.run_afterwards(f"cd {CGROUPS}; echo 1 >{path}/cgroup.kill; for try in 1 2 3; do "
                           f"rmdir -p {path} && break; sleep 0.1; done; true")


def inside(path: str, command: str) -> str:
    return f"echo $$ >{CGROUPS}/{path}/cgroup.procs; {command}"


def limit_cpu(machine: Machine, path: str, pid: int, share: float) -> None:
    """Moves a process into a new cgroup whose quota is that share of a CPU, until the test ends."""
    machine.run(f"cd {CGROUPS} && echo +cpu >cgroup.subtree_control && mkdir {path} && "
                f"echo {pid} >{path}/cgroup.procs && echo {int(share * 50000)} 50000 >{path}/cpu.max")
    machine.run_afterwards(f"cd {CGROUPS}; until rmdir {path}; do for pid in $(cat {path}/cgroup.procs); do "
                           "echo $pid >cgroup.procs; done; usleep 10000; done")

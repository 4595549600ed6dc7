"""The instructions that watching adds to each exit on Intel's VMX. Bochs's clock counts instructions."""

from typing import Iterator

from bench_exits import added_to_an_exit
from figure import Figure
from harness import NS_PER_INSTRUCTION, IntelLab

EXITS = 10_000


def measure() -> Iterator[Figure]:
    with IntelLab() as lab:
        # perf would spend minutes on the kernel's symbols, before it measures anything.
        lab.host.run("mount --bind /dev/null /proc/kallsyms")
        yield from added_to_an_exit(lab, lab.guest("web1"), "VMX", EXITS, NS_PER_INSTRUCTION)

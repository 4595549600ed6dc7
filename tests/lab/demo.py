"""./dev demo: the main job, on two real guests of the lab."""

import sys
import time

from chain import INSERT, LIMIT, start_chain
from harness import Lab, LabError, LabOptions
from scoring import LAB

GUESTS = {"web1": "with a vPMU", "web2": "without one (pmu=off)"}


class Narrator:
    def __init__(self) -> None:
        self._start = time.monotonic()

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._start:3.0f} s] {text}", flush=True)


def type_on_host(lab: Lab, command: str) -> None:
    print(f"\nhost# {command}", flush=True)
    print(lab.host.run(f"{command} 2>&1").stdout, flush=True)


def show(lab: Lab, narrator: Narrator) -> None:
    for name, description in GUESTS.items():
        narrator.say(f"Booting the KVM guest {name}, {description}, and starting vmperf-agent in it")
        lab.guest(name)
    type_on_host(lab, "vmperf list")
    for name in GUESTS:
        narrator.say(f"Running a busy program called loop in {name}, and measuring it from the host")
        with lab.scope():
            lab.guest(name).start("loop forever", ready="ready")
            type_on_host(lab, f"vmperf stat --vm {name} -n loop -d 1s")


def show_chain(lab: Lab, narrator: Narrator) -> None:
    narrator.say("Booting the guests web, with nginx, and db, with PostgreSQL behind it")
    chain = start_chain(lab)
    narrator.say(f"Limiting the disk of db to {LIMIT} operations a second, and sending orders to web")
    chain.db.limit_disk(iops=LIMIT)
    lab.host.start(chain.pgbench(INSERT, "-c 4 -T 600"))
    lab.host.run("sleep 2")
    type_on_host(lab, "vmperf why --vm web -n nginx -d 5s")


def main() -> int:
    narrator = Narrator()
    narrator.say("Booting an emulated arm64 KVM host; its PMU counts one cycle for each instruction")
    try:
        with Lab(LabOptions("arm64")) as lab:
            show(lab, narrator)
        narrator.say("Booting a second host, with real services")
        with Lab(LAB) as lab:
            show_chain(lab, narrator)
    except LabError as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    narrator.say("Done. README.md says how to do this on a VM of your own")
    return 0


if __name__ == "__main__":
    sys.exit(main())

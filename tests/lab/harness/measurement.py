"""Brackets a test's own actions with a measuring command that takes `-- COMMAND`."""

import json
from typing import Any

from .channel import LabError, Process, Result
from .machine import Machine

STARTED = "lab: measuring"


class Measurement:
    """The `with` block runs while COMMAND does: for vmperf, only once every reachable target is attached."""

    process: Process
    result: Result

    def __init__(self, machine: Machine, command: str, user: str = "root"):
        self._machine = machine
        self._command = command
        self._user = user

    def __enter__(self) -> "Measurement":
        self._gate = self._machine.run("gate=$(mktemp -u) && mkfifo -m 666 $gate && echo -n $gate").stdout
        self.process = self._machine.start(
            f"{self._command} -- sh -c 'echo {STARTED} >&2; read line <{self._gate}'", user=self._user)
        self.process.wait_for_line(STARTED, "stderr")
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            return
        if self.process.running:
            self._machine.run(f"echo >{self._gate}")
        self.result = self.process.wait()
        if self.result.status != 0:
            raise LabError(f"failed: {self.process.describe()}")

    def records(self, kind: str, vm: str) -> list[Any]:
        """One VM's `interval` or `total` objects, from the output of `stat --json` so far."""
        records = map(json.loads, self.process.stdout.split("\n")[:-1])
        return [record for record in records if record["type"] == kind and record["vm"]["name"] == vm]

    def total(self, vm: str) -> Any:
        (total,) = self.records("total", vm)
        return total

    def target(self, vm: str, name: str) -> Any:
        """One target of a VM's total."""
        (target,) = (target for target in self.total(vm)["targets"] if target["name"] == name)
        return target

"""An incident is planted under a real service. `why` must put its cause first, with the share that the
service's own benchmark lost."""

import functools
import json
from dataclasses import dataclass, replace
from typing import Any, Callable

from harness import Lab, LabOptions, Measurement
from loads import Load, Outcome, Site

# At 4 ns for each instruction, a second of a busy service takes a quarter of the time to emulate.
LAB = LabOptions("arm64", icount="shift=2", services=True)
# The host's causes must not need PSI.
LAB_WITHOUT_PSI = replace(LAB, kernel_arguments="psi=0")

Run = Callable[[], Outcome]


@dataclass(frozen=True)
class Incident:
    # It may return a function that runs the load in its own way.
    plant: Callable[[Lab, Site, Load], Run | None]
    code: str
    culprit: tuple[str | None, str | None] = (None, None)
    layer: str | None = None
    busiest_process: str | None = None  # of a culprit that is a VM
    without_agent: bool = False  # the host must name it by itself too
    # For a cause whose time is only a lower bound: the part of the slowdown that it must account for.
    least_part: float | None = None


def why(lab: Lab, site: Site, load: Load, run: Run) -> tuple[Outcome, Any]:
    """What the benchmark and `why` say of the same seconds."""
    selector = f"-n {load.process}" if site.guest.agent and site.guest.agent.running else ""
    with Measurement(lab.host, f"vmperf why --json --vm {site.guest.name} {selector}") as measurement:
        outcome = run()
    return outcome, measurement.result.json()


def _is_of_the_lab(cause: Any) -> bool:
    """The lab's host has one CPU, so the threads of a VM really do wait for each other. And in the x86 lab,
    the client takes long enough to hold the service up."""
    culprit = cause["culprit"] or {}
    return culprit.get("kind") in ("own-vcpu", "own-vmm") or culprit.get("name") == "redis-benchmark"


def problems_in(answer: Any) -> list[Any]:
    causes = [*answer["causes"], *answer["targets"][0]["causes"],
              *(one["cause"] for one in answer["episodes"])]
    return [cause for cause in causes if cause["problem"] and not _is_of_the_lab(cause)]


@functools.cache
def when_healthy(lab: Lab, site: Site, load: Load) -> Outcome:
    outcome, answer = why(lab, site, load, lambda: load.run(site))
    assert problems_in(answer) == [], json.dumps(problems_in(answer))
    return outcome


def _check_first_cause(incident: Incident, answer: Any) -> None:
    cause, shown = answer["causes"][0], json.dumps(answer["causes"])
    kind, name = incident.culprit
    culprit = cause["culprit"] or {"kind": None, "name": None}
    assert (cause["code"], cause["problem"], culprit["kind"]) == (incident.code, True, kind), shown
    assert culprit["name"] == name or name in culprit["name"], shown
    assert incident.layer in (None, cause["layer"]), shown
    assert not incident.busiest_process or culprit["process"] == incident.busiest_process, shown


def score(lab: Lab, site: Site, load: Load, incident: Incident, record: Callable[[str, str], None]) -> None:
    healthy = when_healthy(lab, site, load)
    with lab.scope():
        run = incident.plant(lab, site, load) or (lambda: load.run(site))
        slowed, answer = why(lab, site, load, run)
        if incident.without_agent:
            with site.without_agent():
                _, from_host = why(lab, site, load, run)
    cause, *others = answer["targets"][0]["causes"]
    share = cause["share"] + sum(other["share"] for other in others if _is_of_the_lab(other))
    lost = 1 - healthy.latency / slowed.latency
    record("score", f"{1000 * healthy.latency:4.1f} to {1000 * slowed.latency:4.1f} ms: lost {lost:.0%}; "
                    f"why: {share:.0%} {cause['code']}")
    print(cause["message"], cause["evidence"], cause["next"])
    assert lost > 0.3
    _check_first_cause(incident, answer["targets"][0])
    least = incident.least_part * lost if incident.least_part else lost - 0.1
    assert least <= share <= lost + 0.1, json.dumps(answer["targets"][0])
    if incident.without_agent:
        _check_first_cause(incident, from_host)

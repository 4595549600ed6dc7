"""Linux's kvm_intel under Bochs: exits on VMX, and a PMU that opens every event and counts nonsense."""

import re

import pytest

from harness import Measurement

ROUNDS = 40
EXITS_A_ROUND = {
    "cpuid": 6, "io_instruction": 5, "ept_misconfig": 4, "vmcall": 3, "exception_nmi": 2, "vmoff": 1}
KNOWN_EXITS = {reason: count * ROUNDS for reason, count in EXITS_A_ROUND.items()}
ONE_INTERVAL = "-I 600000"
HARDWARE, TRACEPOINT = 0, 2


def counts_of(exits):
    return {reason: exits["reasons"].get(reason, {"count": 0})["count"] for reason in KNOWN_EXITS}


def test_the_host_runs_kvm_intel_and_the_beacon_proves_its_agent(intel):
    guest = intel.guest("web1")
    assert intel.host.run("cat /sys/module/kvm_intel/parameters/ept").stdout == "Y\n"
    assert intel.host.run("vmperf list --json").json()["agent"]["status"] == "connected"
    other = intel.host.start("tiny-vm -name other", ready="ready")
    total = intel.host.run(
        f"vmperf stat --vm pid:{other.pid} --agent pid:{other.pid}=vsock:{guest.cid} -a -e cs "
        "--host-events none --exits off -d 10ms --json | tail -n 1").json()
    assert total["agent"]["status"] == "mismatch"


def test_known_exits_are_exact_and_go_to_their_process(intel):
    guest = intel.guest("web1")
    maker = guest.start(f"known-exits {ROUNDS} --wait", ready="ready")
    guest.start("idle", ready="ready")
    with intel.measure(f"--vm web1 -n known-exits -n idle -e task-clock --host-events none --attribute-exits "
                       f"{ONE_INTERVAL}") as stat:
        maker.trigger()
    unattributed = stat.total("web1")["exits"]["unattributed"]
    assert counts_of(stat.target("web1", "known-exits")["exits"]) == KNOWN_EXITS, unattributed
    assert stat.target("web1", "idle")["exits"]["total"] == 0
    assert 0 < stat.total("web1")["exits"]["clock_error_ns"] < 1_000_000


@pytest.mark.parametrize("source", ["bpf", "ring"])
def test_each_source_counts_and_times_the_known_exits(intel, source):
    maker = intel.guest("web1").start(f"known-exits {ROUNDS} --wait", ready="ready")
    with Measurement(
            intel.host, f"env VMPERF_EXITS_SOURCE={source} vmperf stat --json --vm web1 -n none -e cs "
            f"--host-events none {ONE_INTERVAL}") as stat:
        maker.trigger()
    exits = stat.total("web1")["exits"]
    counts = counts_of(exits)
    # The guest's own drivers notify their devices through memory.
    assert counts.pop("ept_misconfig") >= KNOWN_EXITS["ept_misconfig"]
    assert counts.items() <= KNOWN_EXITS.items() and exits["lost"] == 0
    # KVM handles cpuid itself, and leaves the port to QEMU.
    assert 0 < exits["reasons"]["cpuid"]["p50_ns"] < exits["reasons"]["io_instruction"]["p50_ns"]


def test_steal_goes_to_the_process_that_took_the_cpu(intel):
    intel.guest("web1").start("loop forever", ready="ready")
    rival = intel.host.start("loop forever", ready="ready")
    host = intel.host.run("vmperf stat --json --vm web1 -n loop -e task-clock --host-events none --exits off "
                          "--attribute-steal -d 1 | tail -n 1").json()["host"]
    waits = {wait["pid"]: wait["wait_ns"] for wait in host["waited_for"] if wait["kind"] == "process"}
    assert host["vcpu_wait_ns"] == pytest.approx(host["vcpu_run_ns"], rel=0.3)
    assert waits[rival.pid] > 0.8 * host["vcpu_wait_ns"]


@pytest.mark.parametrize("events", ["cycles,instructions:u", "cache-references,INST_RETIRED:ANY_P"])
def test_no_count_of_the_broken_pmu_is_called_good(intel, events):
    loop = intel.guest("web1").start("loop 5000000 --wait", ready="ready")
    on_host = events.split(",")[0]
    with intel.measure(f"--vm web1 -n loop -e {events} --host-events {on_host} --exits off") as stat:
        loop.trigger()
    total, target = stat.total("web1"), stat.target("web1", "loop")
    assert {count["status"] for count in target["events"].values()} == {"suspect"}
    assert {count["status"] for count in total["host"]["events"][on_host].values()} == {"suspect"}
    assert {"vpmu-suspect", "host-pmu-suspect"} <= {finding["code"] for finding in total["findings"]}
    assert target["derived"] == {}


@pytest.mark.parametrize(
    "required",
    ["cycles", "INST_RETIRED:ANY_P", "cache-references", "L2_LINES_IN:I", "r0114", "cycles:k", "task-clock"])
def test_check_is_never_working_on_the_broken_pmu(intel, required):
    for machine in (intel.host, intel.guest("web1")):
        verdict = machine.run(f"vmperf-agent check --require {required} | head -n 1").stdout
        assert verdict.startswith("vPMU: miscounting")


def test_the_host_is_blamed_for_its_guests_counts(intel):
    intel.guest("web1")
    verdict = intel.host.run("vmperf check --vm web1 --json", check=False)
    assert (verdict.status, verdict.json()["reason"]) == (14, "host-miscounting")
    assert intel.host.run("vmperf check >/dev/null", check=False).status == 14


def test_events_open_within_intels_constraints(intel):
    intel.guest("web1")
    result = intel.host.run("vmperf stat --vm web1 -a -e cycles:pp,inst_retired.any,LLC-loads -M topdown "
                            "--host-events ref-cycles --exits off -d 20ms --json | tail -n 1")
    assert result.stdout, result.stderr
    events = {name: count["status"] for name, count in result.json()["targets"][0]["events"].items()}
    assert events.pop("LLC-loads") == "not-supported" and "offcore" in result.stderr
    assert len(
        events) == 7 and "topdown-recovery-bubbles" in events and "not-supported" not in events.values()
    # Only one counter can count it, and the lab holds that one.
    assert {count["status"]
            for count in result.json()["host"]["events"]["ref-cycles"].values()} == {"not-counted"}
    assert "rejects" not in result.stderr


def test_no_event_is_opened_on_a_vcpu_thread(intel):
    """On this kernel that can deadlock the host: see privileged/cpu_counters.h."""
    guest = intel.guest("web1")
    threads = set(intel.host.run(f"ls /proc/{guest.pid}/task").stdout.split())

    def types_on_threads(command):
        intel.host.run(f"perf-tasks /tmp/opened {command} >/dev/null", check=False)
        opened = [line.split() for line in intel.host.read("/tmp/opened").decode().splitlines()]
        return {int(kind) for kind, tid in opened if tid in threads}

    assert types_on_threads(f"perf stat -e cycles -t {guest.pid} true") == {HARDWARE}
    everything = ("--vm web1 -a -e cs --host-events cycles,ref-cycles,r08,page-faults,kvm:kvm_exit "
                  "--per-vcpu --attribute-exits --attribute-steal --exits detail -d 10ms")
    for command in ("stat --vm web1 -a -d 10ms", f"record -o /tmp/run --force {everything}",
                    "why --vm web1 -d 10ms", "check --vm web1"):
        assert types_on_threads(f"vmperf {command}") == set(), command
    # In Linux 6.1, tracepoints have a context of their own.
    ring = "env VMPERF_EXITS_SOURCE=ring vmperf stat --vm web1 -a -e cs -d 10ms"
    assert types_on_threads(ring) == {TRACEPOINT}


def test_events_lists_intels_names_and_trusts_none(intel):
    intel.guest("web1")
    listed = intel.host.run("vmperf events --vm web1 'BR_INST_RETIRED:*' --json").json_lines()
    assert len(listed) >= 5 and all(row["kind"] == "vendor" and row["description"] for row in listed)
    assert {row["status"] for row in listed} == {"suspect"}


def test_a_guest_with_another_cpu_model_is_trusted_with_architectural_events_only(intel):
    intel.start_guest("older", extra_arguments=("-cpu", "Nehalem,pmu=on"))
    intel.guest("web1")
    messages = intel.host.run("vmperf stat --vm older --vm web1 -a -e cache-misses,dTLB-load-misses,r0108 "
                              "--host-events none --exits off -d 10ms >/dev/null").stderr
    assert re.findall(r"vmperf: (\w+): (.*): suspect: the VM's CPU model",
                      messages) == [("older", "dTLB-load-misses")]

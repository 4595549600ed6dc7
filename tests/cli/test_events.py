"""perf's event grammar beside perf itself, `vmperf events`, and -M."""

import csv
import io
import json
import os
import platform
import re
import sys

import pytest

from fake_agent import FakeAgent, count_pb2, counter
from programs import REPOSITORY, run

pytest_plugins = ["serving"]

FAULTS = 3000
has_pmu = any(os.path.exists(f"/sys/bus/event_source/devices/{name}") for name in ("cpu", "cpu_core")) or any(
    name.startswith("armv") for name in os.listdir("/sys/bus/event_source/devices"))
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="kernel mode and tracepoints need root")
needs_no_pmu = pytest.mark.skipif(has_pmu, reason="this machine has a PMU")

# Each of these counts the workload's page faults.
FAULT_SPELLINGS = """
    page-faults faults minor-faults page-faults:u page-faults:uk page-faults:uS page-faults:uW
    page-faults:upp page-faults:uP page-faults:uD page-faults:uI page-faults// page-faults/period=1/
    page-faults/period=7/u page-faults/percore/ page-faults/config1=0/ page-faults/name=a/
    page-faults/name=b,period=3/u page-faults/name=c.d-e:f/ faults/name='g,h=i'/ cs/config=2/
    software/config=2/ software/config=0x5/ software/r2/ software/config=2,name=j/ software/config=2/u 1:2
    1:5:u
""".split()
OTHER_SPELLINGS = """
    task-clock cpu-clock cpu-clock/period=500000/ task-clock:u cs context-switches migrations cpu-migrations
    major-faults alignment-faults emulation-faults cgroup-switches dummy bpf-output page-faults:k
    page-faults:h duration_time user_time system_time duration_time:u cycles cpu-cycles instructions:u
    branch-instructions branch-misses cache-references cache-misses bus-cycles ref-cycles
    idle-cycles-frontend stalled-cycles-backend cycles/name=k/ r00c0 r1A r00c0:u r00c0/name=l/ 0:1
    L1-dcache-loads L1-dcache-load-misses L1-dcache-misses L1-dcache l1d-loads l1-d-stores L1-data-read-miss
    L1-icache-misses l1i-prefetches LLC LLC-misses LLC-store-misses L2-misses dTLB-misses d-tlb-load-refs
    Data-TLB iTLB-misses branch-miss bpu-misses btb node-loads L1-dcache-misses-loads LLC-loads/name=m/
    mem:0x1000 mem:0x1008:w
""".split()
LISTS = """
    sched:sched_process_exec sched:sched_process_e* sch*:sched_process_exe? sched:sched_wak?ng,faults
    {page-faults,cs} named{faults,cs},minor-faults msr/tsc/ msr/TSC/ tsc TSC msr/event=0/ msr/tsc,name=t/
    tsc/name=t/
""".split()
# What perf counts and we refuse, with the words of the reason, which docs/events.md must have too.
REFUSED = {
    "page-faults:G": "--host-events",
    "page-faults:H": "--host-events",
    "page-faults:e": "every other measurement",
    "page-faults,page-faults": "keyed by name",
    "syscalls:sys_enter_*": "at most 64",
}


def perf_counts(events, *command):
    """By name: a number, or None for an event that perf cannot count. Empty if perf refuses the list."""
    result = run("perf", "stat", "-x", "|", "-e", events, "--", *command, check=False)
    rows = [line.split("|") for line in result.stderr.splitlines() if line.count("|") >= 4]
    return {row[2]: None if row[0].startswith("<") else float(row[0]) for row in rows}


def our_counts(vmperf, events, *command):
    total = vmperf("stat", "--local", "--json", "-o", "/dev/stderr", "-e", events, "--", *command)
    return total_of(total.stderr)["targets"][0]["events"]


def total_of(text):
    return json.loads([line for line in text.splitlines() if line.startswith("{")][-1])


def assert_like_perf(vmperf, names, *command):
    # Newer versions of perf have dropped a few spellings.
    known = names if perf_counts(",".join(names), "true") else [n for n in names if perf_counts(n, "true")]
    assert len(known) >= 0.75 * len(names)
    theirs, ours = perf_counts(",".join(known), *command), our_counts(vmperf, ",".join(known), *command)
    assert len(ours) >= len(known)
    assert theirs and ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert value is None or ours[name]["value"] is not None, name
    return theirs, ours


@needs_root
def test_every_spelling_of_page_faults_counts_them_as_in_perf(vmperf, workloads):
    theirs, ours = assert_like_perf(vmperf, FAULT_SPELLINGS, workloads / "faults", "self", FAULTS)
    for name, count in ours.items():
        assert FAULTS <= count["value"] == pytest.approx(theirs[name], rel=0.02), name


@needs_root
def test_other_spellings_have_perfs_names(vmperf, workloads):
    assert len(FAULT_SPELLINGS + OTHER_SPELLINGS) >= 60
    # Few at a time, so that on a real PMU each gets a counter.
    size = 2 if has_pmu else 32
    for first in range(0, len(OTHER_SPELLINGS), size):
        assert_like_perf(vmperf, OTHER_SPELLINGS[first:first + size], workloads / "loop", 200_000_000)


@needs_root
@pytest.mark.parametrize("events", LISTS)
def test_globs_groups_and_aliases_have_perfs_names(vmperf, events):
    if not perf_counts(events, "true"):
        pytest.skip("perf does not have these events here")
    theirs, ours = assert_like_perf(vmperf, [events], "true")
    if "sched:sched_process_exec" in ours:
        assert ours["sched:sched_process_exec"]["value"] == theirs["sched:sched_process_exec"] == 1


@needs_root
@pytest.mark.parametrize("events, reason", REFUSED.items())
def test_what_we_refuse_has_a_documented_reason(vmperf, events, reason):
    # Closing hundreds of tracepoints would take perf many seconds.
    assert "*" in events or perf_counts(events, "true")
    result = vmperf("stat", "--local", "-e", events, "--", "true", check=False)
    assert result.status == 2 and reason in result.stderr
    assert reason in (REPOSITORY / "docs/events.md").read_text()


@needs_root
def test_a_glob_that_matches_nothing_is_wrong_usage(vmperf):
    result = vmperf("stat", "--local", "-e", "sched:nothing*", "--", "true", check=False)
    assert result.status == 2 and "matches no tracepoint" in result.stderr


BUSY_IN_BOTH_MODES = "{loop} 600000000; dd if=/dev/zero of=/dev/null bs=1M count=4000 status=none"


def test_a_commands_times_are_those_of_its_rusage(vmperf, workloads, tmp_path):
    script = BUSY_IN_BOTH_MODES.format(loop=workloads / "loop")
    counts = our_counts(vmperf, "duration_time,user_time,system_time", "/usr/bin/time", "-o",
                        tmp_path / "times", "-f", "%e %U %S", "sh", "-c", script)
    elapsed, user, system = (float(word) * 1e9 for word in (tmp_path / "times").read_text().split())
    assert counts["user_time"]["value"] == pytest.approx(user, abs=25e6)
    assert counts["system_time"]["value"] == pytest.approx(system, abs=25e6)
    assert counts["duration_time"]["value"] >= elapsed
    assert {count["status"] for count in counts.values()} == {"counted"}


@needs_root
def test_a_targets_times_include_its_short_lived_children(vmperf, start, workloads, tmp_path):
    script = BUSY_IN_BOTH_MODES.format(loop=workloads / "loop")
    os.mkfifo(gate := tmp_path / "gate")
    shell = start("sh", "-c", f"echo ready; read x <{gate}; {script}; echo >{gate}; read x", ready="ready")
    total = vmperf("stat", "--local", "--json", "-p", shell.pid, "-I", 100000, "-e", "user_time,system_time",
                   "--", "sh", "-c", f"echo >{gate}; read x <{gate}").json_lines()[-1]
    fields = [int(field) * 1e7 for field in open(f"/proc/{shell.pid}/stat").read().split()[13:17]]
    events = total["targets"][0]["events"]
    assert events["user_time"]["value"] == pytest.approx(fields[0] + fields[2], rel=0.25, abs=20e6)
    assert events["system_time"]["value"] == pytest.approx(fields[1] + fields[3], rel=0.25, abs=20e6)
    assert events["user_time"]["value"] > 0 and events["system_time"]["value"] > 0


@needs_root
def test_a_threads_time_is_its_own(vmperf, start):
    """The process's other thread is busy."""
    script = ("import threading, time\n"
              "def spin():\n    print('ready', threading.get_native_id(), flush=True)\n    while True: pass\n"
              "threading.Thread(target=spin).start(); time.sleep(600)")
    program = start(sys.executable, "-c", script)
    busy = program.wait_for_line("ready").split()[1]
    total = vmperf("stat", "--local", "--json", "-t", program.pid, "-t", busy, "-e", "user_time", "-d",
                   "400ms")
    asleep, spinning = (target["events"]["user_time"]["value"]
                        for target in total.json_lines()[-1]["targets"])
    assert asleep <= 10**7 < spinning


@needs_root
def test_a_scale_and_a_unit_from_sysfs_reach_every_format_and_a_recording(vmperf, vmperf_path, workloads,
                                                                          tmp_path):
    """The PMU is the kernel's software PMU under another name, and its events are page faults."""
    for path, text in {
            "type": "1", "events/slots": "config=2", "events/slots.scale": "4", "events/energy": "config=2",
            "events/energy.scale": "2.5e-4", "events/energy.unit": "Joules"}.items():
        (tmp_path / "pmus/made" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pmus/made" / path).write_text(text + "\n")
    recording = tmp_path / "run.vmperf"
    run("unshare", "--mount", "sh", "-c",
        f'mount --bind {tmp_path}/pmus /sys/bus/event_source/devices && exec "$@"', "-", vmperf_path,
        "record", "--local", "-o", recording, "-e", "faults,made/slots/,energy", "--", workloads / "faults",
        "self", FAULTS)
    events = vmperf("report", recording, "--json").json_lines()[-1]["targets"][0]["events"]
    faults = events["faults"]["value"]
    assert events["made/slots/"] == {"value": 4 * faults, "status": "counted", "coverage": 1}
    assert events["energy"] == {
        "value": faults, "status": "counted", "coverage": 1, "scale": 2.5e-4, "unit": "Joules"}
    assert re.search(rf" {faults * 2.5e-4:.3g} Joules +energy", vmperf("report", recording).stdout)
    rows = csv.DictReader(io.StringIO(vmperf("report", recording, "--csv").stdout))
    row = [row for row in rows if row["metric"] == "energy"][-1]
    assert (float(row["value"]), row["unit"]) == (pytest.approx(faults / 4000), "Joules")


@needs_root
@pytest.mark.skipif(platform.machine() != "x86_64",
                    reason="only x86 has a PMU that all of libpfm4's CPUs share")
def test_a_cpu_that_is_newer_than_libpfm4_is_named_as_the_cause(vmperf_path, tmp_path):
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/type").write_text("4\n")
    result = run("unshare", "--mount", "sh", "-c",
                 f'mount --bind {tmp_path} /sys/bus/event_source/devices && exec "$@"', "-", "env",
                 "LIBPFM_FORCE_PMU=ix86arch", vmperf_path, "stat", "--local", "--host-events",
                 "l2_rqsts.miss", "--", "true", check=False)
    assert result.status == 2 and "newer than libpfm4" in result.stderr and "cpu/event=" in result.stderr


@needs_root
def test_a_renamed_event_keeps_its_meaning_and_its_name(vmperf, serve):
    assert re.search(r" ms +busy +# \S+ CPUs",
                     vmperf("stat", "--local", "-e", "task-clock/name=busy/", "--", "true").stdout)
    service = serve("--local", "-a", "-e", "task-clock/name=busy/", "-I", 50)
    service.wait_for_page(lambda page: page.value("vmperf_target_events_total", event="busy"))


@needs_root
@needs_no_pmu
def test_without_a_pmu_only_hardware_events_are_blamed_on_it(vmperf):
    def complaint(event):
        return vmperf("stat", "--local", "-e", f"task-clock,{event}", "--", "true", check=False)

    assert complaint("cpu-clock/period=500000/").stderr == ""
    for event in ("br_inst_retired.conditional", "ex_ret_instr", "cpu/event=0xc4/"):
        result = complaint(event)
        assert result.status == 0 and "PMU" in result.stderr and "fix:" in result.stderr
        assert vmperf("check", "--local", "--require", event, check=False).status == 10
    for slip, meant in (("task_clock", "task-clock"), ("cycels", "cycles"), ("duration_tim",
                                                                             "duration_time")):
        result = complaint(slip)
        assert result.status == 2 and f'"{meant}"' in result.stderr


@needs_root
def test_events_lists_what_stat_then_counts(vmperf, agent):
    listed = {row["name"]: row for row in vmperf("events", "--agent", agent.address, "--json").json_lines()}
    assert listed["sched:sched_switch"] == {"schema": 1, "name": "sched:sched_switch", "kind": "tracepoint",
                                            "status": None, "description": None}
    assert listed["page-faults"]["description"] and listed["cycles"]["kind"] == "hardware"
    tried = [name for name, row in listed.items() if row["kind"] in ("software", "tool", "cache")][:64]
    counts = our_counts(vmperf, ",".join(tried), "true")
    for name in tried:
        assert (listed[name]["status"] == "not-supported") == (
            counts[name]["status"] == "not-supported"), name


@needs_root
def test_events_takes_a_pattern_and_tries_few_tracepoints(vmperf):
    def statuses(pattern):
        return {
            row["name"]: row["status"]
            for row in vmperf("events", "--local", pattern, "--json").json_lines()}

    assert statuses("SCHED:sched_process_ex??") == {"sched:sched_process_exec": "counted",
                                                    "sched:sched_process_exit": "counted"}
    assert set(statuses("sched:*").values()) == {None}
    assert {"user_time", "duration_time"} <= statuses("tool").keys()
    assert "no event matches" in vmperf("events", "--local", "no-such-thing").stderr
    text = vmperf("events", "--local").stdout
    assert re.search(r"^page-faults +software +counted +page faults$", text,
                     re.M) and "sched:sched_switch" not in text


def test_events_says_why_it_has_no_list(vmperf, socket_folder):
    with FakeAgent(socket_folder / "old") as agent:
        old = vmperf("events", "--agent", agent.address, check=False)
    assert old.status == 1 and "upgrade the agent" in old.stderr
    assert vmperf("events", "--agent", f"unix:{socket_folder}/nobody", check=False).status == 1


class RecordedAgent(FakeAgent):
    """Expands top-down's pattern to its own events, and gives each event a fixed count in each second."""

    def __init__(self, path, counts, scales=None):
        self.counts, self.scales, self.watches = counts, scales or {}, []
        super().__init__(path)

    def answer(self, call, state):
        if call.method != "watch":
            return super().answer(call, state)
        watch = count_pb2.Watch.FromString(call.body)
        self.watches.append({event.name: event.group for event in watch.events})
        reply = count_pb2.WatchReply()
        if "topdown-level1" in self.watches[-1]:
            names = [event.name for event in watch.events if event.name != "topdown-level1"]
            reply.expanded.extend(count_pb2.Watch.Event(name=name) for name in names + list(self.counts))
            watch = count_pb2.Watch(selectors=watch.selectors, events=reply.expanded)
        for event in watch.events:
            reply.events.add(scale=self.scales.get(event.name, 0))
        state.update(watch=watch, readings=0)
        return reply.SerializeToString()

    def reading(self, watch, number):
        reading = super().reading(watch, number)
        for count, event in zip(reading.targets[0].events, watch.events):
            count.CopyFrom(counter(number * self.counts.get(event.name, 10**6), number * 10**9))
        return reading


def derived_from(vmperf, agent, *arguments):
    total = vmperf("stat", "--agent", agent.address, "-a", "-d", "50ms", "--json",
                   *arguments).json_lines()[-1]
    return {key: figure["value"] for key, figure in total["targets"][0]["derived"].items()}


def test_sets_count_each_ratio_in_one_group(vmperf, socket_folder):
    counts = {
        "cycles": 4000, "instructions": 8000, "branches": 1000, "branch-misses": 50, "cache-references": 400,
        "cache-misses": 100, "L1-dcache-loads": 2000, "L1-dcache-load-misses": 200, "dTLB-load-misses": 16,
        "iTLB-load-misses": 4}
    with RecordedAgent(socket_folder / "agent", {name: count * 1000
                                                 for name, count in counts.items()}) as agent:
        derived = derived_from(vmperf, agent, "-e", "cs", "-M", "ipc,Branches", "--metrics", "cache,tlb")
    groups = {}
    for name, group in agent.watches[0].items():
        groups.setdefault(group, set()).add(name)
    assert groups.pop(0) == {"cs"}
    assert sorted(map(sorted, groups.values())) == [["L1-dcache-load-misses", "L1-dcache-loads"],
                                                    ["branch-misses", "branches"],
                                                    ["cache-misses", "cache-references"],
                                                    [
                                                        "cycles", "dTLB-load-misses", "iTLB-load-misses",
                                                        "instructions"]]
    assert derived == pytest.approx({
        "ipc": 2, "branch_miss_rate": 0.05, "branch_mpki": 6.25, "cache_miss_rate": 0.25, "cache_mpki": 12.5,
        "l1d_miss_rate": 0.1, "dtlb_mpki": 2, "itlb_mpki": 0.5})


# The counts and their scales; then retiring, bad speculation, front end and back end, worked out by hand.
TOPDOWN = {
    "skylake": ({
        "total-slots": 1000, "slots-retired": 1600, "fetch-bubbles": 800, "slots-issued": 1800,
        "recovery-bubbles": 50}, {"total-slots": 4, "recovery-bubbles": 4}, (0.4, 0.1, 0.2, 0.3)),
    "ice-lake": ({"total-slots": 5000, "slots-retired": 2500, "fetch-bubbles": 500, "backend-bubbles":
                  1750}, {}, (0.5, 0.05, 0.1, 0.35)),
    "zen-4": ({
        "total-slots": 1000, "slots-retired": 1800, "fetch-bubbles": 600, "backend-bubbles": 2400,
        "slots-dispatched": 2100}, {"total-slots": 6}, (0.3, 0.05, 0.1, 0.4)), }


def topdown_agent(path, cpu):
    counts, scales, _ = TOPDOWN[cpu]
    return RecordedAgent(
        path, *({f"topdown-{name}": value
                 for name, value in table.items()} for table in (counts, scales)))


@pytest.mark.parametrize("cpu", TOPDOWN)
def test_topdown_follows_each_vendors_formula(vmperf, socket_folder, cpu):
    with topdown_agent(socket_folder / "agent", cpu) as agent:
        derived = derived_from(vmperf, agent, "-e", "cs", "-M", "topdown")
    keys = ("retiring", "bad_speculation", "frontend_bound", "backend_bound")
    assert derived == pytest.approx({f"topdown_{key}": share for key, share in zip(keys, TOPDOWN[cpu][2])})


def test_serve_takes_sets_and_refuses_globs(vmperf, serve, socket_folder, tmp_path):
    (tmp_path / "vmperf.ini").write_text("[vm *]\nall = yes\nevents = cs\nmetrics = branches, topdown\n")
    with topdown_agent(socket_folder / "agent", "ice-lake") as agent:
        service = serve("--agent", agent.address, "--config", tmp_path / "vmperf.ini", "-I", 50)
        page = service.wait_for_page(
            lambda page: page.value("vmperf_target_events_total", event="topdown-total-slots"))
    assert page.labels("vmperf_target_event_status",
                       "event") == {"cs", "branches", "branch-misses", *agent.counts}
    result = vmperf("serve", "--local", "-a", "-e", "sched:*", check=False)
    assert result.status == 2 and "labels" in result.stderr


def test_an_agent_cannot_add_events_of_its_own(vmperf, socket_folder):
    with RecordedAgent(socket_folder / "agent", {"topdown-total-slots": 1, "made-up": 1}) as agent:
        result = vmperf("stat", "--agent", agent.address, "-a", "-d", "50ms", "-M", "topdown", check=False)
    assert "not asked for" in result.stderr and "made-up" not in result.stdout


@needs_root
@needs_no_pmu
def test_a_set_that_cannot_be_counted_says_why(vmperf):
    result = vmperf("stat", "--local", "-M", "branches,topdown", "--", "true")
    assert "fix:" in result.stderr and 'the set "topdown" lacks' in result.stderr
    assert re.search('"branches" lacks .* cannot count branches, branch-misses', result.stderr)
    unknown = vmperf("stat", "--local", "-M", "memory", "--", "true", check=False)
    assert unknown.status == 2 and "ipc, branches, cache, tlb, topdown" in unknown.stderr


def test_libpfm4s_names_for_the_kernels_events_work_too(vmperf, workloads):
    counts = our_counts(vmperf, "perf::PAGE-FAULTS:u,PERF_COUNT_SW_PAGE_FAULTS:u", workloads / "faults",
                        "self", FAULTS)
    assert [count["value"] >= FAULTS for count in counts.values()] == [True, True]

"""What the agent counts for each selector, against perf stat and workloads with known page faults."""

import json
import os
import resource
import shutil
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from programs import run

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="following processes needs root")

FAULTS = 20_000
# More than a static program needs to start, or a first round to touch its own code and stack.
START_UP = 150
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
GATE = ["--", "sh", "-c", "echo measuring >&2; read line; exit 0"]


class Stat:
    def __init__(self, program):
        self.program = program

    def target(self, name=None, record=None):
        targets = (record or self.program.json_lines()[-1])["targets"]
        (target,) = (target for target in targets if name in (None, target["name"]))
        return target

    def faults(self, name=None):
        return faults_of(self.target(name))

    def wait_for_processes(self, count):
        """Until the one target has had them over a few readings, by when the agent has attached to them."""
        def settled(_):
            recent = self.program.json_lines()[seen:]
            return sum(self.target(record=record)["processes"] == count for record in recent) >= 4

        seen = len(self.program.json_lines())
        self.program.wait_for_json(settled)


def faults_of(target):
    return target["events"]["page-faults"]["value"]


def put_first(program):
    """A nice value would count only within the program's own session."""
    with suppress(PermissionError):
        os.sched_setscheduler(program.pid, os.SCHED_RR, os.sched_param(1))


def assert_about(counted, known):
    assert known <= counted <= known + START_UP


@pytest.fixture(params=["shared", "per-task"])
def method(request):
    return request.param


@pytest.fixture
def agent(start_agent, method):
    started = start_agent(env=dict(os.environ, VMPERF_COUNTING=method))
    if method == "shared":
        # On a busy machine it would fall behind the kernel's events, and mark the counts.
        put_first(started)
    return started


only_per_task = pytest.mark.parametrize("method", ["per-task"])
only_shared = pytest.mark.parametrize("method", ["shared"])


@pytest.fixture
def measure(start, vmperf_path, agent):
    @contextmanager
    def measure_block(*arguments, address=agent.address, events="page-faults,task-clock"):
        program = start(vmperf_path, "stat", "--agent", address, "--json", "-I", "20", "-e", events,
                        *arguments, *GATE)
        program.wait_for_line("^measuring$", "stderr")
        yield Stat(program)
        program.close_stdin()
        assert program.wait().status == 0, program.describe()

    return measure_block


@pytest.fixture
def copy_of(workloads, socket_folder):
    """A workload under a name that nothing else on this machine has."""
    def copy(workload, suffix=""):
        return Path(shutil.copy(workloads / workload, socket_folder / f"w{socket_folder.name[-8:]}{suffix}"))

    return copy


@pytest.fixture
def faults(copy_of):
    return copy_of("faults")


def descriptors(program):
    """Those of counters and of BPF objects."""
    listing = run("ls", "-l", f"/proc/{program.pid}/fd", check=False).stdout
    return listing.count("perf_event") + listing.count("bpf")


def is_asleep(program):
    return Path(f"/proc/{program.pid}/stat").read_text().split()[2] == "S"


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("how", ["threads", "children", "orphan"])
def test_short_lived_tasks_are_counted_once_as_perf_counts_them(measure, start, faults, method, how):
    # The time from a rival's wakeup to the switch is the rival's by the scheduler's clock, but not by perf's.
    without_preemption = ("chrt", "--fifo", 1) if method == "shared" else ()
    workload = start(*without_preemption, faults, how, FAULTS, "--wait", ready="ready")
    perf = start("perf", "stat", "-x,", "-e", "page-faults,task-clock", "-p", workload.pid, *GATE)
    perf.wait_for_line("^measuring$", "stderr")
    with measure("-n", faults.name, "-p", workload.pid, "--as", "pid") as stat:
        workload.trigger()
        # The end of a process's exit is known only when the kernel frees it, an RCU grace period later.
        time.sleep(0.3)
    perf.signal(signal.SIGINT, group=True)
    by_perf = int(perf.wait_for_line("page-faults", "stderr").split(",")[0])
    ms_by_perf = float(perf.wait_for_line("task-clock", "stderr").split(",")[0])
    assert by_perf >= FAULTS
    for name in (faults.name, "pid"):
        assert stat.faults(name) == pytest.approx(by_perf, rel=0.01)
        # perf stops counting a task before the last of its exit, and shared counters do not.
        ms = stat.target(name)["events"]["task-clock"]["value"] / 1e6
        assert ms == pytest.approx(ms_by_perf, rel=0.01) if method == "per-task" else ms >= 0.99 * ms_by_perf
        assert stat.target(name)["incomplete"] is None
        assert stat.target(name)["threads"] >= 2


@pytest.mark.slow
def test_attaching_to_a_storm_of_threads_never_overcounts(measure, start, faults):
    workload = start(faults, "storm", 5000, "--wait", ready="ready")
    workload.trigger()

    def faults_by_kernel():
        return int(Path(f"/proc/{workload.pid}/stat").read_text().split()[9])

    close = 0
    for _ in range(50):
        before = faults_by_kernel()
        with measure("-p", workload.pid) as stat:
            workload.trigger()
        assert stat.faults() <= faults_by_kernel() - before
        is_close = stat.faults() == pytest.approx(5000, rel=0.01)
        assert is_close or stat.target()["incomplete"]
        close += is_close
    assert close >= 45


@pytest.mark.parametrize("how", ["self", "worker"])
def test_a_service_that_restarts_keeps_one_rising_total(measure, start, faults, how):
    with measure("-n", faults.name) as stat:
        for _ in range(11):
            service = start(faults, how, FAULTS, "--wait", ready="ready")
            stat.wait_for_processes(2 if how == "worker" else 1)
            service.trigger()
            service.kill()
    intervals = [faults_of(stat.target(record=record)) or 0 for record in stat.program.json_lines()[:-1]]
    assert min(intervals) >= 0
    assert sum(intervals) == stat.faults()
    assert 11 * FAULTS <= stat.faults() <= 11 * (FAULTS + START_UP)


def test_a_family_that_forks_as_it_is_attached_is_never_overcounted(measure, workloads, copy_of):
    """The truth is the kernel's own count for the family. Both ends of the race come up among the rounds."""
    script = copy_of("faults")
    child = f"{workloads / 'faults'} self {FAULTS // 4}"
    script.write_text(f"#!/bin/sh\nfor i in 1 2 3 4; do {child} & done\n{child}; wait\n")
    for _ in range(15):
        with measure("-n", script.name) as stat:
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
            run(script)
            truth = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before
        assert stat.faults() <= truth
        assert stat.faults() >= 0.98 * 5 * FAULTS // 4 or stat.target()["incomplete"]


def test_an_exec_into_the_target_is_picked_up(measure, start, workloads, faults):
    workload = start(workloads / "faults", f"exec:{faults}", FAULTS, "--wait", ready="ready")
    with measure("-n", faults.name) as stat:
        workload.signal(signal.SIGUSR1)
        workload.wait_for_line("ready")
        stat.wait_for_processes(1)
        workload.trigger()
    assert_about(stat.faults(), FAULTS)


@only_per_task
def test_counting_goes_on_after_an_exec_that_detaches(measure, start, faults):
    """A program that its user cannot read is made non-dumpable, as a setuid one is."""
    faults.parent.chmod(0o755)
    secret = Path(shutil.copy(faults, faults.with_name("secret")))
    secret.chmod(0o711)
    workload = start(faults, f"exec:{secret}", FAULTS, "--wait", ready="ready", **NOBODY)
    script = f"echo ready; read line; {secret} worker {FAULTS} --wait & echo pid $! >&2; wait"
    shell = start("sh", "-c", script, ready="ready", **NOBODY)
    with measure("-p", workload.pid) as stat, measure("-p", shell.pid) as family:
        workload.signal(signal.SIGUSR1)
        workload.wait_for_line("ready")
        stat.wait_for_processes(1)
        workload.trigger()
        shell.write("\n")
        shell.wait_for_line("ready")
        family.wait_for_processes(3)
        os.kill(int(shell.wait_for_line("pid", "stderr").split()[1]), signal.SIGUSR1)
        shell.wait_for_line("done")
    assert_about(stat.faults(), FAULTS)
    assert_about(family.faults(), FAULTS)
    assert stat.target()["incomplete"] == "detached"


@only_per_task
def test_a_renaming_is_picked_up_between_readings(measure, start, agent, faults):
    workload = start(faults, "rename", FAULTS, "--wait", ready="ready")
    with measure("-n", "renamed", "-I", "60000") as stat:
        before = descriptors(agent)
        workload.trigger()
        wait_until(lambda: descriptors(agent) > before)
        wait_until(lambda: is_asleep(agent))
        workload.trigger()
    assert_about(stat.faults(), FAULTS)


def test_names_globs_and_command_lines(measure, start, copy_of):
    program = copy_of("faults", "-with-a-long-name")
    link = program.with_name(program.name + "-linked")
    link.symlink_to(program)
    workload = start(link, "self", FAULTS, "--wait", ready="ready")
    other = start(program, "self", FAULTS // 2, "--wait", ready="ready")
    known = {
        ("-n", program.name): FAULTS * 3 // 2,
        ("-n", program.name[:9] + "*long-n?me"): FAULTS * 3 // 2,
        ("-n", link.name): FAULTS,
        ("-n", program.name + "-not"): 0,
        ("--match", f"{program.name}.* self {FAULTS // 2} "): FAULTS // 2,
        ("--match", link.name): FAULTS,
    }
    arguments = [word for index, selector in enumerate(known) for word in (*selector, "--as", index)]
    with measure(*arguments) as stat:
        workload.trigger()
        other.trigger()
    for index, count in enumerate(known.values()):
        assert_about(stat.faults(str(index)), count)
    assert [target["processes"] for target in stat.program.json_lines()[-1]["targets"]] == [2, 2, 1, 0, 1, 1]


def test_a_command_line_that_comes_later_is_matched(measure, start, faults):
    with measure("--match", f"{faults.name} self") as stat:
        workload = start(faults, "self", FAULTS, "--wait", ready="ready")
        stat.wait_for_processes(1)
        workload.trigger()
    assert_about(stat.faults(), FAULTS)


@pytest.mark.parametrize("selector, says", [
    (("--match", "(a"), "Unmatched"),
    (("--match", "(a{99}){99}"), "too complex"),
    (("--cgroup", "../../etc"), '".."'),
])
def test_a_selector_that_cannot_be_followed_is_named(vmperf, agent, selector, says):
    result = vmperf("stat", "--agent", agent.address, *selector, "-d", "100ms", check=False)
    assert result.status != 0
    assert says in result.stderr and selector[1] in result.stderr


@pytest.mark.parametrize("how, counted", [("threads", FAULTS), ("children", 0)])
def test_no_inherit_keeps_threads_and_leaves_out_children(measure, start, faults, how, counted):
    workload = start(faults, how, FAULTS, "--wait", ready="ready")
    with measure("-p", workload.pid, "--no-inherit") as stat:
        workload.trigger()
    # A parent has faults of its own: each fork write-protects its pages.
    assert counted <= stat.faults() <= counted + FAULTS // 10


def test_per_process_splits_what_it_can_and_leaves_the_rest(measure, start, faults):
    alone = start(faults, "self", FAULTS, "--wait", ready="ready")
    with measure("-n", faults.name, "--per-process") as stat:
        server = start(faults, "worker", 2 * FAULTS, "--wait", ready="ready")
        stat.wait_for_processes(3)
        server.trigger()
        server.kill()
        alone.trigger()
        run(faults, "children", FAULTS)
    rows = {row["pid"]: faults_of(row) for row in stat.target()["by_process"]}
    assert_about(rows[alone.pid], FAULTS)
    assert_about(rows[server.pid], 0)
    assert_about(max(count for pid, count in rows.items() if pid), 2 * FAULTS)
    assert list(rows)[-1] is None
    assert sum(rows.values()) == pytest.approx(stat.faults(), abs=START_UP)


def test_top_takes_in_a_name_that_becomes_busy(measure, start, copy_of):
    loop = copy_of("loop")
    with measure("--top", "8") as stat:
        start(loop, "forever", ready="ready")
        start(loop, "forever", ready="ready")
        record = stat.program.wait_for_json(lambda record: any(
            target["name"] == loop.name and target["events"]["task-clock"]["value"]
            for target in record["targets"]))
    assert stat.target(loop.name, record)["processes"] == 2
    assert len(record["targets"]) <= 8


def test_all_holds_every_process_and_no_idle_time(measure, start, faults):
    def idle_seconds():
        return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")

    workload = start(faults, "children", FAULTS, "--wait", ready="ready")
    with measure("-a", "-p", workload.pid, "--as", "one") as stat:
        before = idle_seconds()
        workload.trigger()
        stat.program.wait_for_json(lambda _: len(stat.program.json_lines()) > 25)
        idle = idle_seconds() - before
    everything, one = (stat.target(name) for name in ("all", "one"))
    assert faults_of(everything) >= faults_of(one) >= FAULTS
    busy, own = (target["events"]["task-clock"]["value"] / 1e9 for target in (everything, one))
    assert own - 0.05 <= busy <= everything["seconds"] * os.cpu_count() - idle + 0.05


@pytest.mark.slow
def test_ten_thousand_starts_leave_no_descriptor_and_no_silent_gap(measure, start, agent, faults, method):
    with measure("-n", faults.name) as stat:
        before = descriptors(agent)
        starts = f"for i in $(seq 5000); do {faults} self 1; done >/dev/null"
        for shell in [start("sh", "-c", starts) for _ in range(2)]:
            assert shell.wait().status == 0
        wait_until(lambda: descriptors(agent) <= before)
    assert stat.target()["incomplete"] in ("missed", "attach-race") or (
        method == "shared" and stat.faults() > 10_000 * 15)
    wait_until(lambda: descriptors(agent) == 0)


def test_an_unwatched_agent_holds_no_counter_and_never_wakes(measure, agent, start, workloads):
    def switches():
        tasks = Path(f"/proc/{agent.pid}/task").iterdir()
        return [(task / "status").read_text().partition("voluntary_ctxt")[2] for task in tasks]

    with measure("-a", "--top", "3", "--unit", "nothing"):
        assert descriptors(agent) > 0
    wait_until(lambda: descriptors(agent) == 0)
    wait_until(lambda: is_asleep(agent))
    before = switches()
    run(workloads / "faults", "children", FAULTS)
    time.sleep(1)  # the span that is observed
    assert switches() == before


@only_per_task
def test_past_the_descriptor_limit_it_says_so_and_still_answers(measure, start, start_agent, copy_of):
    crowd = copy_of("crowd")
    start(crowd, 4, 150, 1, ready="ready")
    small = start_agent(env=dict(os.environ, VMPERF_COUNTING="per-task"),
                        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 400)))
    with measure("-n", crowd.name, address=small.address) as stat:
        with measure("-n", crowd.name, address=small.address) as second:
            assert descriptors(small) > 250
    assert (stat.target()["threads"], stat.target()["incomplete"]) == (600, "limit")
    assert "some threads are not counted" in stat.program.stderr
    assert second.target()["events"]["page-faults"] == {"value": None, "status": "not-counted", "coverage": 0}


def test_a_target_with_no_process_has_zeros_only_for_events_that_open(measure, faults):
    with measure("-n", faults.name, events="page-faults,software/config=999/") as stat:
        pass
    assert [(event["value"], event["status"]) for event in stat.target()["events"].values()] == [
        (0, "counted"), (None, "not-supported")]


def test_an_agent_that_was_stopped_counts_nothing_twice(measure, start, agent, faults):
    """Its notices overflow, so that it must find its way back from /proc."""
    parent = start(faults, "worker", FAULTS, "--wait", ready="ready")
    forker = start(faults, "threads", 200, "--wait", ready="ready")
    # It has to finish before the collector gives up on the stopped agent.
    put_first(forker)
    with measure("-n", faults.name) as stat:
        agent.signal(signal.SIGSTOP)
        for _ in range(40):
            forker.trigger()
        late = start(faults, "self", FAULTS, "--wait", ready="ready")
        agent.signal(signal.SIGCONT)
        stat.wait_for_processes(4)
        parent.trigger()
        late.trigger()
    assert 2 * FAULTS + 8000 <= stat.faults() <= 2 * FAULTS + 8000 + 2 * START_UP
    assert stat.target()["incomplete"]


@only_shared
def test_a_thousand_short_processes_are_counted_whole(measure, start, copy_of):
    """The truth is the kernel's count for the shell's children, less what they did before their exec."""
    program = copy_of("faults", "-with-a-long-name")
    shell = start("sh", "-c", f"read line; for i in $(seq 1000); do {program} self 100; done >/dev/null; "
                              "echo done; read line")
    (alone,) = run("perf", "stat", "-x,", "-r", 20, "-e", "page-faults", program, "self", 100).stderr.split()
    selectors = [("-n", program.name), ("-n", f"{program.name[:9]}*-name"), ("--match", f"^{program} self")]
    with measure(*(word for index, selector in enumerate(selectors)
                   for word in (*selector, "--as", index))) as stat:
        shell.write("\n")
        shell.wait_for_line("done")
    for index in range(len(selectors)):
        assert stat.faults(str(index)) == pytest.approx(1000 * int(alone.split(",")[0]), rel=0.02)
    # Any process on this machine that is gone before its command line is known marks a --match target.
    assert stat.target("0")["incomplete"] is None and stat.target("1")["incomplete"] is None


def test_short_processes_are_counted_or_marked(measure, copy_of):
    program = copy_of("faults", "-with-a-long-name")
    with measure("-n", "*-with-a-long-name", "--match", f"^{program} self") as stat:
        for _ in range(5):
            run(program, "self", 50)
    for target in stat.program.json_lines()[-1]["targets"]:
        assert faults_of(target) >= 250 or target["incomplete"]


def test_a_daemon_that_starts_while_events_are_lost_is_counted(measure, start, agent, faults, workloads):
    forker = start(workloads / "faults", "threads", 200, "--wait", ready="ready")
    shell = start("sh", "-c", f"read line; ({faults} self {FAULTS} --wait & echo pid $! >&2); read line")
    put_first(forker)
    with measure("-p", shell.pid) as stat:
        agent.signal(signal.SIGSTOP)
        for _ in range(40):
            forker.trigger()
        shell.write("\n")
        shell.wait_for_line("ready")
        agent.signal(signal.SIGCONT)
        stat.wait_for_processes(1)
        os.kill(int(shell.wait_for_line("pid", "stderr").split()[1]), signal.SIGUSR1)
        shell.wait_for_line("done")
    assert stat.faults() >= FAULTS or stat.target()["incomplete"]


def test_one_hot_thread_among_sixteen_is_plain_to_see(measure, start, copy_of, vmperf, agent):
    service = start(copy_of("service"), "hot", "forever", ready="ready")
    tasks = Path(f"/proc/{service.pid}/task")
    wait_until(lambda: [(task / "comm").read_text() for task in tasks.iterdir()].count("cool\n") == 15
               and any((task / "comm").read_text() == "hot\n" for task in tasks.iterdir()))
    (hot,) = (int(task.name) for task in tasks.iterdir() if (task / "comm").read_text() == "hot\n")
    with measure("-p", service.pid, "--as", "whole", "-t", hot, "--as", "hot", "-t", service.pid, "--as",
                 "main",
                 "-p", hot, "--as", "typed as a pid", "--per-thread") as stat:
        stat.program.wait_for_json(lambda _: len(stat.program.json_lines()) > 10)
    whole = stat.target("whole")
    rows = {row["tid"]: row for row in whole["by_thread"]}
    assert len(rows) == 18 and (rows[hot]["name"], rows[hot]["pid"]) == ("hot", service.pid)
    for cpu_ns in (rows[hot]["events"]["task-clock"]["value"], stat.target("hot")["cpu_ns"],
                   stat.target("typed as a pid")["cpu_ns"]):
        assert cpu_ns == pytest.approx(whole["cpu_ns"], rel=0.05)
    assert (stat.target("main")["cpu_ns"], stat.target("hot")["threads"]) == (0, 1)
    assert f"{hot} is a thread of process {service.pid}" in stat.program.stderr
    text = vmperf("stat", "--agent", agent.address, "-p", service.pid, "--per-thread", "-d", "100ms").stdout
    assert text.partition(" tid ")[2].splitlines()[1].split()[:2] == [str(hot), "hot"]


@only_shared
def test_short_threads_have_whole_rows(measure, start, faults):
    workload = start(faults, "threads", FAULTS, "--wait", ready="ready")
    with measure("-p", workload.pid, "--per-thread") as stat:
        workload.trigger()
    rows = [faults_of(row) for row in stat.target()["by_thread"] if row["tid"] not in (None, workload.pid)]
    assert len(rows) == 200 and min(rows) >= FAULTS // 200


def test_children_takes_the_descendants_that_exist(measure, start, faults):
    server = start(faults, "worker", FAULTS, "--wait", ready="ready")
    with measure("-p", server.pid) as alone, measure("-p", server.pid, "--children") as family:
        server.trigger()
    assert_about(alone.faults(), 0)
    assert_about(family.faults(), FAULTS)


def test_a_process_is_found_by_the_names_that_ps_shows(measure, start, faults):
    script = faults.with_name(f"{faults.name}.sh")
    script.write_text("#!/usr/bin/env sh\necho ready\nread line\n")
    script.chmod(0o755)
    start(script, ready="ready")
    start("bash", "-c", f"exec -a '{faults.name}-title: worker' {faults} self 1 --wait", ready="ready")
    with measure("-n", script.name, "-n", f"{faults.name}-title", "-n", faults.name[:-1] + "__") as stat:
        pass
    assert [target["processes"] for target in stat.program.json_lines()[-1]["targets"]] == [1, 1, 0]
    assert f"never matched a process; the nearest names were: {faults.name}" in stat.program.stderr


def test_counters_are_shared_inside_a_pid_namespace(vmperf_path, faults):
    result = run("env", "VMPERF_COUNTING=shared", "unshare", "--pid", "--fork", "--mount-proc", vmperf_path,
                 "stat",
                 "--local", "--json", "-e", "page-faults", "-n", faults.name, "--", faults, "self", FAULTS)
    assert_about(faults_of(json.loads(result.stdout.splitlines()[-1])["targets"][0]), FAULTS)


@pytest.mark.parametrize("wanted, says", [
    ("shared", "cgroup-switches cannot be counted with shared counters"),
    ("fast", 'must be shared or per-task, not "fast"')])
def test_a_method_that_cannot_be_used_is_refused(vmperf_path, wanted, says):
    command = [vmperf_path, "stat", "--local", "--json", "-e", "cgroup-switches", "--", "true"]
    result = run("env", f"VMPERF_COUNTING={wanted}", *command, check=False)
    assert result.status != 0 and says in result.stderr
    assert json.loads(run(*command).stdout.splitlines()[-1])["targets"][0]["method"] == "per-task"


@pytest.fixture
def users_vmperf(vmperf_path, agent_path, socket_folder):
    """A copy that anyone can run, with its agent."""
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() != "2":
        pytest.skip("needs kernel.perf_event_paranoid 2; the lab covers 3")
    socket_folder.chmod(0o755)
    shutil.copy(agent_path, socket_folder)
    return shutil.copy(vmperf_path, socket_folder)


def test_without_root_what_escapes_is_marked(users_vmperf, faults):
    def target(*arguments):
        result = run(users_vmperf, "stat", "--local", "--json", "-e", "page-faults:u", *arguments, **NOBODY)
        return json.loads(result.stdout.splitlines()[-1])["targets"][0]

    secret = Path(shutil.copy(faults, faults.with_name("secret")))
    secret.chmod(0o711)
    plain = target("--", "sh", "-c", f"{faults} children {FAULTS}; true")
    assert plain["incomplete"] is None and plain["events"]["page-faults:u"]["value"] >= FAULTS
    assert target("--", secret, "self", FAULTS)["events"]["page-faults:u"]["value"] is None
    assert target("--", "sh", "-c", f"{secret} self {FAULTS}; true")["incomplete"] in ("detached", "denied")
    assert target("-n", faults.name, "--", "sh", "-c", f"{faults} self 1; true")["incomplete"]


def test_without_root_user_mode_is_never_passed_off_as_the_whole(start, users_vmperf, faults):
    theirs = start(faults, "self", 1, "--wait", ready="ready")
    program = start(users_vmperf, "stat", "--local", "--json", "-I", "20",
                    "-e", "page-faults,page-faults:u,task-clock", "-a", "-p", theirs.pid, "--as", "theirs",
                    "--match", f"{faults.name} worker", "--as", "mine", *GATE, **NOBODY)
    program.wait_for_line("^measuring$", "stderr")
    mine = start(faults, "worker", FAULTS, "--wait", ready="ready", **NOBODY)
    for _ in range(4):
        program.wait_for_json(lambda record: record["targets"][2]["processes"] == 2)
    mine.trigger()
    program.close_stdin()
    stat = Stat(program.wait())
    assert stat.target("mine")["events"]["page-faults"]["status"] == "denied"
    assert_about(stat.target("mine")["events"]["page-faults:u"]["value"], FAULTS)
    assert stat.target("mine")["events"]["task-clock"]["value"] > 0
    for name in ("theirs", "all"):
        assert {event["status"] for event in stat.target(name)["events"].values()} == {"denied"}
    assert "page-faults:u" in program.stderr and "scanning" in program.stderr

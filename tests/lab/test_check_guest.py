"""`vmperf-agent check`, inside real guests."""

import pytest


def check(machine, arguments="", prefix="", **options):
    result = machine.run(f"{prefix} vmperf-agent check --json {arguments}", check=False, **options)
    assert result.stdout, result.stderr
    return result.status, result.json()


def set_paranoid(machine, level):
    path = "/proc/sys/kernel/perf_event_paranoid"
    machine.run_afterwards(f"echo {int(machine.read(path))} > {path}")
    machine.run(f"echo {level} > {path}")


def test_a_healthy_guest_counts_the_known_loop(arm64):
    status, verdict = check(arm64.guest("web1"), "--min-counters 7")
    assert (status, verdict["status"], verdict["reason"], verdict["fix"]) == (0, "working", None, None)
    # An older kernel does not say that it runs under KVM, and sees only the emulated CPU.
    platform = "qemu-kvm" if arm64.host.kernel >= (6, 1) else "qemu-tcg"
    assert (verdict["scope"], verdict["platform"]) == ("local", platform)
    assert (verdict["counters"], verdict["sampling"]) == (7, True)
    instructions = verdict["events"]["instructions"]
    assert instructions["expected"] <= instructions["value"] < instructions["expected"] + 1000
    assert verdict["events"]["cache-misses"]["status"] == "not-supported"


@pytest.mark.parametrize("arguments, expected", [
    ("--min-counters 8", (12, "too-few-counters")),
    ("--require PERF_COUNT_HW_REF_CPU_CYCLES", (12, "event-missing")),
    ("--require PERF_COUNT_HW_INSTRUCTIONS,cycles:u,cycles:k,r11,task-clock", (0, None)),
    ("--require stalled-cycles-frontend", (0, None)),
    ("--require cycles,cycles:u,instructions,instructions:u,instructions:uk,r8,r08,r008,r11,r011", (0, None)),
])
def test_requirements(arm64, arguments, expected):
    status, verdict = check(arm64.guest("web1"), arguments)
    assert (status, verdict["reason"]) == expected


def test_from_inside_the_cause_of_no_pmu_is_not_claimed(lab):
    if lab.host.kernel < (6, 1):
        pytest.skip("an x86 guest is shown dead counters, and an arm64 one sees only the emulator")
    status, verdict = check(lab.guest("web2" if lab.options.arch == "arm64" else "web1"))
    assert (status, verdict["reason"], verdict["platform"]) == (10, "not-exposed", "qemu-kvm")
    assert (verdict["counters"], verdict["sampling"]) == (0, False)
    assert "vmperf check --vm" in verdict["fix"]


@pytest.mark.parametrize("name", ["web1", "web2"])
def test_paranoid_keeps_a_user_out_and_hides_the_pmu(arm64, name):
    guest = arm64.guest(name)
    set_paranoid(guest, 3)
    status, verdict = check(guest, user="user")
    assert (status, verdict["status"], verdict["reason"]) == (11, "denied", "paranoid")
    assert (verdict["counters"], verdict["sampling"]) == (None, None)
    assert {event["status"] for event in verdict["events"].values()} == {"denied"}
    assert check(guest, prefix="sandbox EACCES", user="user")[1]["reason"] == "seccomp"


def test_at_paranoid_2_a_user_counts_user_mode(arm64):
    guest = arm64.guest("web1")
    set_paranoid(guest, 2)
    status, verdict = check(guest, user="user")
    assert (status, verdict["counters"], verdict["sampling"]) == (0, 7, True)
    status, verdict = check(guest, "--require cycles:k", user="user")
    assert (status, verdict["reason"]) == (11, "paranoid")


def test_a_kernel_without_close_on_exec_gets_a_verdict(arm64):
    assert check(arm64.guest("web1"), prefix="sandbox rhel7")[0] == 0


def test_counters_that_others_share_are_not_busy(arm64):
    guest = arm64.guest("web1")
    guest.start("hold-counters 2 8 --flexible", ready="ready")
    status, verdict = check(guest)
    assert (status, verdict["counters"]) == (0, 7)


def test_only_free_counters_are_counted(arm64):
    guest = arm64.guest("web1")
    holder = guest.start("hold-counters 0 3", ready="ready")
    status, verdict = check(guest, "--min-counters 5")
    assert (status, verdict["counters"]) == (12, 4)
    assert f"hold-counters (pid {holder.pid}, 3 events)" in verdict["fix"]


def test_without_proc_sys_and_the_log_there_is_still_a_verdict(arm64):
    guest = arm64.guest("web1")
    guest.run_afterwards("rm -r /tmp/bare")
    guest.run("mkdir /tmp/bare && cp $(which vmperf-agent) /tmp/bare/")
    verdict = guest.run("chroot /tmp/bare /vmperf-agent check --json").json()
    assert (verdict["status"], verdict["platform"], verdict["counters"]) == ("working", "unknown", 7)

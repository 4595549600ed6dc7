"""Both programs, with just the capabilities and the system calls that their systemd units allow."""

import functools
import re
import signal

import pytest

from harness import Measurement
from programs import REPOSITORY, run, unpacked, unpacked_command

AGENT_UNIT = REPOSITORY / "guest-agent/package/vmperf-agent.service"
COLLECTOR_UNIT = REPOSITORY / "host-collector/package/vmperf.service"


def setting(unit, key):
    return re.search(f"^{key}=(.*)$", unit.read_text(), re.M)[1].split()


def numbers(header, macros):
    """The values that the macros have on arm64, which lacks some system calls."""
    source = f"#include <{header}>\n" + "".join(f"value {macro}\n" for macro in macros)
    output = run("aarch64-linux-gnu-gcc", "-E", "-P", "-", stdin=source).stdout
    return [int(number) for number in re.findall(r"^value (\d+)$", output, re.M)]


@functools.cache
def system_call_groups():
    listing = run(*unpacked_command(unpacked("systemd"), "usr/bin/systemd-analyze"), "syscall-filter").stdout
    blocks = (re.sub("#.*", "", block).split() for block in listing.split("\n\n"))
    return {words[0]: words[1:] for words in blocks if words}


def system_calls(names):
    for name in names:
        yield from system_calls(system_call_groups()[name]) if name.startswith("@") else [name]


def granted(unit):
    return numbers("linux/capability.h", setting(unit, "CapabilityBoundingSet"))


def confined(unit):
    names = system_calls(setting(unit, "SystemCallFilter"))
    calls = numbers("asm/unistd.h", (f"__NR_{name}" for name in names))
    limit = "ulimit -l unlimited; " if "\nLimitMEMLOCK=infinity\n" in unit.read_text() else ""
    return f"{limit}exec confined {','.join(map(str, granted(unit)))} {','.join(map(str, calls))}"


def capabilities(machine, pid):
    mask = int(re.search(r"CapPrm:\s*(\w+)", machine.run(f"cat /proc/{pid}/status").stdout)[1], 16)
    return {number for number in range(64) if mask >> number & 1}


def named(*names):
    return set(numbers("linux/capability.h", names))


@pytest.fixture
def agent(arm64):
    """In web1, in place of its usual one."""
    guest = arm64.guest("web1")
    guest.agent.kill()
    agent = guest.start(f"{confined(AGENT_UNIT)} {' '.join(setting(AGENT_UNIT, 'ExecStart'))}")
    agent.wait_for_line("listening on", "stderr")
    agent.guest = guest
    return agent


@pytest.mark.parametrize("paranoid", [2, 3])
def test_the_main_case_needs_no_more_than_the_units_grant(arm64, agent, paranoid):
    before = arm64.host.run("sysctl -n kernel.perf_event_paranoid").stdout
    arm64.host.run_afterwards(f"sysctl -w kernel.perf_event_paranoid={before}")
    arm64.host.run(f"sysctl -w kernel.perf_event_paranoid={paranoid}")
    loop = agent.guest.start("loop 200000000 --wait", ready="ready", user="user")
    arm64.host.run("chmod 666 /dev/kvm")
    arm64.host.run_afterwards("chmod 600 /dev/kvm")
    arm64.host.start("exec tiny-vm -accel kvm -name strangers", ready="ready", user="user")

    command = "vmperf stat --json --vm web1 --vm strangers -n loop -e instructions:u"
    with Measurement(arm64.host, f"{confined(COLLECTOR_UNIT)} {command}") as stat:
        loop.trigger()
        assert capabilities(arm64.host, stat.process.pid) == set()
        held = [capabilities(arm64.host, pid) for pid in arm64.host.run("pidof vmperf").stdout.split()]
    # The last is for the group of a history, which `stat` does not keep.
    for_dropping = named("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_CHOWN")
    # Debian's level 3 refuses perf events to all but CAP_SYS_ADMIN.
    for_dropping |= named("CAP_SYS_ADMIN") if paranoid == 2 else set()
    assert max(held, key=len) == set(granted(COLLECTOR_UNIT)) - for_dropping
    assert capabilities(agent.guest, agent.pid) == set(granted(AGENT_UNIT)) - named("CAP_NET_BIND_SERVICE")

    counted = stat.target("web1", "loop")["events"]["instructions:u"]["value"]
    assert counted == pytest.approx(200_000_000, rel=0.001)
    total = stat.total("web1")
    assert total["host"]["events"]["instructions"]["guest"]["value"] >= counted
    assert total["host"]["vcpu_run_ns"] > 0 and total["exits"]["total"] > 0
    assert stat.total("strangers")["host"]["vcpu_run_ns"] is not None
    assert "nobody" not in stat.result.stderr and "BPF" not in stat.result.stderr


@pytest.mark.parametrize("source", ["bpf", "ring"])
def test_the_broker_works_without_sys_admin_even_if_tracefs_is_not_mounted(arm64, source):
    arm64.guest("web1")
    before = arm64.host.run("sysctl -n kernel.perf_event_paranoid").stdout
    arm64.host.run_afterwards(f"sysctl -w kernel.perf_event_paranoid={before}")
    arm64.host.run("sysctl -w kernel.perf_event_paranoid=2; "
                   "umount /sys/kernel/tracing; umount /sys/kernel/debug/tracing; umount /sys/kernel/debug")
    arm64.host.run_afterwards(
        "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug")
    command = f"VMPERF_EXITS_SOURCE={source} exec vmperf stat --json --vm web1 -a --attribute-exits"
    with Measurement(arm64.host, command) as stat:
        held = [capabilities(arm64.host, pid) for pid in arm64.host.run("pidof vmperf").stdout.split()]
    assert named("CAP_PERFMON") <= max(held, key=len) and not named("CAP_SYS_ADMIN") & max(held, key=len)
    assert "unattributed" in stat.total("web1")["exits"] and "not counted" not in stat.result.stderr
    assert arm64.host.run("vmperf check --json").json()["status"] == "working"


def test_the_confined_agent_checks_and_profiles(arm64, agent):
    assert arm64.host.run("vmperf check --vm web1 --json").json()["status"] == "working"
    loop = agent.guest.start("loop 100000000 --wait", ready="ready", user="user")
    with Measurement(arm64.host, "vmperf profile --vm web1 -n loop -o /tmp/confined.folded"):
        loop.trigger()
    assert "main" in arm64.host.run("cat /tmp/confined.folded; rm /tmp/confined.folded").stdout
    asleep = arm64.host.run(f"vmperf profile --vm web1 -p {loop.pid} --off-cpu --with-idle -d 100ms")
    assert "> main >" in asleep.stdout


@pytest.mark.usefixtures("agent")
def test_the_confined_service_serves_and_reloads(arm64):
    arm64.host.run("mkdir -p /etc/vmperf /var/lib")
    arm64.host.copy_in(REPOSITORY / "host-collector/package/vmperf.ini", "/etc/vmperf/vmperf.ini")
    service = arm64.host.start(f"{confined(COLLECTOR_UNIT)} {' '.join(setting(COLLECTOR_UNIT, 'ExecStart'))}")
    service.wait_for_line("serving http", "stderr")
    for series in ('vmperf_agent_up{vm="web1".* 1$', 'vmperf_vm_exits_total{vm="web1"'):
        arm64.host.wait_until(f"wget -q -O - http://127.0.0.1:9817/metrics | grep -q '{series}'")
    reload = " ".join(setting(COLLECTOR_UNIT, "ExecReload")).replace("$MAINPID", str(service.pid))
    # systemd confines this command as it does the service, unless it starts with a plus.
    arm64.host.run(reload[1:] if reload.startswith("+") else f"{confined(COLLECTOR_UNIT)} {reload}")
    service.wait_for_line("reloaded", "stderr")
    assert service.stop(signal.SIGTERM).status == 0


def test_an_agent_started_by_hand_gives_up_what_it_does_not_need(arm64):
    guest = arm64.guest("web1")
    needed = set(granted(AGENT_UNIT)) - named("CAP_NET_BIND_SERVICE") | named("CAP_PERFMON")
    assert capabilities(guest, guest.agent.pid) == needed

"""`attach` and `detach` on a real guest without systemd, with a stand-in for libvirt and qemu-guest-agent."""

import base64
import gzip
import json
import signal
import subprocess

import pytest

from harness.fake_libvirt import (AGENT_UNRESPONSIVE, CONFIG_UNSUPPORTED, LIBRARY, FakeLibvirt, Hang,
                                  LibvirtError)
from programs import REPOSITORY

# Far smaller than the agent, and it never answers.
SILENT = "--agent-binary /usr/local/bin/idle"
STEPS = ["plug", "prepare", "guest-file-open", "guest-file-write", "guest-file-close", "install"]
APPARMOR = "<seclabel model='apparmor'><label>libvirt-x</label></seclabel>"
NO_PORT = "<controller type='pci' index='0' model='pcie-root'/>"
NOVA = ("<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'>"
        "<nova:name>shop</nova:name></nova:instance></metadata>")


@pytest.fixture
def guest(x86):
    return x86.guest("bare")


@pytest.fixture
def libvirt(x86, guest):
    libvirt = FakeLibvirt(x86.host, guest, cid=45)
    yield libvirt
    libvirt.unplug()
    guest.run("killall vmperf-agent; umount -l /run/vmperf-attach; rm -rf /run/vmperf-attach")


@pytest.fixture
def real_agent(x86, tmp_path):
    """The flag for a stripped agent, as the packages have it."""
    subprocess.run(["strip", "-o", tmp_path / "agent", REPOSITORY / "build/amd64/bin/vmperf-agent"],
                   check=True)
    x86.host.copy_in(tmp_path / "agent", "/tmp/agent")
    x86.host.run_afterwards("rm /tmp/agent")
    return "--agent-binary /tmp/agent"


def traces(lab, guest):
    """All that attach can have left."""
    found = guest.run("ls /run | grep vmperf-attach; grep -o vmperf-attach /proc/mounts; "
                      "pidof vmperf-agent >/dev/null && echo process; true").stdout.split()
    has_device = "vhost-vsock" in lab.host.run(f"ls -l /proc/{guest.pid}/fd").stdout
    return set(found) | ({"device"} if has_device else set())


def at(libvirt, step, action):
    """Calls `action` before the first time that the step is taken."""
    libvirt.before = lambda now: action() if now == step and libvirt.steps.count(step) == 1 else None


def failing(*error):
    def fail():
        raise LibvirtError(*error)
    return fail


def interrupt(libvirt):
    libvirt.vmperf.signal(signal.SIGINT, group=True)


def test_attach_measure_and_detach(x86, guest, libvirt, real_agent):
    for command in ("stat", "profile"):
        hint = x86.host.run(f"vmperf {command} --vm bare -n idle -d 0.1", check=False).stderr
        assert 'sudo vmperf attach bare"' in hint, command
    for flags, answer, status in (("--dry-run", "y\n", 0), ("", "n\n", 1), ("", "", 1)):
        result = libvirt.run(f"attach bare {real_agent} {flags}", stdin=answer)
        assert result.status == status and "1. plug a vsock device" in result.stdout, result
        assert not set(STEPS) & set(libvirt.steps)
        # Any command for the guest taints the domain.
        assert ("guest-info" in libvirt.steps) == ("tainted" in result.stdout) == (flags != "--dry-run")

    result = libvirt.run(f"attach bare {real_agent}", stdin="y\n")
    assert result.status == 0, result
    guest.start("idle", ready="ready")
    total = x86.host.run("vmperf stat --vm bare -n idle -d 0.3 --json").json_lines()[-1]
    assert total["targets"][0]["processes"] == 1
    assert guest.run("stat -c %a /run/vmperf-attach").stdout == "700\n"

    assert libvirt.run(f"attach bare --yes {real_agent}").status == 0 and libvirt.steps == ["dumpxml"]
    assert libvirt.run("detach bare --dry-run").status == 0 and "guest-info" not in libvirt.steps
    assert traces(x86, guest) == {"vmperf-attach", "process", "device"}
    assert libvirt.run("detach bare --yes").status == 0
    assert traces(x86, guest) == set()
    assert "nothing that vmperf attach added" in libvirt.run("detach bare").stdout


def test_an_agent_that_was_there_before_is_used_and_stays(x86, guest, libvirt):
    guest.start("vmperf-agent serve").wait_for_line("listening on", "stderr")
    assert libvirt.run(f"attach bare --yes {SILENT}").status == 0 and "prepare" not in libvirt.steps
    assert libvirt.run("detach bare --yes").status == 0
    assert traces(x86, guest) == {"process"}


def test_a_device_that_was_there_before_stays_when_the_agent_does_not_answer(x86, guest, libvirt):
    libvirt.plug("vsock0")
    result = libvirt.run(f"attach bare --yes --timeout 3s {SILENT}")
    assert result.status == 1 and "the agent is not connected" in result.stderr, result
    assert "The agent's last messages: ready" in result.stderr
    assert traces(x86, guest) == {"device"}


@pytest.mark.parametrize("step", STEPS)
def test_ctrl_c_at_each_step_undoes_all(x86, guest, libvirt, step):
    at(libvirt, step, lambda: interrupt(libvirt))
    result = libvirt.run(f"attach bare --yes {SILENT}")
    assert result.status == 1 and "interrupted" in result.stderr, result
    assert "nothing that this run added is left" in result.stderr and traces(x86, guest) == set()
    assert libvirt.steps.count("guest-file-open") == libvirt.steps.count("guest-file-close")


@pytest.mark.parametrize("step", STEPS)
def test_a_failure_at_each_step_undoes_all(x86, guest, libvirt, step):
    at(libvirt, step, failing("no space \x1b[2J left"))
    result = libvirt.run(f"attach bare --yes {SILENT}")
    assert result.status == 1 and r"no space \x1b[2J left" in result.stderr, result
    assert "nothing that this run added is left" in result.stderr and traces(x86, guest) == set()


def test_a_second_ctrl_c_says_what_is_left_and_detach_removes_it(x86, guest, libvirt):
    def twice(step):
        if step == "install":
            interrupt(libvirt)
        if step != "remove":
            return None
        interrupt(libvirt)
        raise Hang()

    libvirt.before = twice
    result = libvirt.run(f"attach bare --yes {SILENT}")
    assert result.stderr.count("this may be left") == 2 and "vmperf detach bare" in result.stderr, result
    assert traces(x86, guest) == {"vmperf-attach", "process", "device"}
    libvirt.before = lambda step: None
    assert libvirt.run("detach bare --yes").status == 0 and traces(x86, guest) == set()


def test_a_copy_that_was_changed_is_not_run(x86, guest, libvirt):
    other = base64.b64encode(gzip.compress(b"#!/bin/sh\n: >/run/ran\n")).decode()
    replace = f"echo {other} | base64 -d >/run/vmperf-attach/vmperf-agent.gz"
    at(libvirt, "install", lambda: guest.run(replace) and None)
    result = libvirt.run(f"attach bare --yes {SILENT}")
    assert result.status == 1 and "wrong SHA-256" in result.stderr, result
    assert guest.run("test -e /run/ran", check=False).status == 1 and traces(x86, guest) == set()


def reply(value):
    return json.dumps({"return": value})


@pytest.mark.parametrize("step, answer, message", [
    ("guest-info", None, "libvirt has not answered after 6.00 s"),
    ("guest-info", "y" * 300_000, "larger than the limit"),
    ("guest-exec-status", reply({"exited": False}), "has not happened after 1.00 s"),
    ("guest-exec-status", reply({"exited": True, "exitcode": 0, "out-data": "?"}), "malformed"),
    ("inspect", "[" * 9000, "malformed"),
], ids=["hangs", "floods", "never ends", "bad base64", "deep JSON"])
def test_a_hostile_guest_agent_is_bounded(x86, guest, libvirt, step, answer, message):
    def misbehave(now):
        if now == step and answer is None:
            raise Hang()
        return answer if now == step else None

    libvirt.before = misbehave
    result = libvirt.run(f"attach bare --yes --timeout 1s {SILENT}")
    assert result.status == 1 and message in result.stderr, result
    assert "plug" not in libvirt.steps and x86.host.run("pidof vmperf-libvirt", check=False).stdout == ""


def test_a_guest_agent_that_stops_half_way_leaves_a_list(x86, guest, libvirt):
    def silent_from_the_copy_on(step):
        if "guest-file-open" in libvirt.steps and step not in ("dumpxml", "unplug"):
            raise LibvirtError("Gastagent antwortet nicht", AGENT_UNRESPONSIVE)

    libvirt.before = silent_from_the_copy_on
    result = libvirt.run(f"attach bare --yes {SILENT}")
    assert "this may be left: the agent in the guest's /run/vmperf-attach" in result.stderr, result
    assert "--timeout 5m" in result.stderr and traces(x86, guest) == {"vmperf-attach"}
    # The next run starts by clearing that.
    at(libvirt, "prepare", lambda: interrupt(libvirt))
    assert "remove what an earlier run has left" in libvirt.run(f"attach bare --yes {SILENT}").stdout
    assert traces(x86, guest) == set()


def test_replies_are_parsed_without_privileges_and_one_run_has_the_vm(x86, libvirt):
    seen = {}

    def look():
        parent = "/proc/$(cut -d' ' -f4 /proc/$(pidof vmperf-libvirt)/stat)"
        seen["reader"] = x86.host.run(f"grep -E '^(Uid|CapPrm)' {parent}/status").stdout.split()
        seen["second"] = x86.host.run("vmperf detach bare --yes", check=False).stderr

    at(libvirt, "guest-info", look)
    libvirt.run(f"attach bare {SILENT}", stdin="n\n")
    assert seen["reader"] == ["Uid:", *["65534"] * 4, "CapPrm:", "0" * 16]
    assert "another vmperf attach or detach" in seen["second"]


@pytest.mark.parametrize("setting, flags, cause, fix", [
    ({"other_xml": APPARMOR, "plug_error": ["No file descriptor supplied via SCM_RIGHTS"]}, "",
     "AppArmor keeps", "apparmor_parser -r"),
    # libvirt's daemon words its errors in its own language.
    ({"other_devices": NO_PORT, "plug_error": ["Keine weiteren PCI-Slots"]}, "", "no free PCI port",
     "--config"),
    ({"plug_error": ["vhost-vsock-Gerät kann nicht geöffnet werden", CONFIG_UNSUPPORTED]}, "",
     "cannot plug in", "modprobe vhost_vsock"),
    ({"forbidden": {"guest-exec"}, "is_frozen": True}, "", "file systems are frozen", "virsh domfsthaw bare"),
    ({"guest_says": ("root", "root\nconfined")}, "", "SELinux policy confines", "Install vmperf-agent"),
    ({"guest_says": (r"release \d+\.\d+", "release 5.4")}, "", "runs Linux 5.4", "vmperf stat --vm bare"),
    ({"guest_says": ("root", "root\nsystemd 239")}, "", "has systemd 239", "install vmperf-agent"),
    ({"channel_state": None}, "", "no channel for qemu-guest-agent", "org.qemu.guest_agent.0"),
    ({"channel_state": "disconnected"}, "", "is not running in the guest", "systemctl start"),
    ({"forbidden": {"guest-exec"}}, "", "forbids guest-exec", "/etc/sysconfig/qemu-ga"),
    ({"forbidden": {"guest-file-write"}}, "", "forbids guest-file-write", "/etc/sysconfig/qemu-ga"),
    ({"guest_says": ("x86_64", "aarch64")}, "", "architecture is aarch64", "linux-arm64.tar.gz"),
    ({"guest_says": ("x86_64", "i686")}, "", "runs Linux on i686", "vmperf stat --vm bare"),
    ({}, "--persistent", "needs systemd", "leave out --persistent"),
    ({"is_defined": False}, "--persistent", "is transient", "leave out --persistent"),
    ({"other_xml": NOVA}, "--persistent", "OpenStack Nova", "leave out --persistent"),
], ids=lambda value: value if isinstance(value, str) and " " in value else "")
def test_each_obstacle_gets_its_cause_and_its_fix(x86, guest, libvirt, setting, flags, cause, fix):
    vars(libvirt).update(setting)
    if "plug_error" in setting:
        at(libvirt, "plug", failing(*setting["plug_error"]))
    result = libvirt.run(f"attach bare --yes {SILENT} {flags}")
    said, _, advice = result.stderr.partition("  fix: ")
    assert result.status == 1 and cause in said and fix in advice, result
    assert "prepare" not in libvirt.steps and "unplug" not in libvirt.steps
    assert ("plug" in libvirt.steps) == ("plug_error" in setting)


def test_what_stops_it_before_libvirt_is_asked(x86, libvirt):
    def refusal(arguments, user="root"):
        result = x86.host.run(f"vmperf attach {arguments}", check=False, user=user)
        return result.status, result.stderr

    assert refusal(f"bar {SILENT}") == (1, 'vmperf: no VM matches "bar"; the nearest is "bare"; '
                                           "only VMs that are running count\n")
    assert "takes root" in refusal(f"bare {SILENT}", "user")[1]
    assert "linked dynamically" in refusal("bare --agent-binary /usr/local/bin/vmperf")[1]
    assert "not a program" in refusal("bare --agent-binary /etc/passwd")[1]
    x86.host.run(f"rm {LIBRARY}")
    assert "libvirt0" in refusal(f"bare {SILENT}")[1]
    libvirt.publish("paused")
    assert "virsh resume bare" in refusal(f"bare {SILENT}")[1]
    x86.host.start("exec tiny-vm -accel kvm -name bare", ready="ready")
    status, message = refusal(f"bare {SILENT}")
    assert status == 2 and "matches 2 VMs" in message

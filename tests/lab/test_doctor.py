"""`doctor` on real guests. tests/unit/test_doctor.c has the checks that no lab can plant."""

import re
import signal

from harness.cgroups import CGROUPS, inside
from programs import REPOSITORY

FOUR = ["clocksource", "cpu-features", "emulated-disk", "emulated-nic"]


def start(lab, name, cpu, disk, card, kernel_arguments):
    lab.host.run(f"truncate -s 8M /tmp/{name}.raw")
    return lab.start_guest(name, programs=("vmperf", ), kernel_arguments=kernel_arguments, extra_arguments=[
        *cpu.split(), *f"{disk},file=/tmp/{name}.raw,format=raw".split(),
        "-netdev", "hubport,id=net,hubid=0", *f"{card},netdev=net,romfile=".split()])


def doctor(machine, arguments):
    result = machine.run(f"vmperf doctor --json {arguments}", check=False)
    (answer, ) = result.json_lines()
    warnings = {one["code"]: one["fix"] for one in answer["findings"] if one["severity"] == "warning"}
    assert result.status == (20 if warnings else 0), result.stderr
    return warnings, {one["code"] for one in answer["unchecked"]}


def test_four_slow_settings_are_found_and_their_printed_fixes_cure_them(x86):
    slow = start(x86, "slow", "-cpu qemu64", "-drive if=ide", "-device e1000", "clocksource=hpet")
    print(x86.host.run("vmperf doctor --vm slow", check=False).stdout)
    fixes, unchecked = doctor(x86.host, "--vm slow")
    assert (sorted(fixes), unchecked) == (FOUR, set())
    assert doctor(x86.host, f"--vm slow --ignore {','.join(FOUR)}")[0] == {}
    seen_inside, unchecked = doctor(slow, "--local")
    assert {"clocksource", "cpu-features"} <= set(seen_inside) and "host-swap" in unchecked

    x86.host.start("exec vmperf serve --vm slow")
    series = 'vmperf_vm_doctor_finding{.*code="clocksource",severity="warning"} 1'
    x86.host.wait_until(f"wget -q -O - http://127.0.0.1:9817/metrics | grep -q '{series}'")

    slow.agent.signal(signal.SIGSTOP)
    without_agent, unchecked = doctor(x86.host, "--vm slow")
    assert sorted(without_agent) == FOUR[1:] and "clocksource" in unchecked

    slow.kill()
    start(x86, "cured", *(re.search("`(.*?)`", fixes[code])[1] for code in FOUR[1:]), "")
    assert doctor(x86.host, "--vm cured")[0] == {}


def test_limits_below_the_vms_size_are_found(arm64):
    arm64.host.run(f"echo +cpu +memory >{CGROUPS}/cgroup.subtree_control; mkdir {CGROUPS}/tight")
    arm64.host.run_afterwards(f"rmdir {CGROUPS}/tight; echo -cpu -memory >{CGROUPS}/cgroup.subtree_control")
    arm64.start_guest("tight", wrapper=("sh", "-c", inside("tight", 'exec "$@"'), "sh"))
    assert doctor(arm64.host, "--vm tight")[0] == {}
    arm64.host.run(f"echo 240M >{CGROUPS}/tight/memory.high")
    assert list(doctor(arm64.host, "--vm tight")[0]) == ["memory-limit"]


def test_a_qemu_without_kvm_is_found(arm64):
    arm64.host.start("exec qemu-system-aarch64 -name emulated -M virt -S -nodefaults -display none")
    arm64.host.wait_until("vmperf doctor --vm emulated | grep -q 'warning no-kvm'")
    assert list(doctor(arm64.host, "--vm emulated")[0]) == ["no-kvm"]


def test_the_manuals_pipeline_passes_a_new_vm(arm64):
    script = re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/doctor.md").read_text(), re.S)[1]
    arm64.start_guest("new")
    assert arm64.host.run(f"set -e; cd /tmp; VM=new\n{script}").stderr == ""
    verdict, findings = arm64.host.run("cat /tmp/vpmu.json /tmp/doctor.json").json_lines()
    assert (verdict["status"], findings["type"]) == ("working", "doctor")

"""The rules, on saved facts.

The files format-1-*.json were saved in the lab. They must open in every release, so never edit them.
The others were written from public bug reports and vendors' manuals, not captured on those platforms.
"""

import itertools
import json
import re

import pytest

from programs import REPOSITORY

FACTS = REPOSITORY / "tests/fixtures/facts"
EXIT_STATUS = {"working": 0, "absent": 10, "denied": 11, "partial": 12, "busy": 13, "miscounting": 14,
               "unknown": 15}

# The fixture and its arguments; the status; the reason; words of the fix.
VERDICTS = [
    ("software-refused", "denied", "not-permitted", "SELinux"),
    ("paranoid", "denied", "paranoid", "perf_event_paranoid=2"),
    ("paranoid-2", "working", None, None),
    ("paranoid-2 --require cycles:k", "denied", "paranoid", ":u"),
    ("container-eperm", "denied", "seccomp", "--cap-add PERFMON"),
    ("container-enosys", "denied", "seccomp", "--cap-add PERFMON"),
    ("no-perf-events", "absent", "kernel-no-perf-events", "CONFIG_PERF_EVENTS"),
    ("never-scheduled", "busy", "counters-taken", "rezolus (pid 812"),
    ("never-scheduled --min-counters 4", "busy", "counters-taken", "nmi_watchdog"),
    ("never-scheduled --min-counters 7", "partial", "too-few-counters", "no more"),
    ("counts-nothing", "miscounting", "counts-nothing", "vmperf check --vm"),
    ("counts-double", "miscounting", "wrong-count", "do not trust"),
    ("counts-double --require cycles", "miscounting", "wrong-count", "do not trust"),
    ("aws-cache-misses-zero", "working", None, None),
    ("aws-cache-misses-zero --require cache-misses", "miscounting", "event-reads-zero", "whole socket"),
    ("gce-standard --require cache-misses", "partial", "event-missing", "=enhanced"),
    ("dead-beside-another", "miscounting", "too-few-counters", "fewer events"),
    ("waits-beside-another", "partial", "too-few-counters", "fewer events"),
    ("no-overflow-interrupt", "working", None, None),
    ("amd-zen3 --require PERF_COUNT_HW_REF_CPU_CYCLES", "partial", "cpu-lacks-event", "there is none"),
    ("amd-zen4 --require ref-cycles", "partial", "event-missing", "masks"),
    ("rhel7", "absent", "not-exposed", "-cpu host"),
    ("vm-named-model", "absent", "vmm-cpu-model", "migration"),
    ("vm-no-cpu-option", "absent", "vmm-cpu-model", "-cpu host"),
    ("vm-pmu-off", "absent", "vmm-pmu-off", "pmu=on"),
    ("vm-enable-pmu-off", "absent", "host-pmu-disabled", "reload"),
    ("vm-hybrid-host", "absent", "host-hybrid-cpu", "there is none"),
    ("vm-nested-host", "absent", "host-no-pmu", "Set-VMProcessor"),
    ("vm-host-pinned", "miscounting", "host-counters-taken", "rezolus (pid 812"),
    ("vm-host-watchdog", "miscounting", "host-counters-taken", "nmi_watchdog=0"),
    ("vm-host-innocent", "miscounting", "counts-nothing", "nothing on the host is holding"),
    ("vm-nothing-seen", "absent", "not-exposed", "may"),
    ("vm-arm64-default-cpu", "absent", "not-exposed", "may"),
    ("vm-firecracker", "absent", "platform-unsupported", "none on Intel"),
    ("vm-no-agent", "unknown", "agent-no-vsock", "vmperf-agent check"),
    ("host-mediated", "working", None, None),
    ("host-without-kvm", "absent", "host-no-kvm", "kvm_intel"),
    ("host-hybrid", "absent", "host-hybrid-cpu", "there is none"),
    ("format-1-local", "working", None, None),
    ("format-1-host", "busy", "host-counters-taken", "hold-counters"),
    ("format-1-vm", "miscounting", "host-counters-taken", "hold-counters"),
    ("format-1-vm-working", "working", None, None),
    ("format-1-vm-pretended", "miscounting", "host-no-pmu", "no setting of a VM"),
]

# A machine with no PMU: the fixture; the platform; the reason; words of the fix.
PLATFORMS = [
    ("qemu-kvm", "qemu-kvm", "not-exposed", "<pmu state='on'/>"),
    ("qemu-kvm-as-hyper-v", "qemu-kvm", "not-exposed", "-cpu host"),
    ("qemu-kvm-arm64", "qemu-kvm", "not-exposed", "pmu=on"),
    ("qemu-tcg", "qemu-tcg", "platform-unsupported", "use KVM"),
    ("openstack", "openstack", "not-exposed", "hw:pmu=true"),
    ("kubevirt", "kubevirt", "not-exposed", "host-passthrough"),
    ("firecracker", "firecracker", "platform-unsupported", "none on Intel or arm64"),
    ("cloud-hypervisor", "cloud-hypervisor", "not-exposed", "whenever the host can"),
    ("vmware", "vmware", "hypervisor-setting", 'vpmc.enable = "TRUE"'),
    ("hyper-v", "hyper-v", "hypervisor-setting", 'Set-VMProcessor NAME -Perfmon @("pmu")'),
    ("azure", "azure", "platform-unsupported", "no setting is known"),
    ("wsl2", "wsl2", "hypervisor-setting", "hardwarePerformanceCounters"),
    ("xen", "xen", "hypervisor-setting", "vpmu=on"),
    ("virtualbox", "virtualbox", "platform-unsupported", "no setting is known"),
    ("parallels", "parallels", "hypervisor-setting", "--pmu-virt on"),
    ("apple", "apple", "platform-unsupported", "no setting is known"),
    ("aws", "aws", "hypervisor-setting", "instance type"),
    ("gce", "gce", "hypervisor-setting", "--performance-monitoring-unit=standard"),
    ("gvisor", "gvisor", "platform-unsupported", "there is none"),
    ("kvm", "kvm", "not-exposed", "vmperf check --vm"),
    ("bare-metal", "bare-metal", "no-pmu-driver", "newer kernel"),
    ("unknown", "unknown", "not-exposed", "hypervisor"),
]


@pytest.fixture
def judge(vmperf_agent):
    def run(case):
        name, *arguments = case.split()
        result = vmperf_agent("check", "--json", "--facts", FACTS / f"{name}.json", *arguments, check=False)
        assert result.status == EXIT_STATUS[result.json()["status"]]
        return result.json()

    return run


@pytest.mark.parametrize("case, status, reason, advice", VERDICTS, ids=[row[0] for row in VERDICTS])
def test_verdict(judge, case, status, reason, advice):
    verdict = judge(case)
    assert (verdict["status"], verdict["reason"]) == (status, reason)
    assert advice in verdict["fix"] if advice else verdict["fix"] is None
    assert verdict["evidence"]


@pytest.mark.parametrize("case, platform, reason, advice", PLATFORMS, ids=[row[0] for row in PLATFORMS])
def test_platform(judge, case, platform, reason, advice):
    verdict = judge(case)
    assert (verdict["status"], verdict["platform"], verdict["reason"]) == ("absent", platform, reason)
    assert (verdict["counters"], verdict["sampling"]) == (0, False)
    assert advice in verdict["fix"]


def test_vmware_takes_an_administrator_and_no_sysctl(vmperf, judge):
    text = vmperf("check", "--facts", FACTS / "vmware.json", check=False).stdout
    assert "vpmc.enable" in text and "hypervisor's administrator" in text
    assert not re.search("sysctl|paranoid", text)
    assert judge("vmware")["needs_power_cycle"]


def test_what_was_not_measured_is_null(judge):
    for case in ("paranoid", "container-enosys", "vm-no-agent"):
        assert (judge(case)["counters"], judge(case)["sampling"]) == (None, None)
    assert judge("no-overflow-interrupt")["sampling"] is False


def test_without_an_agent_the_host_predicts(judge):
    assert judge("vm-no-agent")["predicted"]["reason"] == "vmm-cpu-model"


def test_a_host_says_what_it_has(judge):
    assert judge("host-mediated")["host"] == {
        "kvm": True, "vhost_vsock": True, "tracepoints": True, "mediated": True, "nmi_watchdog": False,
        "holders": [{"pid": 812, "name": "rezolus", "events": 96}]}


def test_the_manual_has_every_reason_and_platform():
    manual = (REPOSITORY / "docs/vpmu.md").read_text()
    sources = "".join(path.read_text() for path in (REPOSITORY / "common/diagnose").glob("*.c"))
    reasons = set(re.findall(r'\(diagnosis,\s+VPMU_\w+,\s+"([a-z-]+)"', sources))
    assert len(reasons) > 15
    assert [name for name in reasons | {row[1] for row in PLATFORMS} if f"`{name}`" not in manual] == []


def edited(change):
    facts = json.loads((FACTS / "vm-host-pinned.json").read_text())
    change(facts)
    return json.dumps(facts)


@pytest.mark.parametrize("text, complaint", [
    ("", "not a facts file"),
    ("\x7fELF\x1b[2J", "not a facts file"),
    ('{"schema": 1, "status": "working"}', "not a facts file"),
    ((FACTS / "vmware.json").read_text()[:200], "damaged"),
    ("[" * 100000, "damaged"),
    (" " * 2000000, "too large"),
    (edited(lambda facts: facts.update(version=2)), "version 2"),
    (edited(lambda facts: facts.pop("guest")), "guest"),
    (edited(lambda facts: facts["guest"].pop("software")), "software"),
    (edited(lambda facts: facts["guest"].update(paranoid="2")), "paranoid"),
    (edited(lambda facts: facts["guest"].update(counters=-1)), "counters"),
    (edited(lambda facts: facts["guest"]["events"].pop()), "instructions"),
    (edited(lambda facts: facts["guest"]["events"][0].pop("alone")), "no trial"),
    (edited(lambda facts: facts["guest"]["events"][0]["alone"].update(count=-1)), "impossible"),
    (edited(lambda facts: facts["host"]["machine"].update(events=[])), "host"),
], ids=itertools.count())
def test_a_bad_file_is_an_error_and_no_verdict(vmperf, tmp_path, text, complaint):
    (tmp_path / "facts").write_text(text)
    result = vmperf("check", "--facts", tmp_path / "facts", check=False)
    assert (result.status, result.stdout) == (1, "")
    assert complaint in result.stderr.split("facts: ", 1)[1] and "\x1b" not in result.stderr


def test_later_members_are_passed_over_and_text_stays_text(vmperf, tmp_path):
    text = edited(lambda facts: facts["guest"].update(later=[1], kernel="\x1b[2J\nfix:"))
    (tmp_path / "facts").write_text(text)
    result = vmperf("check", "--facts", tmp_path / "facts", check=False)
    assert result.status == 14 and "\\x1b[2J\\x0afix:" in result.stdout


@pytest.mark.parametrize("arguments, complaint", [
    ("--require branches", "say nothing of"), ("--require cycels", '"cycles"'),
    ("--min-counters 2", "how many")])
def test_a_question_that_the_facts_cannot_answer(vmperf, arguments, complaint):
    result = vmperf("check", "--facts", FACTS / "paranoid-2.json", *arguments.split(), check=False)
    assert (result.status, result.stdout) == (2, "") and complaint in result.stderr


def ran(name, kind, count, rounds=250_000, **more):
    return {"name": name, "kind": kind, "open": "ok", **more,
            "alone": {"rounds": rounds, "count": count, "enabled_ns": 90_000, "running_ns": 90_000}}


GOOD = [ran("cycles", "cycles", 251_000), ran("instructions", "instructions", 500_040)]
BROKEN = [ran("cycles", "cycles", 251_000), ran("instructions", "instructions", 2**32 - 2)]


@pytest.fixture
def judge_changed(vmperf_agent, tmp_path):
    """Judges a fixture whose guest, and host machine, have other facts."""
    def run(name, *arguments, host=None, **guest):
        facts = json.loads((FACTS / f"{name}.json").read_text())
        facts.get("guest", {}).update(guest)
        if host:
            facts["host"]["machine"].update(host)
        (tmp_path / "facts.json").write_text(json.dumps(facts))
        return vmperf_agent("check", "--json", "--facts", tmp_path / "facts.json", *arguments,
                            check=False).json()

    return run


@pytest.mark.parametrize("others, event, reason", [
    (GOOD, ran("branches", "branches", 250_010), None),
    (GOOD, ran("branches", "branches", 246_500), "wrong-count"),
    (GOOD, ran("r00c4", "branches", 0), "event-reads-zero"),
    (GOOD, ran("cycles:k", "nonzero", 0), "event-reads-zero"),
    (GOOD, ran("r0114", "other", 0), None),
    (GOOD, ran("r0114", "other", 2**47), "wrong-count"),
    (GOOD, ran("cache-references", "cache", 2**31 - 1, rounds=4096), "wrong-count"),
    (GOOD, {"name": "LLC-loads", "kind": "cache", "open": "ENXIO"}, "no-extra-register"),
    (BROKEN, ran("r0114", "other", 1000), "wrong-count"),
    (BROKEN, ran("cache-references", "cache", 5000, rounds=4096), "wrong-count"),
    (BROKEN, ran("branches", "branches", 250_010), None),
])
def test_a_required_event_is_held_to_what_is_known_of_it(judge_changed, others, event, reason):
    verdict = judge_changed("qemu-kvm", "--require", event["name"], events=[*others, event])
    assert verdict["reason"] == reason
    assert (verdict["events"][event["name"]]["status"] == "counted") == (reason is None)


@pytest.mark.parametrize("host_model, reason", [(85, None), (143, "cpu-model-mismatch")])
def test_an_encoding_for_another_cpu_model_is_not_trusted(judge_changed, host_model, reason):
    facts = {"host": {"cpu_family": 6, "cpu_model": host_model}, "cpu_family": 6, "cpu_model": 85,
             "events": [*GOOD, ran("dTLB-load-misses", "other", 3, model_specific=True)]}
    assert judge_changed("vm-named-model", "--require", "dTLB-load-misses", **facts)["reason"] == reason
    assert judge_changed("vm-named-model", **facts)["status"] == "working"


def test_nothing_is_predicted_from_the_cpu_option_on_amd(judge_changed):
    assert judge_changed("vm-no-agent", host={"cpu_vendor":
                                              "GenuineIntel"})["predicted"]["status"] == "absent"
    assert judge_changed("vm-no-agent", host={"cpu_vendor": "AuthenticAMD"})["predicted"] is None


@pytest.mark.parametrize("implementer, platform", [("0x61", "qemu-hvf"), ("0x00", "qemu-tcg"),
                                                   ("0x41", "qemu-tcg")])
def test_qemu_on_apples_hypervisor_is_not_emulation(judge_changed, implementer, platform):
    assert judge_changed("qemu-kvm-arm64", cpu_vendor=implementer, kvm_services=False,
                         dmi_product="QEMU Virtual Machine")["platform"] == platform


@pytest.mark.parametrize("provider, facts", [
    ("DigitalOcean", {"dmi_vendor": "DigitalOcean", "dmi_product": "Droplet", "acpi_oem": "BOCHS"}),
    ("Oracle Cloud", {"dmi_asset_tag": "OracleCloud.com"}),
])
def test_a_tenant_is_not_told_to_change_qemus_flags(judge_changed, provider, facts):
    verdict = judge_changed("qemu-kvm", **facts)
    assert verdict["platform"] == "cloud" and provider in verdict["cause"]
    assert not re.search("-cpu|pmu=|check --vm", verdict["cause"] + verdict["fix"])


def test_a_confidential_vm_is_named(judge_changed):
    verdict = judge_changed("gce", confidential="Intel TDX")
    assert (verdict["reason"], verdict["confidential"]) == ("confidential-vm", "Intel TDX")

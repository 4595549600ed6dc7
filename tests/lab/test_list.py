"""Finding VMs, whatever they lack and whatever their VMM is called."""

import pytest


def list_vms(lab):
    return {vm["name"]: vm for vm in lab.host.run("vmperf list --json").json_lines()}


def test_a_vm_is_listed_with_its_identity(lab):
    guest = lab.guest("web1")
    vm = list_vms(lab)["web1"]
    assert (vm["pid"], vm["vcpus"], vm["cid"]) == (guest.pid, 1, guest.cid)
    assert vm["id"] == vm["uuid"] == guest.options.uuid
    assert vm["agent"]["status"] == "connected"
    without_pmu = "miscounting" if lab.pretends_a_vpmu else "absent"
    assert vm["vpmu"]["status"] == {"arm64": "working", "amd64": without_pmu}[lab.arch]


def test_a_renamed_vmm_without_vsock_gets_its_host_side_and_a_hint(arm64):
    guest = arm64.start_guest("offline", binary="appliance", cid=None)
    vm = list_vms(arm64)["offline"]
    assert (vm["pid"], vm["exe"], vm["cid"]) == (guest.pid, "/usr/bin/appliance", None)
    assert (vm["agent"]["status"], vm["vpmu"]["status"]) == ("no-vsock", "unknown")

    with arm64.measure("--vm offline -n loop") as stat:
        guest.run("loop 50000000")
    assert stat.total("offline")["host"]["events"]["instructions"]["guest"]["value"] >= 50_000_000
    assert "vhost-vsock" in stat.result.stderr and "<vsock" in stat.result.stderr


@pytest.mark.main_job
def test_a_vm_without_an_agent_gets_its_host_side_and_a_hint(arm64):
    guest = arm64.guest("web1")
    guest.agent.kill()
    vm = list_vms(arm64)["web1"]
    assert (vm["agent"]["status"], vm["vpmu"]["status"]) == ("unreachable", "unknown")

    with arm64.measure("--vm web1 -n loop") as stat:
        guest.run("loop 50000000")
    total = stat.total("web1")
    assert total["host"]["events"]["instructions"]["guest"]["value"] >= 50_000_000
    assert all(event["value"] is None for target in total["targets"] for event in target["events"].values())
    assert "vmperf-agent" in stat.result.stderr


def test_only_holding_a_kvm_vm_makes_a_process_one(lab):
    tiny = lab.host.start("tiny-vm", ready="ready")
    impostor = lab.host.start("ln -f /usr/local/bin/idle /tmp/qemu-kvm; exec /tmp/qemu-kvm -name impostor",
                              ready="ready")
    vms = list_vms(lab)
    assert (vms["tiny-vm"]["pid"], vms["tiny-vm"]["vcpus"]) == (tiny.pid, 1)
    assert impostor.pid not in [vm["pid"] for vm in vms.values()]


def test_a_paused_guest_does_not_hold_up_the_list(arm64):
    arm64.guest("web2")
    arm64.guest("web1").pause()
    result = arm64.host.run("time -f %e -o /tmp/seconds vmperf list --json")
    agents = {vm["name"]: vm["agent"]["status"] for vm in result.json_lines()}
    assert (agents["web1"], agents["web2"]) == ("unreachable", "connected")
    assert float(arm64.host.read("/tmp/seconds")) <= 2


def test_an_unprivileged_user_is_told_what_is_missing(lab):
    lab.guest("web1")
    result = lab.host.run("vmperf list --json", user="user")
    assert "root" in result.stderr
    assert all(vm["agent"]["status"] != "connected" for vm in result.json_lines())

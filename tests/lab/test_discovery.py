"""Finding VMs, on a real kernel. The stand-ins hold a real KVM VM and have another VMM's command line."""

import json
import signal

UUID = "0c9d7e21-55ab-4f06-8e3d-b41a6f2c9d80"


def listed(lab, process, user="root"):
    rows = lab.host.run("vmperf list --json", user=user).json_lines()
    return next((row for row in rows if row["pid"] == process.pid), None)


def test_a_vm_is_known_by_its_descriptors_and_not_by_its_words(arm64):
    words = f"-name guest=db,,1 -accel kvm -smbios type=1,uuid={UUID} -device vhost-vsock-pci,guest-cid=77"
    real = arm64.host.start(f"exec tiny-vm {words}", ready="ready")
    twin = arm64.host.start(f"exec tiny-vm {words}", ready="ready")
    fake = arm64.host.start(f"exec idle {words}", ready="ready")

    row = listed(arm64, real)
    assert (row["name"], row["id"], row["vmm"], row["vcpus"]) == ("db,1", UUID, "qemu", 1)
    # It claims a CID, but does not hold /dev/vhost-vsock.
    assert (row["cid"], row["agent"]["status"]) == (None, "no-vsock")
    assert listed(arm64, twin)["id"].startswith(f"{UUID}-")
    assert listed(arm64, fake) is None


def test_a_jailed_firecracker_is_reached_through_its_config_file(arm64):
    arm64.host.run("mkdir -p /tmp/jail/run")
    arm64.host.run_afterwards("rm -r /tmp/jail")
    arm64.host.write("/tmp/jail/vm.json", json.dumps({"vsock": {"guest_cid": 3, "uds_path": "run/v.sock"}}))
    vmm = arm64.host.start("exec hybrid-vm /tmp/jail run/v.sock --id job-7 --no-api --config-file /vm.json",
                           ready="ready")
    row = listed(arm64, vmm)
    assert (row["vmm"], row["id"], row["agent"]["status"]) == ("firecracker", "job-7", "connected")


def test_a_vmm_cannot_borrow_another_ones_socket(arm64):
    arm64.host.run_afterwards("rm /tmp/own.sock /tmp/unused.sock")
    words = "--vsock cid=3,socket=/tmp/own.sock"
    owner = arm64.host.start(f"exec hybrid-vm / /tmp/own.sock {words}", ready="ready")
    other = arm64.host.start(f"exec hybrid-vm / /tmp/unused.sock {words}", ready="ready")
    row = listed(arm64, owner)
    assert (row["vmm"], row["agent"]["status"]) == ("cloud-hypervisor", "connected")
    assert listed(arm64, other)["agent"]["status"] == "unreachable"


def test_a_vm_that_is_made_late_and_in_steps_is_followed(arm64):
    anchor = arm64.host.start("exec tiny-vm -accel kvm -name step-anchor", ready="ready")
    vmm = arm64.host.start("exec hybrid-vm / - -accel kvm -name step-late", ready="ready")
    stat = arm64.host.start("exec vmperf stat --json --vm 'step-*' -I 100 --exits off")
    stat.wait_for_json(lambda record: record["vm"]["pid"] == anchor.pid)

    for vcpus in (None, 1, 2):
        vmm.signal(signal.SIGUSR1)
        record = stat.wait_for_json(
            lambda record: record["vm"]["pid"] == vmm.pid and (record["vm"]["vcpus"] or None) == vcpus)
    # No thread runs them, so none may be taken for a vCPU's.
    assert record["host"]["vcpu_run_ns"] is None


def test_a_new_vm_is_noticed_at_the_next_scan(arm64):
    arm64.host.start("exec tiny-vm -accel kvm -name prompt-anchor", ready="ready")
    stat = arm64.host.start("exec vmperf stat --json --vm 'prompt-*' -I 100 --exits off --host-events none")
    stat.wait_for_line()
    arm64.host.start("exec tiny-vm -accel kvm -name prompt-new", ready="ready")
    seen = len(stat.stdout.splitlines())
    # 3 s of the lab's clock: without KVM's announcement it would take 15.
    stat.wait_for_json(lambda record: record["vm"]["name"] == "prompt-new", limit=seen + 30)


def test_without_root_a_vm_is_shown_and_the_missing_right_is_named(arm64):
    guest = arm64.guest("web1")
    result = arm64.host.run("vmperf list --json", user="user")
    (row,) = (row for row in result.json_lines() if row["pid"] == guest.pid)
    assert (row["name"], row["agent"]["status"]) == ("web1", "unreachable")
    assert "CAP_SYS_PTRACE" in result.stderr

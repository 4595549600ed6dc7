"""Finding each platform's agent and names with no flags, and what a lying VMM gains by that.

Guests with a QEMU are real. The other VMMs are stand-ins that hold a real KVM VM.
"""

import json
import re
import shlex
import signal

import pytest

from harness.fake_libvirt import domain_xml, vsock_xml, write_status

UUID = "0c9d7e21-55ab-4f06-8e3d-b41a6f2c9d80"
SANDBOX = "5e" * 32
HOLD_VHOST = "exec 5<>/dev/vhost-vsock;"
NOVA = ("<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'>"
        "<nova:name>shop &amp; co</nova:name><nova:flavor><nova:name>small</nova:name></nova:flavor>"
        "</nova:instance></metadata>")


def listed(lab, process):
    return next(row for row in lab.host.run("vmperf list --json").json_lines() if row["pid"] == process.pid)


def reach(lab, process):
    row = listed(lab, process)
    return row["cid"], row["agent"]["status"]


def watch(lab, process):
    stat = lab.host.start(f"exec vmperf stat --json --vm pid:{process.pid} -I 200 "
                          "--exits off --host-events none")
    stat.wait_for_line()
    return stat


def await_agent(stat, status):
    """Within 5 s of the lab's clock. The periodic sweep would take 15 s or more."""
    seen = len(stat.stdout.splitlines())
    stat.wait_for_json(lambda record: record["agent"]["status"] == status, limit=seen + 25)


@pytest.fixture
def folder(x86):
    x86.host.run("mkdir -m 777 /tmp/vm")
    x86.host.run_afterwards("rm -r /tmp/vm")
    return "/tmp/vm"


@pytest.fixture
def users_may_run_vms(x86):
    x86.host.run("chmod 666 /dev/kvm /dev/vhost-vsock")
    x86.host.run_afterwards("chmod 600 /dev/kvm /dev/vhost-vsock")


def plug(guest, cid):
    guest.monitor("device_add", driver="vhost-vsock-pci", id="vsock", **{"guest-cid": cid})


def unplug(lab, guest):
    guest.monitor("device_del", id="vsock")
    lab.host.wait_until(f"! ls -l /proc/{guest.pid}/fd | grep -q vhost-vsock")


def test_a_device_that_is_plugged_into_plain_qemu_is_found_and_followed(x86):
    guest = x86.guest("bare")
    guest.start("vmperf-agent serve").wait_for_line("listening on", "stderr")
    stat = watch(x86, guest)
    for cid in (61, 62):
        plug(guest, cid)
        await_agent(stat, "connected")
        assert reach(x86, guest) == (cid, "connected")
        unplug(x86, guest)
        await_agent(stat, "lost")
    assert reach(x86, guest) == (None, "no-vsock")


def test_libvirts_status_outweighs_a_command_line(x86, users_may_run_vms):
    guest = x86.guest("web1")
    liar = x86.host.start(f"{HOLD_VHOST} exec tiny-vm -accel kvm -name web1 -uuid {guest.options.uuid} "
                          "-device vhost-vsock-pci,guest-cid=42", ready="ready", user="user")
    write_status(x86.host, "web1", guest.pid, domain_xml("web1", guest.options.uuid, vsock_xml(42), NOVA))
    assert reach(x86, guest) == (42, "connected") and listed(x86, guest)["aliases"] == ["shop & co"]
    assert listed(x86, liar)["agent"]["status"] == "mismatch" and listed(x86, liar)["aliases"] == []
    assert x86.host.run("vmperf stat --vm 'shop*' -d 0.1 --json").json_lines()[-1]["vm"]["pid"] == guest.pid


def test_a_cid_that_libvirt_has_changed_replaces_the_command_lines(x86):
    vmm = x86.host.start(f"{HOLD_VHOST} exec tiny-vm -accel kvm -uuid {UUID} "
                         "-device vhost-vsock-pci,guest-cid=70", ready="ready")
    write_status(x86.host, "db", vmm.pid, domain_xml("db", UUID, vsock_xml(71)))
    assert listed(x86, vmm)["cid"] == 71
    x86.host.run("chown user /run/libvirt/qemu/db.xml")
    assert listed(x86, vmm)["cid"] == 70, "only root's file is believed"


def test_a_users_own_libvirt_is_read_too(x86, users_may_run_vms):
    vmm = x86.host.start(f"{HOLD_VHOST} exec tiny-vm -accel kvm -name guest=db "
                         "-mon chardev=charmonitor,mode=control", ready="ready", user="user")
    status = f"<domstatus pid='{vmm.pid}'>{domain_xml('db', UUID, vsock_xml(72))}</domstatus>"
    x86.host.run("mkdir -p /run/user/1000/libvirt/qemu/run && cat >/run/user/1000/libvirt/qemu/run/db.xml",
                 stdin=status)
    x86.host.run_afterwards("rm -r /run/user")
    assert listed(x86, vmm)["cid"] == 72


def device_config(cid):
    return ('[device "a"]\n  driver = "virtio-rng-pci"\n\n'
            f'[device "b"]\n  driver = "vhost-vsock-pci"\n  guest-cid = "{cid}"\n')


def test_a_config_file_is_read_only_for_a_vmm_that_could_read_it(x86, folder, users_may_run_vms):
    """As under Incus: root starts QEMU, which reads the file and then becomes another user."""
    private = f"{folder}/shop_inner"
    x86.host.run(f"mkdir -m 700 {private} && ln -s {private}/qemu.conf {folder}/link")
    x86.host.write(f"{private}/qemu.conf", device_config(63))
    files = f"-readconfig {private}/qemu.conf -pidfile {private}/qemu.pid"
    guest = x86.start_guest("inner", cid=None, extra_arguments=[*files.split(), "-runas", "1000:1000"])
    guest.start_agent()
    assert reach(x86, guest) == (63, "connected") and listed(x86, guest)["aliases"] == ["shop/inner"]
    steps = x86.host.run(f"kill -STOP {guest.pid}; vmperf attach shop/inner; kill -CONT {guest.pid}").stdout
    assert "incus --project shop file push" in steps

    x86.host.write(f"{folder}/secret", device_config(64), 0o640)
    x86.host.write(f"{folder}/public", device_config(65))
    for words, cid in ((files, None), (f"-readconfig {folder}/link", None),
                       (f"-readconfig {folder}/secret", None),
                       (f"-readconfig {folder}/public", 65)):
        liar = x86.host.start(f"{HOLD_VHOST} exec tiny-vm -accel kvm {words}", ready="ready", user="user")
        assert listed(x86, liar)["cid"] == cid, words


def http_answer(body):
    text = json.dumps(body)
    return f"HTTP/1.1 200 \r\nContent-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}"


def start_with_api(lab, api, answer, words, socket="", user="root"):
    """`answer` is the path of what the stand-in's API sends back."""
    command = f"API_SOCKET={api} API_ANSWER={answer} exec hybrid-vm / {socket or api + '.vsock'} {words}"
    return lab.host.start(command, ready="ready", user=user)


def test_firecracker_is_asked_through_its_api(x86, folder):
    name = "f" * 63 + "1"
    x86.host.write(f"{folder}/answer",
                   http_answer({"vsock": {"guest_cid": 3, "uds_path": f"{folder}/api.vsock"}}))
    vmm = start_with_api(x86, f"{folder}/api", f"{folder}/answer", f"--id {name} --api-sock {folder}/api")
    row = listed(x86, vmm)
    assert (row["vmm"], row["name"], row["id"]) == ("firecracker", name, name)
    assert row["agent"]["status"] == "connected"
    assert vmm.stdout.splitlines()[1:] == ["GET /vm/config HTTP/1.1"]


def test_a_kata_sandbox_is_named_and_a_device_that_is_added_later_is_found(x86, folder):
    api = f"{folder}/{SANDBOX}/clh-api.sock"
    x86.host.run(f"mkdir {folder}/{SANDBOX}")
    x86.host.write(f"{folder}/answer",
                   http_answer({"config": {"vsock": None, "memory": {"size": 2**64 - 1}}}))
    vmm = start_with_api(x86, api, f"{folder}/answer",
                         f"--api-socket path={api} --platform system_uuid={UUID}",
                         socket=f"{folder}/v.sock")
    row = listed(x86, vmm)
    assert (row["name"], row["uuid"], row["agent"]["status"]) == (SANDBOX, UUID, "no-vsock")
    assert row["aliases"] == [f"sandbox-{SANDBOX}", "hybrid-vm"]

    stat = watch(x86, vmm)
    x86.host.write(f"{folder}/answer",
                   http_answer({"config": {"vsock": {"cid": 3, "socket": f"{folder}/v.sock"}}}))
    vmm.signal(signal.SIGUSR2)
    await_agent(stat, "connected")
    assert set(vmm.stdout.splitlines()[1:]) == {"GET /api/v1/vm.info HTTP/1.1"}


def test_an_api_that_lies_hangs_or_floods_gains_nothing(x86, folder, users_may_run_vms):
    x86.host.write(f"{folder}/answer",
                   http_answer({"vsock": {"guest_cid": 3, "uds_path": f"{folder}/roots.vsock"}}))
    honest = start_with_api(x86, f"{folder}/roots", f"{folder}/answer", f"--api-sock {folder}/roots")
    liars = [start_with_api(x86, f"{folder}/{number}", answer, f"--api-sock {folder}/{number}", user="user")
             for number, answer in enumerate((f"{folder}/answer", "/dev/null", "/dev/zero"))]
    for words in (f"--api-sock {folder}/roots", f"-accel kvm -qmp unix:{folder}/roots,server=on"):
        liars.append(x86.host.start(f"{HOLD_VHOST} exec tiny-vm {words}", ready="ready", user="user"))

    agents = {row["pid"]: row["agent"]["status"] for row in x86.host.run("vmperf list --json").json_lines()}
    assert agents[honest.pid] == "connected" and {agents[liar.pid] for liar in liars} == {"unreachable"}
    assert len(honest.stdout.splitlines()[1:]) == 1, "its API was called for itself alone"


def start_as(lab, folder, program, words, before=""):
    lab.host.run(f"ln -sf /usr/local/bin/tiny-vm {folder}/{program}")
    return lab.host.start(f"{before} exec {folder}/{program} {words}", ready="ready")


IN_A_CHILD = f"({HOLD_VHOST} exec sleep 1000) & until [ -e /proc/$!/fd/5 ]; do :; done;"


@pytest.mark.parametrize("program, words, before, expected, step", [
    ("crosvm", "run --name phone --vsock cid=66 kernel", IN_A_CHILD, ("crosvm", "phone", 66),
     "vmperf-agent serve"),
    ("crosvm", "run --cid 66 kernel", "", ("crosvm", "tiny-vm", None), "add --vsock"),
    ("lkvm", "run --name tool --vsock 67", HOLD_VHOST, ("kvmtool", "tool", 67), "vmperf-agent serve"),
    ("kvm", f"-id 104 -name mail -smbios type=1,uuid={UUID}", "", ("qemu", "mail", None), "qm set 104"),
    ("qemu-system-x86_64", "-drive file=/var/snap/multipass/common/data/multipassd/vault/instances/dev/a.img",
     "",
     ("qemu", "dev", None), "Multipass has no"),
    ("qemu-system-x86_64", "-avd Pixel_8", "", ("qemu", "Pixel_8", None), "device_add"),
    ("microvm@dns", "--cpus boot=1", "", ("cloud-hypervisor", "dns", None), "add-vsock"),
], ids=["crosvm", "crosvm without the device", "kvmtool", "Proxmox", "Multipass", "Android", "microvm.nix"])
def test_names_cids_and_steps_by_hand(x86, folder, program, words, before, expected, step):
    vmm = start_as(x86, folder, program, words, before)
    row = listed(x86, vmm)
    assert (row["vmm"], row["name"], row["cid"]) == expected
    assert row["aliases"] == {"mail": ["104"], "tiny-vm": []}.get(row["name"], ["tiny-vm"])
    result = x86.host.run(f"vmperf attach {row['name']}", check=False)
    assert result.status == 1 and step in result.stdout, result


def test_a_hostile_name_is_never_offered_for_pasting(x86):
    name = "a;$(reboot)'"
    vmm = x86.host.start(f"exec tiny-vm -accel kvm -name {shlex.quote(name)}", ready="ready")
    hint = x86.host.run(f"vmperf stat --vm pid:{vmm.pid} -n a -d 0.1").stderr
    steps = x86.host.run(f"vmperf attach {shlex.quote(name)}", check=False).stdout
    assert f"vmperf attach pid:{vmm.pid}" in hint and f"--vm pid:{vmm.pid}" in steps and name not in steps


def pretend_sysctls(lab, **values):
    """The lab's kernel is too old for them."""
    lab.host.run("mount -t tmpfs none /proc/sys/net && mkdir /proc/sys/net/vsock")
    lab.host.run_afterwards("umount /proc/sys/net")
    for name, value in values.items():
        lab.host.write(f"/proc/sys/net/vsock/{name}", f"{value}\n")


def test_a_vm_in_another_network_namespace_is_dialled_from_inside_it_or_not_at_all(x86):
    guest = x86.start_guest("pod", cid=68, wrapper=["unshare", "-n"])

    def sockets_inside():
        return int(re.search(r"used (\d+)", x86.host.read(f"/proc/{guest.pid}/net/sockstat").decode())[1])

    def agent_without_sys_admin():
        others = ",".join(str(number) for number in range(41) if number != 21)
        result = x86.host.run(f"confined {others} {','.join(map(str, range(450)))} "
                              "vmperf stat --vm pod -n a -d 0.1 --json --exits off --host-events none")
        return result.json_lines()[-1]["agent"]["status"], result.stderr

    assert agent_without_sys_admin()[0] == "connected", "on this kernel all namespaces have the same CIDs"
    pretend_sysctls(x86, ns_mode="local")
    status, message = agent_without_sys_admin()
    assert status == "unreachable" and "another network namespace" in message

    before = sockets_inside()
    await_agent(watch(x86, guest), "connected")
    assert sockets_inside() == before + 1


def test_an_unclaimed_cid_is_dialled_where_no_hypervisor_is_above(x86):
    x86.guest("web1")
    pretend_sysctls(x86, g2h_fallback=1)
    command = "vmperf stat --agent vsock:999 -n a -d 0.1"
    assert "is not dialled" not in x86.host.run(command, check=False).stderr
    # Without this device, vmperf cannot tell what is above.
    x86.host.run("mv /dev/vsock /dev/vsock.away")
    x86.host.run_afterwards("mv /dev/vsock.away /dev/vsock")
    assert "sysctl net.vsock.g2h_fallback=0" in x86.host.run(command, check=False).stderr


def test_an_agent_line_in_the_settings_hides_no_other_vm(x86, folder):
    x86.guest("web1")
    vmm = x86.host.start(f"exec hybrid-vm / {folder}/v.sock --id fn42 --start-time-us 1", ready="ready")
    x86.host.write(f"{folder}/ini", f"[serve]\nagent = fn42=hybrid:{folder}/v.sock\n")

    def served(flags, connected):
        with x86.scope():
            service = x86.host.start(f"exec vmperf serve -I 100 {flags}")
            service.wait_for_line("serving http", "stderr")
            scrape = "wget -q -O - http://127.0.0.1:9817/metrics"
            x86.host.wait_until(f"{scrape} | grep -q 'vmperf_agent_up{{vm=\"{connected}\".* 1$'")
            return set(re.findall(r'^vmperf_agent_up\{vm="(\w+)"', x86.host.run(scrape).stdout, re.M))

    assert served(f"--config {folder}/ini", "fn42") >= {"fn42", "web1"}
    assert served(f"--config {folder}/ini --vm web1", "web1") == {"web1"}
    assert served(f"--agent pid:{vmm.pid}=hybrid:{folder}/v.sock", "fn42") == {"fn42"}


def test_the_limit_on_links_is_named(x86):
    x86.guest("web1")
    x86.host.start("ulimit -n 2000; exec hold-vsock-ports", ready="ready")
    message = x86.host.start("exec vmperf serve --vm web1").wait_for_line("cannot be reached", "stderr")
    assert "no vsock source port below 1024 is free" in message


@pytest.mark.parametrize("oem, answer", [("FIRECK", "hello"), ("CLOUDH", "hello"), ("BOCHS ", "refusal")])
def test_the_agent_takes_a_high_port_only_under_a_vmm_that_guards_its_socket(x86, oem, answer):
    guest = x86.guest("web1")
    guest.run("mount -t tmpfs none /sys/firmware/acpi/tables && "
              f"echo 'FACP012345{oem}' >/sys/firmware/acpi/tables/FACP")
    guest.run_afterwards("umount /sys/firmware/acpi/tables")
    guest.start_agent("--no-profile")
    client = x86.host.start(f"vsock-client 42 817 {2**30 + len(answer) + ord(oem[0])}")
    client.write(bytes.fromhex("000000060a0408011001"))  # a hello
    frame = client.read(int.from_bytes(client.read(4), "big"))
    assert ("hello" if frame[0] == 0x0a else "refusal") == answer
    assert (b"/etc/default/vmperf-agent" in frame) == (answer == "refusal")


@pytest.mark.parametrize("stuck_on", ["-accel kvm -name stuck -readconfig /mnt/qemu.conf",
                                      "--api-socket /mnt/api.sock", "--vsock cid=3,socket=/mnt/v.sock"],
                         ids=["its configuration", "its API", "its vsock socket"])
def test_a_vmm_on_a_hung_file_system_stops_no_discovery(x86, stuck_on):
    x86.guest("web1")
    x86.host.run("grep -qw fuse /proc/filesystems || insmod /lib/modules/fuse.ko")
    x86.host.run_afterwards("umount -l /mnt")
    x86.host.start("exec hung-fs /mnt", ready="ready")
    stuck = x86.host.start(f"exec tiny-vm {stuck_on}", ready="ready")
    rows = {row["pid"]: row for row in x86.host.run("vmperf list --json | cat").json_lines()}
    assert rows[x86.guest("web1").pid]["agent"]["status"] == "connected"
    assert rows[stuck.pid]["name"] == ("stuck" if "-name" in stuck_on else "tiny-vm")

    stat = x86.host.start("exec vmperf stat --json -I 200 --exits off --host-events none")
    stat.wait_for_line()
    x86.host.start("exec tiny-vm -accel kvm -name newcomer", ready="ready")
    stat.wait_for_json(lambda record: record["vm"]["name"] == "newcomer")
    assert stat.stop().status == 0

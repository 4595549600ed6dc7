"""`attach` and `detach` from the Debian package, with real libvirt, AppArmor, systemd and qemu-guest-agent.

The tests share one guest, and each leaves it as it found it, apart from the last two.
"""

import re

import pytest

from harness.system_lab import BOOT_TIMEOUT, Domain

ROLE = "libvirt"
PATIENCE = "--timeout 5m"
RULE_FILE = "/etc/apparmor.d/local/abstractions/libvirt-qemu"
# systemd and its journal keep their own records of any unit that has run.
GUEST_STATE = """
find / /run -xdev \\( -path /var/log -o -path /run/log -o -path /run/systemd -o -path /run/udev \
    -o -path /usr/share -o -path /usr/lib/modules \\) -prune -o -print | sort | sha256sum
cut -d ' ' -f 2 /proc/mounts | sort
find /etc/systemd /run/systemd /run /var/lib -name '*vmperf*'
pgrep -l vmperf || true
"""


@pytest.fixture(scope="module")
def web1(system):
    domain = Domain(system.host, "web1")
    domain.boot()
    return domain


@pytest.fixture(scope="module")
def allowed(web1):
    """web1, once AppArmor lets it have a vsock device."""
    web1.allow_vsock_in_apparmor()
    return web1


def vmperf(host, arguments, check=True, **options):
    result = host.run(f"vmperf {arguments}", check=check, timeout=BOOT_TIMEOUT, **options)
    print(f"$ vmperf {arguments}\n{result.stdout}{result.stderr}")
    return result


def listed(host):
    (row,) = host.run("vmperf list --json").json_lines()
    return row


def definitions(domain):
    return domain.virsh("dumpxml").stdout, domain.virsh("dumpxml", "--inactive").stdout


def state(domain):
    return *definitions(domain), domain.run(GUEST_STATE)


def wait_for_metric(host, pattern):
    scrape = "busybox wget -q -O - http://127.0.0.1:9817/metrics"
    host.run(f"until {scrape} | grep -q '{pattern}'; do sleep 2; done", timeout=BOOT_TIMEOUT)


def test_apt_has_upgraded_the_release_and_restarted_its_service(host):
    assert re.search(r"upgrade vmperf:amd64 0\.1\.0 0\.2\.0", host.read("/var/log/dpkg.log").decode())
    wait_for_metric(host, 'vmperf_build_info{version="0.2.0"')


def test_debians_prometheus_is_admitted_and_a_stranger_is_not(host):
    host.write("/etc/prometheus/prometheus.yml", "scrape_configs: [{job_name: vmperf, scrape_interval: 5s, "
               "static_configs: [{targets: ['localhost:9817']}]}]\n")
    host.run_afterwards("systemctl stop prometheus")
    host.run("systemctl start prometheus", timeout=BOOT_TIMEOUT)
    query = "busybox wget -q -O - 'http://127.0.0.1:9090/api/v1/query?query=vmperf_build_info'"
    host.run(f"until {query} | grep -q 0.2.0; do sleep 3; done", timeout=BOOT_TIMEOUT)
    stranger = host.run("setpriv --reuid 1234 busybox wget -q -O - http://localhost:9817/", check=False)
    assert "403" in stranger.stderr and stranger.stdout == ""


def test_apparmor_is_named_and_the_printed_commands_cure_it(host, web1):
    assert "(enforce)" in host.run(f"cat /proc/{listed(host)['pid']}/attr/current").stdout
    before, rules = definitions(web1), host.run(f"cat {RULE_FILE}", check=False).stdout
    result = vmperf(host, f"attach web1 --yes {PATIENCE}", check=False)
    assert result.status == 1 and "AppArmor keeps" in result.stderr
    assert (definitions(web1), host.run(f"cat {RULE_FILE}", check=False).stdout) == (before, rules)

    host.run(" && ".join(re.findall(r"^    (\S.*)", result.stderr, re.M)))
    web1.virsh("attach-device", "/dev/stdin --live", stdin="<vsock><cid auto='no' address='77'/></vsock>")
    assert listed(host)["cid"] == 77
    assert "nothing that vmperf attach added" in vmperf(host, f"detach web1 --yes {PATIENCE}").stdout
    web1.virsh("detach-device-alias", "vsock0 --live")
    host.run("while virsh dumpxml web1 | grep -q vsock; do sleep 2; done")


def test_a_running_guest_is_attached_measured_and_left_as_it_was(host, allowed):
    before, boot = state(allowed), allowed.run("cat /proc/sys/kernel/random/boot_id")
    assert listed(host)["agent"]["status"] == "no-vsock"
    assert "vmperf attach web1" in vmperf(host, "stat --vm web1 -n yes -d 1s").stderr
    assert "transient unit" in vmperf(host, f"attach web1 --dry-run {PATIENCE}").stdout

    vmperf(host, f"attach web1 {PATIENCE}", stdin="y\n")
    assert "nothing to do" in vmperf(host, f"attach web1 {PATIENCE}").stdout
    confinement = allowed.run("systemctl show vmperf-attach -p Transient -p ProtectSystem; "
                              "grep -E '^(NoNewPrivs|Seccomp):' /proc/$(pgrep -o vmperf-agent)/status")
    assert confinement.split() == "ProtectSystem=strict Transient=yes NoNewPrivs: 1 Seccomp: 2".split()
    wait_for_metric(host, 'vmperf_agent_up{vm="web1".* 1$')

    allowed.start("exec nice yes >/dev/null")
    total = vmperf(host, "stat --vm web1 -n yes -d 5s --json").json_lines()[-1]
    # Each needs other capabilities and system calls of the unit.
    for flags, frame in (("-n yes", "write"), ("-n qemu-ga --off-cpu", "poll")):
        profile = host.start(f"exec vmperf profile --vm web1 {flags} -o /tmp/stacks.folded -- sh -c "
                             "'for i in 1 2 3; do virsh domtime web1; sleep 1; done'")
        assert profile.wait(BOOT_TIMEOUT).status == 0, profile.describe()
        assert frame in host.read("/tmp/stacks.folded").decode()
    allowed.run("pkill -x yes")
    (target,) = total["targets"]
    assert (total["agent"]["status"], target["processes"]) == ("connected", 1)
    assert 2e9 < target["events"]["task-clock"]["value"] < 1.1e9 * target["seconds"]

    vmperf(host, f"detach web1 --yes {PATIENCE}")
    assert state(allowed) == before
    assert allowed.run("cat /proc/sys/kernel/random/boot_id") == boot


def test_ctrl_c_during_the_copy_leaves_nothing(host, allowed):
    before = state(allowed)
    attach = host.start(f"exec vmperf attach web1 --yes {PATIENCE}")
    attach.wait_for_line(r"\] copy")
    # The helper has been given more than one piece of the file.
    host.run("until [ 0$(sed -n 's/^rchar: //p' /proc/$(pgrep -x vmperf-libvirt)/io) -gt 800000 ]; do "
             "sleep 0.1; done")
    attach.signal(2, group=True)
    result = attach.wait(BOOT_TIMEOUT)
    assert result.status == 1 and "nothing that this run added is left" in result.stderr, result.stderr
    assert state(allowed) == before


def test_a_guest_without_a_free_port_is_told_so(host, allowed):
    rng = "<rng model='virtio'><backend model='random'>/dev/urandom</backend><alias name='ua-filler'/></rng>"
    allowed.virsh("attach-device", "/dev/stdin --live", stdin=rng)
    result = vmperf(host, f"attach web1 --yes {PATIENCE}", check=False)
    allowed.virsh("detach-device-alias", "ua-filler --live")
    host.run("while virsh dumpxml web1 | grep -q ua-filler; do sleep 2; done")
    assert result.status == 1 and "no free PCI port" in result.stderr


def test_a_paused_guest_and_its_openstack_name_are_seen(host, web1):
    nova = "http://openstack.org/xmlns/libvirt/nova/1.1"
    web1.virsh("metadata", f"{nova} --live --key nova --set '<instance><name>shop front</name></instance>'")
    host.run_afterwards(f"virsh metadata web1 {nova} --live --remove")
    web1.virsh("suspend")
    host.run_afterwards("virsh resume web1")
    result = vmperf(host, "attach 'shop front' --yes", check=False)
    assert "the VM is paused" in result.stderr and "virsh resume web1" in result.stderr
    row = listed(host)
    assert (row["state"], row["aliases"]) == ("paused", ["shop front"])


def test_the_service_reloads_and_refuses_a_bad_file(host):
    host.run("systemctl reload vmperf")
    host.run_afterwards("sed -i '$d' /etc/vmperf/vmperf.ini; systemctl reload vmperf")
    host.run("echo 'nmae = x' >>/etc/vmperf/vmperf.ini")
    assert host.run("systemctl reload vmperf", check=False).status != 0
    wait_for_metric(host, "vmperf_config_last_reload_successful 0")


def test_the_packaged_agent_takes_flags_and_the_service_reaches_a_socket_in_tmp(host):
    host.run("dpkg --install /root/vmperf-agent_*.deb", timeout=BOOT_TIMEOUT)
    host.run_afterwards("dpkg --purge vmperf-agent; rm /etc/default/vmperf-agent")
    host.run("echo VMPERF_AGENT_FLAGS=--any-host-port >/etc/default/vmperf-agent; "
             "systemctl restart vmperf-agent")
    host.wait_until("journalctl -u vmperf-agent | grep -q listening && pgrep -f 'serve --any-host-por[t]'")

    host.start("exec vmperf-agent serve --listen unix:/tmp/agent").wait_for_line("listening on", "stderr")
    host.run("cp /etc/vmperf/vmperf.ini /tmp/")
    host.run_afterwards("mv /tmp/vmperf.ini /etc/vmperf/; systemctl restart vmperf")
    host.write("/etc/vmperf/vmperf.ini", "[serve]\nagent = extra=unix:/tmp/agent\n")
    host.run("systemctl restart vmperf")
    wait_for_metric(host, 'vmperf_agent_up{vm="extra".* 1$')


def test_a_transient_agent_is_made_persistent_and_both_are_removed(host, allowed):
    before = state(allowed)
    vmperf(host, f"attach web1 --yes {PATIENCE}")
    pid = allowed.run("pgrep -o vmperf-agent")
    vmperf(host, f"attach web1 --yes --persistent {PATIENCE}")
    assert allowed.run("systemctl is-enabled vmperf-attach-persistent; pgrep -o vmperf-agent") == (
        f"enabled\n{pid}")
    vmperf(host, f"detach web1 --yes {PATIENCE}")
    assert state(allowed) == before


def test_persistent_survives_a_reboot_and_a_power_cycle(host, allowed):
    definition, files = definitions(allowed)[1], allowed.run(GUEST_STATE)
    vmperf(host, f"attach web1 --yes --persistent {PATIENCE}")
    assert "nothing to do" in vmperf(host, f"attach web1 --persistent {PATIENCE}").stdout

    # Without a shutdown, which would only take longer.
    for restart in ("virsh reset web1", "virsh destroy web1 && virsh start web1"):
        boot = allowed.run("sync; cat /proc/sys/kernel/random/boot_id")
        host.run(restart)
        wait_for_metric(host, 'vmperf_agent_up{vm="web1".* 0$')
        wait_for_metric(host, 'vmperf_agent_up{vm="web1".* 1$')
        allowed.wait_for_boot()
        assert allowed.run("cat /proc/sys/kernel/random/boot_id") != boot

    vmperf(host, f"detach web1 --yes {PATIENCE}")
    assert "vsock" not in definitions(allowed)[0]
    assert (definitions(allowed)[1], allowed.run(GUEST_STATE)) == (definition, files)


def test_a_guest_agent_that_forbids_exec_or_has_stopped_is_named(host, allowed):
    allowed.start("mkdir -p /etc/qemu; "
                  "printf '[general]\\nblock-rpcs=guest-exec\\n' >/etc/qemu/qemu-ga.conf; "
                  "systemctl --no-block restart qemu-guest-agent")
    host.run("until virsh qemu-agent-command web1 '{\"execute\":\"guest-info\"}' | "
             "grep -q 'false,.name.:.guest-exec.,'; do sleep 2; done")
    assert "forbids guest-exec" in vmperf(host, "attach web1 --yes", check=False).stderr

    allowed.virsh("reset")
    assert "qemu-guest-agent is not running" in vmperf(host, "attach web1 --yes", check=False).stderr
    assert "vsock" not in definitions(allowed)[0]


def test_the_rpm_package_starts_and_stops_the_static_service(host):
    host.run("dpkg --purge vmperf && rpm --install --nodeps /root/vmperf-[0-9]*.rpm", timeout=BOOT_TIMEOUT)
    wait_for_metric(host, 'vmperf_vcpu_run_seconds_total{vm="web1"')
    assert host.run("systemctl is-enabled vmperf").stdout == "enabled\n"
    host.run("rpm --erase vmperf")
    assert host.run("pgrep -x vmperf || find /etc/systemd -name 'vmperf*'").stdout == ""

"""`vmperf serve` on a real KVM host."""

from harness import libvirt_arguments
from service import Page, assert_valid, eventually

NAME, UUID, CID = "db, primary", "7d1f3a52-9c0e-4b6a-8f21-5e4d3c2b1a09", 77


class Server:
    def __init__(self, lab, arguments):
        self.host = lab.host
        self.process = lab.host.start(f"vmperf serve -I 500 {arguments}")
        self.url = self.process.wait_for_line("serving http://", "stderr").split()[-1]

    def scrape(self):
        return Page(self.host.run(f"wget -q -O - {self.url}").stdout)

    def wait_for(self, accept):
        return eventually(lambda: accept(page := self.scrape()) and page,
                          lambda: f"{self.process.stderr}\n{self.scrape().text}", timeout=120)

    def wait_for_two_intervals(self):
        done = self.scrape().total("vmperf_intervals_total")
        return self.wait_for(lambda page: page.total("vmperf_intervals_total") >= done + 2)


def rise(before, after, name, **labels):
    return after.total(name, vm_id=UUID, **labels) - before.total(name, vm_id=UUID, **labels)


def test_it_picks_up_a_libvirt_guest_and_drops_it_when_it_is_killed(x86):
    x86.host.write("/tmp/serve.ini", "[vm db*]\nname = cpuid\nevents = task-clock, cycles\n")
    usual = Server(x86, "--config /tmp/serve.ini")
    assert usual.url == "http://127.0.0.1:9817/metrics"
    assert UUID not in usual.wait_for_two_intervals().text

    guest = x86.start_guest(NAME, cid=CID, arguments=libvirt_arguments(NAME, UUID, CID), agent=False)
    own = {"vm": NAME, "vm_id": UUID}
    page = usual.wait_for(lambda page: page.total("vmperf_vm_exits_total", **own) > 0)
    assert page.value("vmperf_vcpu_run_seconds_total", **own) > 0
    assert page.value("vmperf_vm_vcpus", **own) == 1
    assert page.value("vmperf_agent_up", **own) == 0

    guest.start_agent()
    workload = guest.start("cpuid 20000 --wait", ready="ready")
    detailed = Server(x86, f"--config /tmp/serve.ini --listen 127.0.0.1:0 --vm {UUID} "
                           "--exits time --per-vcpu --attribute-exits")
    for server in (usual, detailed):
        server.wait_for(lambda page: page.value("vmperf_target_processes", **own) == 1)
    before, detailed_before = usual.wait_for_two_intervals(), detailed.wait_for_two_intervals()
    workload.trigger()

    usual.wait_for(lambda page: page.total("vmperf_target_cpu_seconds_total", **own) > 0)
    page = usual.wait_for_two_intervals()
    assert 20_000 <= rise(before, page, "vmperf_vm_exits_total", reason="cpuid") < 21_000
    vpmu, cycles = ("miscounting", "counted") if x86.pretends_a_vpmu else ("absent", "not-supported")
    assert page.value("vmperf_vpmu_status", status=vpmu, **own) == 1
    assert page.value("vmperf_target_event_status", event="cycles", status=cycles, **own) == 1
    assert page.labels("vmperf_target_events_total", "event", **own) == (
        {"task-clock", "cycles"} if x86.pretends_a_vpmu else {"task-clock"})

    page = detailed.wait_for(lambda page: rise(detailed_before, page, "vmperf_target_exits_total") > 15_000)
    assert_valid(page)
    assert page.total("vmperf_per_vcpu_exits_total") == page.total("vmperf_vm_exits_total")
    assert page.value("vmperf_per_vcpu_run_seconds_total", vcpu="0") > 0
    assert page.value("vmperf_vm_exit_seconds_total", reason="cpuid", idle="false") > 0
    assert page.value("vmperf_vm_exit_seconds_total", reason="hlt", idle="true") > 0

    guest.kill()
    for server in (usual, detailed):
        server.wait_for(lambda page: UUID not in page.text)
        assert server.process.stop().status == 0


def test_a_guest_and_a_stranger_get_nothing(x86):
    guest = x86.start_guest("nosy", agent=False, extra_arguments=(
        "-netdev", "user,id=net", "-device", "virtio-net-pci,netdev=net,romfile="))
    server = Server(x86, "")
    assert server.wait_for(lambda page: "nosy" in page.text)
    guest.run("ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0")
    request = r"printf 'GET /metrics HTTP/1.0\r\n\r\n' | nc %s 9817"

    # Its QEMU runs as root, which may read the metrics.
    answer = guest.run(request % "10.0.2.2").stdout
    assert answer.startswith("HTTP/1.0 403") and "a guest's" in answer and "nosy" not in answer
    answer = x86.host.run(request % "127.0.0.1", user="user").stdout
    assert answer.startswith("HTTP/1.0 403") and "allow-user" in answer and "nosy" not in answer

    # Prometheus is installed while the service runs.
    x86.host.run_afterwards("sed -i s/^prometheus:/user:/ /etc/passwd")
    x86.host.run("sed -i s/^user:/prometheus:/ /etc/passwd; sleep 1")
    assert "nosy" in x86.host.run(request % "127.0.0.1", user="user").stdout

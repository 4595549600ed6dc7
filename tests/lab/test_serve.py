"""`vmperf serve` on a real KVM host."""

from harness import libvirt_arguments
from service import Page, eventually

NAME, UUID, CID = "db, primary", "7d1f3a52-9c0e-4b6a-8f21-5e4d3c2b1a09", 77


def test_it_picks_up_a_libvirt_guest_and_drops_it_when_it_is_killed(x86):
    x86.host.write("/tmp/serve.ini", "[vm db*]\nname = cpuid\nevents = task-clock, cycles\n")
    service = x86.host.start("vmperf serve --config /tmp/serve.ini -I 500")
    service.wait_for_line("serving http://127.0.0.1:9817/metrics", "stderr")

    def scrape():
        return Page(x86.host.run("wget -q -O - http://127.0.0.1:9817/metrics").stdout)

    def wait_for(accept):
        return eventually(lambda: accept(page := scrape()) and page,
                          lambda: f"{service.stderr}\n{scrape().text}", timeout=120)

    assert UUID not in wait_for(lambda page: page.total("vmperf_intervals_total") > 1).text
    guest = x86.start_guest(NAME, cid=CID, arguments=libvirt_arguments(NAME, UUID, CID), agent=False)
    own = {"vm": NAME, "vm_id": UUID}
    page = wait_for(lambda page: page.total("vmperf_vm_exits_total", **own) > 0)
    assert page.value("vmperf_vcpu_run_seconds_total", **own) > 0
    assert page.value("vmperf_vm_vcpus", **own) == 1
    assert page.value("vmperf_agent_up", **own) == 0

    guest.start_agent()
    workload = guest.start("cpuid 20000 --wait", ready="ready")
    before = wait_for(lambda page: page.value("vmperf_target_processes", **own) == 1)
    workload.trigger()
    done = scrape().total("vmperf_intervals_total")
    page = wait_for(lambda page: page.total("vmperf_intervals_total") > done + 1
                    and page.total("vmperf_target_cpu_seconds_total", **own) > 0)
    exits = [one.total("vmperf_vm_exits_total", reason="cpuid", **own) for one in (before, page)]
    assert 20_000 <= exits[1] - exits[0] < 21_000
    assert page.value("vmperf_vpmu_status", status="absent", **own) == 1
    assert page.value("vmperf_target_event_status", event="cycles", status="not-supported", **own) == 1
    assert page.labels("vmperf_target_events_total", "event", **own) == {"task-clock"}

    guest.kill()
    wait_for(lambda page: UUID not in page.text)
    assert service.stop().status == 0

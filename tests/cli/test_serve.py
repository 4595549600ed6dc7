"""`vmperf serve` with real agents: its page, its settings, and Debian's Prometheus as its client."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest

from programs import OPTIMISED, REPOSITORY, SANITIZED, run
from service import Page, assert_valid, eventually, http_get, prometheus_command, with_children

pytest_plugins = ["serving"]

METRICS = REPOSITORY / "host-collector/package"
CPU = "vmperf_target_cpu_seconds_total"


def dashboard_queries():
    dashboard = json.loads((METRICS / "dashboard.json").read_text())
    panels = {panel["title"]: " or ".join(query["expr"] for query in panel["targets"])
              for panel in dashboard["panels"]}
    return panels, [variable["query"] for variable in dashboard["templating"]["list"]]


def metric_names(text):
    return set(re.findall(r"\b(?:vmperf|process)_[a-z_]+", text))


def start_prometheus(start, folder, rules, *services):
    """Returns it, and a function that gives the series of a query."""
    (folder / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "vmperf",
                            "static_configs": [{"targets": [service.address for service in services]}]}]}))
    prometheus = start(*prometheus_command("prometheus"), f"--config.file={folder}/prometheus.yml",
                       f"--storage.tsdb.path={folder}/data", "--web.listen-address=127.0.0.1:0")
    address = re.search(r"address=(\S+)", prometheus.wait_for_line('msg="Listening on"', "stderr"))[1]

    def series_of(expression):
        status, text = http_get(address, "/api/v1/query?" + urlencode({"query": expression}))
        assert status in (200, 503), f"{expression}: {text}"
        return json.loads(text)["data"]["result"] if status == 200 else []

    return prometheus, series_of


@pytest.mark.slow
def test_the_dashboard_names_the_suffering_vm_of_two_hosts(serve, start_agent, start, own_copy, tmp_path):
    """The rules' five minutes are made ten seconds."""
    victim, rival, calm = own_copy("loop"), own_copy("loop"), own_copy("idle")
    for program in (victim, rival):
        start("taskset", "-c", min(os.sched_getaffinity(0)), program, "forever", ready="ready")
    start(calm, ready="ready")
    hosts = [serve("--agent", f"{vm}={start_agent().address}", "-n", program.name, "--as", "app", "-I", 200)
             for vm, program in (("shop", victim), ("blog", calm))]
    (tmp_path / "rules.yml").write_text((METRICS / "alerts.yml").read_text().replace("[5m]", "[10s]"))
    prometheus, series_of = start_prometheus(start, tmp_path, tmp_path / "rules.yml", *hosts)
    (query, ) = (query for query in dashboard_queries()[0].values() if "held_up" in query)
    eventually(lambda: len(series_of("vmperf_target_up offset 10s")) == 2, prometheus.describe)
    assert [one["metric"] for one in series_of(re.sub(r"\$\w+", ".*", query))] == [
        {"instance": hosts[0].address, "vm": "shop", "target": "app", "cause": "guest-contention"}]


@pytest.mark.slow
def test_prometheus_gives_a_known_rate_and_answers_the_dashboard(serve, agent, start, own_copy, tmp_path):
    steady = own_copy("steady")
    start(steady, 2000, ready="ready")
    service = serve("--agent", f"web={agent.address}", "-n", steady.name, "--as", "app", "-I", 50)
    prometheus, series_of = start_prometheus(start, tmp_path, METRICS / "alerts.yml", service)

    def query(expression):
        return [float(one["value"][1]) for one in series_of(expression)]

    faults = 'vmperf_target_events_total{vm="web", target="app", event="page-faults"}'
    eventually(lambda: query(f"{faults} offset 12s"), prometheus.describe)
    assert query(f"rate({faults}[12s])") == [pytest.approx(2000, rel=0.05)]

    values = {"$__rate_interval": "12s", "$instance": ".*", "$vm": ".*", "$target": ".*",
              "$event": "page-faults"}
    answers = {title: query(re.sub(r"\$\w+", lambda name: values[name[0]], expression))
               for title, expression in dashboard_queries()[0].items()}
    assert answers["Target events"] == [pytest.approx(2000, rel=0.05)]
    assert answers["VMs"] == answers["Agents"] == [1]
    for title in ("vPMUs", "Coverage", "Target CPU", "Intervals with low counts", "Collector CPU"):
        assert answers[title], title
    assert answers["Steal"] == [], "this guest has no host side"


def test_the_page_is_valid_and_has_what_the_dashboard_rules_and_manual_name(serve, agent):
    service = serve("--agent", f'a"b\\c={agent.address}', "-n", 'x"}\\', "-I", 50,
                    "--config", "/dev/null")
    page = service.wait_for_page(lambda page: page.select(CPU))
    assert_valid(page)
    assert page.value("vmperf_target_processes", vm=r"a\"b\\c", target=r"x\"}\\") == 0
    assert metric_names(str(dashboard_queries())) <= page.families
    assert metric_names((METRICS / "alerts.yml").read_text()) <= page.families
    assert metric_names((REPOSITORY / "docs/metrics.md").read_text()) == page.families


def test_the_rules_for_causes_are_those_of_the_table():
    assert (METRICS / "alerts.yml").read_text().endswith(run(SANITIZED / "tests/tools/cause-alerts").stdout)


def test_promtool_passes_the_rules_and_their_tests():
    run(*prometheus_command("promtool"), "check", "rules", "--lint-fatal", METRICS / "alerts.yml")
    run(*prometheus_command("promtool"), "test", "rules", REPOSITORY / "tests/fixtures/alerts_test.yml")


def test_counters_rise_across_restarts_of_the_process_and_the_agent(serve, start_agent, start, own_copy):
    loop = own_copy("loop")
    agent = start_agent()
    service = serve("--agent", f"web={agent.address}", "-n", loop.name, "-I", 50)
    seen = []

    def wait_until(accept):
        def note(page):
            seen.extend(value for _, value in page.select(CPU))
            return accept(page)

        return service.wait_for_page(note)

    for restart in ("process", "agent", "nothing"):
        goal = max(seen, default=0) + 0.1
        process = start(loop, "forever", ready="ready")
        wait_until(lambda page: page.total(CPU) > goal)
        process.kill()
        wait_until(lambda page: page.value("vmperf_target_processes") == 0)
        if restart == "agent":
            agent.stop(signal.SIGTERM)
            page = wait_until(lambda page: page.value("vmperf_target_up") == 0)
            assert page.value("vmperf_agent_up") == 0 and not page.select(CPU)
            agent = start_agent(path=agent.path)
    assert seen == sorted(seen)


def test_a_reload_changes_the_targets_and_a_bad_one_changes_nothing(serve, agent, start, own_copy, tmp_path):
    loop = own_copy("loop")
    start(loop, "forever", ready="ready")
    config = tmp_path / "vmperf.ini"  # in a folder that only its owner can read
    head = f"[serve]\ninterval = 50ms\nagent = web1={agent.address}\nagent = db={agent.address}\n"
    config.write_text(f"{head}[vm web*]\nname = {loop.name}, old\n")
    service = serve("--config", config, "-n", "flag")
    before = service.wait_for_page(lambda page: page.total(CPU) > 0.2 and len(page.select(CPU)) == 3)
    assert before.labels(CPU, "target", vm="web1") == {loop.name, "old"}
    assert before.labels(CPU, "target", vm="db") == {"flag"}

    def reload(text, answer):
        config.with_suffix(".new").write_text(text)
        config.with_suffix(".new").rename(config)
        service.signal(signal.SIGHUP, group=True)
        service.wait_for_line(answer, "stderr")

    reload(f"{head}[vm web*]\nname = {loop.name}, new\nevents = minor-faults\n", "reloaded [^;]*$")
    after = service.wait_for_page(lambda page: page.select(CPU, target="new"))
    assert after.labels(CPU, "target", vm="web1") == {loop.name, "new"}
    assert after.labels("vmperf_target_events_total", "event", vm="web1") == {"minor-faults"}
    assert after.value(CPU, target=loop.name) >= before.value(CPU, target=loop.name)

    reload(f"{head}[vm web*]\nnmae = other\n", f'{config}:6: there is no key "nmae"')
    refused = service.wait_for_page(lambda page: page.total(CPU) > after.total(CPU) + 0.1)
    assert refused.labels(CPU, "target", vm="web1") == {loop.name, "new"}
    assert refused.value("vmperf_config_last_reload_successful") == 0

    reload("[vm db]\n", r"under \[serve\] take a restart")
    last = service.wait_for_page(lambda page: page.labels(CPU, "vm", target="flag") == {"web1"})
    assert last.labels("vmperf_target_up", "vm") == {"web1"}
    assert last.value("vmperf_config_last_reload_successful") == 1


def test_the_example_settings_work_as_they_are_and_with_their_examples_on(serve, agent, tmp_path):
    example = REPOSITORY / "host-collector/package/vmperf.ini"
    page = serve("--agent", f"web1={agent.address}", "--config", example, "--history", "none", "-I",
                 50).wait_for_page(
        lambda page: page.value("vmperf_vpmu_status", status="unknown") == 0)
    assert not page.select("vmperf_target_up")

    uncommented = re.sub(r"^# (\[vm|(?!agent)[a-z-]+ = )", r"\1", example.read_text(), flags=re.M)
    (tmp_path / "on.ini").write_text(uncommented)
    service = serve("--agent", f"web1={agent.address}", "--config", tmp_path / "on.ini", "--history",
                    tmp_path / "history", "-I", 50)
    page = service.wait_for_page(lambda page: page.total("vmperf_target_up"))
    assert page.labels("vmperf_target_up", "target") == {"nginx", "php-fpm*", "redis"}


def test_it_serves_a_host_with_no_vm_and_only_its_own_paths(serve):
    service = serve("--vm", "none-such", "-I", 50)
    assert service.wait_for_intervals(2).value("vmperf_vms") == 0
    assert http_get(service.address, "/")[0] == 200
    assert http_get(service.address, "/other")[0] == 404
    assert http_get(service.address, "/metrics", "POST")[0] == 405
    assert http_get(service.address, "/metrics", "HEAD") == (200, "")
    service.signal(signal.SIGHUP)
    service.wait_for_line("no --config file", "stderr")


@pytest.mark.parametrize("request_bytes, start, end", [
    (b"GET /metrics?a=b HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", b"HTTP/1.0 200", b"\n"),
    (b"GET /metrics HTTP/1.1\r\nHost: h\r\n\r\n", b"HTTP/1.1 200", b"\n\r\n0\r\n\r\n"),
    (b"GET /metrics2 HTTP/1.1\r\n\r\n", b"HTTP/1.1 404", b"/metrics.\n"),
    (b"POST /metrics HTTP/1.1\r\nContent-Length: 9000\r\n\r\n" + bytes(9000), b"HTTP/1.1 405", b"Use GET.\n"),
    (b"\x16\x03\x01\x02\r\n", b"HTTP/1.1 400", b"\n"),
], ids=["HTTP/1.0", "chunks", "a longer path", "a body", "TLS"])
def test_each_kind_of_request_gets_a_whole_answer(serve, request_bytes, start, end):
    host, port = serve("--vm", "none-such").address.split(":")
    with socket.create_connection((host, int(port))) as client:
        client.sendall(request_bytes)
        client.shutdown(socket.SHUT_WR)
        answer = client.makefile("rb").read()
    assert answer.startswith(start) and answer.endswith(end)
    assert (b"chunked" in answer) == end.endswith(b"0\r\n\r\n")


def get_as(user, address, program="python3"):
    """The status and the start of the body, for a client of that user and with that name."""
    script = (f"import http.client, os; open('/proc/self/comm', 'w').write('{program}'); os.setuid({user}); "
              f"client = http.client.HTTPConnection('{address}'); client.request('GET', '/metrics'); "
              "answer = client.getresponse(); print(answer.status, answer.read(300).decode())")
    status, body = run(sys.executable, "-c", f"import encodings.idna; {script}").stdout.split(" ", 1)
    return int(status), body


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as other users")
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_only_admitted_users_can_read_it(start, vmperf_path, tmp_path, host):
    if host == "[::1]" and not Path("/proc/net/if_inet6").read_text():
        pytest.skip("this machine has no IPv6 loopback address")
    config = tmp_path / "vmperf.ini"
    config.write_text("[serve]\nallow-user = 4001, 'daemon'\n")
    service = start("env", "SUDO_UID=4000", "SUDO_GID=4000", vmperf_path, "serve", "--vm", "none-such",
                    "--listen", f"{host}:0", "--config", config, "--allow-user", "4002,4003")
    address = service.wait_for_line("serving http://", "stderr").split("/")[2]
    for user in (0, 1, 4000, 4001, 4003):
        assert get_as(user, address)[0] == 200
    for user in (4004, 65534):
        status, body = get_as(user, address)
        assert status == 403 and "allow-user" in body and "vmperf_" not in body
    for helper in ("passt.avx2", "slirp4netns", "qemu-system-x86"):
        refusal = "vmperf does not answer: this connection may be a guest's\n\n"
        assert get_as(0, address, helper) == (403, refusal)
    assert service.stop().status == 0


def test_it_can_be_scraped_when_it_is_out_of_descriptors(serve):
    service = serve("--vm", "none-such", build=OPTIMISED)
    used = {int(name) for name in os.listdir(f"/proc/{service.pid}/fd")}
    first_free = min(set(range(len(used) + 1)) - used)
    # As its own user, since root in a container may not change another user's limits.
    status = Path(f"/proc/{service.pid}/status").read_text()
    uid, gid = map(int, re.findall(r"^[UG]id:\s+(\d+)", status, re.M))
    subprocess.run(["prlimit", f"--pid={service.pid}", f"--nofile={first_free}"], user=uid, group=gid,
                   check=True)
    for _ in range(3):
        assert "vmperf_intervals_total" in http_get(service.address, "/metrics")[1]


def test_check_config_checks_and_starts_nothing(vmperf, tmp_path):
    config = tmp_path / "vmperf.ini"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config.write_text(f"[serve]\nlisten = 127.0.0.1:{taken.getsockname()[1]}\n[vm web*]\nname = nginx\n")
        result = vmperf("serve", "--check-config", "--config", config)
    assert (result.stdout, result.stderr) == (f"{config} is valid, with 1 [vm] section\n", "")
    config.write_text("[vm *]\nnmae = nginx\n")
    result = vmperf("serve", "--config", config, "--check-config", check=False)
    assert result.status == 2 and f'{config}:2: there is no key "nmae"' in result.stderr
    assert vmperf("serve", "--check-config", "--config", tmp_path / "none", check=False).status == 1
    default = vmperf("serve", "--check-config", check=False)
    assert "/etc/vmperf/vmperf.ini" in default.stdout + default.stderr


@pytest.mark.parametrize("arguments, status, message", [
    (["--top", "5"], 2, "not for serve"),
    (["-n", "a", "--per-process"], 2, "not for serve"),
    (["--allow-user", "root,no-such-user"], 2, 'this host has no user "no-such-user"'),
    (["--listen", "9817"], 2, "write it like 127.0.0.1:9817"),
    (["--config", "/none/such.ini"], 1, "/none/such.ini: No such file"),
    (["--config", __file__], 2, f"{__file__}:1: "),
    (["-n", "a", "-e", "cycels"], 2, 'the nearest is "cycles"'),
    (["--config", "/"], 1, "Is a directory"),
    ([f"--name=n{i}" for i in range(128)] + ["-e", "cs,faults,cycles,r1,r2,r3"], 2, "640"),
])
def test_what_cannot_be_served_is_refused(vmperf, arguments, status, message):
    result = vmperf("serve", "--listen", "127.0.0.1:0", *arguments, check=False)
    assert result.status == status and message in result.stderr, result.describe()


def test_it_fails_when_its_local_agent_dies(start, vmperf_path):
    service = start(vmperf_path, "serve", "--listen", "127.0.0.1:0", "--local", "-n", "none-such", "-I", 50)
    address = service.wait_for_line("serving http://", "stderr").split("/")[2]
    eventually(lambda: Page(http_get(address, "/metrics")[1]).total("vmperf_target_up"), service.describe)
    [agent] = [pid for pid in with_children(service.pid)
               if b"--fd" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(agent, signal.SIGKILL)
    assert service.wait().status == 1 and "the agent of --local has ended" in service.stderr


def test_a_port_that_is_taken_is_named(vmperf):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = vmperf("serve", "--listen", address, check=False)
    assert result.status == 1 and f"cannot listen on {address}: Address already in use" in result.stderr

"""`why` on local services that wait in known ways. tests/incidents/test_waits.py has real ones, in VMs."""

import shutil
import socket

import pytest


def free_address(host="127.0.0.1"):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            pytest.skip(f"this machine does not have the address {host}")
        return f"{host}:{probe.getsockname()[1]}"


@pytest.fixture
def service(start, workloads, tmp_path):
    """service(NAME, ARGUMENT...) runs the workload `waiters` under that name."""
    def start_as(name, *arguments):
        if not (tmp_path / name).exists():
            shutil.copy(workloads / "waiters", tmp_path / name)
        return start(tmp_path / name, *arguments, ready="ready")

    return start_as


@pytest.fixture
def why(vmperf):
    def first_cause(program, *where):
        answer = vmperf("why", *(where or ["--local"]), "--json", "-p", program.pid, "-d", 2.5).json()
        assert answer["targets"][0]["waits"]["requests_ns"] is not None
        return answer["targets"][0]["causes"][0]

    return first_cause


def test_a_mutex_convoy_is_named_with_both_functions(service, why):
    cause = why(service("orders", "convoy"))
    assert (cause["code"], cause["problem"], cause["function"]) == ("lock", True, "add_order")
    assert cause["culprit"]["kind"] == "thread" and "sleeps on a timer in flush_journal" in cause["message"]


def test_no_profile_leaves_only_the_function_out(service, why, start_agent):
    cause = why(service("orders", "convoy"), "--agent", start_agent("--no-profile").address)
    assert (cause["code"], cause["problem"], cause["function"]) == ("lock", True, None)
    assert "sleeps on a timer meanwhile" in cause["message"]


@pytest.mark.parametrize("way", ["127.0.0.1", "::1", "unix", "pipe"])
def test_a_slow_backend_is_named(service, why, socket_folder, way):
    front = free_address()
    if way == "pipe":
        proxy = service("proxy", "serve", front, "pipe", 200)
    else:
        back = socket_folder / "backend" if way == "unix" else free_address(way)
        service("backend", "serve", back, "sleep", 200)
        proxy = service("proxy", "serve", front, "call", back)
    service("client", "ask", front, 1 if way == "pipe" else 3)
    cause = why(proxy)
    assert (cause["code"], cause["problem"], cause["estimate"]) == ("upstream", True, True)
    assert cause["culprit"]["name"] == ("helper" if way == "pipe" else "backend")
    assert [(reason["code"], reason["problem"]) for reason in cause["because"]] == [("sleeping", False)]


def test_a_chain_ends_at_the_function_of_a_saturated_server_and_a_recording_keeps_it(
        service, vmperf, tmp_path):
    front, middle, back = (free_address() for _ in range(3))
    service("renderer", "serve", back, "spin", 100)
    service("gateway", "serve", middle, "call", back)
    proxy = service("proxy", "serve", front, "call", middle)
    service("client", "ask", front, 4)
    vmperf("record", "--local", "-p", proxy.pid, "-d", 7, "-o", tmp_path / "run")
    cause = vmperf("why", tmp_path / "run", "--json", "--from", "+4s").json()["targets"][0]["causes"][0]
    assert cause["culprit"]["name"] == "gateway" and cause["because"][0]["culprit"]["name"] == "renderer"
    # On a busy machine, it also waits for a CPU.
    causes = {last["code"]: last for last in cause["because"][0]["because"]}
    assert "guest-contention" in causes or causes["own-work"]["function"] == "render_page"
    vmperf("report", tmp_path / "run", "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count('<span class="step ') >= 2


def test_a_cycle_is_reported_as_one(service, why):
    """The two processes named ping are one target, which calls pong and is called by it."""
    first, second, last = free_address(), free_address(), free_address()
    service("ping", "serve", last, "sleep", 200)
    service("pong", "serve", second, "call", last)
    service("ping", "serve", first, "call", second)
    client = service("outer", "serve", outer := free_address(), "call", first)
    service("client", "ask", outer, 2)
    cause = why(client, "--local", "-n", "ping", "-n", "pong")
    while cause["because"]:
        cause = cause["because"][0]
    assert cause["code"] == "upstream" and "closes a cycle" in cause["message"]


def test_a_long_poll_is_listed_and_is_no_problem(service, why):
    service("events", "serve", address := free_address(), "sleep", 100_000)
    cause = why(service("client", "ask", address, 1))
    assert (cause["code"], cause["problem"], cause["next"]) == ("upstream", False, None)


def test_idle_pools_and_idle_connections_are_asleep(service, why):
    service("backend", "serve", address := free_address(), "sleep", 0)
    cause = why(service("pools", "pools", address))
    assert (cause["code"], cause["problem"]) == ("sleeping", False) and cause["share"] > 0.9


def test_a_one_way_stream_is_neither_a_call_nor_a_request(service, vmperf):
    service("logstore", "serve", address := free_address(), "sink")
    service("shipper", "ship", address)
    answer = vmperf("why", "--local", "--json", "-n", "shipper", "-n", "logstore", "-d", 2).json()
    assert [set(target["waits"].values()) for target in answer["targets"]] == [{0}, {0}]


def test_a_backend_that_only_sleeps_on_a_timer_has_no_problem(service, why):
    backend = service("backend", "serve", address := free_address(), "sleep", 200)
    service("client", "ask", address, 4)
    cause = why(backend)
    assert (cause["code"], cause["problem"]) == ("sleeping", False)
    assert "~4.0 requests in progress" in cause["evidence"][0] or "~3." in cause["evidence"][0]
    assert "with requests in progress" in cause["message"]


def test_a_request_that_is_being_computed_is_not_unserved(service, vmperf):
    backend = service("backend", "serve", address := free_address(), "spin", 100_000)
    service("client", "ask", address, 1)
    (target,) = vmperf("why", "--local", "--json", "-p", backend.pid, "-d", 1).json()["targets"]
    assert target["waits"]["requests_ns"] > 0.5e9 and target["waits"]["unserved_ns"] == 0


GO_POOL = """package main
import ("fmt"; "net"; "net/http")
func main() {
    jobs := make(chan int)
    for i := 0; i < 200; i++ { go func() { <-jobs }() }
    listener, _ := net.Listen("tcp", "127.0.0.1:0")
    go http.Serve(listener, nil)
    reply, _ := http.Get("http://" + listener.Addr().String())
    reply.Body.Close()
    fmt.Println("ready")
    select {}
}"""
JAVA_POOL = """public class Pool { public static void main(String[] arguments) throws Exception {
    var pool = java.util.concurrent.Executors.newFixedThreadPool(200);
    for (int i = 0; i < 200; i++) pool.submit(() -> {}).get();
    System.out.println("ready");
    new java.net.ServerSocket(0, 9, java.net.InetAddress.getLoopbackAddress()).accept();
} }"""


def test_an_idle_go_program_is_asleep(start, why, tmp_path):
    (tmp_path / "pool.go").write_text(GO_POOL)
    assert start("go", "build", "-o", tmp_path / "pool", tmp_path / "pool.go").wait(300).status == 0
    assert why(start(tmp_path / "pool", ready="ready"))["code"] == "sleeping"


@pytest.mark.slow
def test_an_idle_jvm_is_asleep(start, why, tmp_path):
    (tmp_path / "Pool.java").write_text(JAVA_POOL)
    assert why(start("java", tmp_path / "Pool.java", ready="ready"))["code"] == "sleeping"

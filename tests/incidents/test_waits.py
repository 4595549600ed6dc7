"""Services that are stuck on a lock or on another service, and services that only look as if they were."""

import json
import re

import pytest

from chain import DB, HOST, INSERT, LIMIT, MACS, WEB, start_chain
from guide import examples_in, gist
from harness import Lab, Measurement
from loads import POSTGRES, QUERY, spin_as
from programs import REPOSITORY
from scoring import LAB, problems_in


@pytest.fixture(scope="module")
def chain():
    with Lab(LAB) as lab:
        yield start_chain(lab)


@pytest.fixture(autouse=True)
def scope(chain):
    with chain.lab.scope():
        yield


def serve(machine, address, ms):
    machine.start(f"cp -f $(which waiters) /tmp/backend; exec /tmp/backend serve {address} sleep {ms}",
                  ready="ready")


def why(chain, arguments, seconds=3):
    return chain.lab.host.run(f"vmperf why --json -d {seconds} {arguments}", timeout=600).json()


def first_cause(answer):
    cause = answer["targets"][0]["causes"][0]
    print(json.dumps(cause, indent=1))
    return cause


def last_of(cause):
    return last_of(cause["because"][0]) if cause["because"] else cause


def test_a_mutex_convoy(chain):
    chain.web.start("waiters convoy", ready="ready")
    cause = first_cause(why(chain, "--vm web -n waiters"))
    assert (cause["code"], cause["problem"], cause["function"]) == ("lock", True, "add_order")
    assert "flush_journal" in cause["message"]


@pytest.mark.parametrize("address", [DB, "/tmp"])
def test_a_row_lock_is_found_without_naming_the_service(chain, address):
    update = "UPDATE stock SET count = count + 1;"
    clients = chain.lab.host if address == DB else chain.db
    clients.start(chain.pgbench(f"BEGIN; {update}\n\\sleep 600 s", "-t 1", address))
    clients.run("sleep 1")
    clients.start(chain.pgbench(update, "-c 3 -T 600", address))
    clients.run("sleep 2")
    (postgres,) = (target for target in why(chain, "--vm db")["targets"] if target["name"] == "postgres")
    cause = first_cause({"targets": [postgres]})
    assert (cause["code"], cause["problem"], cause["culprit"]) == ("lock", True, None)
    assert cause["function"] == "ProcSleep" and "cannot be known" in cause["evidence"][-1]
    assert cause["seconds"] == pytest.approx(3 * postgres["seconds"], rel=0.1)


@pytest.mark.parametrize("path, culprit", [
    ("local", ("guest-process", "backend", None)),
    ("other-vm", ("vm", "db", "backend")),
    ("elsewhere", ("address", f"{HOST}:8080", None))])
def test_nginx_behind_a_slow_backend(chain, record_property, path, culprit):
    host = chain.lab.host
    serve({"local": chain.web, "other-vm": chain.db, "elsewhere": host}[path], "0.0.0.0:8080", 500)
    with Measurement(host, "vmperf why --json --vm web -n nginx") as measurement:
        text = host.run(f"ab -q -n 32 -c 4 http://{WEB}/{path}").stdout
    cause = first_cause(measurement.result.json())
    waited = 32 * int(re.search(r"Total: +\d+ +(\d+)", text)[1]) / 1000
    record_property("score", f"ab: {waited:.1f} s; why: {cause['seconds']:.1f} s")
    assert (cause["code"], cause["problem"]) == ("upstream", True)
    assert tuple(cause["culprit"][key] for key in ("kind", "name", "process")) == culprit
    assert cause["seconds"] == pytest.approx(waited, rel=0.15)


def test_a_guest_cannot_have_another_vm_blamed_on_its_word(chain):
    """To `web`, the address has the MAC address of `db`. The requests really stay in `web`."""
    host = chain.lab.host
    chain.web.run_afterwards(f"arp -d {HOST}")
    serve(host, "0.0.0.0:8080", 600_000)
    chain.web.start(f"ab -q -s 600 -n 4 -c 4 http://{WEB}/elsewhere")
    chain.web.run(f"sleep 1; arp -s {HOST} {MACS['db']}")
    answer = why(chain, "--vm web -n nginx")
    cause = first_cause(answer)
    assert (cause["code"], cause["culprit"]["kind"], cause["because"]) == ("upstream", "address", [])
    assert "showed no such request" in cause["evidence"][-1] and answer["vm"]["name"] == "web"


def test_a_chain_over_two_vms_ends_at_the_limit(chain):
    chain.lab.afterwards(lambda: chain.db.limit_disk(iops=0))
    chain.db.limit_disk(iops=LIMIT)
    chain.lab.host.start(chain.pgbench(INSERT, "-c 4 -T 600"))
    chain.lab.host.run("sleep 2")
    cause = first_cause(why(chain, "--vm web -n nginx", 5))
    assert cause["culprit"] == {"kind": "vm", "name": "db", "pid": chain.db.pid, "process": "postgres"}
    assert (last_of(cause)["code"], last_of(cause)["culprit"]["kind"]) == ("io-wait", "limit")
    assert cause["next"] == last_of(cause)["next"]

    chain.lab.afterwards(chain.db.start_agent)
    chain.db.agent.kill()
    cause = first_cause(why(chain, "--vm web -n nginx", 5))
    assert cause["culprit"] == {"kind": "vm", "name": "db", "pid": chain.db.pid, "process": None}
    assert (last_of(cause)["code"], last_of(cause)["culprit"]["kind"]) == ("io-wait", "limit")


def start_redis(chain):
    chain.db.start(f"exec redis-server --bind {DB} --protected-mode no --save '' --enable-debug-command yes "
                   "--dir /tmp", ready=".*Ready to acc.*")


@pytest.mark.each_cause
def test_redis_saturated_by_one_command(chain):
    start_redis(chain)
    chain.lab.host.run(f"redis-benchmark -h {DB} -c 1 -n 1 debug populate 50000")
    chain.lab.host.start(f"redis-benchmark -q -h {DB} -c 5 -n 100000 keys 'nothing*'")
    cause = first_cause(why(chain, "--vm db -n redis-server"))
    assert (cause["code"], cause["problem"]) == ("own-work", True) and "keysCommand" in cause["message"]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_services_that_are_idle_or_keep_up_have_no_problem(chain, is_loaded):
    host = chain.lab.host
    start_redis(chain)
    serve(chain.web, "127.0.0.1:8081", 2)
    if is_loaded:
        host.start(chain.pgbench(INSERT, "-c 4 -R 20 -T 600"))
        host.start(f"{POSTGRES} while usleep 100000; do ab -q -n 2 -c 2 http://{WEB}/quick; "
                   f"redis-benchmark -q -h {DB} -c 2 -n 10 -t get; done >/dev/null")
        host.run("sleep 2")
    for arguments in ("--vm web -n nginx", "--vm db -n postgres", "--vm db -n redis-server"):
        # The two VMs and their clients share the lab's one CPU.
        problems = [cause for cause in problems_in(why(chain, arguments)) if cause["layer"] != "host"]
        assert not problems, f"{arguments}: {json.dumps(problems)}"


def follow(chain, *examples):
    for command, shown in examples:
        printed = chain.lab.host.run(command, timeout=600).stdout
        print(f"host# {command}\n{printed}")
        assert gist(printed) == gist(shown)


@pytest.mark.each_cause
def test_the_guide_on_a_neighbour(chain):
    before, after = examples_in("docs/guide.md", "A database is slow")
    chain.lab.host.start(chain.pgbench(f"{QUERY}\n\\sleep 50 ms", "-T 600", DB))
    with chain.lab.scope():
        tasks = f"$(ls /proc/{chain.web.pid}/task)"
        chain.lab.host.run_afterwards(f"renice 0 -p {tasks}")
        chain.lab.host.run(f"renice -5 -p {tasks}")
        spin_as(chain.web, "ffmpeg")
        follow(chain, before)
    follow(chain, after)


@pytest.mark.each_cause
def test_the_guide_and_the_readme_on_a_chain(chain):
    before, after = examples_in("docs/guide.md", "A web server hangs")
    assert examples_in("README.md") == [before]
    chain.lab.afterwards(lambda: chain.db.limit_disk(iops=0))
    with chain.lab.scope():
        chain.db.limit_disk(iops=LIMIT)
        chain.lab.host.start(chain.pgbench(INSERT, "-c 4 -T 600"))
        chain.lab.host.run("sleep 2")
        follow(chain, before)
    chain.db.limit_disk(iops=0)
    chain.lab.host.start(chain.pgbench(INSERT, "-c 4 -R 10 -T 600"))
    chain.lab.host.run("sleep 2")
    follow(chain, after)


@pytest.mark.each_cause
def test_the_guide_on_a_lock_in_the_night_and_the_readmes_commands(chain):
    host, update = chain.lab.host, "UPDATE stock SET count = count + 1;"
    service = host.start("mkdir -p /var/lib; exec vmperf serve --history /var/lib/vmperf")
    service.wait_for_line("serving", "stderr")
    host.start(chain.pgbench(update, "-c 3 -R 30 -T 600", DB))
    host.run("sleep 12")
    host.run(chain.pgbench(f"BEGIN; {update}\n\\sleep 6 s\nEND;", "-t 1", DB))
    host.run("sleep 12")
    follow(chain, *examples_in("docs/guide.md", "It was slow"))
    readme = (REPOSITORY / "README.md").read_text()
    # tests/libvirt/ runs the other two.
    for command in re.findall(r"^sudo (vmperf (?!attach|detach)[^#\n]*)", readme, re.M):
        result = host.run(f"cd /tmp; {command.replace('-d 10s', '-d 1s')}", check=False, timeout=600)
        assert result.status == (20 if "warning" in result.stdout else 0) and result.stdout, result.stderr

"""`vmperf profile --off-cpu` on this machine."""

import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from browser import Browser
from profiles import Folded
from profiling import build, needs_root
from programs import SANITIZED, run

pytestmark = [needs_root, pytest.mark.skipif(not Path("/sys/kernel/btf/vmlinux").exists(),
                                             reason="this kernel has no BTF")]

CONVOY = """
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int sink;
__attribute__((noinline)) void ask_backend(void) { sink = usleep(4000); }
__attribute__((noinline)) void update_cache(void) {
    pthread_mutex_lock(&lock);
    ask_backend();
    sink = pthread_mutex_unlock(&lock);
}
static void *work(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (int i = 0; i < 25; i++) update_cache();
    return unused;
}
int main(void) {
    pthread_t threads[8];
    for (int i = 0; i < 8; i++) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
}"""


def off_cpu(*arguments):
    return run(SANITIZED / "bin/vmperf", "profile", "--local", "--off-cpu", *arguments)


def sleeps_of(folder, *arguments):
    result = off_cpu("-o", folder / "out.folded", *arguments)
    return Folded((folder / "out.folded").read_text()), result


def seconds(label, result):
    number, unit = re.search(rf"{label} +([\d.]+) (\w+)", result.stdout).groups()
    return float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}[unit]


def assert_known_sleeps(long_us, short_us, turns, workload):
    """A sleep is never cut short, but a busy host can prolong it. The workload's own clock bounds that."""
    elapsed_us = int(re.search(r"elapsed_us (\d+)", workload.stdout)[1])
    assert long_us > 0.98 * turns * 30_000 and short_us > 0.98 * turns * 10_000
    assert long_us + short_us < 1.01 * elapsed_us


def assert_known_stacks(stacks, turns, workload):
    long_us, short_us = (stacks.under("sleeps").weight_in_order("main", name, "do_nanosleep")
                         for name in ("long_sleep", "short_sleep"))
    assert_known_sleeps(long_us, short_us, turns, workload)


def test_sleeps_of_30_and_10_ms_get_their_time(workloads, tmp_path):
    stacks, result = sleeps_of(tmp_path, "--", workloads / "sleeps", 50)
    assert_known_stacks(stacks, 50, result)
    assert stacks.under("sleeps").percent("sleep_in_turns") > 98
    assert "sampled" not in result.stderr


NAPS = """
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static void *nap(void *number) {
    char name[16];
    sprintf(name, "nap%ld", (long)number);
    pthread_setname_np(pthread_self(), name);
    for (int i = 0; i < 20; i++) usleep(100000);
    return 0;
}
int main(void) {
    pthread_t threads[100];
    for (long i = 0; i < 100; i++) pthread_create(&threads[i], 0, nap, (void *)i), usleep(1000);
    for (int i = 0; i < 100; i++) pthread_join(threads[i], 0);
}"""


def test_not_one_of_2000_sleeps_is_lost(tmp_path):
    """Some kernels now and then report neither a thread's wakeup nor the switch to it."""
    stacks, _ = sleeps_of(tmp_path, "--per-thread", "--", build(tmp_path / "naps", NAPS))
    assert min(stacks.under("naps").under(f"nap{number}").total for number in range(100)) > 19.5 * 100_000


def test_a_convoy_shows_the_function_that_sleeps_under_the_lock(tmp_path):
    stacks, result = sleeps_of(tmp_path, "--per-thread", "--", build(tmp_path / "convoy", CONVOY, "-O2"))
    workers = stacks.under("convoy").under("worker")
    assert workers.percent("update_cache") > 95
    assert workers.percent("ask_backend") / 100 * workers.total >= 0.95 * 8 * 25 * 4000
    assert sum(workers.percent(name) for name in workers.names if "pthread_mutex_lock" in name) > 50
    assert re.search(r"update_cache +convoy\n.* ask_backend +convoy\n", result.stdout), result.stdout


IDLE_POOL = """
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static void *await_work(void *unused) {
    for (pthread_mutex_lock(&lock);;) pthread_cond_wait(&has_work, &lock);
}
void flush_journal(void) { usleep(5000); }
int main(void) {
    pthread_t thread;
    for (int i = 0; i < 199; i++) pthread_create(&thread, 0, await_work, 0);
    usleep(100000);
    puts("ready");
    fflush(stdout);
    for (;;) flush_journal();
}"""


@pytest.mark.parametrize("screen", [(1280, 900, False), (390, 760, True)], ids=["desktop", "phone"])
def test_idle_workers_do_not_hide_the_one_that_works(start, tmp_path, screen, screenshot):
    pool = start(build(tmp_path / "pool", IDLE_POOL), ready="ready")
    table = off_cpu("-p", pool.pid, "-d", 0.5, "-o", tmp_path / "out.html").stdout
    assert re.search(r"of waiting for work.*\n.*\n *100.0% .* flush_journal", table), table
    assert re.search(r"function +file\n *99\.\d% .* await_work",
                     off_cpu("-p", pool.pid, "-d", 0.5, "--with-idle").stdout)
    with Browser(*screen) as browser:
        browser.open(tmp_path / "out.html")
        screenshot(browser)
        name, figures = browser.evaluate("document.querySelector('#selection').innerText").splitlines()[:2]
        own, _, _, _, first, *_ = browser.evaluate("document.querySelector('tbody tr').innerText").split()
        assert name == first == "flush_journal" and f"{own} in itself" in figures


def test_a_sleep_in_a_page_fault_is_shown_as_that(tmp_path):
    source = """
        #include <fcntl.h>
        #include <linux/userfaultfd.h>
        #include <string.h>
        #include <sys/ioctl.h>
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            char *page = mmap(0, 65536, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            int faults = syscall(SYS_userfaultfd, 0);
            if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}) || ioctl(faults, UFFDIO_REGISTER,
                    &(struct uffdio_register){{(long)page, 65536}, UFFDIO_REGISTER_MODE_MISSING}))
                return 77;
            alarm(1);
            return !strchr(page, 'x');
        }"""
    result = run(SANITIZED / "bin/vmperf", "profile", "--local", "--off-cpu", "--",
                 build(tmp_path / "fault", source), check=False)
    if result.status == 77:
        pytest.skip("this kernel has no userfaultfd")
    assert re.search(r"function +file\n *(9\d|100)\.\d% .* \[page fault\]", result.stdout), result.describe()


def test_a_sleep_that_began_before_and_lasts_to_the_end_counts(start, workloads, tmp_path):
    asleep = start(workloads / "idle", ready="ready")
    stacks, result = sleeps_of(tmp_path, "-p", asleep.pid, "-d", 1)
    assert stacks.percent("main") == 100 and 950_000 < stacks.total < 3_000_000
    assert "in 1 sleep)" in result.stdout


def test_waiting_for_a_cpu_is_not_sleep(start, workloads, tmp_path):
    cpu = min(os.sched_getaffinity(0))
    loops = [start("taskset", "-c", cpu, workloads / "loop", "forever", ready="ready") for _ in range(2)]
    asleep = start(workloads / "idle", ready="ready")
    stacks, result = sleeps_of(tmp_path, "-p", f"{loops[0].pid},{loops[1].pid},{asleep.pid}", "-d", 1)
    assert stacks.percent("idle") > 98
    # At any time, at least one of the two is waiting.
    assert 0.9 < seconds("CPU wait", result) / seconds("asleep", result) < 2.1


def test_many_switches_are_sampled_and_a_rare_sleep_beside_them_stays_exact(start, workloads, tmp_path):
    busy = start(workloads / "switches", "forever", ready="ready")
    rare = start(workloads / "sleeps", 50, "--wait", ready="ready")
    collector = start(SANITIZED / "bin/vmperf", "profile", "--local", "--off-cpu", "-p",
                      f"{busy.pid},{rare.pid}", "-o", tmp_path / "out.folded")
    collector.wait_for_line("^vmperf: local: ", "stderr")
    rare.trigger()
    result = collector.stop()
    stacks = Folded((tmp_path / "out.folded").read_text())
    taken, every = (int(number.replace(",", "")) for number in re.search(
        r"the sleeps were sampled.* taken for ([\d,]+) of ([\d,]+)", result.stderr).groups())
    assert taken < every / 2
    assert stacks.under("switches").percent_in_order("main", "vfs_read") > 90
    assert_known_stacks(stacks, 50, rare)


def test_pprof_has_the_time_asleep(workloads, tmp_path):
    result = off_cpu("-o", tmp_path / "out.pb.gz", "--", workloads / "sleeps", 25)
    top = run("go", "tool", "pprof", "-top", "-unit=us", "-tagfocus=process=sleeps", tmp_path / "out.pb.gz")
    long_us, short_us = (int(re.search(rf"(\d+)us +\S+ +{name}$", top.stdout, re.M)[1])
                         for name in ("long_sleep", "short_sleep"))
    assert_known_sleeps(long_us, short_us, 25, result)
    assert "off-cpu/microseconds" in run("go", "tool", "pprof", "-raw", tmp_path / "out.pb.gz").stdout


def test_the_picture_and_the_page_have_the_time_asleep(start, workloads, tmp_path):
    asleep = start(workloads / "idle", ready="ready")
    for name in ("out.svg", "out.html"):
        off_cpu("-o", tmp_path / name, "-p", asleep.pid, "-d", 0.2)
    titles = [title.text for title in ElementTree.parse(tmp_path / "out.svg").iterfind(".//{*}title")]
    assert any(re.fullmatch(r"main \([\d.]+ m?s asleep, 100.00%\)", title) for title in titles)
    with Browser() as browser:
        browser.open(tmp_path / "out.html")
        selection = browser.evaluate("document.querySelector('#selection').innerText")
        assert re.search(r"[\d.]+ m?s asleep", selection)
        table = browser.evaluate("document.querySelector('#ranking').innerText")
        assert re.search(r"Asleep.*\n100.0%\s+100.0%\s+[\d.]+ m?s\s+main \(waiting for work\)", table), table


def test_it_says_that_it_needs_root(vmperf_path, agent_path, socket_folder):
    socket_folder.chmod(0o755)
    for program in (vmperf_path, agent_path):
        shutil.copy(program, socket_folder)
    result = run("./vmperf", "profile", "--local", "--off-cpu", "--", "true", cwd=socket_folder, check=False,
                 user=65534, group=65534, extra_groups=[])
    assert result.status == 1 and re.search("needs root|cannot work here", result.stderr)

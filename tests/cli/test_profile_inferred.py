"""Code that a profile's usual sources say nothing about: no unwind data, no name, or no frame of its own."""

import platform
import re

import pytest

from profiles import Folded
from profiling import SPIN, build, folded, needs_root, needs_sampling, profile
from programs import SANITIZED, run

pytestmark = needs_sampling
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stack is searched only on x86-64")

ASSEMBLY_LEAF = r"""
    __asm__(".text\n.type transform,@function\n"
            "transform: mov $200000,%ecx\n1: dec %ecx\n jnz 1b\n ret\n.size transform,.-transform");
    void transform(void);
    volatile long sum;
    __attribute__((noipa)) void make_key(void) { transform(); transform(); transform(); sum++; }
    __attribute__((noipa)) void open_box(void) { transform(); sum++; }
    __attribute__((noipa)) void handshake(void) { make_key(); open_box(); sum++; }
    int main(void) { for (int i = 0; i < 2500; i++) handshake(); }"""


@x86_only
@pytest.mark.parametrize("flags", [["-fno-omit-frame-pointer"], [], ["-fno-asynchronous-unwind-tables"]])
def test_an_assembly_leaf_keeps_its_caller_and_the_chain_is_not_called_complete(tmp_path, flags):
    result = profile(tmp_path / "out.folded", "--", build(tmp_path / "app", ASSEMBLY_LEAF, "-O2", *flags))
    stacks = Folded((tmp_path / "out.folded").read_text())
    for caller, share in (("make_key", 75), ("open_box", 25)):
        assert stacks.percent_in_order("main", "handshake", caller, "[inferred]", "transform") == (
            pytest.approx(share, abs=8))
    assert re.search(r"stacks +\d\.\d% complete .* (9\d|100)\.\d% may lack frames", result.stdout)


@x86_only
@needs_root
@pytest.mark.parametrize("flags", [[], ["-fno-omit-frame-pointer"], ["-static"]])
def test_a_program_on_musl_has_its_own_callers(tmp_path, flags):
    source = """
        #include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        volatile long sum;
        __attribute__((noipa)) void write_log(void) { char line[99]; sum += sprintf(line, "%f", 0.1 * sum); }
        __attribute__((noipa)) void await_stock(void) { write_log(); usleep(10000); sum++; }
        __attribute__((noipa)) void await_ledger(void) { write_log(); usleep(30000); sum++; }
        __attribute__((noipa)) void *serve(void *unused) {
            for (int i = 0; i < 25; i++) await_stock(), await_ledger();
            return unused;
        }
        int main(void) { pthread_t other; pthread_create(&other, 0, serve, 0); serve(0); sum++; }"""
    run("musl-gcc", "-O2", *flags, "-x", "c", "-o", tmp_path / "app", "-", stdin=source)
    run(SANITIZED / "bin/vmperf", "profile", "--local", "--off-cpu", "-o", tmp_path / "out.folded", "--",
        tmp_path / "app")
    stacks = Folded((tmp_path / "out.folded").read_text())
    # A busy host can prolong any sleep, so each caller must have at least what it asked for.
    for caller, asked_us in (("await_ledger", 25 * 30_000), ("await_stock", 25 * 10_000)):
        in_main_us = stacks.weight_in_order("main", "serve", caller, "[inferred]")
        in_other_us = stacks.weight_in_order("serve", caller, "[inferred]") - in_main_us
        assert min(in_main_us, in_other_us) > 0.98 * asked_us
    assert "write_log" not in stacks.names, "a return address that an earlier call left is no caller"


WORK = SPIN + """
    #include <signal.h>
    #include <ucontext.h>
    static char other[1 << 18];
    __attribute__((noipa)) void work(char *unused) { SPIN(200); }"""
PROGRAMS = {
    "buffer": """__attribute__((noipa)) int copy(void) { char buffer[128 << 10]; work(buffer); return 0; }
                 int main(void) { return copy() * 2; }""",
    "altstack": """static void on_signal(int number) { work(0); other[0]++; }
        int main(void) {
            sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, 0);
            return raise(SIGUSR1) * 2;
        }""",
    "fiber": """static ucontext_t fiber, back;
        static void fiber_body(void) { work(0); other[0]++; }
        int main(void) {
            getcontext(&fiber);
            fiber.uc_stack = (stack_t){.ss_sp = other, .ss_size = sizeof other};
            fiber.uc_link = &back;
            makecontext(&fiber, fiber_body, 0);
            return swapcontext(&back, &fiber);
        }""",
}


@x86_only
@pytest.mark.parametrize("name, reason", [
    ("buffer", "a large buffer"), ("altstack", "on another stack"), ("fiber", None)])
def test_code_with_unwind_tables_is_whole_or_gets_the_true_reason(tmp_path, name, reason):
    stacks, messages = folded(tmp_path, "--", build(tmp_path / name, WORK + PROGRAMS[name], "-O2"))
    assert "needs unwind tables" not in messages
    assert reason in messages if reason else stacks.percent("[truncated]") < 5


INLINED = SPIN + """
    #define INLINE static inline __attribute__((always_inline))
    namespace db {
    INLINE void mix(int ms) { SPIN(ms); }
    INLINE void hash_rows(void) { mix(300); }
    INLINE void sort_rows(void) { SPIN(100); }
    __attribute__((noinline)) void query(void) { hash_rows(); sort_rows(); }
    }
    int main(void) { db::query(); }"""


@pytest.mark.parametrize("flags", [["-g"], ["-g", "-gz"], ["-gdwarf-4"]])
def test_inlined_functions_have_frames(tmp_path, flags):
    program = build(tmp_path / "app", INLINED, "-O2", *flags, language="c++")
    stacks, _ = folded(tmp_path, "--", program)
    assert stacks.percent_in_order("main", "db::query", "hash_rows", "mix") == pytest.approx(75, abs=8)
    assert stacks.percent_in_order("db::query", "sort_rows") == pytest.approx(25, abs=8)
    stacks, _ = folded(tmp_path, "--no-inline", "--", program)
    assert stacks.own()["db::query"] > 0.8 * stacks.total


REMAPPED = SPIN + """
    #include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    __attribute__((noipa, aligned(65536))) void execute_query(void) { for (volatile int i = 0;; i++); }
    int main(void) {
        long page = (long)&execute_query;
        void *copy = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(copy, execute_query, 4096);
        mprotect(copy, 4096, PROT_READ | PROT_EXEC);
        mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)page);
        puts("ready");
        fflush(stdout);
        execute_query();
    }"""


@x86_only
def test_code_that_was_copied_to_anonymous_memory_keeps_its_names(start, tmp_path):
    program = start(build(tmp_path / "app", REMAPPED, "-O2", "-D_GNU_SOURCE"), ready="ready")
    stacks, _ = folded(tmp_path, "-p", program.pid, "-d", 0.3)
    assert stacks.percent("execute_query") > 90


FORKED = r"""
    #include <signal.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/wait.h>
    #include <unistd.h>
    int main(void) {
        unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0xeb, 0xfe};
        char path[64], *code = memcpy(mmap(0, 4096, 7, MAP_SHARED | MAP_ANONYMOUS, -1, 0), loop, sizeof loop);
        sprintf(path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx 6 tally\n", (long)code);
        fclose(map);
        if (!fork()) alarm(2), ((void (*)(void))code)();
        wait(0);
        return unlink(path);
    }"""


@x86_only
def test_a_forked_worker_has_the_names_of_its_parents_map(tmp_path):
    stacks, _ = folded(tmp_path, "--", build(tmp_path / "app", FORKED))
    assert stacks.percent("tally") > 90

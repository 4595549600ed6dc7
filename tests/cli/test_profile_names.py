"""Where a profile's names come from, and what a bad file costs."""

import os
import platform
import random
import re
import shutil
import struct
from pathlib import Path

import pytest

from profiles import Folded
from profiling import SPIN, build, folded, needs_root, needs_sampling
from programs import run

pytestmark = needs_sampling
X86 = platform.machine() == "x86_64"

PROGRAM = SPIN + """
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
static void hidden(void) { SPIN(100); }
void exported(void) { SPIN(100); }
int main(int argc, char **argv)
{
    if (getenv("VANISH")) unlink(argv[0]);
    hidden();
    exported();
    for (int i = 1; i < argc; i++) ((void (*)(void))dlsym(dlopen(argv[i], RTLD_NOW), "plugin"))();
    if (getenv("VANISH")) sleep(1);
}
"""
PLUGIN = SPIN + "void plugin(void) { SPIN(30); }"

# Runs a copy of one of its own functions from anonymous memory, as JIT code does.
JIT = SPIN + r"""
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
static void count_down(void) { for (volatile int i = 0; i < 100000; i++); }
static void write_map(const char *path, void *code, const char *name)
{
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 100 %s\n", (unsigned long)code, name);
    fclose(map);
}
int main(int argc, char **argv)
{
    char path[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *how = argv[1];
    memcpy(code, count_down, 256);
    __builtin___clear_cache(code, code + 256);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    unlink(path);
    puts(path);
    if (!strcmp(how, "early") || !strcmp(how, "foreign")) write_map(path, code, "JS:*compiled app.js:7");
    if (!strcmp(how, "foreign")) chown(path, 1234, 1234);
    if (!strcmp(how, "fifo")) mkfifo(path, 0644);
    if (!strcmp(how, "symlink")) write_map(argv[2], code, "secret"), symlink(argv[2], path);
    for (clock_t end = clock() + 400000; clock() < end;) ((void (*)(void))code)();
    if (!strcmp(how, "late")) write_map(path, code, "JS:*compiled app.js:7");
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder / "program", PROGRAM, "-fPIE", "-pie", "-Wl,--build-id,--export-dynamic")
    build(folder / "plugin.so", PLUGIN, "-fPIC", "-shared")
    build(folder / "jit", JIT)
    run("strip", "-o", folder / "stripped", folder / "program")
    return folder


def test_a_pie_that_ends_early_and_a_library_loaded_later(built, tmp_path):
    stacks, messages = folded(tmp_path, "--", "sh", "-c", f"{built}/program {built}/plugin.so; true")
    calls = {stack[-2:] for stack in stacks.under("program").stacks}
    assert calls >= {("main", "hidden"), ("main", "exported"), ("main", "plugin")}
    assert "no names" not in messages


def test_a_binary_that_is_deleted(built, tmp_path):
    program = shutil.copy(built / "program", tmp_path)
    stacks, _ = folded(tmp_path, "--", "env", "VANISH=1", program)
    assert not os.path.exists(program) and stacks.percent("hidden") > 30


def test_a_stripped_function_is_its_file_and_the_offset_of_its_start(built, tmp_path):
    stacks, _ = folded(tmp_path, "--", built / "stripped")
    address = int(re.search(r"(\w+) t hidden", run("nm", built / "program").stdout)[1], 16)
    assert stacks.percent(f"stripped+{address:#x}") > 30
    assert stacks.percent("exported") > 30


@needs_root
def test_a_container_s_own_files_debug_files_and_jit_map(built, tmp_path):
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", built / "program").stdout)[1]
    debug = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    # All that it needs is on file systems that only its own mount namespace has, and its pid there is small.
    script = (f"cd {built} && mount -t tmpfs none /usr/lib/debug && mount -t tmpfs none /tmp && "
              f"mkdir -p {Path(debug).parent} && objcopy --only-keep-debug program {debug} && "
              "cp stripped jit /tmp && /tmp/stripped && /tmp/jit early && sleep 1")
    if run("unshare", "--mount", "--pid", "--fork", "true", check=False).status != 0:
        pytest.skip("namespaces cannot be made here")
    stacks, _ = folded(tmp_path, "--", "unshare", "--mount", "--pid", "--fork", "sh", "-c", script)
    assert stacks.under("stripped").percent("hidden") > 30
    assert stacks.under("jit").percent("JS:*compiled app.js:7") > 80


@needs_root
def test_a_brief_process_in_a_root_that_another_process_holds(start, workloads, tmp_path):
    for name in ("idle", "shares"):
        shutil.copy(workloads / name, tmp_path)
    start("chroot", tmp_path, "/idle", ready="ready")
    stacks, messages = folded(tmp_path, "--", "sh", "-c", f"chroot {tmp_path} /shares 10000000; true")
    assert "three_quarters" in stacks.names and "no names from /shares" not in messages


@pytest.mark.parametrize("place", ["{}", "{}/.debug", pytest.param("/usr/lib/debug{}", marks=needs_root)])
@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debug_link(tmp_path, place, build_id):
    program = build(tmp_path / "app", PROGRAM, f"-Wl,--build-id={build_id}")
    run("objcopy", "--only-keep-debug", program, tmp_path / "names")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/names", program)
    kept = (tmp_path / "names").rename(tmp_path / "kept")
    folder = place.format(tmp_path)
    script = f"mkdir -p {folder} && cp {kept} {folder}/names && {program} && sleep 0.5"
    command = ["sh", "-c", script]
    if place.startswith("/usr"):
        command = ["unshare", "--mount", "sh", "-c", f"mount -t tmpfs none /usr/lib/debug && {script}"]
    stacks, _ = folded(tmp_path, "--", *command)
    assert stacks.under("app").percent("hidden") > 30


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_another_build_s_debug_file_is_not_used(tmp_path, build_id):
    program = build(tmp_path / "app", PROGRAM, f"-Wl,--build-id={build_id}")
    run("objcopy", "--only-keep-debug", program, tmp_path / "names")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/names", program)
    build(tmp_path / "names", PROGRAM.replace("hidden", "stranger") + "int more;", "-g",
          f"-Wl,--build-id={build_id}")
    stacks, _ = folded(tmp_path, "--", program)
    assert not stacks.names & {"hidden", "stranger"}


def test_mini_debug_info(built, tmp_path):
    mini = tmp_path / "mini"
    run("objcopy", "--only-keep-debug", built / "program", mini)
    run("objcopy", "--strip-all", "--keep-symbol=hidden", mini)
    run("xz", mini)
    run("objcopy", f"--add-section=.gnu_debugdata={mini}.xz", built / "stripped", tmp_path / "app")
    stacks, _ = folded(tmp_path, "--", tmp_path / "app")
    assert stacks.percent("hidden") > 30 and stacks.percent("exported") > 30


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,now"], *([["-fcf-protection", "-Wl,-z,ibtplt"]] * X86)])
def test_a_plt_stub_is_named_after_its_function_and_has_callers(tmp_path, flags):
    library = build(tmp_path / "library.so", "void nothing(void) {}", "-O2", "-shared", "-fPIC")
    source = SPIN + "void nothing(void); int main(void) { SPIN(500) { nothing(); nothing(); nothing(); } }"
    program = build(tmp_path / "app", source, "-O2", *flags, "-x", "none", library)
    stacks, _ = folded(tmp_path, "--", program)
    assert stacks.percent_in_order("_start", "main", "nothing@plt") == stacks.percent("nothing@plt") > 0
    assert not any(name.startswith("app+0x") for name in stacks.names)


def test_a_symbol_with_no_size_does_not_take_the_code_after_it(tmp_path):
    source = '__asm__(".text; .globl unsized; .type unsized, %function; unsized: ret");' + PROGRAM
    program = build(tmp_path / "app", source, "-fno-toplevel-reorder", "-s", "-Wl,--export-dynamic")
    stacks, _ = folded(tmp_path, "--", program)
    assert "unsized" not in stacks.names and stacks.percent("exported") > 30


NODE = """
    function busyPart() { let sum = 0; for (let i = 0; i < 1e6; i++) sum = (sum + i * 3) | 0; return sum }
    function caller() { return busyPart() + 1 }
    for (let i = 0; i < 1000; i++) caller()"""


def test_node_s_jitdump_names_its_functions_and_their_callers(vmperf, tmp_path):
    result = vmperf("profile", "--local", "-e", "cpu-clock:u", "-F", 499, "-o", "out.folded", "--", "node",
                    "--perf-prof", "--interpreted-frames-native-stack", "--no-turbo-inlining", "-e", NODE,
                    cwd=tmp_path)
    stacks = Folded((tmp_path / "out.folded").read_text())
    hottest = stacks.stacks.most_common(1)[0][0]
    assert list(tmp_path.glob("jit-*.dump")) and "perf map" not in result.stderr
    assert "busyPart" in hottest[-1] and "caller" in hottest[-2] and hottest[1] != "[truncated]", hottest


@pytest.mark.parametrize("command, advice", [
    (["node", "-e", NODE], "node --perf-basic-prof"),
    (["/usr/bin/python3", "-c", "for _ in range(5_000_000): pass"], "python3 -X perf"),
])
def test_a_runtime_without_a_map_is_told_how_to_write_one(tmp_path, command, advice):
    stacks, messages = folded(tmp_path, "--", *command)
    assert advice in messages and not any(".map" in name for name in stacks.names)


@pytest.mark.parametrize("library, advice", [("libjvm.so", r"jcmd \d+ Compiler.perfmap"),
                                             ("libcoreclr.so", "DOTNET_PerfMapEnabled=1")])
def test_the_runtime_is_known_by_its_library(built, tmp_path, library, advice):
    shutil.copy(built / "plugin.so", tmp_path / library)
    _, messages = folded(tmp_path, "--", "env", f"LD_PRELOAD={tmp_path / library}", built / "jit", "never")
    assert re.search(advice, messages)


def test_cpp_rust_and_the_vdso(tmp_path):
    source = SPIN + """
        #include <stdlib.h>
        namespace shape { template <class T> struct Circle { static void area(T) { SPIN(50); } }; }
        void rust() asm("_ZN4core3fmt5write17h0123456789abcdefE");
        void rust() { SPIN(50); }
        int main() {
            shape::Circle<int>::area(1);
            rust();
            struct timespec step;
            for (int i = 0; i < 20000000; i++) clock_getres(CLOCK_MONOTONIC, &step);
        }"""
    stacks, _ = folded(tmp_path, "--", build(tmp_path / "cpp", source, language="c++"))
    assert stacks.names >= {"shape::Circle<int>::area", "core::fmt::write"}
    assert stacks.names & {"__vdso_clock_getres", "__kernel_clock_getres"}


def test_chains_without_frame_pointers_are_explained(tmp_path):
    source = SPIN + """
        #ifdef __x86_64__
        #define LOSE_FRAME() asm volatile("xor %%ebp, %%ebp" ::: "rbp")
        #else
        #define LOSE_FRAME() asm volatile("mov x29, xzr" ::: "x29")
        #endif
        int main(void) { SPIN(100) LOSE_FRAME(); }"""
    program = build(tmp_path / "bare", source, "-O1", "-fomit-frame-pointer")
    _, messages = folded(tmp_path, "--call-graph", "fp", "--", program)
    assert re.search(rf"\d+% of the call chains .* cut short .*{program}.*-fno-omit-frame-pointer", messages)


def profile_jit(vmperf, built, folder, how):
    result = vmperf("profile", "--local", "-e", "cpu-clock:u", "-o", folder / "out.folded", "--",
                    built / "jit", how,
                    folder / "secret", check=False)
    Path(result.stdout.split()[0]).unlink(missing_ok=True)
    assert result.status == 0, result.describe()
    return Folded((folder / "out.folded").read_text()), result.stderr


@pytest.mark.parametrize("how", ["early", "late"])
def test_a_jit_map(vmperf, built, tmp_path, how):
    stacks, _ = profile_jit(vmperf, built, tmp_path, how)
    assert stacks.percent("JS:*compiled app.js:7") > 80


@pytest.mark.parametrize("how, cause", [
    ("fifo", "is not a regular file"),
    ("symlink", "is a link"),
    pytest.param("foreign", "does not belong to the process's user", marks=needs_root),
])
def test_what_stands_in_for_a_jit_map_is_not_read(vmperf, built, tmp_path, how, cause):
    stacks, messages = profile_jit(vmperf, built, tmp_path, how)
    assert cause in messages
    assert stacks.own().most_common(1)[0][0] == "[jit]"
    assert "main" in stacks.names


def damaged_copies(sound):
    """Each still loads and runs: only what the dynamic loader does not read is harmed."""
    (sections,) = struct.unpack_from("<Q", sound, 0x28)
    (count,) = struct.unpack_from("<H", sound, 0x3C)
    unloaded = sound.index(b"GCC: (")
    yield sound[:unloaded]
    yield sound[:sections + 100]
    yield sound[:0x28] + struct.pack("<Q", 2**63) + sound[0x30:]
    yield sound[:0x3C] + struct.pack("<HH", 0xFFFF, 0xFFFE) + sound[0x40:]
    generator = random.Random(6)
    yield sound[:unloaded] + generator.randbytes(sections - unloaded) + sound[sections:]
    for field in (24, 32, 40, 56):  # each section's offset, size, link, size of an entry
        damaged = bytearray(sound)
        for section in range(count):
            struct.pack_into("<I", damaged, sections + 64 * section + field, generator.getrandbits(32))
        yield damaged


def test_truncated_and_corrupt_elf_files_cost_only_their_own_names(vmperf, agent, built, tmp_path):
    plugins = []
    for number, damaged in enumerate(damaged_copies((built / "plugin.so").read_bytes())):
        plugins.append(tmp_path / f"damaged{number}.so")
        plugins[-1].write_bytes(damaged)
    program = shutil.copy(built / "program", tmp_path / f"loader{os.getpid()}")
    vmperf("profile", "--agent", agent.address, "-n", program.name, "-e", "cpu-clock:u", "-F", 999, "-o",
           tmp_path / "out.folded", "--", program, *plugins, built / "plugin.so")
    stacks = Folded((tmp_path / "out.folded").read_text())
    assert stacks.names >= {"main", "plugin"}
    assert any(name.startswith("damaged1.so+0x") for name in stacks.names)
    assert agent.status is None

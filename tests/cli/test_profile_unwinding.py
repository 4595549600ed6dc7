"""Whole call chains without frame pointers, and what bad unwind data costs."""

import lzma
import os
import platform
import re
import signal
import struct
import zlib
from pathlib import Path

import pytest

from profiles import Folded
from profiling import SPIN, build, build_go, folded, needs_root, needs_sampling, profile
from programs import OPTIMISED, Program, run

pytestmark = needs_sampling
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="its assembly is for x86-64")

SERVICE = """
#include <algorithm>
#include <string>
#include <vector>
static std::vector<std::string> names;
volatile size_t sink;
[[gnu::noinline]] size_t smallest(std::vector<std::string> copy) {
    std::sort(copy.begin(), copy.end());
    return copy[0].size();
}
[[gnu::noinline]] void write_log() { for (int i = 0; i < 60; i++) sink = smallest(names); }
[[gnu::noinline]] void answer() { for (int i = 0; i < 15; i++) sink = smallest(names); }
int main() {
    for (unsigned i = 0; i < 1500; i++)
        names.push_back("a name too long to be kept inline " + std::to_string(i * 7919 % 1511));
    for (int i = 0; i < 60; i++) answer(), write_log();
}"""
PERL = """
    my @words = map { $_ * 7919 % 10007 } 1 .. 20000;
    my $text = "@words";
    for (1 .. 150) {
        my @sorted; @sorted = sort @words for 1 .. 3;
        my $count; $count = () = $text =~ /(\\d)\\1+/g for 1 .. 3;
    }"""
PYTHON = """
for _ in range(250):
    for _ in range(3): repr([0.1 * i for i in range(9000)])
    for _ in range(200): int("7" * 4000)
"""


def stacks_of_perf(data):
    stacks = Folded("")
    script = run("perf", "script", "-i", data, "--no-inline", "-F", "ip,sym", timeout=300).stdout
    for sample in script.strip().split("\n\n"):
        # Newer versions of perf print a C++ function's parameters.
        lines = [line.removesuffix("()") for line in reversed(sample.splitlines()) if line]
        stacks.stacks[tuple(line.split(None, 1)[1] for line in lines)] += 1
    return stacks


@needs_root
@pytest.mark.parametrize("language, start_of_program, callers", [
    ("c++", "main", ["write_log", "answer"]),
    ("perl", "main", ["Perl_sv_cmp_flags", "Perl_regexec_flags"]),
    # Debian's python3 is stripped, and its main jumps to this.
    ("python", "Py_BytesMain", ["PyOS_double_to_string", "PyLong_FromString"]),
])
def test_chains_are_whole_and_callers_have_the_shares_that_perf_finds(tmp_path, language, start_of_program,
                                                                      callers):
    command = {"perl": ["/usr/bin/perl", "-e", PERL], "python": ["/usr/bin/python3", "-Sc", PYTHON]}.get(
        language) or [build(tmp_path / "service", SERVICE, "-O2", "-lstdc++", language="c++")]
    data = tmp_path / "perf.data"
    # One run, seen by both tools, at rates that do not keep in step.
    stacks, _ = folded(tmp_path, "--", "perf", "record", "-qNB", "--no-bpf-event", "-e", "cpu-clock:u",
                       "-F", 907, "-m", "32M", "--call-graph", "dwarf,16384", "-o", data, *command)
    ours, theirs = stacks.under(Path(command[0]).name), stacks_of_perf(data)
    assert ours.percent(start_of_program) >= 98
    for caller in callers:
        assert theirs.percent(caller) > 10
        assert ours.percent(caller) == pytest.approx(theirs.percent(caller), abs=3), caller


def test_the_table_names_the_guilty_one_of_two_callers(vmperf, workloads, tmp_path):
    result = vmperf("profile", "--local", "-F", 999, "--", workloads / "callers", 32_000, cwd=tmp_path)
    assert re.search(r"stacks +(100|9[89])\.\d% complete", result.stdout)
    paths = result.stdout.split("call paths")[1]
    assert re.search(r"(?s) [67]\d\.\d% +audit > digest.* [23]\d\.\d% +render > digest", paths), paths
    assert paths.count("msort_with_tmp") <= 2  # it calls itself
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["auto", "dwarf"])
def test_through_the_vdso_a_signal_frame_and_to_the_start_of_a_thread(workloads, tmp_path, method):
    stacks, _ = folded(tmp_path, "--call-graph", method, "--", workloads / "detours", 200)
    assert stacks.percent("[truncated]") < 2
    assert stacks.percent_in_order("main", "read_clock") > 15
    assert stacks.percent_in_order("main", "interrupt_self", "raise", "handle_signal") > 15
    assert stacks.percent_in_order("start_thread", "run_thread") > 15


def test_a_thread_s_name_is_a_frame(workloads, tmp_path):
    stacks, _ = folded(tmp_path, "--per-thread", "--", workloads / "detours", 100)
    threads = stacks.under("detours")
    assert threads.under("helper").percent("run_thread") > 90
    assert threads.under("detours").names & {"run_thread", "read_clock"} == {"read_clock"}


def test_by_debug_frame_alone(tmp_path):
    source = SPIN + """
        __attribute__((noinline)) void inner(void) { SPIN(100); }
        __attribute__((noinline)) int outer(void) { inner(); return 3; }
        int main(void) { return outer() != 3; }"""
    program = build(tmp_path / "program", source, "-O1", "-g", "-gz", "-fomit-frame-pointer",
                    "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    stacks, _ = folded(tmp_path, "--call-graph", "dwarf", "--", program)
    assert stacks.percent_in_order("_start", "main", "outer", "inner") > 90


def test_go_calls_c_and_is_stripped(tmp_path):
    program = build_go(tmp_path, """
        package main
        // #cgo CFLAGS: -O2 -fomit-frame-pointer
        // __attribute__((noinline)) void in_c(void) { for (volatile int i = 0; i < 200000000; i++); }
        import "C"
        var total int
        //go:noinline
        func leaf() { for i := 0; i < 1000; i++ { total += i } }
        //go:noinline
        func inGo() { for i := 0; i < 300000; i++ { leaf() } }
        func main() { inGo(); C.in_c() }""", "-ldflags=-s -w")
    stacks, _ = folded(tmp_path, "--", program)
    assert stacks.percent_in_order("runtime.main", "main.main", "main.inGo", "main.leaf") > 10
    assert stacks.percent_in_order("runtime.main", "main.main", "main._Cfunc_in_c") > 10
    assert stacks.percent("[truncated]") < 5


DEEP = SPIN + """
    #include <stdlib.h>
    __attribute__((noinline)) int descend(int levels) {
        volatile char room[ROOM];
        room[0] = 0;
        if (!levels) { SPIN(100); return 0; }
        return descend(levels - 1) + room[0];
    }
    int main(int argc, char **argv) { return descend(atoi(argv[1])); }"""


@pytest.mark.parametrize("room, levels, cause", [
    (1000, 45, "larger than the 32768 bytes that are copied, or have a large buffer that was never written: "
               "use --call-graph auto,65528"),
    (1, 400, "more frames than a profile holds"),
])
def test_a_chain_that_was_cut_says_so(tmp_path, room, levels, cause):
    program = build(tmp_path / "deep", DEEP, "-O1", "-fomit-frame-pointer", f"-DROOM={room}")
    result = profile(tmp_path / "out.folded", "--", program, levels)
    stacks = Folded((tmp_path / "out.folded").read_text())
    assert stacks.stacks.most_common(1)[0][0][:3] == ("deep", "[truncated]", "descend")
    assert cause in result.stderr and re.search(r"stacks +\d\.\d% complete", result.stdout)


def test_a_larger_copy_makes_it_whole(tmp_path):
    program = build(tmp_path / "deep", DEEP, "-O1", "-fomit-frame-pointer", "-DROOM=1000")
    stacks, _ = folded(tmp_path, "--call-graph", "auto,65528", "--", program, 45)
    assert stacks.percent("main") > 90


LOADER = SPIN + """
    #include <dlfcn.h>
    __attribute__((noinline)) void sound(void) { SPIN(100); }
    int main(int argc, char **argv) {
        ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "plugin"))();
        sound();
        return 0;
    }"""
PLUGIN = """
    .text
    .globl plugin
    .type plugin, @function
    plugin:
    {}
    xor %eax, %eax
    1: imul %rdx, %rdx; imul %rdx, %rdx; inc %eax; cmp $50000000, %eax; jb 1b
    ret
    {}
    .size plugin, . - plugin
    .section .note.GNU-stack, "", @progbits
"""


def plugin_with(path, directives=None):
    source = PLUGIN.format(*((".cfi_startproc\n" + directives, ".cfi_endproc") if directives else ("", "")))
    return build(path, source, "-shared", "-nostdlib", language="assembler")


def add_section(path, name, content, flags=0):
    path.with_name("section").write_bytes(content)
    run("objcopy", "--add-section", f"{name}={path.with_name('section')}", path)
    image = bytearray(path.read_bytes())
    index = int(re.search(rf"\[ *(\d+)\] {name}", run("readelf", "-SW", path).stdout)[1])
    struct.pack_into("<Q", image, struct.unpack_from("<Q", image, 0x28)[0] + 64 * index + 8, flags)
    path.write_bytes(image)


def truncated_entry(path):
    image = bytearray(plugin_with(path, ".cfi_undefined rbx").read_bytes())
    offset = int(re.search(r"\.eh_frame +\w+ +\w+ (\w+)", run("readelf", "-SW", path).stdout)[1], 16)
    struct.pack_into("<I", image, offset + 4 + struct.unpack_from("<I", image, offset)[0], 0x7FFFFFF0)
    path.write_bytes(image)


def frame_that_calls_itself(path):
    plugin_with(path, ".cfi_def_cfa rsp, 0\n.cfi_register rip, rip")


def expression_that_loops(path):
    plugin_with(path, ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff")  # the CFA is DW_OP_skip -3


def states_without_end(path):
    plugin_with(path, ".rept 40000\n.cfi_escape " + ",".join(["0x0a"] * 100) + "\n.endr")  # remember_state


def debug_frame_of_a_gigabyte(path):
    packer = zlib.compressobj()
    block = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    compressed = 0x800
    header = struct.pack("<IIQQ", 1, 0, 1 << 30, 8)
    add_section(plugin_with(path), ".debug_frame", header + block + block[2:] * 63, compressed)


def xz_that_keeps_expanding(path):
    run("strip", plugin_with(path))
    add_section(path, ".gnu_debugdata", lzma.compress(bytes(300 << 20), preset=0))


@x86_only
@pytest.mark.parametrize("make, message, megabytes", [
    (truncated_entry, "truncated", 64),
    (frame_that_calls_itself, "unwind tables lead nowhere", 64),
    (expression_that_loops, "unwind tables lead nowhere", 64),
    (states_without_end, "truncated", 600),
    (debug_frame_of_a_gigabyte, "bad.so: its unwind data is too large", 64),
    (xz_that_keeps_expanding, "bad.so: its MiniDebugInfo is damaged or too large", 64),
])
def test_bad_data_is_refused_and_costs_only_its_own_frames(vmperf, socket_folder, tmp_path, make, message,
                                                           megabytes):
    loader = build(tmp_path / f"loader{os.getpid()}", LOADER, "-O1", "-fomit-frame-pointer")
    make(tmp_path / "bad.so")
    # The sanitizers' shadow memory rules out a cap, and would hide what is used.
    # A direct child's peak memory would start at that of pytest.
    address = f"unix:{socket_folder}/agent.sock"
    agent = Program("/usr/bin/time", "-qf", "%M %U %S", OPTIMISED / "bin/vmperf-agent", "serve",
                    "--listen", address)
    try:
        agent.wait_for_line("listening on", "stderr")
        result = vmperf("profile", "--agent", address, "-n", loader.name, "-e", "cpu-clock:u",
                        "-F", 999, "--call-graph", "dwarf", "-o", tmp_path / "out.folded", "--", loader,
                        tmp_path / "bad.so")
        agent.signal(signal.SIGINT, group=True)
        kilobytes, user, system = map(float, agent.wait().stderr.splitlines()[-1].split())
    finally:
        agent.kill()
    stacks = Folded((tmp_path / "out.folded").read_text())
    assert {stack[1:] for stack in stacks.stacks if stack[-1] == "plugin"} == {("[truncated]", "plugin")}
    assert stacks.percent_in_order("_start", "main", "sound") > 10
    assert message in result.stderr
    assert kilobytes < megabytes * 1024 and user + system < 8

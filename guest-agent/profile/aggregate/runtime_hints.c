#include "profile/aggregate/runtime_hints.h"

#include <fnmatch.h>

#include "base/text.h"

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

enum jit_runtime runtime_of_file(const char *path)
{
    static const struct {
        const char *pattern;
        enum jit_runtime runtime;
    } files[] = {
        {"libjvm.so", RUNTIME_JVM},        {"node", RUNTIME_NODE},
        {"nodejs", RUNTIME_NODE},          {"libnode.so*", RUNTIME_NODE},
        {"libcoreclr.so", RUNTIME_DOTNET}, {"beam.smp", RUNTIME_ERLANG},
    };
    for (size_t i = 0; i < ARRAY_COUNT(files); i++)
        if (fnmatch(files[i].pattern, base_name(path), 0) == 0)
            return files[i].runtime;
    return RUNTIME_UNKNOWN;
}

void runtime_hint_for_jit(struct notices *notes, enum jit_runtime runtime, pid_t pid, bool has_map)
{
    const char *problem =
        has_map ? "lists little of its JIT code, so the rest" : "has no perf map, so its JIT code";
    switch (runtime) {
    case RUNTIME_JVM:
        notices_say_first(
            notes,
            "Java (pid %d) %s is shown as [jit]. Run \"jcmd %d Compiler.perfmap\" (JDK 17 or later) just "
            "before or during the profile. To see callers too, start Java with -XX:+PreserveFramePointer",
            pid, problem, pid);
        break;
    case RUNTIME_NODE:
        notices_say_first(notes,
                          "Node.js (pid %d) %s is shown as [jit]. Start it with \"node --perf-basic-prof "
                          "--interpreted-frames-native-stack\", or put those flags in NODE_OPTIONS",
                          pid, problem);
        break;
    case RUNTIME_DOTNET:
        notices_say_first(notes,
                          ".NET (pid %d) %s is shown as [jit]. Start it with DOTNET_PerfMapEnabled=1 in its "
                          "environment, and with DOTNET_ReadyToRun=0 to name precompiled code too",
                          pid, problem);
        break;
    case RUNTIME_ERLANG:
        notices_say_first(notes, "Erlang (pid %d) %s is shown as [jit]. Start it with \"erl +JPperf true\"",
                          pid, problem);
        break;
    default:
        notices_say_first(
            notes,
            "process %d %s is shown as [jit]. Have its runtime write /tmp/perf-PID.map or a jitdump "
            "file, as it would for perf",
            pid, problem);
    }
}

void runtime_hints_for_interpreters(struct notices *notes, const struct calltree *tree)
{
    const char *python = NULL;
    VEC_EACH(name, &tree->names) {
        if (name->kind == FRAME_JIT && text_after(name->text, "py::"))
            return;
        if (name->kind == FRAME_USER && text_equal(name->text, "_PyEval_EvalFrameDefault"))
            python = base_name(tree->names.items[name->file].text);
    }
    if (python)
        notices_say(
            notes,
            "Python (%.*s) has no perf map, so only the interpreter's C functions are shown. To see Python "
            "functions, use Python 3.12 or later, and start it with \"python3 -X perf\" or with "
            "PYTHONPERFSUPPORT=1 in its environment",
            text_fit(python, 64), python);
}

#include "select/matcher.h"

#include <fnmatch.h>

#include "base/text.h"
#include "pattern/pattern.h"

int matcher_init(struct matcher *matcher, const struct selector *selector, struct error *error)
{
    *matcher = (struct matcher){.kind = selector->kind, .argument = memory_copy_string(selector->argument)};
    if (selector->kind == TARGET_PID || selector->kind == TARGET_COMMAND)
        return selector_pids(selector, &matcher->pids, error);
    if (selector->kind != TARGET_MATCH)
        return 0;
    regex_t regex;
    if (pattern_compile(&regex, selector->argument, error) < 0)
        return error_prefix(error, "--match \"%.100s\"", selector->argument);
    matcher->regex = memory_copy(&regex, sizeof regex);
    return 0;
}

void matcher_deinit(struct matcher *matcher)
{
    if (matcher->regex)
        regfree(matcher->regex);
    free(matcher->regex);
    free(matcher->argument);
    VEC_FREE(&matcher->pids);
}

static bool accepts_name(const char *glob, struct tracked_process *process)
{
    /* A name such as "a[1]" is also compared literally. */
    if (text_equal(glob, process->comm) || fnmatch(glob, process->comm, 0) == 0)
        return true;
    const char *executable = process_executable(process);
    if ((executable[0] && fnmatch(glob, executable, 0) == 0) || fnmatch(glob, process->names.full, 0) == 0)
        return true;
    return process->names.truncated && text_after(glob, process->comm);
}

/* With --local, the collector and the sudo or shell that started it have the pattern in their command lines.
 */
static bool is_vmperf_command(const char *line, const char *pattern)
{
    for (const char *next = line; (next = strstr(next, " --match"));) {
        next += strlen(" --match");
        size_t gap = strspn(next, " ='\"");
        if (gap > 0 && text_after(next + gap, pattern))
            return strstr(line, "vmperf") != NULL;
    }
    return false;
}

bool matcher_accepts(const struct matcher *matcher, struct tracked_process *process)
{
    char line[PROCESS_COMMAND_LINE_SIZE];
    switch (matcher->kind) {
    case TARGET_ALL:
        return true;
    case TARGET_NAME:
        return accepts_name(matcher->argument, process);
    case TARGET_MATCH:
        return process_command_line(process, line) && regexec(matcher->regex, line, 0, NULL, 0) == 0 &&
               !is_vmperf_command(line, matcher->argument);
    default:
        VEC_EACH(pid, &matcher->pids)
            if (*pid == process->pid)
                return true;
        return false;
    }
}

void matcher_keep_pids(struct matcher *matcher, const struct map *processes, uint64_t as_of_ns)
{
    for (size_t i = matcher->pids.count; i > 0; i--) {
        const struct tracked_process *process = map_get(processes, (uint64_t)matcher->pids.items[i - 1]);
        if (!process || (as_of_ns && process->start_ns > as_of_ns))
            VEC_REMOVE(&matcher->pids, i - 1);
    }
}

void matcher_forget_pid(struct matcher *matcher, pid_t pid)
{
    for (size_t i = matcher->pids.count; i > 0; i--)
        if (matcher->pids.items[i - 1] == pid)
            VEC_REMOVE(&matcher->pids, i - 1);
}

bool matcher_may_change(const struct matcher *matcher, const struct tracked_process *process)
{
    return matcher->kind == TARGET_MATCH || (matcher->kind == TARGET_NAME && !process->names.known);
}

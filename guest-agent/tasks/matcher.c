#include "tasks/matcher.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/text.h"
#include "pattern/pattern.h"

int matcher_init(struct matcher *matcher, const struct selector *selector, struct error *error)
{
    *matcher = (struct matcher){.kind = selector->kind, .argument = memory_copy_string(selector->argument)};
    if (target_kind_has_ids(selector->kind))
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
    VEC_FREE(&matcher->threads);
}

static bool accepts_name(const char *glob, struct tracked_process *process)
{
    /* A name such as "a[1]" is also compared literally. */
    if (text_equal(glob, process->comm) || fnmatch(glob, process->comm, 0) == 0)
        return true;
    const struct process_names *names = process_names(process);
    const char *const others[] = {process_name(process), names->executable, names->argument, names->script};
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        if (others[i][0] && fnmatch(glob, others[i], 0) == 0)
            return true;
    return process_name_is_cut(process) && text_after(glob, process->comm);
}

static bool has_pid(const struct matcher *matcher, pid_t pid)
{
    VEC_EACH(other, &matcher->pids)
        if (*other == pid)
            return true;
    return false;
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

bool matcher_accepts(const struct matcher *matcher, struct tracked_process *process, bool until_read)
{
    char line[PROCESS_COMMAND_LINE_SIZE];
    switch (matcher->kind) {
    case TARGET_ALL:
        return true;
    case TARGET_NAME:
        return accepts_name(matcher->argument, process);
    case TARGET_MATCH:
        if (!process_command_line(process, line))
            return until_read;
        return regexec(matcher->regex, line, 0, NULL, 0) == 0 && !is_vmperf_command(line, matcher->argument);
    default:
        return has_pid(matcher, process->pid) || matcher_takes_part(matcher, process->pid);
    }
}

static pid_t process_of_thread(pid_t tid)
{
    char status[1024];
    file_read(status, sizeof status, "/proc/%d/status", tid);
    const char *line = strstr(status, "\nTgid:");
    return line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : 0;
}

void matcher_keep_pids(struct matcher *matcher, const struct map *processes, uint64_t as_of_ns)
{
    for (size_t i = matcher->pids.count; i > 0; i--) {
        pid_t id = matcher->pids.items[i - 1];
        bool is_thread = matcher->kind == TARGET_THREAD || !map_get(processes, (uint64_t)id);
        pid_t pid = is_thread ? process_of_thread(id) : id;
        const struct tracked_process *process = map_get(processes, (uint64_t)pid);
        bool existed = process && !(as_of_ns && process->start_ns > as_of_ns);
        if (existed && is_thread)
            VEC_PUSH(&matcher->threads, ((struct chosen_thread){pid, id}));
        if (!existed || is_thread)
            VEC_REMOVE(&matcher->pids, i - 1);
    }
}

bool matcher_takes_part(const struct matcher *matcher, pid_t pid)
{
    VEC_EACH(thread, &matcher->threads)
        if (thread->pid == pid)
            return !has_pid(matcher, pid);
    return false;
}

bool matcher_takes_thread(const struct matcher *matcher, pid_t tid)
{
    VEC_EACH(thread, &matcher->threads)
        if (thread->tid == tid)
            return true;
    return false;
}

void matcher_forget_thread(struct matcher *matcher, pid_t tid)
{
    VEC_EACH(thread, &matcher->threads)
        if (thread->tid == tid)
            thread->tid = 0;
}

void matcher_forget_pid(struct matcher *matcher, pid_t pid)
{
    for (size_t i = matcher->pids.count; i > 0; i--)
        if (matcher->pids.items[i - 1] == pid)
            VEC_REMOVE(&matcher->pids, i - 1);
    for (size_t i = matcher->threads.count; i > 0; i--)
        if (matcher->threads.items[i - 1].pid == pid)
            VEC_REMOVE(&matcher->threads, i - 1);
}

bool matcher_may_change(const struct matcher *matcher, const struct tracked_process *process)
{
    return matcher->kind == TARGET_MATCH || (matcher->kind == TARGET_NAME && !process->names.known);
}

bool matcher_is_undecided(const struct matcher *matcher, struct tracked_process *process)
{
    if (!process->arguments_unread || matcher->kind != TARGET_NAME)
        return process->arguments_unread && matcher->kind == TARGET_MATCH;
    size_t literal = MIN(strcspn(matcher->argument, "*?[\\"), (size_t)PROCESS_COMM_LENGTH_MAX);
    return strlen(process->comm) == PROCESS_COMM_LENGTH_MAX && matcher->argument[literal] &&
           strncmp(matcher->argument, process->comm, literal) == 0;
}

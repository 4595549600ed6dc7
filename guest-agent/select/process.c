#include "select/process.h"

#include <limits.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool complete_name(struct tracked_process *process, const char *candidate)
{
    if (!text_after(candidate, process->comm))
        return false;
    TEXT_COPY(process->names.full, candidate);
    return true;
}

/*
 * A symlink's name is in the first argument. A script's name follows its interpreter and perhaps one option.
 */
static bool complete_from_arguments(struct tracked_process *process)
{
    char arguments[PROCESS_COMMAND_LINE_SIZE];
    ssize_t size = file_read(arguments, sizeof arguments, "/proc/%d/cmdline", process->pid);
    /* Just after an exec there are no arguments yet. */
    process->names.known = size != 0;
    const char *next = arguments;
    for (int i = 0; i < 4 && next < arguments + size; i++, next += strlen(next) + 1)
        if (complete_name(process, base_name(next)))
            return true;
    return false;
}

static void load_names(struct tracked_process *process)
{
    if (process->names.known)
        return;
    memset(&process->names, 0, sizeof process->names);
    process->names.known = true;
    TEXT_COPY(process->names.full, process->comm);
    if (process->kernel_thread)
        return;

    char link[32], path[PATH_MAX];
    TEXT_FORMAT(link, "/proc/%d/exe", process->pid);
    ssize_t length = readlink(link, path, sizeof path - 1);
    path[MAX(length, 0)] = '\0';
    if (text_ends_with(path, " (deleted)"))
        *strrchr(path, ' ') = '\0';
    TEXT_COPY(process->names.executable, base_name(path));

    if (strlen(process->comm) == PROCESS_COMM_LENGTH_MAX && !complete_from_arguments(process))
        process->names.truncated = !complete_name(process, process->names.executable) && process->names.known;
}

const char *process_name(struct tracked_process *process)
{
    if (strlen(process->comm) != PROCESS_COMM_LENGTH_MAX)
        return process->comm;
    load_names(process);
    return process->names.full;
}

const char *process_executable(struct tracked_process *process)
{
    load_names(process);
    return process->names.executable;
}

bool process_command_line(const struct tracked_process *process, char line[PROCESS_COMMAND_LINE_SIZE])
{
    if (process->kernel_thread)
        return false;
    ssize_t size = file_read(line, PROCESS_COMMAND_LINE_SIZE, "/proc/%d/cmdline", process->pid);
    /* If the main thread exited before the others, its cmdline is empty. */
    int_vec tids = {0};
    if (size == 0 && process->threads > 0 && file_list_numbers(&tids, "/proc/%d/task", process->pid) == 0 &&
        tids.count > 1)
        size = file_read(line, PROCESS_COMMAND_LINE_SIZE, "/proc/%d/task/%d/cmdline", process->pid,
                         tids.items[1]);
    VEC_FREE(&tids);
    while (size > 0 && line[size - 1] == '\0')
        size--;
    for (ssize_t i = 0; i < size; i++)
        if (line[i] == '\0')
            line[i] = ' ';
    return size > 0;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) < 0)
        return UNMEASURED;
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

uint64_t process_cpu_ns(const struct tracked_process *process)
{
    /* The kernel's clock id for a process's CPU clock. clock_getcpuclockid would cost a system call. */
    return read_clock((clockid_t)(~(unsigned)process->pid << 3 | 2));
}

static uint64_t tick_ns(void)
{
    return NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
}

static uint64_t monotonic_of_ticks(uint64_t ticks)
{
    uint64_t monotonic = clock_monotonic_ns();
    uint64_t suspended = quantity_rise(monotonic, read_clock(CLOCK_BOOTTIME));
    return quantity_rise(suspended, ticks * tick_ns());
}

void process_set_start_time(struct tracked_process *process, uint64_t start_ticks)
{
    process->start_ticks = start_ticks;
    process->start_ns = monotonic_of_ticks(start_ticks);
    process->start_uncertainty_ns = tick_ns();
}

bool process_read_stat(struct tracked_process *process, struct proc_stat *stat)
{
    if (!proc_read_stat(process->pid, stat))
        return false;
    if (!process->start_ticks && monotonic_of_ticks(stat->start_ticks) <= process->start_ns + tick_ns())
        process->start_ticks = stat->start_ticks;
    return process->start_ticks == stat->start_ticks;
}

#include "base/proc.h"

#include <ctype.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"

enum {
    FIELD_PARENT = 4,
    FIELD_FLAGS = 9,
    FIELD_MAJOR_FAULTS = 12,
    FIELD_USER = 14,
    FIELD_SYSTEM = 15,
    FIELD_CHILD_USER = 16,
    FIELD_CHILD_SYSTEM = 17,
    FIELD_THREADS = 20,
    FIELD_START = 22,
    FIELD_CPU = 39,
    FIELD_IO_WAIT = 42,
    FLAG_EXITING = 0x00000004,
    FLAG_FORKED_WITHOUT_EXEC = 0x00000040,
    FLAG_KERNEL_THREAD = 0x00200000,
    CPU_LIMIT = 16384,
};

bool proc_parse_stat(const char *text, struct proc_stat *stat)
{
    /* The name may itself hold spaces and parentheses. */
    const char *open = strchr(text, '('), *close = strrchr(text, ')');
    if (!open || !close || close < open || close[1] != ' ' || !close[2])
        return false;
    *stat = (struct proc_stat){.state = close[2]};
    memcpy(stat->comm, open + 1, MIN((size_t)(close - open - 1), sizeof stat->comm - 1));

    uint64_t fields[FIELD_IO_WAIT + 1] = {0};
    const char *next = close + 3;
    for (int field = FIELD_PARENT; field <= FIELD_IO_WAIT; field++) {
        char *end;
        fields[field] = strtoull(next, &end, 10);
        if (end == next && field <= FIELD_START)
            return false;
        next = end;
    }
    stat->parent = (pid_t)fields[FIELD_PARENT];
    stat->kernel_thread = fields[FIELD_FLAGS] & FLAG_KERNEL_THREAD;
    stat->forked_without_exec = fields[FIELD_FLAGS] & FLAG_FORKED_WITHOUT_EXEC;
    stat->exiting = fields[FIELD_FLAGS] & FLAG_EXITING;
    stat->threads = (uint32_t)fields[FIELD_THREADS];
    stat->user_ticks = fields[FIELD_USER];
    stat->system_ticks = fields[FIELD_SYSTEM];
    stat->child_user_ticks = fields[FIELD_CHILD_USER];
    stat->child_system_ticks = fields[FIELD_CHILD_SYSTEM];
    stat->start_ticks = fields[FIELD_START];
    stat->major_faults = fields[FIELD_MAJOR_FAULTS];
    stat->last_cpu = (uint32_t)fields[FIELD_CPU];
    stat->io_wait_ticks = fields[FIELD_IO_WAIT];
    return true;
}

bool proc_read_stat(pid_t pid, struct proc_stat *stat)
{
    char text[1024];
    return file_read(text, sizeof text, "/proc/%d/stat", pid) > 0 && proc_parse_stat(text, stat);
}

bool proc_parse_cpu_list(const char *text, int_vec *cpus)
{
    cpus->count = 0;
    while (isdigit((unsigned char)*text)) {
        char *end;
        unsigned long first = strtoul(text, &end, 10), last = first;
        if (*end == '-')
            last = strtoul(end + 1, &end, 10);
        if (last < first || last >= CPU_LIMIT || cpus->count >= CPU_LIMIT)
            return false;
        for (unsigned long cpu = first; cpu <= last; cpu++)
            VEC_PUSH(cpus, (int)cpu);
        text = end + (*end == ',');
    }
    return !*text || *text == '\n';
}

int proc_online_cpus(int_vec *cpus)
{
    char text[4096];
    if (!file_read_line(text, sizeof text, "/sys/devices/system/cpu/online"))
        return -1;
    return proc_parse_cpu_list(text, cpus) && cpus->count ? 0 : -1;
}

bool proc_has_tickless_cpus(void)
{
    char list[16];
    return file_read_line(list, sizeof list, "/sys/devices/system/cpu/nohz_full") &&
           isdigit((unsigned char)list[0]);
}

uint64_t proc_raise_fd_limit(void)
{
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

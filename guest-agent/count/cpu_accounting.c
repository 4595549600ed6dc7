#include "count/cpu_accounting.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

struct accounted_process {
    uint64_t start_ticks;
    pid_t parent;
    struct cpu_times own, children;
};

static struct cpu_times from_ticks(uint64_t user, uint64_t system)
{
    uint64_t tick_ns = NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    return (struct cpu_times){user * tick_ns, system * tick_ns};
}

static void add_rise(struct cpu_times *sum, struct cpu_times before, struct cpu_times now)
{
    sum->user_ns += quantity_rise(before.user_ns, now.user_ns);
    sum->system_ns += quantity_rise(before.system_ns, now.system_ns);
}

static bool read_machine(struct cpu_times *times)
{
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IO_WAIT,
        IRQ,
        SOFT_IRQ,
        FIELDS
    };
    char line[256];
    if (!file_read_line(line, sizeof line, "/proc/stat") || !text_after(line, "cpu "))
        return false;
    uint64_t ticks[FIELDS];
    char *next = line + strlen("cpu ");
    for (size_t i = 0; i < FIELDS; i++)
        ticks[i] = strtoull(next, &next, 10);
    *times = from_ticks(ticks[USER] + ticks[NICE], ticks[SYSTEM] + ticks[IRQ] + ticks[SOFT_IRQ]);
    return true;
}

static bool add_cgroup(const struct cgroup *cgroup, const struct cgroup_match *match, struct cpu_times *sum)
{
    char text[1024];
    int fd = cgroup_open(cgroup, match);
    if (fd < 0)
        return false;
    bool is_read = file_read(text, sizeof text, "/proc/self/fd/%d/cpu.stat", fd) >= 0;
    close(fd);
    const char *user = is_read ? strstr(text, "user_usec ") : NULL,
               *system = user ? strstr(text, "system_usec ") : NULL;
    if (!system)
        return false;
    sum->user_ns += strtoull(strchr(user, ' '), NULL, 10) * 1000;
    sum->system_ns += strtoull(strchr(system, ' '), NULL, 10) * 1000;
    return true;
}

static bool read_cgroups(const struct cgroup *cgroup, struct cpu_times *times)
{
    *times = (struct cpu_times){0};
    if (!cgroup || cgroup->matches.count == 0)
        return false;
    VEC_EACH(match, &cgroup->matches)
        if (!add_cgroup(cgroup, match, times))
            return false;
    return true;
}

static void free_processes(struct map *processes)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(processes, &cursor));)
        free(entry->value);
    map_deinit(processes);
}

static uint64_t pay(uint64_t *owed_ns, uint64_t ns)
{
    uint64_t paid_ns = MIN(*owed_ns, ns);
    *owed_ns -= paid_ns;
    return ns - paid_ns;
}

/* `accounting->processes` holds those that were not found again. */
static void note_ended(struct cpu_accounting *accounting, const struct map *living)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&accounting->processes, &cursor));) {
        const struct accounted_process *ended = entry->value;
        if (!map_get(living, (uint64_t)ended->parent) &&
            !map_get(&accounting->processes, (uint64_t)ended->parent))
            continue;
        add_rise(&accounting->owed, (struct cpu_times){0}, ended->own);
        add_rise(&accounting->owed, (struct cpu_times){0}, ended->children);
    }
}

/* For a process of which the target has only some threads: their times take the place of its own. */
static void read_threads(const struct selection *selection, size_t target, pid_t pid, struct proc_stat *sum)
{
    int_vec tids = {0};
    file_list_numbers(&tids, "/proc/%d/task", pid);
    sum->user_ticks = sum->system_ticks = sum->child_user_ticks = sum->child_system_ticks = 0;
    VEC_EACH(tid, &tids) {
        char text[1024];
        struct proc_stat stat;
        if (!selection_takes_thread(selection, target, pid, *tid) ||
            file_read(text, sizeof text, "/proc/%d/task/%d/stat", pid, *tid) < 0 ||
            !proc_parse_stat(text, &stat))
            continue;
        sum->user_ticks += stat.user_ticks;
        sum->system_ticks += stat.system_ticks;
    }
    VEC_FREE(&tids);
}

static struct cpu_rise advance_processes(struct cpu_accounting *accounting, const struct selection *selection,
                                         size_t target)
{
    bool inherits = selection_target(selection, target)->inherits, may_lack = false;
    struct cpu_times own = {0}, children = {0};
    struct map living = {0};
    struct proc_stat stat;
    size_t cursor = 0;
    for (struct tracked_process *process; (process = selection_next_process(selection, target, &cursor));) {
        if (!process_read_stat(process, &stat))
            continue;
        if (selection_takes_part(selection, target, process->pid))
            read_threads(selection, target, process->pid, &stat);
        const struct accounted_process now = {
            stat.start_ticks, stat.parent, from_ticks(stat.user_ticks, stat.system_ticks),
            inherits ? from_ticks(stat.child_user_ticks, stat.child_system_ticks) : (struct cpu_times){0}};
        struct accounted_process *kept = map_remove(&accounting->processes, (uint64_t)process->pid);
        if (!kept || kept->start_ticks != now.start_ticks) {
            bool is_new = accounting->read_ns && process->start_ns >= accounting->read_ns;
            kept = kept ? kept : NEW(struct accounted_process);
            *kept = is_new ? (struct accounted_process){0} : now;
            may_lack |= !is_new;
        }
        may_lack |= now.own.user_ns < kept->own.user_ns; /* one of those threads has ended */
        add_rise(&own, kept->own, now.own);
        add_rise(&children, kept->children, now.children);
        *kept = now;
        map_put(&living, (uint64_t)process->pid, kept);
    }
    may_lack |= accounting->processes.count > 0;
    note_ended(accounting, &living);
    free_processes(&accounting->processes);
    accounting->processes = living;
    return (struct cpu_rise){own.user_ns + pay(&accounting->owed.user_ns, children.user_ns),
                             own.system_ns + pay(&accounting->owed.system_ns, children.system_ns), true,
                             may_lack};
}

struct cpu_rise cpu_accounting_advance(struct cpu_accounting *accounting, const struct selection *selection,
                                       size_t target)
{
    const struct selection_target *selected = selection_target(selection, target);
    uint64_t now_ns = clock_monotonic_ns();
    struct cpu_times whole, risen = {0};
    struct cpu_rise rise;
    bool had_whole = accounting->has_whole;
    accounting->has_whole =
        selected->everything ? read_machine(&whole) : read_cgroups(selected->cgroup, &whole);
    if (accounting->has_whole) {
        if (had_whole)
            add_rise(&risen, accounting->whole, whole);
        /* A cgroup that disappears takes its time out of the sum. */
        size_t cgroups = selected->cgroup ? selected->cgroup->matches.count : 0;
        bool is_same_cgroup = whole.user_ns >= accounting->whole.user_ns && cgroups >= accounting->cgroups;
        accounting->cgroups = cgroups;
        rise = (struct cpu_rise){risen.user_ns, risen.system_ns, .may_lack = !had_whole || !is_same_cgroup};
        accounting->whole = whole;
    } else {
        rise = advance_processes(accounting, selection, target);
        rise.may_lack |= had_whole;
    }
    accounting->read_ns = now_ns;
    return rise;
}

void cpu_accounting_deinit(struct cpu_accounting *accounting)
{
    free_processes(&accounting->processes);
}

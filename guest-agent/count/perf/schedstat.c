#include "count/perf/schedstat.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

enum {
    /* Reading takes a few microseconds for each thread. It is put off so as to take this share of one CPU at
     * most. */
    COST_DIVISOR = 200,
    SAVED_UP_SECONDS = 20, /* the share of so long a time can be spent at once */
    UNSEEN_DIVISOR = 10,
    UNSEEN_SLACK_MS = 100,
};

struct thread_statistics {
    pid_t tid;
    uint64_t ran_ns, wait_ns, switches, io_ns;
};

struct process_statistics {
    uint64_t start_ns, cpu_ns;
    VEC(struct thread_statistics) threads; /* in the order of /proc */
};

static void forget(struct map *processes)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(processes, &cursor));) {
        VEC_FREE(&((struct process_statistics *)entry->value)->threads);
        free(entry->value);
    }
    map_deinit(processes);
}

void schedstat_meter_deinit(struct schedstat_meter *meter)
{
    forget(&meter->processes);
}

static bool has_delay_accounting(void)
{
    int64_t enabled;
    return file_read_number(&enabled, "/proc/sys/kernel/task_delayacct") && enabled;
}

static bool read_thread(pid_t pid, pid_t tid, bool with_io, struct thread_statistics *thread)
{
    char text[1024], *next = text;
    if (file_read(text, sizeof text, "/proc/%d/task/%d/schedstat", pid, tid) <= 0)
        return false;
    *thread = (struct thread_statistics){.tid = tid};
    thread->ran_ns = strtoull(next, &next, 10);
    thread->wait_ns = strtoull(next, &next, 10);
    thread->switches = strtoull(next, &next, 10);
    struct proc_stat stat;
    if (with_io && file_read(text, sizeof text, "/proc/%d/task/%d/stat", pid, tid) > 0 &&
        proc_parse_stat(text, &stat))
        thread->io_ns = stat.io_wait_ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    return true;
}

struct pass {
    struct schedstat_meter *meter;
    const struct selection *selection;
    size_t target;
    bool with_io;
    uint64_t most_wait_ns; /* for one thread */
};

static void read_process(const struct pass *pass, pid_t pid, bool from_start,
                         struct process_statistics *process)
{
    struct schedstat_meter *meter = pass->meter;
    struct process_statistics before = *process;
    int_vec tids = {0};
    size_t position = 0;
    memset(&process->threads, 0, sizeof process->threads);
    file_list_numbers(&tids, "/proc/%d/task", pid);
    VEC_EACH(tid, &tids) {
        struct thread_statistics now, last = {0};
        if (!selection_takes_thread(pass->selection, pass->target, pid, *tid) ||
            !read_thread(pid, *tid, pass->with_io, &now))
            continue;
        VEC_PUSH(&process->threads, now);
        for (size_t i = position; !last.tid && i < before.threads.count; i++) {
            if (before.threads.items[i].tid == *tid) {
                last = before.threads.items[i];
                position = i + 1;
            }
        }
        if (!from_start && before.threads.count == 0)
            continue;
        meter->ran_ns += quantity_rise(last.ran_ns, now.ran_ns);
        meter->wait_ns += MIN(quantity_rise(last.wait_ns, now.wait_ns), pass->most_wait_ns);
        meter->switches += quantity_rise(last.switches, now.switches);
        meter->io_ns += quantity_rise(last.io_ns, now.io_ns);
    }
    VEC_FREE(&before.threads);
    VEC_FREE(&tids);
}

static void read_processes(const struct pass *pass)
{
    struct schedstat_meter *meter = pass->meter;
    struct map earlier = meter->processes;
    size_t cursor = 0;
    meter->processes = (struct map){0};
    for (struct tracked_process *process;
         (process = selection_next_process(pass->selection, pass->target, &cursor));) {
        struct process_statistics *known = map_get(&earlier, (uint64_t)process->pid);
        known = known && known->start_ns == process->start_ns ? map_remove(&earlier, (uint64_t)process->pid)
                                                              : NEW(struct process_statistics);
        map_put(&meter->processes, (uint64_t)process->pid, known);
        uint64_t cpu_ns = process_cpu_ns(process);
        if (cpu_ns != known->cpu_ns || known->threads.count == 0)
            read_process(pass, process->pid, meter->read_ns && process->start_ns > meter->read_ns, known);
        known->start_ns = process->start_ns;
        known->cpu_ns = cpu_ns;
    }
    forget(&earlier);
}

void schedstat_meter_read(struct schedstat_meter *meter, const struct selection *selection, size_t target,
                          uint64_t steal_ns, struct thread_times *times)
{
    uint64_t start_ns = clock_monotonic_ns();
    struct pass pass = {meter, selection, target, has_delay_accounting(), 0};
    if (start_ns + SAVED_UP_SECONDS * NS_PER_SECOND >= meter->next_ns) {
        uint64_t own_ns = clock_own_cpu_ns();
        pass.most_wait_ns = pressure_longest_wait(&meter->pressure);
        read_processes(&pass);
        meter->read_ns = start_ns;
        meter->next_ns = MAX(meter->next_ns, start_ns) + (clock_own_cpu_ns() - own_ns) * COST_DIVISOR;
        meter->seen_cpu_ns = times->cpu_ns;
        uint64_t unseen_ns = quantity_rise(meter->ran_ns + steal_ns, times->cpu_ns);
        meter->unusable |= unseen_ns > times->cpu_ns / UNSEEN_DIVISOR + UNSEEN_SLACK_MS * NS_PER_MS ||
                           !file_exists("/proc/self/schedstat");
    }
    times->ran_ns = meter->unusable ? UNMEASURED : meter->ran_ns + (times->cpu_ns - meter->seen_cpu_ns);
    times->wait_ns = meter->unusable ? UNMEASURED : meter->wait_ns;
    times->io_ns = meter->unusable || !pass.with_io ? UNMEASURED : meter->io_ns;
}

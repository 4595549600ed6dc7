#include "count/bpf/counters.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/proc.h"
#include "system/pmu_counters.h"

static const struct perf_encoding group_clock = {
    .attrs = {{.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK}}, .count = 1};

static bool is_in_group(const struct counters *counters, int slot, int leader)
{
    return counters->slots[slot].cpus && counters->slots[slot].leader == leader;
}

static void update_counts(struct counters *counters)
{
    uint32_t end = 0;
    counters->hardware_count = 0;
    for (uint32_t slot = 0; slot < RECORD_COUNTERS_MAX; slot++) {
        end = counters->slots[slot].cpus ? slot + 1 : end;
        counters->hardware_count += counters->slots[slot].cpus && counters->slots[slot].encoding.hardware;
    }
    counters->programs->control->counter_count = end;
}

static int map_fd(const struct counters *counters)
{
    return ebpf_map_fd(counters->programs->object, "counters");
}

static void close_on_cpu(struct counters *counters, int slot, int cpu)
{
    struct counter_on_cpu *counter = &counters->slots[slot].cpus[cpu];
    if (counter->fd < 0)
        return;
    bpf_map_delete_elem(map_fd(counters), &(int){cpu * RECORD_COUNTERS_MAX + slot});
    close(counter->fd);
    *counter = (struct counter_on_cpu){.fd = -1};
}

/* Returns 0 or an errno value. On a hybrid CPU, only the attribute of the CPU's own PMU opens. */
static int open_on_cpu(struct counters *counters, int slot, int cpu)
{
    struct shared_counter *counter = &counters->slots[slot];
    bool leads = counter->leader == slot;
    int leader_fd = leads ? -1 : counters->slots[counter->leader].cpus[cpu].fd, fd = -1;
    for (size_t i = 0; fd < 0 && i < counter->encoding.count; i++) {
        struct perf_event_attr attr = counter->encoding.attrs[i];
        attr.read_format = PERF_READ_TIMES;
        attr.disabled = leads;
        attr.pinned = leads && counter->encoding.hardware && counter->encoding.pinned;
        attr.exclusive = leads && counter->encoding.is_exclusive;
        fd = perf_open(&attr, -1, cpu, leader_fd, 0);
    }
    if (fd < 0)
        return errno;
    counter->cpus[cpu].fd = fd;
    return bpf_map_update_elem(map_fd(counters), &(int){cpu * RECORD_COUNTERS_MAX + slot}, &fd, BPF_ANY) < 0
               ? errno
               : 0;
}

/* The leader has the group's lowest slot. */
static int open_group_on_cpu(struct counters *counters, int leader, int cpu)
{
    int code = 0;
    for (int slot = leader; !code && slot < RECORD_COUNTERS_MAX; slot++)
        code = is_in_group(counters, slot, leader) ? open_on_cpu(counters, slot, cpu) : 0;
    if (!code && (counters->are_running || counters->slots[leader].machine_users))
        ioctl(counters->slots[leader].cpus[cpu].fd, PERF_EVENT_IOC_ENABLE, 0);
    return code;
}

static int open_group(struct counters *counters, int leader, struct error *error)
{
    int_vec online = {0};
    int code = proc_online_cpus(&online) < 0 ? errno : 0;
    VEC_EACH(cpu, &online) {
        int result =
            (size_t)*cpu < counters->programs->cpu_count ? open_group_on_cpu(counters, leader, *cpu) : EINVAL;
        code = code || result == ENODEV ? code : result; /* ENODEV: it has gone offline again */
    }
    VEC_FREE(&online);
    return code ? error_set(error, "an event cannot be opened on every CPU: %s", perf_explain_errno(code))
                : 0;
}

/* An event that takes turns stays with its own group, which keeps it off the PMU between them. */
static int find(const struct counters *counters, const struct perf_encoding *wanted)
{
    for (int slot = 0; !wanted->is_exclusive && slot < RECORD_COUNTERS_MAX; slot++) {
        const struct perf_encoding *open = &counters->slots[slot].encoding;
        if (counters->slots[slot].cpus && !open->is_exclusive && open->count == wanted->count &&
            open->pinned == wanted->pinned &&
            memcmp(open->attrs, wanted->attrs, open->count * sizeof *open->attrs) == 0)
            return slot;
    }
    return -1;
}

bool counters_have(const struct counters *counters, const struct perf_encoding *encoding)
{
    return find(counters, encoding) >= 0;
}

/* Starts a group if `*leader` is -1. Returns -1 if no slot is vacant. */
static int add_to_group(struct counters *counters, const struct perf_encoding *encoding, int *leader)
{
    int slot = 0;
    while (slot < RECORD_COUNTERS_MAX && counters->slots[slot].cpus)
        slot++;
    if (slot == RECORD_COUNTERS_MAX)
        return -1;
    *leader = *leader < 0 ? slot : *leader;
    struct shared_counter *counter = &counters->slots[slot];
    *counter = (struct shared_counter){.encoding = *encoding, .leader = *leader, .clock = -1};
    counter->cpus = memory_allocate(counters->programs->cpu_count, sizeof *counter->cpus);
    for (size_t cpu = 0; cpu < counters->programs->cpu_count; cpu++)
        counter->cpus[cpu].fd = -1;
    pmu_counters_take(encoding->hardware);
    return slot;
}

static bool add_clock(struct counters *counters, int leader)
{
    int clock = add_to_group(counters, &group_clock, &leader);
    for (int slot = leader; slot < clock; slot++)
        if (is_in_group(counters, slot, leader))
            counters->slots[slot].clock = clock;
    return clock >= 0;
}

int counters_take(struct counters *counters, const struct perf_encoding *const *encodings, size_t count,
                  int *slots, struct error *error)
{
    int leader = -1;
    size_t taken = 0;
    for (; taken < count; taken++) {
        slots[taken] = find(counters, encodings[taken]);
        if (slots[taken] < 0 && (slots[taken] = add_to_group(counters, encodings[taken], &leader)) < 0)
            break;
        counters->slots[counters->slots[slots[taken]].leader].users++;
    }
    bool fits = taken == count &&
                (leader < 0 || !counters->slots[leader].encoding.hardware || add_clock(counters, leader));
    int result = !fits        ? error_set(error, "the collectors together ask for too many different events")
                 : leader < 0 ? 0
                              : open_group(counters, leader, error);
    while (result < 0 && taken > 0)
        counters_release(counters, slots[--taken]);
    update_counts(counters);
    return result;
}

void counters_release(struct counters *counters, int slot)
{
    int leader = counters->slots[slot].leader;
    if (--counters->slots[leader].users > 0)
        return;
    for (slot = RECORD_COUNTERS_MAX - 1; slot >= leader; slot--) {
        if (!is_in_group(counters, slot, leader))
            continue;
        for (size_t cpu = 0; cpu < counters->programs->cpu_count; cpu++)
            close_on_cpu(counters, slot, (int)cpu);
        pmu_counters_take(-counters->slots[slot].encoding.hardware);
        free(counters->slots[slot].cpus);
        counters->slots[slot].cpus = NULL;
    }
    update_counts(counters);
}

static void switch_group(const struct counters *counters, int leader, bool running)
{
    for (size_t cpu = 0; cpu < counters->programs->cpu_count; cpu++)
        if (counters->slots[leader].cpus[cpu].fd >= 0)
            ioctl(counters->slots[leader].cpus[cpu].fd,
                  running ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void counters_set_running(struct counters *counters, bool running)
{
    counters->are_running = running;
    for (int slot = 0; slot < RECORD_COUNTERS_MAX; slot++)
        if (is_in_group(counters, slot, slot) && !counters->slots[slot].machine_users)
            switch_group(counters, slot, running);
}

void counters_add_machine_users(struct counters *counters, int slot, int users)
{
    int leader = counters->slots[slot].leader;
    counters->slots[leader].machine_users += (unsigned)users;
    if (!counters->are_running)
        switch_group(counters, leader, counters->slots[leader].machine_users > 0);
}

struct reading counters_read_machine(struct counters *counters, int slot)
{
    struct shared_counter *counter = &counters->slots[slot];
    for (size_t cpu = 0; cpu < counters->programs->cpu_count; cpu++) {
        struct perf_value value;
        if (counter->cpus[cpu].fd >= 0 && perf_read(counter->cpus[cpu].fd, &value) == 0)
            perf_fold(&counter->machine, &counter->cpus[cpu].last, value);
        else if (counter->cpus[cpu].fd >= 0 && errno == ENODATA)
            counter->machine.status = EVENT_NOT_COUNTED; /* a pinned event has lost its counter for good */
    }
    return counter->machine;
}

double counters_clock_factor(struct counters *counters, int clock)
{
    const double most = 1.1;
    const uint64_t least_ns = 20 * NS_PER_MS;
    struct shared_counter *counter = &counters->slots[clock];
    struct reading now = counters_read_machine(counters, clock), *before = &counter->at_clock_factor;
    if (now.raw >= before->raw + least_ns) {
        counter->clock_factor =
            (double)(now.running_ns - before->running_ns) / (double)(now.raw - before->raw);
        *before = now;
    }
    return MIN(MAX(counter->clock_factor, 1), most);
}

void counters_reopen_cpu(struct counters *counters, int cpu)
{
    if (cpu < 0 || (size_t)cpu >= counters->programs->cpu_count)
        return;
    for (int slot = RECORD_COUNTERS_MAX - 1; slot >= 0; slot--)
        if (counters->slots[slot].cpus)
            close_on_cpu(counters, slot, cpu);
    for (int slot = 0; slot < RECORD_COUNTERS_MAX; slot++)
        if (is_in_group(counters, slot, slot))
            open_group_on_cpu(counters, slot, cpu);
}

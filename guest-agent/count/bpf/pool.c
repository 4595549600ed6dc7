#include "count/bpf/pool.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/proc.h"
#include "perf/counter.h"
#include "system/pmu_counters.h"

static int slot_count(const struct pool *pool)
{
    return (int)(pool->program->settings.hardware_slots + pool->program->settings.software_slots);
}

static void update_masks(const struct pool *pool)
{
    const struct program *program = pool->program;
    int first_software = (int)program->settings.hardware_slots;
    uint64_t hardware = 0, software = 0;
    for (int slot = 0; slot < slot_count(pool); slot++) {
        if (pool->slots[slot].users && slot < first_software)
            hardware |= UINT64_C(1) << slot;
        else if (pool->slots[slot].users)
            software |= UINT64_C(1) << (slot - first_software);
    }
    for (uint32_t cpu = 0; hardware != program->control->hardware_mask && cpu < program->cpu_count; cpu++)
        program->cpus[cpu].read_ns = 0;
    program->control->hardware_mask = hardware;
    program->control->software_mask = software;
}

static void close_on_cpu(struct pool *pool, int slot, int cpu)
{
    int *fd = &pool->slots[slot].fds[cpu], key = cpu * slot_count(pool) + slot;
    if (*fd < 0)
        return;
    bpf_map_delete_elem(pool->program->counters_fd, &key);
    close(*fd);
    *fd = -1;
}

/* Returns 0 or an errno value. On a hybrid CPU, only the attribute of the CPU's own PMU opens. */
static int open_on_cpu(struct pool *pool, int slot, int cpu)
{
    struct pool_slot *counter = &pool->slots[slot];
    int leader_fd = counter->leader < 0 ? -1 : pool->slots[counter->leader].fds[cpu], fd = -1;
    for (size_t i = 0; fd < 0 && i < counter->encoding.count; i++) {
        struct perf_event_attr attr = counter->encoding.attrs[i];
        attr.pinned = leader_fd < 0 && counter->encoding.hardware &&
                      (counter->encoding.pinned || pool->program->settings.lacks_times);
        attr.exclusive = leader_fd < 0 && counter->encoding.is_exclusive;
        fd = perf_open(&attr, -1, cpu, leader_fd, 0);
    }
    if (fd < 0)
        return errno;
    counter->fds[cpu] = fd;
    int key = cpu * slot_count(pool) + slot;
    return bpf_map_update_elem(pool->program->counters_fd, &key, &fd, BPF_ANY) < 0 ? errno : 0;
}

static int open_slot(struct pool *pool, int slot, const struct perf_encoding *encoding, int leader,
                     struct error *error)
{
    size_t cpus = pool->program->cpu_count;
    pool->slots[slot] = (struct pool_slot){*encoding, 1, leader, memory_allocate(cpus, sizeof(int))};
    pmu_counters_take(encoding->hardware);
    memset(pool->slots[slot].fds, -1, cpus * sizeof(int));
    int_vec online = {0};
    int code = proc_online_cpus(&online) < 0 ? errno : 0;
    VEC_EACH(cpu, &online) {
        int result = (size_t)*cpu < cpus ? open_on_cpu(pool, slot, *cpu) : EINVAL;
        code = code || result == ENODEV ? code : result; /* ENODEV: it has gone offline again */
    }
    VEC_FREE(&online);
    if (!code)
        return slot;
    pool_release(pool, slot);
    return error_set(error, "an event cannot be opened on every CPU: %s", perf_explain_errno(code));
}

/* An event that takes turns stays with its own group, which keeps it off the PMU between them. */
static bool is_same(const struct perf_encoding *one, const struct perf_encoding *other)
{
    return !one->is_exclusive && !other->is_exclusive && one->count == other->count &&
           one->pinned == other->pinned &&
           memcmp(one->attrs, other->attrs, one->count * sizeof *one->attrs) == 0;
}

bool pool_has(const struct pool *pool, const struct perf_encoding *encoding)
{
    for (int slot = 0; slot < slot_count(pool); slot++)
        if (pool->slots[slot].users && is_same(&pool->slots[slot].encoding, encoding))
            return true;
    return false;
}

static int take_one(struct pool *pool, const struct perf_encoding *encoding, int *leader, struct error *error)
{
    int first_software = (int)pool->program->settings.hardware_slots, vacant = -1;
    int first = encoding->hardware ? 0 : first_software,
        end = encoding->hardware ? first_software : slot_count(pool);
    for (int slot = end - 1; slot >= first; slot--) {
        if (!pool->slots[slot].users) {
            vacant = slot;
        } else if (is_same(&pool->slots[slot].encoding, encoding)) {
            pool->slots[slot].users++;
            return slot;
        }
    }
    if (vacant < 0)
        return error_set(error, "the collectors together ask for more than %d different %s events",
                         end - first, encoding->hardware ? "hardware" : "software");
    int slot = open_slot(pool, vacant, encoding, *leader, error);
    if (encoding->hardware && *leader < 0)
        *leader = slot;
    return slot;
}

int pool_take(struct pool *pool, const struct perf_encoding *const *encodings, size_t count, int *slots,
              struct error *error)
{
    int leader = -1;
    for (size_t i = 0; i < count; i++) {
        if ((slots[i] = take_one(pool, encodings[i], &leader, error)) >= 0)
            continue;
        while (i-- > 0)
            pool_release(pool, slots[i]);
        return -1;
    }
    update_masks(pool);
    return 0;
}

void pool_release(struct pool *pool, int slot)
{
    struct pool_slot *counter = &pool->slots[slot];
    if (--counter->users > 0)
        return;
    update_masks(pool);
    for (uint32_t cpu = 0; cpu < pool->program->cpu_count; cpu++)
        close_on_cpu(pool, slot, (int)cpu);
    pmu_counters_take(-counter->encoding.hardware);
    free(counter->fds);
    counter->fds = NULL;
    for (int other = 0; other < slot_count(pool); other++)
        if (pool->slots[other].leader == slot)
            pool->slots[other].leader = -1;
}

void pool_reopen_cpu(struct pool *pool, int cpu)
{
    if (cpu < 0 || (uint32_t)cpu >= pool->program->cpu_count)
        return;
    for (int slot = 0; slot < slot_count(pool); slot++)
        if (pool->slots[slot].users)
            close_on_cpu(pool, slot, cpu);
    /* This drops the marks of the old counters, which must not be compared with the new ones. */
    program_flush_cpu(pool->program, cpu);
    for (int followers = 0; followers <= 1; followers++)
        for (int slot = 0; slot < slot_count(pool); slot++)
            if (pool->slots[slot].users && (pool->slots[slot].leader >= 0) == followers)
                open_on_cpu(pool, slot, cpu);
    program_flush_cpu(pool->program, cpu);
}

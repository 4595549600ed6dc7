#include "model/generic_event.h"

#include <linux/perf_event.h>
#include <string.h>
#include <strings.h>

#define HARDWARE(id) PERF_COUNT_HW_##id, PERF_TYPE_HARDWARE, .kernel_name = "PERF_COUNT_HW_" #id
#define SOFTWARE(id) PERF_COUNT_SW_##id, PERF_TYPE_SOFTWARE, .kernel_name = "PERF_COUNT_SW_" #id
#define TOOL(id) PERF_COUNT_SW_TASK_CLOCK, PERF_TYPE_SOFTWARE, .tool = TOOL_##id

/* clang-format off */
#define CACHE_OPERATION(id, name, title, operation, one, many) \
    {name "-" many, title ": " many, PERF_COUNT_HW_CACHE_##id | (operation) << 8, .type = PERF_TYPE_HW_CACHE}, \
    {name "-" one "-misses", title ": " many " that missed", \
     PERF_COUNT_HW_CACHE_##id | (operation) << 8 | 1 << 16, .type = PERF_TYPE_HW_CACHE}
#define CACHE(id, name, title) \
    CACHE_OPERATION(id, name, title, 0, "load", "loads"), \
    CACHE_OPERATION(id, name, title, 1, "store", "stores"), \
    CACHE_OPERATION(id, name, title, 2, "prefetch", "prefetches")
/* clang-format on */

static const struct generic_event events[] = {
    {"cycles", "CPU cycles, at the current frequency", HARDWARE(CPU_CYCLES), .alias = "cpu-cycles"},
    {"instructions", "instructions retired", HARDWARE(INSTRUCTIONS)},
    {"cache-references", "accesses to a cache that the CPU's vendor chose, usually the last level",
     HARDWARE(CACHE_REFERENCES)},
    {"cache-misses", "misses in the same cache", HARDWARE(CACHE_MISSES)},
    {"branches", "branch instructions retired", HARDWARE(BRANCH_INSTRUCTIONS),
     .alias = "branch-instructions"},
    {"branch-misses", "mispredicted branches", HARDWARE(BRANCH_MISSES)},
    {"bus-cycles", "cycles of the bus clock", HARDWARE(BUS_CYCLES)},
    {"stalled-cycles-frontend", "cycles in which the front end delivered nothing",
     HARDWARE(STALLED_CYCLES_FRONTEND), .alias = "idle-cycles-frontend"},
    {"stalled-cycles-backend", "cycles in which the back end accepted nothing",
     HARDWARE(STALLED_CYCLES_BACKEND), .alias = "idle-cycles-backend"},
    {"ref-cycles", "CPU cycles, at the nominal frequency", HARDWARE(REF_CPU_CYCLES)},

    {"task-clock", "time on a CPU, in nanoseconds", SOFTWARE(TASK_CLOCK)},
    {"cpu-clock", "time on a CPU, by a timer, in nanoseconds", SOFTWARE(CPU_CLOCK)},
    {"page-faults", "page faults", SOFTWARE(PAGE_FAULTS), .alias = "faults"},
    {"context-switches", "times that a task left its CPU", SOFTWARE(CONTEXT_SWITCHES), .alias = "cs"},
    {"cpu-migrations", "moves to another CPU", SOFTWARE(CPU_MIGRATIONS), .alias = "migrations"},
    {"minor-faults", "page faults that needed no I/O", SOFTWARE(PAGE_FAULTS_MIN)},
    {"major-faults", "page faults that needed I/O", SOFTWARE(PAGE_FAULTS_MAJ)},
    {"alignment-faults", "unaligned accesses that the kernel fixed up", SOFTWARE(ALIGNMENT_FAULTS)},
    {"emulation-faults", "instructions that the kernel emulated", SOFTWARE(EMULATION_FAULTS)},
    {"cgroup-switches", "context switches to a task of another cgroup", SOFTWARE(CGROUP_SWITCHES)},
    {"dummy", "a placeholder, which is always 0", SOFTWARE(DUMMY)},
    {"bpf-output", "a channel for BPF programs, which is always 0", SOFTWARE(BPF_OUTPUT)},

    {"duration_time", "elapsed time, in nanoseconds", TOOL(DURATION)},
    {"user_time", "CPU time in user mode, in nanoseconds", TOOL(USER_TIME)},
    {"system_time", "CPU time in kernel mode, in nanoseconds", TOOL(SYSTEM_TIME)},

    CACHE(L1D, "L1-dcache", "level 1 data cache"),
    CACHE(L1I, "L1-icache", "level 1 instruction cache"),
    CACHE(LL, "LLC", "last-level cache"),
    CACHE(DTLB, "dTLB", "data TLB"),
    CACHE(ITLB, "iTLB", "instruction TLB"),
    CACHE(BPU, "branch", "branch predictor"),
    CACHE(NODE, "node", "local NUMA node"),
};

/* The spellings of the three parts of a cache event's name. Each row is in the order of the kernel's numbers.
 */
typedef const char *const spelling_row[6];
static spelling_row caches[] = {
    {"L1-dcache", "l1-d", "l1d", "L1-data"},
    {"L1-icache", "l1-i", "l1i", "L1-instruction"},
    {"LLC", "L2"},
    {"dTLB", "d-tlb", "Data-TLB"},
    {"iTLB", "i-tlb", "Instruction-TLB"},
    {"branch", "bpu", "btb", "bpc"},
    {"node"},
};
static spelling_row operations[] = {
    {"load", "loads", "read"},
    {"store", "stores", "write"},
    {"prefetch", "prefetches", "speculative-read", "speculative-load"},
};
static spelling_row results[] = {{"refs", "Reference", "ops", "access"}, {"misses", "miss"}};

/* Moves `*text` past one of the spellings and the hyphen after it. Returns its row, or -1. */
static int take_part(const char **text, spelling_row *rows, size_t count)
{
    for (size_t row = 0; row < count; row++) {
        for (const char *const *word = rows[row]; *word; word++) {
            size_t length = strlen(*word);
            if (strncasecmp(*text, *word, length) != 0)
                continue;
            const char *rest = *text + length;
            if (*rest && (*rest != '-' || !rest[1]))
                continue;
            *text = rest + (*rest != '\0');
            return (int)row;
        }
    }
    return -1;
}

/* The operation and the result may come in either order. Without them, it means loads and accesses. */
static const struct generic_event *find_cache_event(const char *name)
{
    int cache = take_part(&name, caches, ARRAY_COUNT(caches));
    if (cache < 0)
        return NULL;
    int operation = take_part(&name, operations, ARRAY_COUNT(operations));
    int result = take_part(&name, results, ARRAY_COUNT(results));
    if (operation < 0)
        operation = take_part(&name, operations, ARRAY_COUNT(operations));
    uint64_t config = (uint64_t)(cache | MAX(operation, 0) << 8 | MAX(result, 0) << 16);
    for (size_t i = 0; !*name && i < ARRAY_COUNT(events); i++)
        if (events[i].type == PERF_TYPE_HW_CACHE && events[i].config == config)
            return &events[i];
    return NULL;
}

static bool is_named(const char *name, const char *spelling)
{
    return spelling && strcasecmp(name, spelling) == 0;
}

const struct generic_event *generic_event_find(const char *name)
{
    for (const struct generic_event *event = events; event->type != PERF_TYPE_HW_CACHE; event++)
        if (is_named(name, event->name) || is_named(name, event->alias) || is_named(name, event->kernel_name))
            return event;
    return find_cache_event(name);
}

const struct generic_event *generic_event_at(size_t index)
{
    return index < ARRAY_COUNT(events) ? &events[index] : NULL;
}

void generic_event_offer(struct text_nearest *nearest)
{
    for (const struct generic_event *event = events; event < events + ARRAY_COUNT(events); event++) {
        text_nearest_offer(nearest, event->name);
        if (event->kernel_name)
            text_nearest_offer(nearest, event->kernel_name);
        if (event->alias)
            text_nearest_offer(nearest, event->alias);
    }
}

bool generic_event_is_hardware(const struct generic_event *event)
{
    return event->type != PERF_TYPE_SOFTWARE;
}

bool generic_event_is_time(const struct generic_event *event)
{
    return event->type == PERF_TYPE_SOFTWARE &&
           (event->config == PERF_COUNT_SW_TASK_CLOCK || event->config == PERF_COUNT_SW_CPU_CLOCK);
}

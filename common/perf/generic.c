#include "perf/generic.h"

#include <strings.h>

#define HARDWARE(id) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id, "PERF_COUNT_HW_" #id
#define SOFTWARE(id) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id, "PERF_COUNT_SW_" #id

static const struct generic {
    uint32_t type;
    uint64_t config;
    const char *kernel_name, *name, *alias;
} generics[] = {
    {HARDWARE(CPU_CYCLES), "cycles", "cpu-cycles"},
    {HARDWARE(INSTRUCTIONS), "instructions", NULL},
    {HARDWARE(CACHE_REFERENCES), "cache-references", NULL},
    {HARDWARE(CACHE_MISSES), "cache-misses", NULL},
    {HARDWARE(BRANCH_INSTRUCTIONS), "branches", "branch-instructions"},
    {HARDWARE(BRANCH_MISSES), "branch-misses", NULL},
    {HARDWARE(BUS_CYCLES), "bus-cycles", NULL},
    {HARDWARE(STALLED_CYCLES_FRONTEND), "stalled-cycles-frontend", "idle-cycles-frontend"},
    {HARDWARE(STALLED_CYCLES_BACKEND), "stalled-cycles-backend", "idle-cycles-backend"},
    {HARDWARE(REF_CPU_CYCLES), "ref-cycles", NULL},
    {SOFTWARE(CPU_CLOCK), "cpu-clock", NULL},
    {SOFTWARE(TASK_CLOCK), "task-clock", NULL},
    {SOFTWARE(PAGE_FAULTS), "page-faults", "faults"},
    {SOFTWARE(CONTEXT_SWITCHES), "context-switches", "cs"},
    {SOFTWARE(CPU_MIGRATIONS), "cpu-migrations", "migrations"},
    {SOFTWARE(PAGE_FAULTS_MIN), "minor-faults", NULL},
    {SOFTWARE(PAGE_FAULTS_MAJ), "major-faults", NULL},
    {SOFTWARE(ALIGNMENT_FAULTS), "alignment-faults", NULL},
    {SOFTWARE(EMULATION_FAULTS), "emulation-faults", NULL},
    {SOFTWARE(CGROUP_SWITCHES), "cgroup-switches", NULL},
};

/* Each is in the order of the kernel's numbers. A cache event is CACHE-OPERATIONs or CACHE-OPERATION-misses.
 */
static const char *const caches[] = {"L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"};
static const char *const cache_results[][2] = {
    {"loads", "load-misses"}, {"stores", "store-misses"}, {"prefetches", "prefetch-misses"}};

enum {
    CACHE_EVENTS = ARRAY_COUNT(caches) * ARRAY_COUNT(cache_results) * 2,
    CACHE_NAME_SIZE = 32
};

/* Names the cache event of that index, and returns its config. */
static uint64_t cache_event(size_t index, char name[CACHE_NAME_SIZE])
{
    size_t result = index % 2, operation = index / 2 % ARRAY_COUNT(cache_results);
    size_t cache = index / 2 / ARRAY_COUNT(cache_results);
    text_format(name, CACHE_NAME_SIZE, "%s-%s", caches[cache], cache_results[operation][result]);
    return cache | operation << 8 | result << 16;
}

bool perf_generic_find(const char *name, struct perf_event_attr *attr)
{
    for (const struct generic *event = generics; event < generics + ARRAY_COUNT(generics); event++) {
        if (strcasecmp(name, event->name) == 0 || strcasecmp(name, event->kernel_name) == 0 ||
            (event->alias && strcasecmp(name, event->alias) == 0)) {
            *attr = (struct perf_event_attr){.type = event->type, .config = event->config};
            return true;
        }
    }
    for (size_t i = 0; i < CACHE_EVENTS; i++) {
        char candidate[CACHE_NAME_SIZE];
        uint64_t config = cache_event(i, candidate);
        if (strcasecmp(name, candidate) == 0) {
            *attr = (struct perf_event_attr){.type = PERF_TYPE_HW_CACHE, .config = config};
            return true;
        }
    }
    return false;
}

void perf_generic_offer(struct text_nearest *nearest)
{
    for (const struct generic *event = generics; event < generics + ARRAY_COUNT(generics); event++) {
        text_nearest_offer(nearest, event->name);
        text_nearest_offer(nearest, event->kernel_name);
        if (event->alias)
            text_nearest_offer(nearest, event->alias);
    }
    for (size_t i = 0; i < CACHE_EVENTS; i++) {
        char name[CACHE_NAME_SIZE];
        cache_event(i, name);
        text_nearest_offer(nearest, name);
    }
}

#include "probe/event_kind.h"

struct known_event {
    uint64_t config;
    enum event_kind kind;
};

/* KIND_OTHER ends each. */
static const struct known_event generic_events[] = {
    {PERF_COUNT_HW_CPU_CYCLES, KIND_CYCLES},
    {PERF_COUNT_HW_INSTRUCTIONS, KIND_INSTRUCTIONS},
    {PERF_COUNT_HW_CACHE_REFERENCES, KIND_CACHE},
    {PERF_COUNT_HW_CACHE_MISSES, KIND_CACHE},
    {PERF_COUNT_HW_BRANCH_INSTRUCTIONS, KIND_BRANCHES},
    {PERF_COUNT_HW_BRANCH_MISSES, KIND_BRANCH_MISSES},
    {PERF_COUNT_HW_BUS_CYCLES, KIND_CLOCK},
    {PERF_COUNT_HW_REF_CPU_CYCLES, KIND_CLOCK},
    {0},
};
/* The architectural events, and the kernel's codes for the fixed counters. */
static const struct known_event intel_events[] = {
    {0x003c, KIND_CYCLES},
    {0x00c0, KIND_INSTRUCTIONS},
    {0x013c, KIND_CLOCK},
    {0x00c4, KIND_BRANCHES},
    {0x00c5, KIND_BRANCH_MISSES},
    {0x4f2e, KIND_CACHE},
    {0x412e, KIND_CACHE},
    {0x0100, KIND_INSTRUCTIONS},
    {0x0200, KIND_CYCLES},
    {0x0300, KIND_CLOCK},
    {0},
};
static const struct known_event amd_events[] = {
    {0x76, KIND_CYCLES}, {0xc0, KIND_INSTRUCTIONS}, {0xc2, KIND_BRANCHES}, {0xc3, KIND_BRANCH_MISSES}, {0},
};
/* Arm's common events. */
static const struct known_event arm_events[] = {
    {0x03, KIND_CACHE},  {0x04, KIND_CACHE},    {0x08, KIND_INSTRUCTIONS},  {0x10, KIND_BRANCH_MISSES},
    {0x11, KIND_CYCLES}, {0x21, KIND_BRANCHES}, {0x22, KIND_BRANCH_MISSES}, {0},
};

static enum event_kind find_kind(const struct known_event *event, uint64_t config)
{
    while (event->kind != KIND_OTHER && event->config != config)
        event++;
    return event->kind;
}

static enum event_kind kind_of_cache_event(uint32_t config)
{
    uint32_t cache = config & 0xff, operation = config >> 8 & 0xff;
    if (operation != PERF_COUNT_HW_CACHE_OP_READ)
        return KIND_OTHER;
    if (cache == PERF_COUNT_HW_CACHE_BPU)
        return config >> 16 == PERF_COUNT_HW_CACHE_RESULT_MISS ? KIND_BRANCH_MISSES : KIND_NONZERO;
    return cache == PERF_COUNT_HW_CACHE_L1D || cache == PERF_COUNT_HW_CACHE_LL ? KIND_CACHE : KIND_OTHER;
}

static enum event_kind kind_in_user_mode(const struct perf_event_attr *attr, const struct cpu_model *cpu)
{
    /* A hybrid CPU's PMU is in the upper half. */
    if (attr->type == PERF_TYPE_HARDWARE)
        return find_kind(generic_events, (uint32_t)attr->config);
    if (attr->type == PERF_TYPE_HW_CACHE)
        return kind_of_cache_event((uint32_t)attr->config);
    if (!cpu->vendor[0])
        return find_kind(arm_events, attr->config);
    /* libpfm4 also sets the bits for the modes, the interrupt and enabling, all of which the kernel ignores.
     */
    uint64_t config = attr->config & ~UINT64_C(0x530000);
    if (text_equal(cpu->vendor, "GenuineIntel"))
        return find_kind(intel_events, config);
    return text_equal(cpu->vendor, "AuthenticAMD") ? find_kind(amd_events, config) : KIND_OTHER;
}

enum event_kind event_kind_of(const struct perf_encoding *encoding, const struct cpu_model *cpu)
{
    const struct perf_event_attr *attr = &encoding->attrs[0];
    if (!encoding->hardware)
        return KIND_SOFTWARE;
    enum event_kind kind = kind_in_user_mode(attr, cpu);
    if (!attr->exclude_user)
        return kind;
    /* Reading the counter runs some of the kernel's code. */
    bool is_steady = kind == KIND_CYCLES || kind == KIND_INSTRUCTIONS || kind == KIND_BRANCHES;
    return is_steady && !attr->exclude_kernel ? KIND_NONZERO : KIND_OTHER;
}

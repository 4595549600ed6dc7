/* What ran on each of a guest's CPUs and when, and the stamps that tie the guest's clock to the host's. */
#pragma once

#include <time.h>

#include "base/clock.h"
#include "model/watch.h"

/*
 * The clock of all these times, on both sides. Nothing slews CLOCK_MONOTONIC_RAW, so two of them differ by
 * a straight line.
 */
static inline uint64_t timeline_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

/* No CPU or hypervisor gives this leaf of cpuid a meaning. The protocol fixes it. */
#define BEACON_LEAF 0x4f766d70

enum {
    TIMELINE_CPUS_MAX = 1024,
    BEACON_STAMPS_MAX = 2 * TIMELINE_CPUS_MAX,
    TIMELINE_SPANS_MAX = 60000, /* in one timeline, over all its CPUs */
};

/* A number that only the agent which was given `nonce` can put in its `index`th beacon. */
static inline uint32_t beacon_token(uint64_t nonce, size_t index)
{
    return (uint32_t)(nonce >> index % 2 * 32) + (uint32_t)index;
}

/* One beacon: the guest's clock on either side of a cpuid. */
struct beacon_stamp {
    uint32_t cpu;
    uint64_t before_ns, after_ns;
};

struct beacon_request {
    uint64_t nonce; /* 0 asks for the time alone */
    bool every_cpu;
};

struct beacon_reply {
    uint64_t time_ns;
    VEC(struct beacon_stamp) stamps; /* empty where there is no cpuid */
};

enum timeline_owner {
    OWNER_UNKNOWN,
    OWNER_IDLE,
    OWNER_OTHER,
    OWNER_FIRST_TARGET, /* plus an index into the timeline's targets */
};

/* It lasts from the end of the span before it. */
struct timeline_span {
    uint64_t end_ns;
    uint32_t owner;
};

struct timeline_cpu {
    uint32_t cpu;
    uint64_t start_ns;
    VEC(struct timeline_span) spans;
};

struct timeline_target {
    uint32_t selector;           /* its index in the watch */
    char name[TARGET_NAME_SIZE]; /* the agent gives it for TARGET_TOP only; the collector fills in the rest */
};

struct timeline {
    VEC(struct timeline_target) targets;
    VEC(struct timeline_cpu) cpus;
};

/* Leaves an empty one. */
static inline void timeline_deinit(struct timeline *timeline)
{
    VEC_EACH(cpu, &timeline->cpus)
        VEC_FREE(&cpu->spans);
    VEC_FREE(&timeline->cpus);
    VEC_FREE(&timeline->targets);
}

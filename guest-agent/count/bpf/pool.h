/* The per-CPU counters that all targets share. Each is open once, in a slot. Private to shared/. */
#pragma once

#include "count/bpf/program.h"
#include "perf/event.h"

struct pool_slot {
    struct perf_encoding encoding;
    unsigned users;
    int leader; /* the slot whose group it joined when it was opened, or -1 */
    int *fds;   /* for each possible CPU; -1 where it is not open */
};

/* The hardware slots come first. */
struct pool {
    struct program *program;
    struct pool_slot slots[SHARED_HARDWARE_MAX + SHARED_SOFTWARE_MAX];
};

/*
 * Finds or opens a slot for each event. Those that it has to open form one group. On failure, nothing is
 * taken.
 */
int pool_take(struct pool *pool, const struct perf_encoding *const *encodings, size_t count, int *slots,
              struct error *error);
bool pool_has(const struct pool *pool, const struct perf_encoding *encoding);
void pool_release(struct pool *pool, int slot);
/* The kernel stops the events of a CPU that goes offline. This opens them again. */
void pool_reopen_cpu(struct pool *pool, int cpu);

/* Loads counting.bpf.c, and runs its programs. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "count/bpf/records.h"
#include "ebpf/object.h"

struct programs {
    struct ebpf *object;
    struct counting_settings settings;
    volatile struct counting_control *control;
    const volatile struct counting_cpu *cpus;
    size_t cpu_count;         /* the possible ones */
    unsigned scheduler_hooks; /* how many tracepoints the scheduler program was last attached to */
};

/* Attaches the hooks on a task's life. It takes tens of milliseconds, and may be called on any thread. */
struct programs *programs_create(struct error *error);
void programs_destroy(struct programs *programs);

int programs_ring_fd(const struct programs *programs, unsigned number);

int programs_attach_scheduler(struct programs *programs, struct error *error);
void programs_detach_scheduler(struct programs *programs);
/* Ends the slice on a CPU, which takes an interrupt there. */
void programs_cut_slice(const struct programs *programs, int cpu);

/* Returns CLOCK_MONOTONIC less the scheduler's clock. */
uint64_t programs_clock_offset(const struct programs *programs);

/* Returns a descriptor from which a snapshot of each thread can be read, or -1. */
int programs_list_threads(const struct programs *programs);

/* Since the programs were loaded, on all CPUs. */
struct program_totals {
    uint64_t hook_ns, lost_events, lost_slices;
};
struct program_totals programs_totals(const struct programs *programs);
/* The runs of the hooks that the kernel has skipped. It takes several system calls. */
uint64_t programs_skipped_events(const struct programs *programs);

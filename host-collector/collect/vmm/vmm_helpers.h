/* The times of the threads that serve a VM's devices: the lists `vmm_threads` and `vmm_waited_for`. */
#pragma once

#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"

/* All zeroes to start. */
struct vmm_helpers {
    VEC(struct surveyed_thread) threads;
    struct list last;
    uint64_t vmm_run_ns; /* when they were last read */
    struct list_total times, waited_for;
};

void vmm_helpers_deinit(struct vmm_helpers *helpers);
/* `tasks` is the VMM's /proc/PID/task. */
void vmm_helpers_follow(struct vmm_helpers *helpers, const struct host_survey *survey, int tasks);
/* Adds a part of a wait, as the broker gives it. */
void vmm_helpers_charge(struct vmm_helpers *helpers, struct list_row holder);
/* Ends a tick, for a reading that has its times and its `waited_for`. */
void vmm_helpers_read(struct vmm_helpers *helpers, int tasks, uint64_t span_ns, struct host_reading *reading);

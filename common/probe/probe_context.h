/* Where the probe opens its events: on the calling thread, in user mode, and never in guest mode. */
#pragma once

#include <sched.h>

#include "model/facts.h"

struct bench {
    bool fatal;      /* perf_event_open kills its caller, so it is never called */
    bool runs_vms;   /* guests may depend on this machine's counters, so nothing is pinned */
    bool pins;       /* others take turns at the counters already, and would leave the probe none */
    int cpu;         /* the one that the thread is held on where cores differ; else -1 */
    cpu_set_t freed; /* the thread's CPUs before that */
    int shortage;    /* the errno of a failure that is not the PMU's, or 0 */
};

/* `request` may be NULL. */
void bench_init(struct bench *bench, const struct machine_facts *machine, const struct probe_request *request,
                bool fatal);
void bench_deinit(struct bench *bench);

struct bench_options {
    int group_fd;
    bool grouped; /* for perf_read_group; a leader waits for bench_start_group */
    uint64_t period;
};

struct bench_event {
    int fd; /* the caller's to close, or -1 */
    enum open_result result;
    enum event_kind kind;
};

struct bench_event bench_open(struct bench *bench, const char *name, struct bench_options options);
/* Schedules the group afresh, with the members that it has now. */
int bench_start_group(int leader_fd);

/* Which process names are the busiest, for --top. */
#pragma once

#include "base/map.h"
#include "tasks/process.h"

struct top_load {
    char name[PROCESS_NAME_SIZE];
    uint64_t recent_ns; /* CPU time since the last ranking */
    uint64_t total_ns;  /* CPU time since its processes started; breaks ties */
};

typedef VEC(struct top_load) top_load_vec;

/*
 * Writes and returns the name to rank by. Kernel threads of one kind ("kworker/0:1", "kworker/1:2") share a
 * name, and so do the processes of one container or pod.
 */
const char *top_name(struct tracked_process *process, char name[PROCESS_NAME_SIZE]);

/* Remembers each process's CPU time. A zeroed struct is ready to use. */
struct top_meter {
    struct map cpu_ns;
    uint64_t measured_ns;
    top_load_vec added; /* since then: by processes that have ended, and by top_meter_add */
};

void top_meter_deinit(struct top_meter *meter);
/* `cpu_ns` is all the CPU time that the process has used. */
void top_meter_note_exit(struct top_meter *meter, struct tracked_process *process, uint64_t cpu_ns);
/* Adds time that is not CPU time to the load of the process's name. */
void top_meter_add(struct top_meter *meter, struct tracked_process *process, uint64_t ns);
/*
 * Appends one load for each name, and returns the time since the last call. If that time is too short to rank
 * by, set `with_history`, which adds each process's average CPU use for a period of that length.
 */
uint64_t top_meter_measure(struct top_meter *meter, const struct map *processes, bool with_history,
                           top_load_vec *loads);

/*
 * Sorts `loads` and assigns `slots` to the busiest names. An empty name is a vacant slot. A name keeps its
 * slot until another is clearly busier, so that names with similar loads do not alternate.
 */
void top_rank(char (*slots)[PROCESS_NAME_SIZE], size_t count, top_load_vec *loads, uint64_t span_ns);

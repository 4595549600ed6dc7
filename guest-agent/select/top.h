/* Which process names are the busiest, for --top. */
#pragma once

#include "base/map.h"
#include "select/process.h"

struct top_load {
    char name[PROCESS_NAME_SIZE];
    uint64_t recent_ns; /* CPU time since the last ranking */
    uint64_t total_ns;  /* since its processes started; it breaks ties */
};

typedef VEC(struct top_load) top_load_vec;

/* Its name, with kernel threads of one kind ("kworker/0:1", "kworker/1:2") as one. Returns `name`. */
const char *top_name(struct process *process, char name[PROCESS_NAME_SIZE]);

/* Remembers each process's CPU time. All zeroes is a new one. */
struct top_meter {
    struct map cpu_ns;
    uint64_t measured_ns;
};

void top_meter_deinit(struct top_meter *meter);
/*
 * Appends one load for each name, and returns the time since the last call. Where that is too short to judge
 * by, `with_history` adds what each process takes in such a time on average.
 */
uint64_t top_meter_measure(struct top_meter *meter, const struct map *processes, bool with_history,
                           top_load_vec *loads);

/*
 * Gives `places` (an empty name is a vacant one) to the busiest of `loads`, which it sorts. A name keeps its
 * place until another is clearly busier, so that near equals do not take turns.
 */
void top_rank(char (*places)[PROCESS_NAME_SIZE], size_t count, top_load_vec *loads, uint64_t span_ns);

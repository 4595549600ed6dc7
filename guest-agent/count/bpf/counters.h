/* The per-CPU counters that all collectors share. Each event is open once, in a slot of the records. */
#pragma once

#include "count/bpf/programs.h"
#include "model/reading.h"
#include "perf/counter.h"
#include "perf/event.h"

struct counter_on_cpu {
    int fd; /* or -1 */
    struct perf_value last;
};

struct shared_counter {
    struct perf_encoding encoding;
    struct counter_on_cpu *cpus; /* for each possible CPU; NULL in a slot that is vacant */
    int leader;                  /* of its group, which may be itself */
    /*
     * A group of hardware events has a clock as a further member, which says how long the group was on the
     * PMU. bpf_perf_event_read_value would say that too, but Debian's Linux 6.12 refuses it. Otherwise -1.
     */
    int clock;
    unsigned users, machine_users; /* of the whole group, in its leader */
    /* Of a clock: see counters_clock_factor. */
    double clock_factor;
    struct reading at_clock_factor;
    struct reading machine; /* the sum over all CPUs */
};

struct counters {
    struct programs *programs;
    struct shared_counter slots[RECORD_COUNTERS_MAX];
    bool are_running; /* otherwise only the groups that count the whole machine are */
    unsigned hardware_count;
};

/* Finds or opens a slot for each event. Those that it has to open form one group. On failure, nothing is
 * taken. */
int counters_take(struct counters *counters, const struct perf_encoding *const *encodings, size_t count,
                  int *slots, struct error *error);
bool counters_have(const struct counters *counters, const struct perf_encoding *encoding);
void counters_release(struct counters *counters, int slot);

void counters_set_running(struct counters *counters, bool running);
/* A group with users of this kind is never stopped. */
void counters_add_machine_users(struct counters *counters, int slot, int users);
/* Reads a counter on every CPU, and returns its `machine`. */
struct reading counters_read_machine(struct counters *counters, int slot);

/*
 * While groups take turns, a clock stands still each time that the kernel reprograms the PMU, and perf counts
 * that as running time. Returns perf's running time over the clock's, as it has been of late.
 */
double counters_clock_factor(struct counters *counters, int clock);

/* The kernel stops the events of a CPU that goes offline. This opens them again. */
void counters_reopen_cpu(struct counters *counters, int cpu);

/* Counting exits with the BPF program: the side of the process that has no rights. */
#pragma once

#include "collect/exits/exit_tally.h"
#include "privileged/exits_bpf.h"

struct bpf_source {
    struct bpf_service service;
    struct broker *broker;
    struct bpf_memory memory;
};

/* Adds its service to the plan. It must not move afterwards. */
void bpf_source_init(struct bpf_source *source, bool timed, struct broker_plan *plan);
void bpf_source_deinit(struct bpf_source *source);
int bpf_source_load(struct bpf_source *source, struct broker *broker, struct error *error);

/* What of one thread's row is already in the tally. */
struct bpf_thread {
    size_t row;
    uint64_t counts[LAYOUT_CELLS];
    struct layout_times *times[LAYOUT_CELLS]; /* owned; NULL until the cell is timed */
};

struct bpf_counter {
    struct bpf_source *source;
    uint32_t index, serial;
    uint64_t lost;
    VEC(struct bpf_thread) threads;
};

int bpf_counter_init(struct bpf_counter *counter, struct bpf_source *source, uint32_t pid,
                     struct error *error);
void bpf_counter_deinit(struct bpf_counter *counter);

/* Adds what has been counted since the last call. Call it at least every half hour, as buckets wrap. */
void bpf_counter_read(struct bpf_counter *counter, struct exit_tally *tally);

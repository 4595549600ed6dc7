/* Counting exits with the BPF program: the side of the process that has no privileges. */
#pragma once

#include "collect/exits/exit_tally.h"
#include "collect/vmm/vmm_requests.h"
#include "privsep/bpf_memory.h"

/* All zeroes is one that is not loaded. */
struct bpf_source {
    struct broker *broker;
    struct bpf_memory memory;
};

/* The request that loads the program. It fails if the program cannot read this format. */
int bpf_source_request(const struct exit_format *format, struct broker_request *request, struct error *error);

/* From the reply to that request. */
int bpf_source_init(struct bpf_source *source, struct broker *broker, const struct broker_message *reply,
                    struct error *error);
void bpf_source_deinit(struct bpf_source *source);

/* What of one thread's row is already in the tally. */
struct bpf_thread {
    size_t row;
    uint64_t counts[LAYOUT_CELLS];
    struct layout_times *times[LAYOUT_CELLS]; /* owned; NULL until the cell is timed */
    uint64_t detail_counts[LAYOUT_DETAILS];
};

struct bpf_counter {
    struct bpf_source *source; /* NULL until it is opened */
    struct host_vmm vmm;
    void (*opened)(void *context, const struct error *failure); /* NULL once it has been called */
    void *context;
    bool is_growing;
    uint32_t index, serial;
    uint64_t lost;
    VEC(struct bpf_thread) threads;
};

/* `opened` is called once, from the loop; `failure` is NULL if it counts. The counter must not move. */
void bpf_counter_open(struct bpf_counter *counter, struct bpf_source *source, const struct host_vmm *vmm,
                      void (*opened)(void *context, const struct error *failure), void *context);
/* Leaves all zeroes. */
void bpf_counter_deinit(struct bpf_counter *counter);

/*
 * Adds what has been counted since the last call. Call it at least every half hour, as buckets wrap. Returns
 * false if some counts could not be reached for now; a later call adds them.
 */
bool bpf_counter_read(struct bpf_counter *counter, struct exit_tally *tally);

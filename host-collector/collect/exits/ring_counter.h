/*
 * Counting one VM's exits without BPF. Reasons and times come from the exit stream, which can overflow. The
 * total comes from a counting event on each of the VMM's threads, which cannot.
 */
#pragma once

#include "collect/exits/exit_stream.h"
#include "collect/exits/exit_tally.h"
#include "collect/vmm/vmm_requests.h"

/* All zeroes is one that has counted nothing. */
struct ring_counter {
    int_vec fds; /* from REQUEST_OPEN_EXIT_COUNTERS */
    uint64_t baseline;
    VEC(struct open_exit {
        uint64_t time_ns; /* 0 if the thread is in the guest */
        size_t reason;
    })
    open_exits; /* by the tally's thread index */
    uint64_t gap_ns;
};

void ring_counter_deinit(struct ring_counter *counter);

/* The exits since `baseline`, by the counting events. */
uint64_t ring_counter_total(const struct ring_counter *counter);

/* Adds one of the VM's events, or a gap, to the tally. It does no I/O. */
void ring_counter_take(struct ring_counter *counter, struct exit_tally *tally,
                       const struct exit_event *event);

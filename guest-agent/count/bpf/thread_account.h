/* Turns a thread's snapshots into what it did between them. It does no I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "count/bpf/records.h"

struct thread_snapshot {
    uint64_t time_ns;
    struct thread_usage usage;
    enum thread_state state;
    uint64_t age_ns; /* the time in that state that `usage` does not have yet */
    bool has_false_wait;
};

/* Its times together are never longer than the span. */
struct thread_span {
    struct thread_usage usage;
    uint64_t io_ns, stopped_ns, blocked_ns;
    uint64_t sleep_estimate_ns; /* the time asleep that was divided into I/O and the rest by a sample */
    bool may_have_false_wait;
};

struct thread_account {
    struct thread_snapshot last; /* its usage is what has been accounted for */
    /* A sample of its sleeps, in which the older ones fade. */
    uint64_t sampled_sleeps, sampled_ns, sampled_io_ns;
    bool has_used_disk;  /* since it last slept */
    bool awaits_no_disk; /* when it last waited for completions */
};

/* Nothing before this snapshot will be accounted for. */
void thread_account_start(struct thread_account *account, const struct thread_snapshot *snapshot);
/* `stolen_ns` is steal that is known to have hit the thread, and that its run time leaves out. */
struct thread_span thread_account_advance(struct thread_account *account, const struct thread_snapshot *now,
                                          uint64_t stolen_ns);
/* The thread has got a CPU again. `away_ns` is as in struct record_cpu. */
void thread_account_sample_sleep(struct thread_account *account, uint64_t away_ns, bool was_in_io);

void thread_usage_add(struct thread_usage *sum, const struct thread_usage *part);

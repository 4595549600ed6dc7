/* Keeps an account of every thread, and charges what a thread has done to the tallies that it belongs to. */
#pragma once

#include "base/map.h"
#include "count/bpf/programs.h"
#include "count/bpf/tally.h"

typedef VEC(struct tally *) tally_vec;

/* What a target wants to know of a thread's process. */
enum interest {
    INTEREST_IN_NO_SLICES,
    INTEREST_IN_PROCESS,
    INTEREST_IN_THREADS, /* it tells them apart */
};

/* The sums of a process's threads that have ended. */
struct ended_threads {
    struct thread_usage by_kernel; /* at the last listing */
    struct thread_usage accounted;
};

struct thread {
    uint64_t task, leader, start_ns, cgroup_id;
    pid_t pid, tid;
    struct thread_account account;
    tally_vec tallies;
    unsigned generation;
    unsigned listing; /* the number of the last listing that had it */
    uint64_t classified_ns;
    bool takes_slices, takes_holders; /* one of its tallies does */
    enum interest interest;           /* the greatest of any target */
    bool has_exited;
    bool was_traced;             /* up to its last snapshot before that */
    struct ended_threads *ended; /* only in a main thread, and only once others have ended */
    /* Since its last snapshot. */
    bool missed_slice;
    uint64_t traced_ns, stolen_ns;
    uint64_t disk_bytes; /* what it read and wrote up to its last snapshot, since the one before */
};

/* A target, as it looks from here. */
struct thread_classifier {
    /* Appends the tallies that the thread belongs to, if any. */
    enum interest (*classify)(void *context, const struct thread *thread, const char *comm,
                              tally_vec *tallies);
    void *context;
};

struct threads {
    volatile struct counting_control *control;
    struct map by_task;
    VEC(struct thread_classifier) classifiers;
    unsigned generation, listing;
    uint64_t known_since_ns;  /* a thread that started later has been accounted for from its start */
    uint64_t traced_since_ns; /* no slice has been missed since; UINT64_MAX in windows and between them */
    uint64_t clock_offset_ns;
    unsigned online_cpus;
    double weight; /* as in struct window_calls */
    tally_vec found;
};

void threads_deinit(struct threads *threads);
void threads_add_classifier(struct threads *threads, struct thread_classifier classifier);
void threads_remove_classifier(struct threads *threads, const void *context);

/* Has every thread classified again at its next snapshot. */
void threads_invalidate(struct threads *threads);
/* Has the scheduler program report the process again. */
void threads_untag(const struct threads *threads, pid_t pid);

static inline struct thread *threads_find(const struct threads *threads, uint64_t task)
{
    return map_get(&threads->by_task, task);
}

bool thread_has_tally(const struct thread *thread, const struct tally *wanted);

/* As in struct thread_snapshot. */
uint64_t threads_age_of(const struct threads *threads, const struct record *record);

/* Returns the thread of a record that has a snapshot, or NULL if there is nothing more to account for. */
struct thread *threads_find_or_add(struct threads *threads, const struct record *record);
void threads_add_slice(const struct threads *threads, struct thread *thread, const struct slice *slice);
/* Charges the time up to the snapshot. Returns the thread's run time in it. */
uint64_t threads_charge(const struct threads *threads, struct thread *thread, const struct record *record);
/* For a thread whose targets may have changed at this very record. */
void threads_classify(struct threads *threads, struct thread *thread, const struct record *record);
/* For any other record. `run_ns` is what threads_charge returned. */
void threads_refresh(struct threads *threads, struct thread *thread, const struct record *record,
                     uint64_t run_ns);
/* At its exit, and when it is freed. */
void threads_end(struct threads *threads, struct thread *thread, const struct record *record);

/*
 * A quicker way through all of the above for the exit of a thread that was never seen, if it belongs where
 * its main thread does. Returns false, and does nothing, if it is not such a thread.
 */
bool threads_charge_brief(struct threads *threads, const struct record *exit);

/* For a main thread in a listing. */
void threads_note_ended(struct threads *threads, struct thread *thread, const struct record_ended *ended);
/*
 * Forgets the threads whose end was not reported. All that exist were listed after `listed_ns`. It also
 * charges what the kernel's sums of ended threads have beyond ours.
 */
void threads_end_listing(struct threads *threads, uint64_t listed_ns, bool lost_records);

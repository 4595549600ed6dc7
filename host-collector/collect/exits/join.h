/* Gives each of a VM's exits to what the guest was running at that moment. It does no I/O. */
#pragma once

#include "collect/exits/clock_fit.h"
#include "collect/exits/exits.h"
#include "model/reading.h"
#include "model/timeline.h"

enum {
    JOIN_EXITS_MAX = 1 << 18, /* that wait for their timeline; 4 MiB */
    JOIN_TARGETS_MAX = 1024,  /* over a run, in which --top can bring ever new names */
};

#define JOIN_NO_CPU UINT32_MAX

/* What has been placed with one owner and is not yet in a reading. */
struct join_count {
    uint64_t due, later; /* up to the cut, and after it */
};

/* By the index of the reason. */
typedef VEC(struct join_count) join_counts;

/* All zeroes is an empty one. */
struct join {
    VEC(struct single_exit) waiting;
    join_counts idle, other;
    VEC(join_counts) targets;  /* in the order of result.by_target */
    VEC(uint64_t) last_counts; /* each reason's count in the last reading */
    uint64_t cut_ns;           /* the time of the reading that waits for join_finish, or 0 */
    uint64_t error_ns;         /* the clock's worst since the last reading, or 0 */
    struct exits result;       /* it owns `by_target` alone */
};

void join_deinit(struct join *join);

/* Exits come in the order of time. One for which there is no room stays uncertain. */
void join_add_exit(struct join *join, const struct single_exit *exit);
/* Leaves the waiting exits up to that time uncertain. */
void join_drop(struct join *join, uint64_t until_ns);

struct join_input {
    const struct timeline *timeline;
    const struct clock_fit *clock; /* with a sample */

    uint32_t (*cpu_of)(void *context, uint32_t tid); /* the guest's CPU, or JOIN_NO_CPU */
    void *context;
};

/*
 * Places the waiting exits that the timeline covers. An exit goes to an owner only if that owner ran at every
 * time that the clock's error allows. Those past the timeline's end go on waiting.
 */
void join_place(struct join *join, const struct join_input *input);

/* A reading was taken at this time. Later exits are kept for the one after it. */
void join_cut(struct join *join, uint64_t time_ns);
/*
 * Gives `reading` with what has been placed, valid while `reading` is and until the next call. Since the last
 * call, the owners of a reason have gained no more than the reason has, so the parts of every span add up. A
 * target that `guest` does not list has lost its place under --top, and counts as other; `guest` may be NULL.
 */
const struct exits *join_finish(struct join *join, const struct exits *reading,
                                const struct guest_reading *guest);

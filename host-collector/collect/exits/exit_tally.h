/* One VM's cumulative exits, as a source adds to them. It does no I/O. */
#pragma once

#include "base/map.h"
#include "collect/exits/exit_format.h"

enum {
    /* A guest chooses its exits, so the names that it can cause are bounded. */
    EXIT_TALLY_REASONS_MAX = 128,
    EXIT_TALLY_ADDRESSES_MAX = 128, /* of one reason */
    /* Past this many, as from a VMM that churns its threads, the rest share the tid 0. */
    EXIT_TALLY_THREADS_MAX = 4096,
};

/* The name of all reasons past a bound. */
#define EXIT_TALLY_OTHER_REASONS "other-reasons"

struct exit_tally_thread {
    uint32_t tid; /* a thread that has had exits */
    uint64_t count;
};

struct exit_tally {
    struct exits exits; /* `total` is kept equal to the reasons' counts plus `lost` */
    VEC(struct exit_tally_thread) threads;
    const struct exit_format *format; /* borrowed */
    bool timed;
    struct map indexes; /* exit_key -> 1 + its index in exits.reasons */
};

void exit_tally_init(struct exit_tally *tally, const struct exit_format *format, bool timed);
void exit_tally_deinit(struct exit_tally *tally);

/* Each gives an index, which stays valid for good, and adds the entry if it is new. */
size_t exit_tally_reason(struct exit_tally *tally, exit_key key);
size_t exit_tally_other_reasons(struct exit_tally *tally);
size_t exit_tally_thread(struct exit_tally *tally, uint32_t tid);

void exit_tally_count(struct exit_tally *tally, size_t reason, size_t thread, uint64_t count);
/* Adds one exit-to-entry time to a timed tally. */
void exit_tally_time(struct exit_tally *tally, size_t reason, uint64_t ns);
/* Past the bound on addresses, a new one is left out. */
void exit_tally_detail(struct exit_tally *tally, size_t reason, const struct list_row *detail);
void exit_tally_lose(struct exit_tally *tally, uint64_t count);
/* Counts as lost whatever it takes for the total to be at least `total`. */
void exit_tally_reach(struct exit_tally *tally, uint64_t total);

/* Brings the totals and the reasons of an earlier copy, or of empty exits, up to date. Addresses that have
 * gone quiet since then may be dropped from both. */
void exit_tally_copy(struct exit_tally *tally, struct exits *copy);

/* One VM's cumulative exits, as a source adds to them. It does no I/O. */
#pragma once

#include "base/map.h"
#include "exits/exit_format.h"

enum {
    /* A guest chooses its exits, so the names that it can cause are bounded. */
    TALLY_REASONS_MAX = 128
};

/* The name of all reasons past a bound. */
#define TALLY_OTHER_REASONS "other-reasons"

struct tally_thread {
    uint32_t tid; /* a thread that has had exits */
    uint64_t count;
};

struct tally {
    struct exits exits; /* `total` is kept equal to the reasons' counts plus `lost` */
    VEC(struct tally_thread) threads;
    const struct exit_format *format; /* borrowed */
    bool timed;
    struct map indexes; /* exit_key -> 1 + its index in exits.reasons */
};

void tally_init(struct tally *tally, const struct exit_format *format, bool timed);
void tally_deinit(struct tally *tally);

/* Each gives an index, which stays valid for good, and adds the entry if it is new. */
size_t tally_reason(struct tally *tally, exit_key key);
size_t tally_other_reasons(struct tally *tally);
size_t tally_thread(struct tally *tally, uint32_t tid);

void tally_count(struct tally *tally, size_t reason, size_t thread, uint64_t count);
/* Adds one exit-to-entry time to a timed tally. */
void tally_time(struct tally *tally, size_t reason, uint64_t ns);
void tally_lose(struct tally *tally, uint64_t count);
/* Counts as lost whatever it takes for the total to be at least `total`. */
void tally_reach(struct tally *tally, uint64_t total);

/* Brings the totals and the reasons of an earlier copy, or of empty exits, up to date. */
void tally_copy(const struct tally *tally, struct exits *copy);

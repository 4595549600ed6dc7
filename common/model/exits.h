/* A VM's exits. The same shape holds a cumulative reading and, after the merge, a span's share of it. */
#pragma once

#include "model/lists.h"
#include "model/watch.h"

enum exits_mode {
    EXITS_OFF,
    EXITS_COUNT,
    EXITS_TIME,
    EXITS_DETAIL, /* timed, and with the addresses behind them */
};

enum {
    EXIT_NAME_SIZE = 48,
    /*
     * Exit-to-entry times. Bucket 0 is below 128 ns. From there each doubling has 4 buckets of equal width,
     * and the last bucket takes all that is longer. Recordings hold these: the scale cannot change.
     */
    EXIT_BUCKETS = 112,
};

struct exit_reason {
    char name[EXIT_NAME_SIZE]; /* the kernel's, in lower case; unique in its list */
    uint64_t count;
    uint64_t time_ns;    /* from exit to the next entry, or UNMEASURED */
    uint64_t *histogram; /* owned: EXIT_BUCKETS counts of the exits that were timed; or NULL */
    struct list details; /* see lists.def */
};

typedef VEC(struct exit_reason) exit_reason_vec;

struct vcpu_exits {
    uint32_t vcpu;
    uint64_t count;
};

/* The exits that came while a target was running. */
struct target_exits {
    char name[TARGET_NAME_SIZE];
    exit_reason_vec reasons; /* counts only */
};

struct exits {
    /* The reasons' counts and `lost` add up to `total`. In a reading, each of them only rises. */
    uint64_t total, lost;
    exit_reason_vec reasons;
    VEC(struct vcpu_exits) by_vcpu; /* empty where vCPUs cannot be told apart, or were not asked for */
    bool detailed;                  /* with --exits detail */

    /* With --attribute-exits. What the targets, `idle` and `other` leave of `total` is uncertain. */
    bool attributed;
    VEC(struct target_exits) by_target;
    uint64_t idle, other;
    uint64_t clock_error_ns; /* the latest bound on the alignment of the guest's clock, or UNMEASURED */
};

/* Leaves empty exits. */
void exits_deinit(struct exits *exits);
void exit_reason_deinit(struct exit_reason *reason);
void exit_reasons_deinit(exit_reason_vec *reasons);

/* The entry of that name, or NULL. */
struct exit_reason *exit_reasons_find(const exit_reason_vec *reasons, const char *name);
struct target_exits *exits_find_target(const struct exits *exits, const char *name);

uint64_t exit_reasons_total(const exit_reason_vec *reasons);
uint64_t exits_uncertain(const struct exits *exits);

/* Whether the guest asked to sleep, so that the time until the next entry is idleness and not overhead. */
bool exit_reason_is_idle(const char *name);

/* Whether it is a fault in the guest's physical address space: on its memory, or on a device. */
bool exit_reason_is_fault(const char *name);

size_t exit_bucket_of(uint64_t ns);
/* The shortest time that falls in a bucket. */
uint64_t exit_bucket_start(size_t bucket);
/* An estimate, within 12.5% above 128 ns, of the time that `share` (0 to 1) of the exits kept to; or
 * UNMEASURED. */
uint64_t exit_reason_percentile(const struct exit_reason *reason, double share);

/* Why a VM and its targets got less done than they could: rules over a total. docs/causes.md explains them.
 */
#pragma once

#include "analysis/snapshot.h"

enum why_code {
    WHY_OWN_WORK,
    WHY_SLEEPING,
    WHY_IO_WAIT,
    WHY_GUEST_CONTENTION,
    WHY_GUEST_THROTTLED,
    WHY_HOST_CONTENTION,
    WHY_HOST_THROTTLED,
    WHY_EXITS,
    WHY_HALT_POLLING,
    WHY_NOT_ENOUGH_EVIDENCE,
    WHY_CODE_COUNT,
};

const char *why_code_name(enum why_code code);

struct why_culprit {
    const char *kind; /* static; NULL if there is no culprit */
    char name[TARGET_NAME_SIZE];
    uint32_t pid;                   /* or 0 */
    char process[TARGET_NAME_SIZE]; /* the busiest in a VM, or empty */
};

struct why_cause {
    enum why_code code;
    double share; /* 0 to 1 */
    bool is_estimate;
    struct why_culprit culprit;
    char message[640], next[640];
};

struct why_answer {
    /* In CPUs, or NAN: the time for which it was runnable, and the part of that in which it ran. */
    double wanted_cpus, got_cpus;
    VEC(struct why_cause) causes; /* at least one, the largest first */
};

/*
 * `target` is NULL for the VM itself. `others` has the totals of other VMs, as far as they are known, from
 * which a neighbour's busiest process is named.
 */
void why_explain(struct why_answer *answer, const struct vm_snapshot *vm,
                 const struct target_snapshot *target, const struct snapshot *others);
void why_answer_deinit(struct why_answer *answer);

/* False for a name of --top that did next to nothing. */
bool why_is_worth_showing(const struct vm_snapshot *vm, const struct target_snapshot *target);

#define WHY_SUMMARY_SIZE 80

/* "wanted 1.9 CPUs and got 0.7", or an empty text. Returns `text`. */
const char *why_summarise(const struct why_answer *answer, char text[WHY_SUMMARY_SIZE]);

/* Follows a wait to the service that it is for, in the same guest or in another VM, and on from there. */
#pragma once

#include "analysis/merge/episodes.h"

enum {
    CHAIN_STEPS_MAX = 3
};

/* All that was measured in one run. `episodes` may be NULL. */
struct scene {
    const struct snapshot *totals;
    struct episodes *episodes;
};

/* A cause, and its culprit's own causes in the same seconds. It borrows from the scene. */
struct chain {
    struct cause cause;
    const struct vm_snapshot *vm;
    const char *target; /* NULL for the VM */
    bool is_cycle;      /* its culprit waits, in the end, for it */
    VEC(struct chain) because;
};

/* `when` is NULL for the whole run. A peer that the host confirms to be a VM becomes the cause's culprit. */
void chain_init(struct chain *chain, const struct scene *scene, const struct vm_snapshot *vm,
                const char *target, const struct cause *cause, const struct episode *when);
void chain_deinit(struct chain *chain);

/* The step whose advice is the one to take. */
const struct chain *chain_end(const struct chain *chain);
/* "postgres in the VM db spends ~88% of its active time ...", for a step whose cause is `effect`'s reason. */
void chain_describe(const struct chain *step, const struct chain *effect, char *text, size_t size);

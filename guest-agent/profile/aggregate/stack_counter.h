/* Counts stacks of names in a call tree of bounded size, under the root of each of their targets. */
#pragma once

#include "profile/aggregate/batch.h"
#include "stacks/calltree.h"

struct stack_counter {
    struct calltree tree; /* a root for each target */
    size_t limit_divisor; /* see struct memory_limits */
    uint64_t abridged;    /* samples that the tree had no room for */
};

/*
 * The names start with the process. Returns the stack's node under one of the targets, of which there must be
 * at least one.
 */
uint32_t stack_counter_add(struct stack_counter *counter, const struct target_set *targets,
                           const uint32_t *names, size_t count, uint64_t samples, uint64_t weight);
/* Adds more weight to a stack that was counted before. */
void stack_counter_add_weight(struct stack_counter *counter, const struct target_set *targets, uint32_t node,
                              uint64_t weight);

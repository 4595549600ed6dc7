/* How many of a profile's call chains in user space lack callers. */
#pragma once

#include "stacks/calltree.h"

struct chain_quality {
    double samples; /* that have a chain in user space */
    double short_samples;
    double short_share;     /* of their weight */
    double inferred_share;  /* of their weight, in those that are not short */
    const char *worst_file; /* where most short chains stop, or ""; it points into the tree */
};

/*
 * If the agent has `unwound` the stacks, it has marked the short chains. Otherwise a chain that has only the
 * running function is taken as short, since it got no further than the frame pointer's register.
 */
struct chain_quality chains_judge(const struct calltree *tree, bool unwound);

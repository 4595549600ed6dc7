/*
 * Adds up a profile's samples by symbolized stack. These functions block: do not call them on the event loop.
 */
#pragma once

#include "profile/frame_resolver.h"
#include "stacks/paging.h"

struct stack_aggregate {
    struct calltree tree; /* a root for each target */
    struct page_cursor cursor;
    struct frame_resolver resolver;
    bool drops_idle;
    uint64_t abridged;
};

/* With `drops_idle`, samples of the idle task are kept only while it is handling softirqs. */
void aggregate_init(struct stack_aggregate *aggregate, size_t targets, bool drops_idle);
void aggregate_deinit(struct stack_aggregate *aggregate);

void aggregate_add(struct stack_aggregate *aggregate, const struct sample_batch *batch);
/* Call it after the last batch. */
void aggregate_finish(struct stack_aggregate *aggregate);

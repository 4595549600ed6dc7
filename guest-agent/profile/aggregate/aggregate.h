/*
 * Unwinds a profile's samples and adds them up by symbolized stack. These functions block: do not call them
 * on the event loop.
 */
#pragma once

#include "profile/aggregate/frame_resolver.h"
#include "profile/aggregate/sleep_ledger.h"
#include "stacks/paging.h"

struct stack_aggregate {
    struct profile_options options;
    bool drops_idle;
    struct stack_counter counter;
    struct page_cursor cursor;
    struct frame_resolver resolver;
    struct sleep_ledger ledger;
    struct profile_flaws flaws; /* those of call chains */
};

/* With `drops_idle`, samples of the idle task are kept only while it is handling softirqs. */
void aggregate_init(struct stack_aggregate *aggregate, size_t targets, const struct profile_options *options,
                    const struct memory_limits *limits, bool drops_idle);
void aggregate_deinit(struct stack_aggregate *aggregate);

void aggregate_add(struct stack_aggregate *aggregate, const struct sample_batch *batch);
/* Call it after the last batch. */
void aggregate_finish(struct stack_aggregate *aggregate);

/* The samples of a profile, added up by their named stacks. Its work blocks: keep it off the event loop. */
#pragma once

#include "profile/frame_resolver.h"
#include "stacks/paging.h"

struct aggregate {
    struct calltree tree; /* a root for each target */
    struct page_cursor cursor;
    struct namer namer;
    bool drops_idle;
    uint64_t abridged;
};

/* With `drops_idle`, the idle task counts only while it does the kernel's deferred work. */
void aggregate_init(struct aggregate *aggregate, size_t targets, bool drops_idle);
void aggregate_deinit(struct aggregate *aggregate);

void aggregate_add(struct aggregate *aggregate, const struct batch *batch);
/* After the last batch. */
void aggregate_finish(struct aggregate *aggregate);

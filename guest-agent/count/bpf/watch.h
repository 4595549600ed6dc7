/* Where the events of one watch come from. */
#pragma once

#include "count/bpf/accounting.h"
#include "count/target/event_plan.h"

struct bpf_watch {
    struct accounting *accounting;
    struct accounting_needs needs;
    struct event_origins origins;
};

int bpf_watch_check(const struct event_plan *plan, const struct watch *watch, struct error *error);
/* Joins the accounting, and takes the counters. It may regroup the plan's events. */
struct bpf_watch *bpf_watch_create(uv_loop_t *loop, struct event_plan *plan, const struct watch *watch,
                                   struct loader *loader, struct error *error);
void bpf_watch_destroy(struct bpf_watch *shared);

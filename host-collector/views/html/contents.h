/* What a page holds, between gathering it and writing it. */
#pragma once

#include "analysis/figures.h"
#include "base/map.h"
#include "views/html/page.h"

enum {
    FIRST_CAUSE_COLUMN = FIGURE_COUNT,
    PAGE_TARGETS_MAX = 16, /* of one VM: more cannot be told apart */
    PAGE_STACKED_MAX = 6,  /* the targets of one VM that have causes and a chart of their time */
    PAGE_PASSING_MAX = 8,  /* of one VM */
};

/* page.js has these too. */
enum point_flag {
    POINT_PARTIAL = 1, /* some of its intervals were not measured */
    POINT_ESTIMATE = 2,
    POINT_LOW = 4, /* the target's counts were incomplete */
};

/* One interval, or where there are too many, several neighbours. */
struct point {
    double sum, weight;
    float least, most;
    uint32_t measured; /* intervals */
    uint32_t flags;
};

struct chart_series {
    int column; /* a figure's id, or FIRST_CAUSE_COLUMN plus a cause's */
    int target; /* its index in the VM's `targets`, or -1 for the VM's own */
    struct point *points;
};

/* A finding of the intervals, which the total may have averaged away. */
struct passing_finding {
    struct finding first;
    uint64_t first_wall_ns;
    size_t intervals, last_interval;
    bool *at_point;
};

struct page_vm {
    const struct vm_snapshot *total;
    VEC(const struct target_snapshot *) targets; /* the busiest, first */
    VEC(struct chart_series) series;
    VEC(struct passing_finding) passing;
};

struct page {
    struct page_span span;
    const struct snapshot *totals;
    VEC(struct page_vm) vms;
    size_t vms_left_out, passing_text_bytes;
    struct map by_id;
    size_t intervals_per_point, point_count, intervals_added;
    uint64_t *ends_ns; /* of each point, since the run began */
};

/* The JSON that page.js draws. */
void chart_data_write(FILE *out, const struct page *page);

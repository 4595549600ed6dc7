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
    PAGE_EPISODES_MAX = 100,
    /* A character of `detail` is a space, or one of these steps from its point's least to its most. */
    DETAIL_FIRST = '?',
    DETAIL_STEPS = 28, /* the next character would need an escape */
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
    /* If the page has detail: a character for each interval, and the values of the point that is being made.
     */
    char *detail;
    float *values;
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
    bool *lost_at_point; /* its agent; NULL if that never was */
};

struct page_episode {
    const struct page_vm *vm;
    const struct episode *episode;
};

struct page {
    struct page_span span;
    struct scene scene;
    VEC(struct page_vm) vms;
    VEC(struct page_episode) episodes; /* the costliest, first */
    size_t episodes_left_out;
    bool has_detail;
    size_t vms_left_out, passing_text_bytes;
    struct map by_id;
    size_t intervals_per_point, point_count, intervals_added;
    uint64_t *ends_ns; /* since the run began: of each point, or with detail, of each interval */
};

/* The JSON that page.js draws. */
void chart_data_write(FILE *out, const struct page *page);

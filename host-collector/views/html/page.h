/* A run as one self-contained HTML page of under 5 MB, however long it was. It needs the totals first. */
#pragma once

#include <stdio.h>

#include "analysis/merge/chain.h"

struct page_heading {
    const char *title;
    const char *host, *span; /* where and when, in words */
    const char *caveat;      /* or empty */
};

struct page_span {
    uint64_t wall_ns, elapsed_ns; /* of the start */
    size_t intervals;             /* how often page_add will be called; at least once */
    const wall_span_vec *gaps;    /* in which there is no data */
};

struct page;

/* The scene is borrowed until page_destroy. */
struct page *page_create(struct scene scene, struct page_span span);
void page_destroy(struct page *page);

/* Takes each interval in turn, with the time of its end. */
void page_add(struct page *page, const struct snapshot *interval, uint64_t elapsed_ns);

/* Errors are left in the stream. */
void page_write(FILE *out, const struct page *page, const struct page_heading *heading);

/*
 * The series of one list of one VM. Their labels come from outside, so their number is capped. A row that
 * matters takes the series of one that has gone quiet, but only so often, which bounds the series over time.
 */
#pragma once

#include "model/exits.h"
#include "views/prometheus/series.h"

struct row_metrics {
    char reason[EXIT_NAME_SIZE]; /* or empty */
    struct list_row row;         /* with no pid */
    uint64_t recent;             /* its amount in the last intervals, in which the older ones fade */
};

/* All zeroes is an empty one. */
struct list_metrics {
    VEC(struct row_metrics) rows;
    unsigned replacement_debt; /* in intervals */
};

void list_metrics_deinit(struct list_metrics *metrics);
/* Call it at the start of each interval. */
void list_metrics_advance(struct list_metrics *metrics);
/* A row that gets no series of its own is added to its kind's without a name, unless it is an address. */
void list_metrics_add(struct list_metrics *metrics, const struct list_type *type, const char *reason,
                      const struct list *list);
void list_metrics_write(const struct list_metrics *metrics, const struct list_type *type,
                        struct series *series);

/* Lines of Prometheus's text format. A full host has 50,000 a scrape, so no printf is on their path. */
#pragma once

#include "base/vec.h"

/* All zeroes is an empty one. */
struct series {
    byte_vec text; /* the finished lines */
    byte_vec head; /* the metric's name and the labels so far */
};

void series_deinit(struct series *series);

/* Writes the HELP and TYPE lines. A name that ends in "_total" is a counter's, any other a gauge's. */
void series_declare(struct series *series, const char *name, const char *help);
/* Starts the lines of a metric, with no labels. */
void series_begin(struct series *series, const char *name);

/* Adds a label to the lines that follow. Returns a mark for series_unlabel, which removes it and later ones.
 */
size_t series_label(struct series *series, const char *name, const char *value);
void series_unlabel(struct series *series, size_t mark);

/* Each writes one line; none for UNMEASURED or NAN. */
void series_count(struct series *series, uint64_t value);
void series_seconds(struct series *series, uint64_t ns);
void series_ratio(struct series *series, double share);
/* A line of 1 or 0 with the further label `status`. */
void series_status(struct series *series, const char *status, bool current);

/* Snapshots as text, JSON Lines or CSV. */
#pragma once

#include <stdio.h>

#include "analysis/snapshot.h"
#include "base/error.h"

enum output_format {
    OUTPUT_TEXT,
    OUTPUT_JSON,
    OUTPUT_CSV,
};

struct output {
    FILE *file; /* borrowed */
    enum output_format format;
    bool started; /* the CSV header is out */
};

/* Sets the format for --json or --csv; fails if the other was given too. */
int output_choose(enum output_format *format, enum output_format chosen, struct error *error);

/* Writes an interval or the totals, and flushes. A failure has the errno value as its code. */
int output_write(struct output *output, const struct snapshot *snapshot, struct error *error);

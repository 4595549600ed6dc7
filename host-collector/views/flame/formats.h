/* The files that a report can be written as. */
#pragma once

#include <stdio.h>

#include "views/flame/report.h"

struct flame_format {
    const char *ending;
    /* The report is laid out and has samples. Errors are left in the stream. */
    void (*write)(FILE *out, const struct report *report);
    bool has_addresses; /* its report's frames may be addresses */
};

#define FLAME_ENDINGS ".html, .svg, .folded or .pb.gz"

/* By the path's ending; NULL if it has none of them. */
const struct flame_format *flame_format_of(const char *path);

void flame_write_folded(FILE *out, const struct report *report);
void flame_write_pprof(FILE *out, const struct report *report);
void flame_write_svg(FILE *out, const struct report *report);
void flame_write_html(FILE *out, const struct report *report);

/* How many bytes a guest's tree takes as folded stacks, which repeat every caller on every line. */
uint64_t flame_folded_size(const struct calltree *tree);

/* "10.0 s from 2026-12-25T09:00:01.000Z". Returns `text`. */
const char *flame_describe_span(const struct report *report, char *text, size_t size);

/*
 * The output file. It is written under another name, made before anything is measured, and takes its own only
 * when it is complete. By then this process has no rights, so the broker renames it.
 */
#pragma once

#include <limits.h>

#include "privsep/broker.h"
#include "views/flame/formats.h"

enum outfile_action {
    OUTFILE_REPLACE,
    OUTFILE_KEEP_PARTIAL,
    OUTFILE_DISCARD,
    OUTFILE_ACTIONS,
};

/* It must not move once it is open: `actions` points into it. */
struct outfile {
    const struct flame_format *format;
    const char *typed; /* borrowed */
    char path[PATH_MAX];
    char partial[PATH_MAX]; /* "NAME.partial.html", for a profile that was cut off */
    char temporary[PATH_MAX];
    FILE *file;
    struct broker_file actions[OUTFILE_ACTIONS]; /* to be the first of the broker's plan */
};

int outfile_open(struct outfile *outfile, const char *path, const struct flame_format *format,
                 struct error *error);
/* `action` is OUTFILE_REPLACE or OUTFILE_KEEP_PARTIAL. */
int outfile_write(struct outfile *outfile, struct broker *broker, const struct report *report,
                  enum outfile_action action, struct error *error);
/* Removes the temporary file if it is still there. `broker` is NULL if there never was one. */
void outfile_close(struct outfile *outfile, struct broker *broker);

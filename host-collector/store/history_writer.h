/*
 * Writes a history, one recording after another, without ever waiting for the disk. A file's first sample is
 * the last one of the file before, so each stands alone. After a failure it tries again with a new file.
 */
#pragma once

#include "analysis/snapshot.h"
#include "history/folder.h"

struct history_writer_options {
    void *context;
    /* These two are as in history/folder.h. They are called from the writer's own thread. */
    int (*add_file)(void *context, uint64_t start_ns, int fds[HISTORY_FDS], struct error *error);
    int (*tidy)(void *context, bool is_writing, struct error *error);
    /* It is called by history_writer_add and history_writer_stop. */
    void (*say)(void *context, const char *text);
    uint64_t file_bytes;
    /* For a simulation, which outruns any disk: it waits for each sample to be written. */
    bool waits;
};

struct history_writer;

struct history_writer *history_writer_start(const struct history_writer_options *options,
                                            struct error *error);
/* Call it for each sample, with the interval that it ends. */
void history_writer_add(struct history_writer *history, const struct sample *sample,
                        const struct snapshot *interval, bool is_last);
/* Writes what is queued, ends the file, and frees it. NULL is ignored. */
void history_writer_stop(struct history_writer *history);

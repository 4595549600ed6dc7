/*
 * The policy for every file that a user names for output.
 *
 * - The output is written to a draft in the same folder, which replaces the old file in one step when it is
 *   published. A command that fails before then leaves the old file as it was, and leaves no new file.
 * - Only its owner can read a new file. One that replaces a file keeps that file's mode for the owner and
 *   the group.
 * - Under sudo the file belongs to the user who ran sudo, unless it replaces a file of another user than
 *   root, whose owner it keeps. Another user's file in a sticky folder is refused.
 * - A symbolic link to the file stays a link. base/safe_path.h says which links are followed.
 * - Only a recording may replace a recording.
 * - What a rename cannot or must not replace is written in place: a device, a pipe, /dev/stdout, a mount
 *   point, a file with several hard links, and a file in a folder that the user may not write to.
 */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/error.h"
#include "base/safe_path.h"

/* All zeroes is the usual case. The strings are borrowed. */
struct output_file_options {
    /* Fail, and do not write in place, where no draft can be used. */
    bool needs_draft;
    /* Create the file under its own name at once, and fail if that exists. It is removed unless it is
     * published. */
    bool must_be_new;
    bool is_recording;
    /* The suffixes of files that are renamed or removed with it, ended by NULL; or NULL. */
    const char *const *side_suffixes;
    /* The name in the same folder for OUTPUT_PUBLISH_PARTIAL, or NULL. */
    const char *partial_name;
};

struct output_file {
    const char *name; /* as the user typed it; borrowed */
    struct output_file_options options;
    int fd;
    FILE *stream; /* NULL until output_file_stream */
    struct safe_path place;
    /* In the same folder. It is empty when the file is written in place, and once it is published. */
    char draft[NAME_MAX + 1];
};

/* The steps that need the right to write to the file's folder. */
enum output_step {
    OUTPUT_PUBLISH,
    OUTPUT_PUBLISH_PARTIAL,   /* under `partial_name`, leaving the old file alone */
    OUTPUT_REMOVE_SIDE_FILES, /* those of the published file */
    OUTPUT_DISCARD,           /* does nothing once the file is published */
    OUTPUT_STEP_COUNT,
};

/* Whether `path` is an SQLite database or its log. */
bool output_file_may_be_recording(const char *path);

/* `options` may be NULL. The old contents are not touched yet. */
int output_file_open(struct output_file *file, const char *name, const struct output_file_options *options,
                     struct error *error);
/* The path that the open file has now, which has no symbolic links. It needs no access to the folder. */
void output_file_locate(const struct output_file *file, char path[PATH_MAX]);

/* Call it once, when there is something to write. It empties a file that is written in place. */
FILE *output_file_stream(struct output_file *file, struct error *error);
/* Reports any failed write to the stream, and makes a draft durable so that it can be published. */
int output_file_flush(struct output_file *file, struct error *error);
/* A draft that cannot be published is kept, and the error names it. */
int output_file_step(struct output_file *file, enum output_step step, struct error *error);
/* Flushes and publishes, for a process that still has its privileges. */
int output_file_commit(struct output_file *file, struct error *error);
/* Leaves the steps to a process that was forked after output_file_open. */
void output_file_hand_over(struct output_file *file);
/* Closes it, and discards a draft that is neither published nor handed over. */
void output_file_close(struct output_file *file);

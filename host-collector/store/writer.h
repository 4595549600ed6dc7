/*
 * Puts encoded samples into a recording. Every call blocks on the disk. Only writer_create needs the right
 * to the file's folder, and the files may be renamed after it.
 */
#pragma once

#include "base/vec.h"
#include "store/about.h"

struct encoded_sample {
    byte_vec bytes, sections;
    bool is_key, is_first; /* the second: of its recording */
    uint64_t wall_ns, elapsed_ns;
};

struct writer;

/*
 * `path` is an empty file. `fd` is open on it for writing, and is borrowed until writer_close has returned:
 * closing any descriptor of a file drops the POSIX locks that SQLite holds on it.
 */
struct writer *writer_create(const char *path, int fd, const struct about *about, struct error *error);

/* Commits all of them or none. After a failure only writer_close may be called. */
int writer_add(struct writer *writer, const struct encoded_sample *samples, size_t count,
               struct error *error);

/*
 * Notes how the recording ended, moves all of it into the one file, and frees the writer. After that the side
 * files are the caller's to remove. If it fails, they are still part of the recording.
 */
int writer_close(struct writer *writer, const char *ending, struct error *error);

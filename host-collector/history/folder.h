/*
 * The folder of a history: the names of its recordings, who may read them, and which of them are removed.
 * It reads no recording. A name is a sequence number and the start in UTC: 000042-20261225T090000Z.vmperf.
 */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/vec.h"

#define HISTORY_PACKAGED_PATH "/var/lib/vmperf"
/* No file is longer than this, unless the service itself was held up. */
#define HISTORY_FILE_NS (1800 * NS_PER_SECOND)

enum {
    HISTORY_NAME_SIZE = 64,
    HISTORY_FDS = 3, /* a recording, its log and its log's index */
};

struct history_file {
    char name[HISTORY_NAME_SIZE];
    uint64_t sequence, start_ns;
};

typedef VEC(struct history_file) history_file_vec;

/* Fills an empty vector, in the order in which they were made. */
int history_folder_list(const char *path, history_file_vec *files, struct error *error);

struct history_folder {
    char *path; /* borrowed */
    uint64_t most_ns, most_bytes;
    bool has_group;
    gid_t group;
    int fd; /* once it is open */
};

/* Creates it if need be, locks it against a second service, and applies the group to the files in it. */
int history_folder_open(struct history_folder *folder, struct error *error);
/* The size at which a file is ended. */
uint64_t history_folder_file_bytes(const struct history_folder *folder);

/*
 * Removes the oldest files until the limits hold, with room for one more. It fails if the disk lacks its
 * reserve even so. The newest file is left alone if it `is_writing`.
 */
int history_folder_tidy(const struct history_folder *folder, bool is_writing, struct error *error);
/* Tidies, and creates the next recording and its side files, all empty. */
int history_folder_add(const struct history_folder *folder, uint64_t start_ns, int fds[HISTORY_FDS],
                       struct error *error);

/*
 * The names of containers and pods. They are on a disk that may be the very thing that is stuck, so another
 * thread reads them, and a caller waits only briefly. A name that is late is there at a later call.
 */
#pragma once

#include <sys/types.h>

#include "model/lists.h"
#include "model/status.h"
#include "system/container_files.h"

/* For tests: the folder that stands for "/". It must be set before any other call. */
void containers_set_root(const char *root);
/* Whether a container runtime has run since the machine started. */
bool containers_may_exist(void);

/* Returns false if it is not known, or not yet. */
bool containers_find_name(const struct container_id *id, char name[CONTAINER_NAME_SIZE]);

enum container_search {
    CONTAINER_NONE,
    CONTAINER_UNNAMED, /* the name may be found later */
    CONTAINER_NAMED
};

/* Writes "pod NAMESPACE/NAME" or else "container NAME" if the process is in one, and otherwise leaves
 * `label`. */
enum container_search containers_label_process(pid_t pid, char *label, size_t size);
/* Names the row after the container or pod that has this cgroup, or else by its path. */
void containers_name_cgroup(struct list_row *row, const char *path);

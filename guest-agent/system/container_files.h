/* What container runtimes and the kubelet call their containers and pods, in cgroups and in their own files.
 */
#pragma once

#include "base/macros.h"

enum {
    CONTAINER_ID_SIZE = 65,
    CONTAINER_NAME_SIZE = 320, /* a namespace of 63 bytes, a slash and a pod's name of 253 */
};

struct container_id {
    bool is_pod;
    char text[CONTAINER_ID_SIZE]; /* 64 hexadecimal digits, or a pod's UID */
};

/* Whether that one component of a cgroup's path is a container's or a pod's, under either cgroup driver. */
bool container_id_of_cgroup(const char *folder, struct container_id *id);

/* A pod's name is NAMESPACE/NAME. `root` is "" but in tests. It reads from disk, so it can block. */
bool container_files_find_name(const char *root, const struct container_id *id,
                               char name[CONTAINER_NAME_SIZE]);

/*
 * Resolves a path for a process that may be root. It follows a symbolic link only if that belongs to root, to
 * the user of the process, or to the user who ran sudo. The kernel's fs.protected_symlinks covers only sticky
 * folders, and can be off.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* What a path leads to, which need not exist. */
struct safe_path {
    int folder; /* with O_PATH */
    char name[NAME_MAX + 1];
    bool is_linked;     /* the path's last part was a link */
    bool is_descriptor; /* `name` is a link in /proc, as for /dev/stdout, which only the kernel can follow */
};

int safe_path_resolve(const char *path, struct safe_path *resolved, struct error *error);

/* Whether that user is root, the user of this process, or the one who ran sudo. */
bool safe_path_trusts(uid_t user);

/* Whether root runs this process through sudo, and for whom. */
bool sudo_caller(uid_t *user, gid_t *group);

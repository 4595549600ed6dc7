/* The user that a VMM runs as, and what file modes allow that user. Access control lists are not considered.
 */
#pragma once

#include <sys/stat.h>

#include "base/vec.h"

struct vmm_user {
    uid_t real, effective;
    VEC(gid_t) groups;
};

/* Fails with errno set. The caller deinits `user` either way. */
int vmm_user_read(pid_t pid, struct vmm_user *user);
void vmm_user_deinit(struct vmm_user *user);

/* Root counts as the owner of everything. */
bool vmm_user_owns(const struct vmm_user *user, const struct stat *file);
/* `access` is R_OK or X_OK. */
bool vmm_user_may(const struct vmm_user *user, const struct stat *file, unsigned access);

#include "privileged/discover/vmm_user.h"

#include <ctype.h>
#include <errno.h>

#include "base/file.h"

enum {
    STATUS_MAX = 1 << 20,
};

/* Appends the numbers on the line that starts with `label`. */
static void read_numbers(const char *status, const char *label, int_vec *numbers)
{
    const char *line = strstr(status, label);
    char *next = line ? (char *)line + strlen(label) : NULL;
    while (next && isdigit((unsigned char)next[strspn(next, " \t")]))
        VEC_PUSH(numbers, (int)strtoul(next, &next, 10));
}

int vmm_user_read(pid_t pid, struct vmm_user *user)
{
    *user = (struct vmm_user){.real = (uid_t)-1, .effective = (uid_t)-1};
    byte_vec status = {0};
    int_vec uids = {0}, gids = {0};
    int code = file_read_all(&status, STATUS_MAX, "/proc/%d/status", pid) < 0 ? errno : 0;
    if (!code) {
        read_numbers((const char *)status.items, "\nUid:", &uids);
        read_numbers((const char *)status.items, "\nGid:", &gids);
        read_numbers((const char *)status.items, "\nGroups:", &gids);
        code = uids.count < 2 ? ESRCH : 0;
    }
    if (!code && uids.items) {
        user->real = (uid_t)uids.items[0];
        user->effective = (uid_t)uids.items[1];
    }
    VEC_EACH(gid, &gids)
        VEC_PUSH(&user->groups, (gid_t)*gid);
    VEC_FREE(&status);
    VEC_FREE(&uids);
    VEC_FREE(&gids);
    errno = code;
    return code ? -1 : 0;
}

void vmm_user_deinit(struct vmm_user *user)
{
    VEC_FREE(&user->groups);
}

bool vmm_user_owns(const struct vmm_user *user, const struct stat *file)
{
    return user->real == 0 || file->st_uid == user->real || file->st_uid == user->effective;
}

bool vmm_user_may(const struct vmm_user *user, const struct stat *file, unsigned access)
{
    if (vmm_user_owns(user, file))
        return true; /* an owner can change the mode */
    VEC_EACH(group, &user->groups) {
        if (*group == file->st_gid)
            return file->st_mode >> 3 & access;
    }
    return file->st_mode & access;
}

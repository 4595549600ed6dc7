#include "base/safe_path.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    LINKS_MAX = 40, /* as in the kernel */
};

static bool read_id(const char *variable, uint32_t *id)
{
    const char *text = getenv(variable);
    uint64_t number;
    if (!text || !parse_u64(text, &number) || number >= UINT32_MAX)
        return false;
    *id = (uint32_t)number;
    return true;
}

bool sudo_caller(uid_t *user, gid_t *group)
{
    return geteuid() == 0 && read_id("SUDO_UID", user) && read_id("SUDO_GID", group);
}

bool safe_path_trusts(uid_t user)
{
    uid_t caller;
    return user == 0 || user == geteuid() || (sudo_caller(&caller, &(gid_t){0}) && user == caller);
}

struct walk {
    struct safe_path *at;
    char rest[PATH_MAX];
    int links;
};

/* Takes the descriptor. */
static int enter(struct walk *walk, int folder, struct error *error)
{
    if (folder < 0)
        return error_errno(error, errno, "%s", walk->at->name);
    scope_close(&walk->at->folder);
    walk->at->folder = folder;
    return 0;
}

/* Puts the link's target before the rest of the path. */
static int follow(struct walk *walk, int link, const struct stat *status, struct error *error)
{
    char target[PATH_MAX] = "";
    if (!safe_path_trusts(status->st_uid))
        return error_set(error, "%s is a symbolic link of another user (uid %u), which is not followed",
                         walk->at->name, status->st_uid);
    if (++walk->links > LINKS_MAX)
        return error_errno(error, ELOOP, "%s", walk->at->name);
    if (readlinkat(link, "", target, sizeof target - 1) < 0 || !TEXT_APPEND(target, "%s", walk->rest))
        return error_errno(error, ENAMETOOLONG, "%s", walk->at->name);
    walk->at->is_linked |= !walk->rest[0];
    TEXT_COPY(walk->rest, target);
    return target[0] == '/' ? enter(walk, open("/", O_PATH | O_CLOEXEC), error) : 0;
}

/* Goes past one part of the path. Returns 1 if that was the last. */
static int step(struct walk *walk, struct error *error)
{
    struct safe_path *at = walk->at;
    const char *start = walk->rest + strspn(walk->rest, "/"), *end = strchrnul(start, '/');
    if (!TEXT_FORMAT(at->name, "%.*s", start == end ? 1 : (int)(end - start), start == end ? "." : start))
        return error_errno(error, ENAMETOOLONG, "%.40s", start);
    memmove(walk->rest, end, strlen(end) + 1);
    bool is_last = !walk->rest[0];
    AUTO_CLOSE int next = openat(at->folder, at->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    struct statfs file_system;
    if (next < 0 || fstat(next, &status) < 0)
        return is_last && errno == ENOENT ? 1 : error_errno(error, errno, "%s", at->name);
    if (!S_ISLNK(status.st_mode))
        return is_last ? 1 : enter(walk, scope_take_fd(&next), error);
    if (fstatfs(next, &file_system) < 0 || file_system.f_type != PROC_SUPER_MAGIC)
        return follow(walk, next, &status, error);
    at->is_descriptor = is_last;
    return is_last ? 1 : enter(walk, openat(at->folder, at->name, O_PATH | O_CLOEXEC), error);
}

int safe_path_resolve(const char *path, struct safe_path *resolved, struct error *error)
{
    *resolved = (struct safe_path){.folder = -1};
    struct walk walk = {.at = resolved};
    if (!path[0] || !TEXT_COPY(walk.rest, path))
        return error_errno(error, path[0] ? ENAMETOOLONG : ENOENT, "the name");
    int result = enter(&walk, open(path[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC), error);
    while (result == 0)
        result = step(&walk, error);
    if (result > 0)
        return 0;
    scope_close(&resolved->folder);
    resolved->folder = -1;
    return -1;
}

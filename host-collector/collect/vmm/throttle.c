#include "collect/vmm/throttle.h"

#include <errno.h>

#include "base/backoff.h"
#include "base/cpu_quota.h"
#include "base/text.h"
#include "model/status.h"

enum {
    LEVELS_MAX = 1024,
};

struct throttle_level {
    char *directory;
    size_t depth;
    bool has_quota;
    bool current;      /* the VM is in it, or below it */
    uint64_t last_ns;  /* the kernel's figure */
    uint64_t risen_ns; /* not yet added to the total */
};

void throttle_deinit(struct throttle *throttle)
{
    VEC_EACH(level, &throttle->levels)
        free(level->directory);
    VEC_FREE(&throttle->levels);
    VEC_FREE(&throttle->reported);
}

static uint64_t read_throttled_ns(const char *directory)
{
    struct cpu_throttling throttling;
    return cpu_quota_read_throttling(directory, &throttling) < 0 ? UNMEASURED : throttling.throttled_ns;
}

static bool has_quota(const struct throttle_level *level)
{
    uint64_t quota_ns, period_ns;
    return cpu_quota_read(level->directory, &quota_ns, &period_ns);
}

static bool sample(struct throttle *throttle, struct throttle_level *level)
{
    uint64_t now = read_throttled_ns(level->directory);
    if (now == UNMEASURED) {
        throttle->has_failed |= errno_is_transient(errno);
        return false;
    }
    level->has_quota |= now > level->last_ns;
    level->risen_ns += quantity_rise(level->last_ns, now);
    level->last_ns = now;
    return true;
}

static void follow_level(struct throttle *throttle, const char *directory, uint64_t waited_ns)
{
    VEC_EACH(level, &throttle->levels) {
        if (!text_equal(level->directory, directory))
            continue;
        if (!level->current) {
            level->current = true;
            level->has_quota = has_quota(level);
            sample(throttle, level);
        }
        return;
    }
    uint64_t start = read_throttled_ns(directory);
    if (start == UNMEASURED) {
        throttle->has_failed |= errno_is_transient(errno);
        throttle->is_incomplete |= errno == EACCES || errno == ENOTDIR || errno_is_transient(errno);
    }
    if (start == UNMEASURED || throttle->levels.count >= LEVELS_MAX)
        return;
    struct throttle_level *level = VEC_ADD(&throttle->levels);
    *level = (struct throttle_level){memory_copy_string(directory), .current = true, .last_ns = start};
    for (const char *slash = directory; (slash = strchr(slash, '/')); slash++)
        level->depth++;
    level->has_quota = has_quota(level);
    level->risen_ns = level->has_quota ? MIN(start, waited_ns) : 0;
}

static void follow_cgroup(struct throttle *throttle, const struct cgroup_mount *mount, const char *cgroup,
                          uint64_t waited_ns)
{
    char directory[CGROUP_PATH_SIZE];
    if (!cgroup_directory_parse(mount, cgroup, directory))
        return;
    follow_level(throttle, directory, waited_ns);
    while (strlen(directory) > strlen(mount->directory)) {
        *strrchr(directory, '/') = '\0';
        follow_level(throttle, directory, waited_ns);
    }
}

bool throttle_follow(struct throttle *throttle, const struct cgroup_mount *mount, const char *cgroups,
                     size_t size)
{
    throttle->is_incomplete = throttle->has_failed = false;
    VEC_EACH(level, &throttle->levels)
        level->current = false;
    for (size_t at = 0; at < size; at += strlen(cgroups + at) + 1)
        follow_cgroup(throttle, mount, cgroups + at, 0);
    for (size_t i = throttle->levels.count; i-- > 0;) {
        if (!throttle->levels.items[i].current) {
            free(throttle->levels.items[i].directory);
            VEC_REMOVE(&throttle->levels, i);
        }
    }
    return !throttle->has_failed;
}

void throttle_sample(struct throttle *throttle)
{
    throttle->vanished = throttle->has_failed = false;
    VEC_EACH(level, &throttle->levels)
        throttle->vanished |= level->has_quota && !sample(throttle, level);
}

bool throttle_look_for_quotas(struct throttle *throttle, const struct cgroup_mount *mount, const char *cgroup,
                              uint64_t waited_ns)
{
    size_t known = throttle->levels.count;
    if (!known)
        return false;
    VEC_EACH(level, &throttle->levels)
        if (!level->has_quota)
            sample(throttle, level);
    follow_cgroup(throttle, mount, cgroup, waited_ns);
    return throttle->levels.count > known || throttle->has_failed;
}

/* Siblings, such as libvirt's one for each vCPU, add up. A parent's quota stops the same threads as theirs.
 */
uint64_t throttle_pending_ns(const struct throttle *throttle)
{
    uint64_t worst = 0;
    VEC_EACH(level, &throttle->levels) {
        if (!level->risen_ns)
            continue;
        uint64_t sum = 0;
        VEC_EACH(other, &throttle->levels)
            sum += other->depth == level->depth ? other->risen_ns : 0;
        worst = MAX(worst, sum);
    }
    return worst;
}

static void add_row(struct list *quotas, const struct throttle_level *level)
{
    struct list_row row = {
        ROW_CGROUP, .figures = {level->risen_ns, [QUOTA_NS] = UNMEASURED, [QUOTA_PERIOD_NS] = UNMEASURED}};
    row_name_path(&row, level->directory);
    cpu_quota_read(level->directory, &row.figures[QUOTA_NS], &row.figures[QUOTA_PERIOD_NS]);
    list_add(quotas, &row, LIST_ROWS_MAX);
}

uint64_t throttle_total(struct throttle *throttle, struct list *quotas)
{
    throttle->total_ns = quantity_add(throttle->total_ns, throttle_pending_ns(throttle));
    VEC_EACH(level, &throttle->levels) {
        if (level->risen_ns)
            add_row(quotas, level);
        level->risen_ns = 0;
    }
    list_drop_idle(quotas, &throttle->reported);
    bool is_known = throttle->levels.count && !throttle->is_incomplete && !throttle->has_failed;
    quotas->is_measured = is_known;
    return is_known ? throttle->total_ns : UNMEASURED;
}

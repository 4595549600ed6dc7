#include "system/available_memory.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "system/cgroup_mounts.h"

enum {
    /* MemAvailable includes slab that cannot always be freed, and the kernel can raise its watermarks. */
    GUEST_RESERVE = 8 << 20,
    KERNEL_MEMORY_MIN = 256 * 1000,
    KERNEL_MEMORY_MAX = 40 * 1000 * 1000,
    /* The kernel's index of its types, the verifier, and the smallest maps. */
    BPF_KERNEL_SIZE = 3 << 20,
};

/* `key` starts with a line break. The result is 0 if it is missing. */
static size_t value_after(const char *text, const char *key)
{
    const char *line = strstr(text, key);
    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

/* Inactive page cache is dropped to make room. Active cache is in use, and taking it would do harm. */
static size_t room_in_cgroup(const char *folder, bool is_v1)
{
    int64_t limit = INT64_MAX, high = INT64_MAX, used = 0;
    file_read_number(&limit, "%s/%s", folder, is_v1 ? "memory.limit_in_bytes" : "memory.max");
    file_read_number(&high, "%s/memory.high", folder);
    limit = MIN(limit, high);
    if (limit == INT64_MAX)
        return SIZE_MAX;

    char stat[4096];
    file_read_number(&used, "%s/%s", folder, is_v1 ? "memory.usage_in_bytes" : "memory.current");
    file_read(stat, sizeof stat, "%s/memory.stat", folder);
    size_t room = (size_t)limit + value_after(stat, is_v1 ? "\ntotal_inactive_file " : "\ninactive_file ");
    return room - MIN(room, (size_t)used);
}

static size_t room_in_cgroups(void)
{
    cgroup_hierarchy_vec hierarchies = {0};
    cgroup_mounts_read(&hierarchies, "/proc/self/mounts");
    const struct cgroup_hierarchy *hierarchy = cgroup_mounts_find(&hierarchies, "memory");
    char path[CGROUP_PATH_SIZE], folder[PATH_MAX];
    size_t room = SIZE_MAX;
    for (bool more = hierarchy && cgroup_mounts_path_of(hierarchy, getpid(), path); more;) {
        TEXT_FORMAT(folder, "%s%s", hierarchy->mount, path);
        size_t here = room_in_cgroup(folder, hierarchy->options[0]);
        room = MIN(room, here);
        char *slash = strrchr(path, '/');
        if ((more = slash != NULL))
            *slash = '\0';
    }
    VEC_FREE(&hierarchies);
    return room;
}

static size_t total_memory(void)
{
    return (size_t)get_phys_pages() * (size_t)getpagesize();
}

size_t available_memory(void)
{
    char meminfo[256];
    file_read(meminfo, sizeof meminfo, "/proc/meminfo");
    size_t in_guest = meminfo[0] ? value_after(meminfo, "\nMemAvailable:") * 1024
                                 : (size_t)get_avphys_pages() * (size_t)getpagesize();
    size_t in_cgroups = room_in_cgroups();
    return MIN(in_guest - MIN(in_guest, (size_t)GUEST_RESERVE), in_cgroups);
}

int available_memory_check_for_bpf(struct error *error)
{
    /* libbpf holds two copies of the kernel's types for a moment. */
    struct stat types = {0};
    stat("/sys/kernel/btf/vmlinux", &types);
    size_t needed = (2 * (size_t)types.st_size + BPF_KERNEL_SIZE) / 3 * 4, available = available_memory();
    if (available >= needed)
        return 0;
    return error_set(error, "the agent has only %.1f MB of memory available, and needs %.1f MB to load BPF",
                     (double)available / 1e6, (double)needed / 1e6);
}

size_t available_kernel_memory(void)
{
    size_t available = available_memory(), total = total_memory();
    return MIN(MIN(total / 32, MAX(available / 4, (size_t)KERNEL_MEMORY_MIN)), (size_t)KERNEL_MEMORY_MAX);
}

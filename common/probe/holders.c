#include "probe/holders.h"

#include <limits.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileges/capability.h"

/* The collector waits for the search, and `list` must end in time. */
#define SEARCH_NS (250 * NS_PER_MS)

static uint32_t count_events(const char *root, int pid, uint64_t deadline_ns)
{
    static const char wanted[] = "anon_inode:[perf_event]";
    char path[PATH_MAX], target[sizeof wanted];
    TEXT_FORMAT(path, "%s/proc/%d/fd", root, pid);
    AUTO_CLOSEDIR DIR *fds = opendir(path);
    uint32_t count = 0;
    for (const struct dirent *fd; fds && (fd = readdir(fds)) && clock_monotonic_ns() < deadline_ns;)
        count += readlinkat(dirfd(fds), fd->d_name, target, sizeof target) == sizeof wanted - 1 &&
                 memcmp(target, wanted, sizeof wanted - 1) == 0;
    return count;
}

static void keep_if_large(struct machine_facts *machine, const struct holder *holder)
{
    size_t at = machine->holder_count;
    if (at < FACTS_HOLDERS_MAX)
        machine->holder_count++;
    for (; at > 0 && machine->holders[at - 1].events < holder->events; at--)
        if (at < FACTS_HOLDERS_MAX)
            machine->holders[at] = machine->holders[at - 1];
    if (at < FACTS_HOLDERS_MAX)
        machine->holders[at] = *holder;
}

void holders_find(const char *root, struct machine_facts *machine)
{
    int_vec pids = {0};
    uint64_t deadline_ns = clock_monotonic_ns() + SEARCH_NS;
    int64_t seen = 0;
    machine->holder_count = 0;
    file_list_numbers(&pids, "%s/proc", root);
    VEC_EACH(pid, &pids) {
        char name[FACT_TEXT_SIZE] = "";
        file_read_line(name, sizeof name, "%s/proc/%d/comm", root, *pid);
        if (text_equal(name, "vmperf") || text_equal(name, "vmperf-agent"))
            continue;
        struct holder holder = {.pid = (uint32_t)*pid, .events = count_events(root, *pid, deadline_ns)};
        if (holder.events == 0)
            continue;
        TEXT_CLEAN(holder.name, name);
        keep_if_large(machine, &holder);
        seen++;
    }
    bool complete = pids.count > 0 && machine->privileged == 1 &&
                    capabilities_held() & CAPABILITY(CAP_SYS_PTRACE) && clock_monotonic_ns() < deadline_ns;
    machine->holders_seen = seen > 0 || complete ? seen : FACT_UNKNOWN;
    VEC_FREE(&pids);
}

#include "privileged/vhost_workers.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

/* Listing costs about a microsecond a process; this keeps it to 0.1% of a core. */
#define NS_PER_PROCESS NS_PER_MS

void vhost_workers_deinit(struct vhost_workers *all)
{
    VEC_FREE(&all->others);
    VEC_FREE(&all->workers);
}

/* Any process can take such a name, but none can pass for a kernel thread. */
static pid_t owner_of(const struct proc_stat *stat)
{
    const char *digits = stat->kernel_thread ? text_after(stat->comm, "vhost-") : NULL;
    return digits ? (pid_t)strtol(digits, NULL, 10) : 0;
}

bool vhost_worker_serves(pid_t worker, pid_t vmm)
{
    struct proc_stat stat;
    return proc_read_stat(worker, &stat) && owner_of(&stat) > 0 &&
           file_exists("/proc/%d/task/%d", vmm, owner_of(&stat));
}

void vhost_workers_refresh(struct vhost_workers *all)
{
    uint64_t now = clock_monotonic_ns();
    if (all->listed_ns && now - all->listed_ns < MAX(all->others.count * NS_PER_PROCESS, NS_PER_SECOND))
        return;
    int_vec pids = {0};
    file_list_numbers(&pids, "/proc");
    struct vhost_workers fresh = {.listed_ns = now};
    size_t other = 0, worker = 0;
    VEC_EACH(pid, &pids) {
        while (other < all->others.count && all->others.items[other] < *pid)
            other++;
        while (worker < all->workers.count && all->workers.items[worker].pid < *pid)
            worker++;
        struct proc_stat stat;
        if (other < all->others.count && all->others.items[other] == *pid)
            VEC_PUSH(&fresh.others, *pid);
        else if (worker < all->workers.count && all->workers.items[worker].pid == *pid)
            VEC_PUSH(&fresh.workers, all->workers.items[worker]);
        else if (!proc_read_stat(*pid, &stat) || (stat.kernel_thread && text_equal(stat.comm, "kthreadd")))
            continue; /* a new kernel thread has its maker's name for a moment */
        else if (owner_of(&stat) > 0)
            VEC_PUSH(&fresh.workers, ((struct vhost_worker){*pid, owner_of(&stat)}));
        else
            VEC_PUSH(&fresh.others, *pid);
    }
    VEC_FREE(&pids);
    vhost_workers_deinit(all);
    *all = fresh;
}

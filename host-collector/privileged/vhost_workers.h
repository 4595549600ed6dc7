/* Before Linux 6.4, a VM's vhost devices are served by kernel threads, not by threads of its VMM. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

struct vhost_worker {
    pid_t pid;
    pid_t owner; /* the thread of a VMM that set the device up */
};

/* All the workers of this host. All zeroes to start. */
struct vhost_workers {
    uint64_t listed_ns;
    int_vec others; /* the other processes of the last listing, in rising order */
    VEC(struct vhost_worker) workers;
};

void vhost_workers_deinit(struct vhost_workers *all);
/* Looks for new workers, unless the last look is recent. Only new processes cost anything. */
void vhost_workers_refresh(struct vhost_workers *all);
/* Whether `worker` is, right now, a vhost worker of process `vmm`. */
bool vhost_worker_serves(pid_t worker, pid_t vmm);

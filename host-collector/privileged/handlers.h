/* The broker's state, and the handler of each request in privsep/requests.h. */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "privileged/cpu_counters.h"
#include "privileged/dial.h"
#include "privileged/discover/discovery.h"
#include "privileged/exits_bpf.h"
#include "privileged/steal.h"
#include "privileged/taps.h"
#include "privileged/vhost_workers.h"
#include "privsep/channel.h"
#include "privsep/plan.h"

struct broker_state {
    const struct broker_plan *plan;

    bool has_tickless_cpus;
    bool had_seccomp; /* a filter was there before the broker's own */

    /* Used only by LANE_DISCOVERY. */
    struct discovery *discovery; /* NULL unless the plan allows scans */
    struct dialler dialler;
    struct vhost_workers vhost_workers;

    /* Used only by LANE_READINGS. */
    struct exits_bpf exits;
    tap_ring_vec rings;
    uint64_t exit_tracepoint; /* its id, or 0 until it is needed */
    uint64_t command_start_ticks;

    pid_t last_guest_holder; /* used only by LANE_CLIENTS: the process of the last client that was refused */

    /* Each is set once, by LANE_DISCOVERY; or NULL. */
    _Atomic(struct steal_program *) steal;
    _Atomic(struct ebpf *) storage;
    _Atomic(struct cpu_counters *) counters;

    pthread_mutex_t lock; /* over `vms` */
    vm_process_vec vms;   /* those of the last scan, in the order of their pids */
};

/* Copies the VM of the last scan that has this pid, if there is one. */
bool broker_state_find_vm(struct broker_state *state, uint32_t pid, struct vm_process *vm);

/* Makes a row whose id is a pid that of a VM or of a process. Its name stays if the process has gone. */
void broker_state_name_process(struct broker_state *state, struct list_row *row);

bool broker_state_has_vm(struct broker_state *state, uint32_t pid, uint64_t start_ticks);

/* One request that the plan allows. */
struct broker_call {
    struct broker_state *state;
    struct broker_request request; /* untrusted */
    struct vm_process vm;          /* with NAMES_VMM: checked to be a living VMM of the last scan */
    struct broker_message reply;
};

#define DECLARE_HANDLER(name, handler, lane, capabilities)                                                   \
    int handler(struct broker_call *call, struct error *error);
BROKER_REQUESTS(DECLARE_HANDLER)

/* Adds a descriptor to the reply, or passes on the failure of the function that returned -1 in its place. */
static inline int reply_with_fd(struct broker_call *call, int fd)
{
    if (fd < 0)
        return -1;
    VEC_PUSH(&call->reply.fds, fd);
    return 0;
}

static inline int refuse_unplanned(struct error *error)
{
    return error_errno(error, EPERM, "that request was not planned");
}

/* The broker's state, and the handler of each request in privsep/requests.h. */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "privileged/dial.h"
#include "privileged/discover/discovery.h"
#include "privileged/exits_bpf.h"
#include "privileged/steal.h"
#include "privileged/taps.h"
#include "privileged/vhost_workers.h"
#include "privsep/channel.h"
#include "privsep/plan.h"

struct virsh_state {
    char uuid[40]; /* of the one domain that may be changed; empty before the first request */
    pid_t pid;     /* of the virsh that is running, or 0 */
};

struct broker_state {
    const struct broker_plan *plan;

    /* Used only by the thread that serves slow requests. */
    struct discovery *discovery; /* NULL unless the plan allows scans */
    struct dialler dialler;
    struct vhost_workers vhost_workers;

    /* Used only by the thread that serves the other requests. */
    struct exits_bpf exits;
    tap_ring_vec rings;
    uint64_t exit_tracepoint; /* its id, or 0 until it is needed */
    uint64_t command_start_ticks;
    struct virsh_state virsh;

    _Atomic(struct steal_program *) steal; /* set once, by the first of the two; or NULL */

    pthread_mutex_t lock; /* over `vms` */
    vm_process_vec vms;   /* those of the last scan */
};

/* Copies the VM of the last scan that has this pid, if there is one. */
bool broker_state_find_vm(struct broker_state *state, uint32_t pid, struct vm_process *vm);

/* One request that the plan allows. */
struct broker_call {
    struct broker_state *state;
    struct broker_request request; /* untrusted */
    struct vm_process vm;          /* with REQUEST_NAMES_VMM: checked to be a living VMM of the last scan */
    struct broker_message reply;
};

#define DECLARE_HANDLER(name, handler, flags, capabilities)                                                  \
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

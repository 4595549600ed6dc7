/* What measuring a VM from outside needs of the privileged process, and the calls that ask for it. */
#pragma once

#include "model/watch.h"
#include "perf/event.h"
#include "privileged/vcpu_threads.h"
#include "privileged/vhost_workers.h"
#include "privsep/broker.h"

struct host_event {
    char name[EVENT_NAME_SIZE];
    struct perf_encoding encoding;
    int refusal; /* an errno value if it could not be encoded for want of a right, else 0 */
};

struct host_service {
    struct broker_service service;
    VEC(struct host_event) events;
    struct vhost_workers workers; /* used in the privileged process only */
};

/* Call it once the events are there. */
void host_service_plan(struct host_service *service, struct broker_plan *plan);
void host_service_deinit(struct host_service *service);

/* A VMM, and the way to ask about it. */
struct host_vmm {
    const struct host_service *service;
    struct broker *broker;
    uint32_t pid;
    uint64_t start_ticks;
};

enum thread_role {
    THREAD_OTHER,
    THREAD_VCPU,
    THREAD_VHOST_WORKER, /* a kernel thread: not one of the VMM's */
};

struct surveyed_thread {
    pid_t tid;
    enum thread_role role;
    uint32_t vcpu; /* as in struct vcpu_thread */
};

struct host_survey {
    bool vcpus_complete;
    VEC(struct surveyed_thread) threads;
    byte_vec cgroups; /* as throttle_follow takes them */
};

/* `survey` must be empty. The error's code is ESRCH once the VMM has gone. */
int host_vmm_survey(const struct host_vmm *vmm, struct host_survey *survey, struct error *error);
void host_survey_deinit(struct host_survey *survey);

/* Each returns a descriptor: of /proc/PID/task as a path, and of a thread's `schedstat`. */
int host_vmm_open_tasks(const struct host_vmm *vmm, struct error *error);
int host_vmm_open_schedstat(const struct host_vmm *vmm, pid_t tid, struct error *error);

/* One event on one thread and on all that it starts: a group for each core PMU, to read with perf_read_group.
 */
struct host_counter {
    /* With two members, the first counts both modes and the second guest mode. One counts host mode. */
    size_t members;
    int_vec fds; /* owned: each group's members in turn */
};

int host_vmm_open_counter(const struct host_vmm *vmm, pid_t tid, size_t event, struct host_counter *counter,
                          struct error *error);

/* The attributes of such a group. Returns the number of its members. */
size_t host_counter_attributes(const struct perf_event_attr *event, bool hardware, bool mediated,
                               struct perf_event_attr members[2]);

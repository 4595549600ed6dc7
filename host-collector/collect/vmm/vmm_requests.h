/* Asking the broker about a VMM's threads. An error's code is ESRCH once the VMM or the thread has ended. */
#pragma once

#include "privsep/broker.h"

/* A VMM, and the way to ask about it. */
struct host_vmm {
    struct broker *broker;
    uint32_t pid;
    uint64_t start_ticks;
};

static inline struct host_vmm host_vmm_of(struct broker *broker, const struct vm_process *vm)
{
    return (struct host_vmm){broker, vm->identity.pid, vm->start_ticks};
}

/* `tid` is 0 in a request about the whole VMM. */
struct broker_request host_vmm_request(const struct host_vmm *vmm, enum request_kind kind, pid_t tid);
/* Makes a request whose reply is one descriptor. */
int host_vmm_open(const struct host_vmm *vmm, enum request_kind kind, pid_t tid, struct error *error);
/* Replaces `tids`. */
int host_vmm_list_threads(const struct host_vmm *vmm, int_vec *tids, struct error *error);

struct host_survey {
    bool vcpus_complete;
    VEC(struct surveyed_thread) threads;
    byte_vec cgroups; /* as throttle_follow takes them */
};

/* Fills an empty survey from the reply to REQUEST_SURVEY_THREADS. */
void host_survey_init(struct host_survey *survey, const byte_vec *reply);
void host_survey_deinit(struct host_survey *survey);

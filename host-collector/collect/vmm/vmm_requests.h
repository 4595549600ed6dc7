/* Asking the broker about a VMM's threads. An error's code is ESRCH once the VMM has ended. */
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

/* A request about the VMM, without its further arguments. */
struct broker_request host_vmm_request(const struct host_vmm *vmm, enum request_kind kind);

struct host_survey {
    struct survey_reply head;
    VEC(struct surveyed_thread) threads;
    byte_vec cgroups;             /* as throttle_follow takes them */
    struct broker_message *reply; /* borrowed */
};

/* Fills an empty survey from the reply to REQUEST_SURVEY_THREADS. */
void host_survey_init(struct host_survey *survey, struct broker_message *reply);
void host_survey_deinit(struct host_survey *survey);

/* Takes one of the reply's descriptors, or gives -1. */
int host_survey_take(const struct host_survey *survey, reply_fd position);

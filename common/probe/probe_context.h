/* Opens the probe's events: on the calling thread, in user mode, and never in guest mode. */
#pragma once

#include <sched.h>

#include "model/facts.h"

struct probe_context {
    bool open_kills;          /* perf_event_open kills its caller, so it is never called */
    bool runs_vms;            /* it may run VMs, so that no event may count guest mode */
    bool pin_events;          /* other events are already multiplexed, and would leave the probe no counter */
    bool exclude_others;      /* while a pinned event runs, no other that is not pinned does */
    int cpu;                  /* on a hybrid CPU, the CPU that the thread is bound to; otherwise -1 */
    cpu_set_t saved_affinity; /* the thread's affinity before it was bound */
    int resource_errno;       /* EMFILE, ENFILE or ENOMEM if an open failed with it; otherwise 0 */
};

/* `request` may be NULL. */
void probe_context_init(struct probe_context *context, const struct machine_facts *machine,
                        const struct probe_request *request, bool open_kills);
/* For a caller that has opened perf events already, so that it is known not to be killed for it. */
void probe_context_init_pinned(struct probe_context *context);
void probe_context_deinit(struct probe_context *context);

struct probe_open_options {
    int group_fd;
    bool grouped;    /* for perf_read_group; a leader is disabled until probe_start_group */
    bool guest_mode; /* the exception: it counts only guest mode, which this thread is never in */
    uint64_t period;
};

struct probe_event {
    int fd; /* the caller closes it; or -1 */
    enum open_result result;
    enum event_kind kind;
    bool is_model_specific;
};

struct probe_event probe_open_event(struct probe_context *context, const char *name,
                                    struct probe_open_options options);
/* Reschedules the group with the events that it has now. */
int probe_start_group(int leader_fd);

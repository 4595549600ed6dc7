/*
 * Tells from its vCPU threads whether a VM is paused, which works for any VMM. A thread of a running VM is on
 * a CPU or sleeps inside KVM_RUN; those of a paused VM all sleep elsewhere. Pausing and resuming both wake
 * the threads, so they are looked at only after one of them has run. At other times this costs one read of
 * that thread's schedstat.
 */
#pragma once

#include "base/backoff.h"
#include "privileged/discover/vcpu_threads.h"

/* All zeroes to start. */
struct pause_watch {
    enum vm_state state;
    bool is_in_doubt; /* the threads were outside KVM, as they also are during an exit; only a second look
                         tells */

    vcpu_thread_vec threads; /* empty until they have been found */
    struct backoff search;
    int schedstat; /* the first thread's, if there is one */
    uint64_t activity;
    bool has_run_since_look;
};

void pause_watch_deinit(struct pause_watch *watch);

/* Brings `state` up to date. Returns whether that has shown a vCPU thread of the VM to be alive. */
bool pause_watch_update(struct pause_watch *watch, const struct vm_process *vm);

/* For how long KVM has polled for a VM's idle vCPUs. */
#pragma once

#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"

/* All zeroes to start. */
struct polling {
    struct halt_polling last; /* its `tid` is 0 until it has been read */
    uint64_t first_ns, asked_run_ns;
    bool is_unavailable;
};

/* Sets the reading's `halt_poll_ns`. Its other times must be up to date. */
void polling_read(struct polling *polling, const struct host_vmm *vmm, bool is_last,
                  struct host_reading *reading);

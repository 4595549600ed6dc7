/* For how long KVM has polled for a VM's idle vCPUs, from the VM's folder in debugfs. */
#pragma once

#include "model/sample.h"

struct polling {
    int folder; /* or -1 */
    uint64_t first_ns, last_ns, read_at_run_ns;
};

/* Takes the descriptor of the folder, which may be -1. */
void polling_init(struct polling *polling, int folder);
void polling_deinit(struct polling *polling);

/* Sets the reading's `halt_poll_ns`. Its other times must be up to date. */
void polling_read(struct polling *polling, bool is_last, struct host_reading *reading);

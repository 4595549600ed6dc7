/* The requests about a VMM's threads. */
#pragma once

#include "privileged/handlers.h"

/* Fails with ESRCH unless the request's `tid` is a thread of its VMM, or one of the VMM's vhost workers. */
int vmm_threads_check_tid(const struct broker_call *call, struct error *error);

/* Loads waits.bpf.c, and takes listings and stacks with it. All of this can block: keep it off the loop. */
#pragma once

#include "base/error.h"
#include "profile/unwind/unwinder.h"
#include "waits/listing.h"

struct wait_probe;

struct wait_probe *wait_probe_create(struct error *error);
/* NULL is ignored. */
void wait_probe_destroy(struct wait_probe *probe);

/* The listing is valid until the next call. NULL if it could not be taken. */
const struct listing *wait_probe_list(struct wait_probe *probe);

/* The stack is valid until the next call. Returns false if the thread has left its CPU meanwhile. */
bool wait_probe_copy_stack(struct wait_probe *probe, const struct wait_thread *thread,
                           struct user_stack *stack);

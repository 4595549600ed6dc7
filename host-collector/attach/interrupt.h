/*
 * Ctrl-C and other requests to stop, while a VM is being changed. The first lets the command that is running
 * finish, so that its effect is known and can be undone. The second ends all waiting.
 */
#pragma once

#include "base/error.h"

/* From now on these signals are counted, and no longer end the process. */
void interrupt_arm(void);

/* Fails with EINTR if a signal has come. It is for the points between steps. */
int interrupt_check(struct error *error);
/* Fails with EINTR if a second one has come. */
int interrupt_check_urgent(struct error *error);

/* Sleeps, unless a signal comes. */
void interrupt_sleep(uint64_t ns);

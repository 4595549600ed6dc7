/* What both commands say to the user, and ask. */
#pragma once

#include "attach/attach.h"

/* Prints a line on stdout at once. */
void dialogue_say(const char *format, ...) PRINTF_LIKE(1);
/* Prints the error with the VM's name, and the fix if there is one. Returns STATUS_FAILED. */
int dialogue_fail(const struct libvirt *libvirt, const struct error *error);

/* Fails if the VM is another user's, or is paused. Without root, neither libvirt's status nor the agent is in
 * reach. */
int dialogue_check_access(struct libvirt *libvirt, struct error *error);

/* After the steps have been printed. Returns whether to take them; if not, `*status` is the exit status. */
bool dialogue_confirm(const struct attach_options *options, int *status);

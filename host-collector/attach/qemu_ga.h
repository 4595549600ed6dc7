/* Runs guest.sh and writes files in a guest, through its qemu-guest-agent. */
#pragma once

#include "attach/guest_reply.h"
#include "attach/libvirt_client.h"

/* Fails, with a fix, if the domain's XML shows that there is no guest agent to ask. */
int qemu_ga_check_channel(struct libvirt *libvirt, const struct libvirt_domain *live, struct error *error);

/* Runs `guest.sh inspect`, and checks that the agent allows the commands that will be needed. It changes
 * nothing. */
int qemu_ga_inspect(struct libvirt *libvirt, bool needs_files, struct guest_state *state,
                    struct error *error);

/* Runs guest.sh with these arguments, which it takes, and fails unless that succeeds. `process` may be NULL.
 */
int qemu_ga_run_script(struct libvirt *libvirt, json_t *arguments, struct guest_process *process,
                       struct error *error);

/* Creates the file, and closes it whatever happens. It stops at a signal. */
int qemu_ga_write_file(struct libvirt *libvirt, const char *path, const byte_vec *bytes, struct error *error);

/* Puts vmperf-agent into a guest and starts it, and takes it out again. */
#pragma once

#include "attach/agent_binary.h"
#include "attach/qemu_ga.h"

/* The two ways to install. A guest can have both. guest.sh has the same names. */
struct install_kind {
    const char *name, *folder, *unit;
};

extern const struct install_kind install_transient, install_persistent;

/* Fails, with a fix, if this guest cannot run that program. */
int guest_install_check(struct libvirt *libvirt, const struct guest_state *guest,
                        const struct agent_binary *binary, struct error *error);

int guest_install_copy(struct libvirt *libvirt, const struct install_kind *kind,
                       const struct agent_binary *binary, struct error *error);
/* Checks the copy's hash first. A persistent agent can be left to start at the next boot. */
int guest_install_start(struct libvirt *libvirt, const struct install_kind *kind,
                        const struct agent_binary *binary, bool starts_now, struct error *error);
/* The last that the agent has said, cleaned; or nothing. */
void guest_install_read_log(struct libvirt *libvirt, const struct install_kind *kind, char *text,
                            size_t size);
/* Stops the agent, and removes whichever of its files exist. */
int guest_install_remove(struct libvirt *libvirt, const struct install_kind *kind, struct error *error);

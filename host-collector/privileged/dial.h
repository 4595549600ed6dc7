/* Connections to agents. Each function returns a non-blocking socket that is connected or connecting. */
#pragma once

#include "io/address.h"
#include "privileged/discover/vm_names.h"

/* All zeroes to start. */
struct dialler {
    uint32_t ports_tried; /* the search for a free source port goes on where it stopped */
};

/* `vms` is the last scan. */
int dial_vm(struct dialler *dialler, const found_vm_vec *vms, uint32_t pid, struct error *error);
int dial_address(struct dialler *dialler, const found_vm_vec *vms, const struct address *address,
                 struct error *error);

/* Connects to the socket that process `pid` means by `path`, if that process is the one that listens on it.
 */
int dial_hybrid(pid_t pid, const char *path, struct error *error);

/*
 * The live state of the system libvirt's domains, from the status files that its daemon keeps. Only root can
 * write them, and no VMM chooses which are read, so unlike a command line they are believed.
 */
#pragma once

#include "base/vec.h"
#include "libvirt/domain_xml.h"

#define LIBVIRT_STATUS_FOLDER "/run/libvirt/qemu"

struct libvirt_status;

/* The folder need not exist yet. Its name is borrowed. */
struct libvirt_status *libvirt_status_create(const char *folder);
void libvirt_status_destroy(struct libvirt_status *status);

/* Reads the files that have changed since the last call, and appends the pids of the VMMs that they name or
 * named. */
void libvirt_status_refresh(struct libvirt_status *status, int_vec *changed_pids);
/* The domain with this pid and UUID, or NULL. It is valid until the next refresh. */
const struct libvirt_domain *libvirt_status_find(const struct libvirt_status *status, uint32_t pid,
                                                 const char *uuid);

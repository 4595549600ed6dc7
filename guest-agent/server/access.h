/* Decides which connections the agent accepts. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct peer_identity {
    bool over_vsock;
    uint32_t cid, port; /* over vsock */
    uid_t uid;          /* over a Unix socket */
};

/* Asks the kernel who the peer is. Fails for anything but vsock and Unix sockets. */
int access_identify(int fd, struct peer_identity *caller, struct error *error);

/*
 * Whether the firmware says that the VMM is Firecracker or Cloud Hypervisor. They reach the guest through a
 * Unix socket whose permissions decide who may, and always connect from a high port. `root` is "" for this
 * machine.
 */
bool access_vmm_guards_socket(const char *root);

/* If the peer is not allowed, fails with the reason to send to it. */
int access_check(const struct peer_identity *caller, uid_t own_uid, bool any_host_port, struct error *error);
